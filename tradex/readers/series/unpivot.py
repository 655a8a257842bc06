"""Turn the cells of a series file into observations, each with its time, code and vintage."""

import numpy as np
import pyarrow as pa
from msgspec import Struct
from msgspec.structs import replace

from tradex.clock import to_micros
from tradex.columnar.arrays import Floats, Integers, Mask, distinct, plain, stored, texts_of, to_arrow
from tradex.columnar.zones import from_wall, to_wall
from tradex.config.datasets import Dataset, SeriesSpec
from tradex.errors import DataError, MissingColumnError, suggest
from tradex.readers.formats.base import Format
from tradex.readers.headers import is_period
from tradex.readers.problems import AmbiguityError, BadRow, Offer, SeveralPartsError, quoted
from tradex.readers.series import doubts
from tradex.readers.series import times as series_times
from tradex.readers.series.codes import COLUMN, GuessedCode, Naming, final_codes
from tradex.readers.series.frequencies import find_frequencies, pick_frequency, spelt_frequencies
from tradex.readers.series.headers import distinct_names
from tradex.readers.series.layout import Layout
from tradex.readers.series.qualifiers import Qualifiers, Qualifying
from tradex.readers.series.repeats import Repeats, find_repeats, mix
from tradex.readers.series.rows import Body, closing_notes, deleted_rows, find_faults
from tradex.readers.series.values import read_values
from tradex.readers.series.vintages import HEADERS, StatedVintages, file_vintage, header_vintages
from tradex.readers.series.vocabulary import names_quarter
from tradex.readers.values.conventions import Conventions
from tradex.readers.values.moments import Moments
from tradex.readers.values.zones import SECOND_TURN

_ROWS_COMPARED = 20


class Observations(Struct, frozen=True):
    times: Integers
    # Positions in `specs`.
    codes: Integers
    values: Floats
    vintages: Integers | None
    specs: list[SeriesSpec]

    def table(self, timezone: str) -> pa.Table:
        names = texts_of([spec.code for spec in self.specs])
        columns = {
            "obs_time": to_arrow(self.times, kind=pa.timestamp("us", tz=timezone)),
            "code": pa.DictionaryArray.from_arrays(to_arrow(self.codes, kind=pa.int32()), names, safe=False),
            "value": to_arrow(self.values),
        }
        if self.vintages is not None:
            columns["vintage"] = to_arrow(self.vintages, kind=pa.timestamp("us", tz="UTC"))
        return pa.Table.from_arrays(list(columns.values()), names=list(columns))


