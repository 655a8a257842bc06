"""The value columns of a series file as floats, laid end to end."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from msgspec import Struct

from tradex.columnar.arrays import Floats, Mask, is_true, plain, stored
from tradex.readers.series.layout import MISSING_MARKS, Sheet
from tradex.readers.values import cells
from tradex.readers.values.columns import ColumnReader, Role
from tradex.readers.values.conventions import Conventions
from tradex.readers.values.types import is_number

# Files that write ":" for a missing value put letters after a number to say it is provisional or estimated.
_FLAGGED = r"^(:|-?[\d.]+) @?[bcdefinprsuzCN]{1,3}$|^(:) m$"
# Others put the letter in brackets, where it cannot be a scale or a currency. A bare E is neither.
_NOTED = r"(\d)( ?[(\[][bpreBPRE][)\]]|E)$"
# As a temperature is written. Thousands mostly have no space, or a currency, or other scales beside them.
_KELVIN = r"^[\d.,]+[ \x{a0}\x{202f}]K$"
# A flag that is read as millions lifts a value by more than this, and a real value seldom leaps so far.
_LEAP = 1e5


class Values(Struct, frozen=True):
    """Grids with a row for each value column."""

    numbers: Floats
    present: Mask
    unreadable: Mask
    warnings: list[str]


def read_values(
    sheet: Sheet, indices: Sequence[int], name: str, conventions: Conventions, skips_infinity: bool, are_series: bool
) -> Values:
    """`are_series`: each column is one series, so that its values can be compared."""
    columns = [sheet.columns[index] for index in indices]
    warnings = []
    are_typed = np.array([is_number(column.type) for column in columns])
    if are_typed.any() and not are_typed.all():
        # Read as text with the others, a typed 1.234 would follow their decimal mark.
        one, other = (
            read_values(sheet, np.array(indices)[side].tolist(), name, conventions, skips_infinity, are_series)
            for side in (are_typed, ~are_typed)
        )
        order = np.argsort(np.argsort(~are_typed, kind="stable"))
        return Values(
            np.concatenate([one.numbers, other.numbers])[order],
            np.concatenate([one.present, other.present])[order],
            np.concatenate([one.unreadable, other.unreadable])[order],
            one.warnings + other.warnings,
        )
    if are_typed.all():
        floats = _floats(columns[0]) if len(columns) == 1 else pa.concat_arrays(list(map(_floats, columns)))
        present = cells.present(floats) & np.isfinite(stored(floats))
        unreadable = ~present if present.all() else cells.present(floats) & np.isinf(stored(floats))
        if skips_infinity and unreadable.any():
            unreadable = np.zeros_like(present)
            warnings.append(f"{sheet.file} holds infinity, which gives no observation.")
    else:
        texts = pa.concat_arrays([cells.as_text(plain(column)) for column in columns])
        if any("\\" in header for header in sheet.names) or cells.is_one_of(texts, [":"]).any():
            texts = pc.replace_substring_regex(texts, _FLAGGED, r"\1\2")
        texts = cells.blank_out(texts, cells.is_one_of(texts, MISSING_MARKS))
        reader = ColumnReader(name, Role.DECLARED, pa.float64(), "UTC", conventions, suffixes=True)
        if (floats := reader.read(texts)[0]).null_count > texts.null_count:
            floats = reader.read(pc.replace_substring_regex(texts, _NOTED, r"\1"))[0]
        present = cells.present(floats)
        unreadable = cells.present(texts) & ~present
        warnings += _doubted_scales(sheet, indices, texts, present)
        warnings += _doubted_flags(sheet, indices, texts, stored(floats), present) if are_series else []
    shape = len(columns), -1
    return Values(stored(floats).reshape(shape), present.reshape(shape), unreadable.reshape(shape), warnings)


def _doubted_scales(sheet: Sheet, indices: Sequence[int], texts: pa.Array, present: Mask) -> list[str]:
    """A warning for the first column whose every value ends in a K that may be a unit."""
    if not is_true(pc.ends_with(texts, "K")).any():
        return []
    ends_so, present = (mask.reshape(len(indices), -1) for mask in (cells.matches(texts, _KELVIN), present))
    if not (doubted := ends_so.any(axis=1) & (ends_so == present).all(axis=1)).any():
        return []
    return [
        f'{sheet.file}, column "{sheet.names[indices[doubted.argmax()]]}": the K after each value was read as '
        "thousands. If it is a unit, such as kelvin, take it out of the file, or divide by 1000 in a metric."
    ]


def _doubted_flags(sheet: Sheet, indices: Sequence[int], texts: pa.Array, numbers: Floats, present: Mask) -> list[str]:
    """A warning for the first column in which a letter lifts a few values far above all the others."""
    scaled = present & np.any([is_true(pc.ends_with(texts, letter)) for letter in "MBT"], axis=0)
    numbers, scaled, bare = (grid.reshape(len(indices), -1) for grid in (numbers, scaled, present & ~scaled))
    for place in np.flatnonzero(scaled.any(axis=1) & (scaled.sum(axis=1) <= bare.sum(axis=1))).tolist():
        if 0 < abs(numbers[place, bare[place]]).max() * _LEAP < abs(numbers[place, scaled[place]]).min():
            column, row = indices[place], int(scaled[place].argmax())
            return [
                f'{sheet.file}, column "{sheet.names[column]}": "{sheet.columns[column][row].as_py()}" was read as '
                f"{numbers[place, row]:,.0f}, far above the values with no letter. If the letter is a flag, such as B "
                "for a break, take it out of the file."
            ]
    return []


def _floats(column: pa.Array) -> pa.Array:
    if column.type == pa.float64() or pa.types.is_integer(column.type):
        return column.cast(pa.float64(), safe=False)
    # By its spelling, so that a 32-bit 2.55 stays 2.55.
    return column.cast(pa.string()).cast(pa.float64())
