"""Numbers as people write them: decimal commas, thousands marks, currencies and suffixes."""

from collections.abc import Sequence
from decimal import Context, Decimal, DecimalException

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from msgspec import Struct
from numpy.typing import NDArray

from tradex.columnar.arrays import Floats, Mask, is_true, scalar, stored, texts_of, to_arrow, validity
from tradex.columnar.times import Integers
from tradex.readers.values.cells import MISSING_MARKS, blank_out, is_one_of, join, matches, present, raw, try_cast

_GAP = r"[ \x{a0}\x{202f}\x{2009}]"
_CODES = (
    "USD|EUR|GBP|JPY|CHF|CAD|AUD|NZD|CNY|INR|BRL|ARS|MXN|CLP|COP|PEN|UYU|MYR|SGD|HKD|IDR|THB|PHP|KRW|ZAR|"
    r"SEK|NOK|DKK|PLN|CZK|HUF|TRY|RUB|AED|RM|Rp\.?|Rs\.?|kr\.?|Fr\.|zł|Kč|Ft|S/\.?"
)
_CURRENCY = rf"(?:US |AU |CA |C |NZ |[A-Z]{{0,3}})\p{{Sc}}|{_CODES}"
_SIGN = r"[-+\x{2212}\x{2013}]"
_SEPARATORS = r"'’ \x{a0}\x{202f}\x{2009}"
_NUMBER = (
    rf"^(?P<before>\(?(?:{_SIGN}{_GAP}?)?(?:(?:{_CURRENCY}){_GAP}*)?\(?{_SIGN}?)"
    rf"(?P<digits>[.,]?[0-9](?:[0-9.,{_SEPARATORS}]*[0-9])?[.,]?)(?P<exponent>[eE][-+]?[0-9]+)?"
    rf"{_GAP}*(?P<scale>[kKMBT]?)(?P<after>{_GAP}*(?:{_CURRENCY}|%)?[-)]?)$"
)
# A spreadsheet's accounting format writes zero as a dash beside the currency's sign.
_NIL = rf"^(\p{{Sc}}{_GAP}*-|-{_GAP}*\p{{Sc}})$"
# A dash in the place of the cents, as in 150.-, is no minus sign.
_NO_CENTS = r"(\d[.,])[-\x{2013}\x{2014}]{1,2}(\D*)$"

_VALID = {
    ".": rf"^(\d*|[1-9]\d{{0,2}}([{_SEPARATORS},]\d{{3}})+|[1-9]\d?(,\d\d)+,\d{{3}})(\.\d*)?$",
    ",": rf"^(\d*|[1-9]\d{{0,2}}([{_SEPARATORS}.]\d{{3}})+)(,\d*)?$",
}
PADDED_FRACTION = r"^-?\d+\.\d+0$"
_SCALES = {"k": "e3", "K": "e3", "M": "e6", "B": "e9", "T": "e12"}
_CODE_LIKE = rf"^(\+[0-9 ]+|[0-9]+[eE][0-9]+|[0-9]+( [0-9]+)+|({_CODES})-?[0-9]+|[0-9]+[-.]|\([0-9]+\))$"
# How far from a whole number of the last decimal place the noise of float arithmetic may leave a value.
_NOISE = 1e-6
# A float holds every whole number below this.
_EXACT_UP_TO = 2.0**53
_EXACT = Context(prec=80)


class Readings(Struct, frozen=True):
    """Texts as plain numbers (`-1234.5`) under each decimal mark; null where they are no number."""

    by_mark: dict[str, pa.Array]
    currencies: frozenset[str]

    def only_with(self, mark: str) -> Mask:
        return present(self.by_mark[mark]) & ~present(self.by_mark["," if mark == "." else "."])

    def ambiguous(self) -> Mask:
        return is_true(pc.not_equal(self.by_mark["."], self.by_mark[","]))