class Unpivot:
    """One pass over the cells. A grid has a row for each value column, or a side of one that NumPy broadcasts."""

    def __init__(
        self, source: Format, body: Body, layout: Layout, dataset: Dataset, timezone: str, conventions: Conventions
    ) -> None:
        self._source, self._body, self._sheet, self._layout = source, body, body.sheet, layout
        self._dataset, self._timezone, self._conventions = dataset, timezone, conventions
        self._quarantine = dataset.bad_rows == "quarantine"
        self._faults: dict[int, tuple[str | None, str]] = {}
        levels = [*body.metadata, *reversed(source.above[-4:-1])]
        self._headers = distinct_names(source.names, levels, layout.values)
        self.warnings: list[str] = []
        self.template = COLUMN
        # The cells with no value under a stated vintage, as NaN.
        self.blanks: Observations | None = None
        self.vintages_are_periods = False
        self.guessed_code: GuessedCode | None = None
        self.periods: dict[str, str] = {}
        self.qualifiers: Qualifiers = {}
        self.optional_headers: list[str] = []

    def observations(self) -> Observations:
        layout = self._layout
        are_series = not (layout.times_across or layout.labels)
        values = read_values(
            self._sheet, layout.values, self._headers[0], self._conventions, self._source.skips_infinity, are_series
        )
        filled = np.asarray(values.present.any(axis=0))
        times, timed = self._times(filled)
        vintages, headers = self._vintages(timed, filled)
        self._settle()
        by_row = [grid[0] for grid in (times, vintages) if grid is not None and grid.shape[1] > 1]
        naming = Naming(self._sheet, self._layout, by_row, filled & timed)
        self.template = naming.template(self._dataset, headers)
        if not self._dataset.code:
            self.guessed_code = naming.guess(self.template, headers, self._dataset)
            self.warnings += doubts.months_as_series(self._sheet, self._layout, self.template)
        elif "{" not in self._dataset.code:
            self.optional_headers = list(dict.fromkeys(headers))
        if not (self._dataset.value or self._dataset.series):
            self.warnings += doubts.quarters_as_series(self._sheet, self._layout)
        codes, specs = self._codes(naming, headers, filled & timed)
        picked = timed & (codes >= 0)
        picked = picked & self._of_one_frequency(values.present & picked, codes, specs)
        self._note_unreadable(values.unreadable & picked & ~closing_notes(self._body, self._layout, filled))
        if self._faults and not self._quarantine:
            row = min(self._faults)
            raise self._source.place(row).bad_row(*self._faults[row]).refusal(self._sheet.file)
        kept = values.present & picked
        self.warnings += values.warnings
        if not self._dataset.effective_source.mirrors_projection:
            self._qualify(codes, kept, specs)
        at = slice(None) if kept.all() else np.flatnonzero(kept)
        grids = [grid for grid in (times, codes, vintages) if grid is not None]
        keys = [np.broadcast_to(grid, kept.shape).reshape(-1)[at] for grid in grids]
        numbers = values.numbers.reshape(-1)[at]
        if repeats := find_repeats(keys, numbers):
            if repeats.clashing.size:
                found = Observations(keys[0], keys[1], numbers, None, specs)
                self._note_clashes(repeats, found, np.nonzero(kept)[1], naming.offer(self.template, headers))
            keys, numbers = [key[repeats.keep] for key in keys], numbers[repeats.keep]
        if vintages is not None and self._dataset.reads_blanks:
            self.blanks = _blanks(grids, picked & ~values.present & ~values.unreadable, keys, specs)
        used = distinct(keys[1])
        positions = keys[1] if len(used) == len(specs) else np.searchsorted(used, keys[1])
        return Observations(keys[0], positions, numbers, (*keys, None)[2], [specs[index] for index in used])

    def _qualify(self, codes: Integers, kept: Mask, specs: list[SeriesSpec]) -> None:
        qualifying = Qualifying(self._sheet, self._layout, codes, kept, [spec.code for spec in specs])
        qualifying.read_columns(self.template, not self._dataset.code)
        qualifying.read_rows([*self._source.above[:-1], *self._body.metadata], not self._dataset.code)
        self.qualifiers = dict(qualifying.found)
        self.warnings += qualifying.warnings

    def _of_one_frequency(self, kept: Mask, codes: Integers, specs: list[SeriesSpec]) -> Mask:
        sheet, parts = self._sheet, self._layout.parts
        frequencies = find_frequencies(sheet, self._layout, bool(parts) and names_quarter(sheet.names[parts[0]]))
        if frequencies is None:
            return np.ones((1, 1), np.bool_)
        chosen, warnings = pick_frequency(sheet.file, frequencies, codes, kept, self._dataset.read.frequency)
        self.warnings += warnings
        if frequencies.any() and kept.any():
            spelt = spelt_frequencies(frequencies, codes, kept & chosen)
            self.periods = {specs[place].code: period for place, period in spelt.items()}
        return chosen

    def bad_rows(self) -> list[BadRow]:
        places = self._source.places(self._faults) if self._faults else {}
        return [places[row].bad_row(*fault) for row, fault in sorted(self._faults.items())]

    def _times(self, filled: Mask) -> tuple[Integers, Mask]:
        """The grid of times, and which rows are observations."""
        layout, sheet = self._layout, self._sheet
        names = [sheet.names[index] for index in layout.values]
        if layout.time is None or layout.years_across:
            moments = series_times.read_times("the header", texts_of(names), self._conventions)
            if not moments.valid.all():
                raise DataError(
                    f"{sheet.file}: the header {quoted(names[int(moments.valid.argmin())])} is not a period, "
                    "and those beside it are. Fix it, or name the column of times with time."
                )
            times, timed = self._instants(moments)[:, None], np.ones(self._body.rows, np.bool_)
        else:
            moments, warnings = series_times.row_times(
                sheet, layout, layout.time, self._conventions, self._body.spans_years
            )
            self.warnings += warnings
            times, timed = self._instants(moments, sheet.names[layout.time])[None, :], moments.valid.copy()
        if layout.years_across and layout.time is not None:
            months, timed, warnings = series_times.months_down(sheet, layout.time, self._body.spans_years)
            self.warnings += warnings
            wall = series_times.add_months(moments.micros[:, None], months[None, :])
            times = from_wall(wall.ravel(), self._timezone).reshape(wall.shape)
        if layout.months_across:
            months, warnings = series_times.months_across(sheet.file, names, self._body.spans_years)
            self.warnings += warnings
            wall = series_times.add_months(moments.micros[None, :], months[:, None])
            times = from_wall(wall.ravel(), self._timezone).reshape(wall.shape)
        if layout.time is None:
            self.warnings += doubts.unread_periods(sheet, layout.values) if not self._dataset.value else []
        elif not layout.years_across:
            self.warnings += doubts.of_times(sheet, layout.time, moments, bool(self._dataset.read.date_format))
        self._faults, warnings = find_faults(self._body, layout, timed, filled)
        self.warnings += warnings
        for row in np.flatnonzero(deleted_rows(sheet) & filled).tolist():
            self._faults[row], timed[row] = ("ACTION", '"D" deletes the observation, and the row has a value'), False
        timed[list(self._body.broken)] = False
        return times, timed

    def _vintages(self, timed: Mask, filled: Mask) -> tuple[Integers | None, list[str]]:
        """The grid of vintages, and the headers that name series. Rows with no readable vintage leave `timed`."""
        layout = self._layout
        headers = [] if layout.times_across else self._headers
        if layout.vintage is not None:
            name, column = self._sheet.names[layout.vintage], self._sheet.columns[layout.vintage]
            moments = series_times.read_times(name, plain(column), self._conventions)
            for row in np.flatnonzero(timed & filled & ~moments.valid).tolist():
                self._faults[row] = name, f"{quoted(column[row].as_py() or '')} is not a date, as a vintage is"
            timed &= moments.valid
            are_periods = all(map(is_period, self._sheet.samples[layout.vintage]))
            return self._lagged(StatedVintages(moments, are_periods))[None, :], headers
        # A header that `series` picks names a series, whatever it looks like.
        if (found := header_vintages(headers)) and not (found[1].are_periods and self._dataset.series.keys() & headers):
            if found[1].are_periods and self._share_no_value(found[0]):
                self.warnings.append(
                    f"{self._sheet.file}: {headers[0]} and the like were read as vintages of {found[0][0]}, though "
                    f"they share no value. If each is a series, list them under series, as in {{{headers[0]}: …}}."
                )
            return self._lagged(found[1])[:, None], found[0]
        if self._dataset.vintage == HEADERS:
            moments = series_times.read_times(HEADERS, texts_of(self._headers), self._conventions)
            for place in np.flatnonzero(~moments.valid)[:1]:
                raise DataError(
                    f"{self._sheet.file}: the header {quoted(self._headers[place])} is not a date, and the dataset has "
                    "vintage: headers. Nothing was published. Correct it, or list the columns to read under value."
                )
            stated = StatedVintages(moments, all(map(is_period, self._headers)))
            return self._lagged(stated)[:, None], ["value"] * len(headers)
        if self._dataset.vintage:
            stated = file_vintage(self._sheet.file, self._dataset.read.dayfirst)
            if stated.unread_day and not self._dataset.vintage_lag:
                self.warnings.append(
                    f"{self._sheet.file}: its vintage is the first of the month, since {stated.unread_day} may be no "
                    "day. If it is, spell the date as in 2025-04-15 or 15Apr2025. If not, set vintage_lag."
                )
            return self._lagged(stated)[None, :], headers
        return None, headers

    def _share_no_value(self, codes: list[str]) -> bool:
        """A vintage repeats or extends the one before, while two contracts have other prices on the same days."""
        places = [place for place, code in zip(self._layout.values, codes, strict=True) if code == codes[0]]
        ends = (plain(self._sheet.columns[place][-_ROWS_COMPARED:]).cast(pa.string()) for place in places[-2:])
        pairs = list(filter(any, zip(*(column.to_pylist() for column in ends), strict=True)))
        return len(pairs) > 2 and all(
            one != other and f"{one}"[-1:].isdigit() and f"{other}"[-1:].isdigit() for one, other in pairs
        )

    def _lagged(self, stated: StatedVintages) -> Integers:
        self.vintages_are_periods, lag = stated.are_periods, self._dataset.vintage_lag
        return self._instants(replace(stated.moments, micros=stated.moments.micros + (to_micros(lag) if lag else 0)))

    def _settle(self) -> None:
        conventions = self._conventions
        if conventions.mark.stated == "," or conventions.mark.of_file() == ",":
            # No publisher that writes a decimal comma puts the month first.
            for column in conventions.dayfirst.guessed:
                conventions.dayfirst.prove(column, {conventions.dayfirst.of_file() is not False: 1})
        conventions.settle()

    def _codes(self, naming: Naming, headers: list[str], filled: Mask) -> tuple[Integers, list[SeriesSpec]]:
        """A grid of positions in the list of series, with -1 for a cell that belongs to none."""
        template = self.template
        by_row = naming.row_codes(template)
        per_column = (headers or ["value"]) if COLUMN in template else [""]
        if COLUMN in template and not all(per_column):
            position = self._layout.values[per_column.index("")] + 1
            raise DataError(
                f"{self._sheet.file}: column {position} holds numbers and has no name. Give it one, "
                "choose the columns with value, or set read: {header_row: N} to the line that has the names."
            )
        found = [word.replace(COLUMN, header) for header in per_column for word in by_row.words]
        picked = final_codes(found, self._dataset, self._sheet.file)
        if self._dataset.series and not any(picked):
            self._note_no_pick(found)
        elif self._dataset.series and not all(picked):
            self.warnings += doubts.respelt_picks(self._sheet.file, self._dataset, found, picked)
        if "" in by_row.words:
            is_blank = np.array([not word for word in by_row.words])[by_row.indices]
            for row in np.flatnonzero(is_blank & filled).tolist():
                self._faults[row] = None, f"it has a value, and nothing in {template} to say of which series"
        specs = {spec.code: spec for spec in picked if spec}
        if names := naming.row_names(template, by_row, self._dataset):
            several = len(set(per_column)) > 1
            titles = [f"{name}, {header}" if name and several else name for header in per_column for name in names]
            for spec, title in zip(picked, titles, strict=True):
                if spec and title and not spec.name:
                    specs[spec.code] = spec.model_copy(update={"name": title})
        positions = {code: position for position, code in enumerate(specs)}
        lookup = np.array([positions[spec.code] if spec else -1 for spec in picked], np.int32)
        if len(by_row.words) == 1:
            return lookup[:, None], list(specs.values())
        if len(per_column) == 1 and np.array_equal(lookup, np.arange(len(lookup))):
            return by_row.indices[None, :], list(specs.values())
        return lookup.reshape(len(per_column), -1)[:, by_row.indices], list(specs.values())

    def _note_no_pick(self, found: list[str]) -> None:
        """Report that `series` picks nothing: an error among headers, and a warning among labels, which vary."""
        wanted = next(iter(self._dataset.series))
        problem = f'{self._sheet.file} has no series "{wanted}", nor any other that series picks.'
        problem += suggest(wanted, filter(None, found[:2000]))
        if self.template == COLUMN:
            raise MissingColumnError(problem, wanted)
        self.warnings.append(problem)

    def _note_unreadable(self, unreadable: Mask) -> None:
        if unreadable.any():
            for row, position in np.argwhere(unreadable.T)[: None if self._quarantine else 1].tolist():
                cell = self._sheet.columns[self._layout.values[position]][row].as_py()
                self._faults.setdefault(row, (self._headers[position], f"{quoted(cell)} is not a number"))

    def _note_clashes(self, repeats: Repeats, found: Observations, rows: Integers, offer: Offer | None) -> None:
        if self._source.parts and not offer:
            raise SeveralPartsError(
                f"{self._sheet.file} holds {len(self._source.parts)} tables, which have different values for one "
                "series and time. Nothing was published. Say which to read, as in read: {table: 1}.",
                list(self._source.parts),
            )
        fix = "Remove one of them"
        if offer:
            value = f'"{offer.value}"' if offer.key == "code" else offer.value
            fix = f"If they are different series or vintages, set {offer.key}: {value}"
        elif len(repeats.clashing) * 2 > len(rows) and len(self._sheet.names) > 2:
            fix += ", or if a column of numbers tells series apart, name it in code"
        if self._quarantine:
            for at in repeats.clashing.tolist():
                code = quoted(found.specs[found.codes[at]].code)
                self._faults[int(rows[at])] = None, f"series {code} has another value for this time. {fix}"
            return
        first = rows[repeats.later].argmin()
        one, other = repeats.earlier[first], repeats.later[first]
        places = self._source.places([int(rows[one]), int(rows[other])])
        time = to_wall(np.array([found.times[one]], np.int64), self._timezone).view("M8[us]").astype("M8[m]")[0]
        day = str(time).replace("T", " ").removesuffix(" 00:00")
        raise AmbiguityError(
            f"{self._sheet.file}, {' and '.join(places[row].where for row in sorted(places))}: series "
            f"{quoted(found.specs[found.codes[one]].code)} has two values for {day}, "
            f"{found.values[one]:.15g} and {found.values[other]:.15g}. Nothing was published. {fix}.",
            offer,
        )

    def _instants(self, moments: Moments, column: str = "") -> Integers:
        # A day or a period starts at the project's midnight, wherever the file was written.
        zone = self._timezone
        times, has_turned = (
            self._conventions.placed(column, moments, zone) if moments.has_clock else moments.placed(zone)
        )
        self.warnings += [f"{self._sheet.file}: {SECOND_TURN}"] * has_turned
        return stored(times)


def _blanks(grids: list[Integers], blank: Mask, valued: list[Integers], specs: list[SeriesSpec]) -> Observations:
    """The blank cells, less those for which another row has a value. The keys are times, codes and vintages."""
    keys = [np.broadcast_to(grid, blank.shape)[blank] for grid in grids]
    alone = ~np.isin(mix(keys), mix(valued), kind="sort") if _has_repeated_keys(grids, blank) else slice(None)
    times, codes, vintages = (key[alone] for key in keys)
    return Observations(times, codes, np.full(len(times), np.nan), vintages, specs)


def _has_repeated_keys(grids: list[Integers], blank: Mask) -> bool:
    """Whether two rows, or two columns, may be about the same observations."""
    sides = ([grid[0] for grid in grids if grid.shape[1] > 1], [grid[:, 0] for grid in grids if grid.shape[0] > 1])
    return bool(blank.any()) and any(
        size > 1 and (not keys or len(distinct(mix(keys))) < size)
        for keys, size in zip(sides, blank.shape[::-1], strict=True)
    )