def read_numbers(texts: pa.Array, suffixes: bool = False) -> Readings:
    if (full_width := matches(texts, "[０-９]")).any():
        texts = pc.if_else(to_arrow(full_width), pc.utf8_normalize(texts, "NFKC"), texts)
    if (dashes := matches(texts, _NIL)).any():
        texts = pc.if_else(to_arrow(dashes), scalar("0"), texts)
    texts = pc.replace_substring_regex(texts, _NO_CENTS, r"\100\2")
    parts = pc.extract_regex(texts, _NUMBER)
    before, digits, exponent, scale, after = parts.flatten()
    signs = join(before, after)
    opened, closed = matches(before, r"\("), matches(after, r"\)")
    wrong = (opened != closed) | matches(signs, rf"({_SIGN}|\().*({_SIGN}|\()")
    if (scaled := matches(scale, ".")).any():
        wrong |= scaled & matches(exponent, ".") if suffixes else scaled
        for letter, power in _SCALES.items():
            scale = pc.replace_substring(scale, letter, power)
    minus = pc.if_else(to_arrow(matches(signs, r"[-(\x{2212}\x{2013}]")), scalar("-"), scalar(""))
    by_mark = {}
    for mark, valid in _VALID.items():
        plain = pc.replace_substring(pc.replace_substring_regex(digits, rf"[^0-9{mark}]", ""), mark, ".")
        by_mark[mark] = blank_out(join(minus, plain, exponent, scale), wrong | ~matches(digits, valid))
    currencies = pc.utf8_trim(signs.unique(), "()+-−–% \u00a0\u202f\u2009").to_pylist()
    return Readings(by_mark, frozenset(filter(None, currencies)))


def has_padding(texts: pa.Array) -> bool:
    """Whether any text starts as `00123` does."""
    starts, content = raw(texts)
    if len(content) <= len(texts) - texts.null_count:
        return False
    rows = np.flatnonzero(content.take(starts[:-1], mode="clip") == ord("0"))
    second = content[starts[rows[starts[rows + 1] - starts[rows] > 1]] + 1]
    return bool(((second >= ord("0")) & (second <= ord("9"))).any())


def is_code_like(texts: pa.Array) -> Mask:
    """Which texts read as numbers, but among whole numbers are more likely phones or codes."""
    return matches(texts, _CODE_LIKE)


def has_stray_words(texts: pa.Array) -> bool:
    """Whether words such as `pending` are among the texts, and no codes such as `A17` or `007`."""
    words = matches(texts, r"\pL") & ~is_one_of(texts, MISSING_MARKS)
    return bool(words.any()) and not ((words & matches(texts, r"\d")).any() or has_padding(texts))


def to_floats(plain: pa.Array) -> pa.Array:
    """Null where a value is too large for a float."""
    values = plain.cast(pa.float64())
    return blank_out(values, is_true(pc.is_inf(values)))


def may_be_rounded(floats: pa.Array) -> Mask:
    return present(floats) & (np.abs(stored(floats)) >= _EXACT_UP_TO)


def first_rounded(plain: pa.Array, rows: Mask) -> str | None:
    """Among those rows, a number that is written out in full, and that a float would change."""
    for text in plain.take(to_arrow(np.flatnonzero(rows)[:1000])).to_pylist():
        # A program writes a float in the fewest digits, or to a set number of places.
        if text == repr(number := float(text)) or text == f"{number:.{len(text.partition('.')[2])}f}":
            continue
        if "e" not in text.lower() and Decimal(text) not in (Decimal(number), Decimal(repr(number))):
            return str(text)
    return None


class Fractions(Struct, frozen=True):
    """Distinct texts with a decimal point, in little memory."""

    values: Floats
    places: NDArray[np.int32]
    are_padded: bool


def _distinct_fractions(texts: pa.Array) -> pa.Array:
    return texts.filter(to_arrow(matches(texts, r"^-?\d+\.\d+$"))).unique()


def fractions_in(texts: pa.Array) -> Fractions:
    found = _distinct_fractions(texts)
    places = np.diff(raw(found)[0]) - stored(pc.find_substring(found, "."))
    return Fractions(stored(found.cast(pa.float64())), places, bool(matches(found, PADDED_FRACTION).any()))


def differ_by_zeros(batches: Sequence[Fractions]) -> bool:
    """`has_two_spellings`, for all these batches together."""
    values, places = np.concatenate([one.values for one in batches]), np.concatenate([one.places for one in batches])
    order = values.argsort()
    return bool(((np.diff(values[order]) == 0) & (np.diff(places[order]) != 0)).any())


def has_two_spellings(texts: pa.Array) -> bool:
    """Whether zeros at the end are all that tells two texts apart, as with 2.1 and 2.10."""
    if not matches(texts, PADDED_FRACTION).any():
        return False
    fractions = _distinct_fractions(texts)
    return len(pc.utf8_rtrim(fractions, "0").unique()) < len(fractions)


def to_integers(plain: pa.Array) -> pa.Array:
    """Null where a value has a fraction or is too large."""
    floats = plain.cast(pa.float64())
    (units, sure), valid = _as_integers(floats), present(floats)
    if (rest := np.flatnonzero(valid & ~sure)).size:
        texts = plain.take(to_arrow(rest))
        if (whole := try_cast(pc.replace_substring_regex(texts, r"\.0*$", ""), pa.int64())) is None:
            whole = texts_of([_exact_units(text, 0, 2**63) for text in texts.to_pylist()]).cast(pa.int64())
        units[rest], valid[rest] = stored(whole), present(whole)
    return to_arrow(units, valid)


def to_decimals(plain: pa.Array, kind: pa.DataType) -> pa.Array:
    """Null where a value would have to be rounded, or is too large."""
    floats = plain.cast(pa.float64())
    (words, sure), valid = _as_decimals(floats, kind.scale), present(floats)
    if (rest := np.flatnonzero(valid & ~sure)).size:
        texts = plain.take(to_arrow(rest))
        starts, content = raw(texts)
        # Arrow's parser overflows in silence on very long numbers.
        is_short = np.diff(starts).max() + kind.scale <= kind.precision and content.max() <= ord("9")
        if not is_short or (exact := try_cast(texts, kind)) is None:
            units = [_exact_units(text, kind.scale, 10**kind.precision) for text in texts.to_pylist()]
            exact = texts_of(units).cast(pa.decimal128(kind.precision, 0))
        words[rest], valid[rest] = stored(exact), present(exact)
    return to_arrow(words, valid, kind)


def from_floats(floats: pa.Array, kind: pa.DataType) -> pa.Array | None:
    """Parsed numbers in another numeric type, or None if it takes their texts to tell what some are."""
    if pa.types.is_floating(kind):
        values, sure = stored(floats), np.abs(stored(floats)) < _EXACT_UP_TO
    else:
        values, sure = _as_decimals(floats, kind.scale) if pa.types.is_decimal(kind) else _as_integers(floats)
    valid = validity(floats)
    return to_arrow(values, valid, kind) if (sure if valid is None else sure | ~valid).all() else None


def _as_integers(floats: pa.Array) -> tuple[Integers, Mask]:
    """The floats as integers, and which of those are surely right."""
    values = stored(floats)
    with np.errstate(invalid="ignore"):
        units = values.astype(np.int64)
    return units, (np.abs(values) < 2.0**40) & (units == values)


def _as_decimals(floats: pa.Array, scale: int) -> tuple[Integers, Mask]:
    """Parsing a float and scaling it takes half the time of Arrow's decimal parser, and is exact while small."""
    with np.errstate(invalid="ignore", over="ignore"):
        scaled = stored(floats) * 10.0**scale
        nearest = np.rint(scaled)
        sure = (np.abs(scaled - nearest) <= _NOISE) & (np.abs(nearest) < 1e9)
        words = np.empty((len(floats), 2), np.int64)
        words[:, 0] = nearest
    np.right_shift(words[:, 0], 63, out=words[:, 1])
    return words, sure


def _exact_units(text: str, scale: int, bound: int) -> str | None:
    """The value as a count of its last decimal place, if nothing but float noise is lost."""
    try:
        number = Decimal(text)
        scaled = number.scaleb(scale, _EXACT)
        nearest = scaled.to_integral_value()
    except DecimalException:
        return None
    if not scaled.is_finite() or nearest.copy_abs() >= bound:
        return None
    noise = _NOISE if scale else 0.0
    if len(number.as_tuple().digits) > 15:
        noise = min(max(noise, abs(float(scaled)) * 4e-16), 0.01)
    return str(int(nearest)) if abs(scaled - nearest) <= noise else None
