"""Table files as datasets: their time, their key and their types."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property, reduce
from pathlib import PurePosixPath

import numpy as np
import pyarrow as pa

from tradex.clock import DAY
from tradex.plurals import counted, listed
from tradex.readers.headers import fold
from tradex.readers.series.vocabulary import words
from tradex.readers.values.types import is_moment, is_number, widen
from tradex.readers.values.zones import says_utc
from tradex.starter import column_names, file_names
from tradex.starter.advice import add_reading_settings
from tradex.starter.data_files import shown
from tradex.starter.loads import propose_load
from tradex.starter.proposals import Proposal, Setting, Value
from tradex.starter.table_files import MOST_PLACES, TableFile, repeats


def propose_tables(files: Sequence[TableFile]) -> list[Proposal]:
    return [part.proposal() for group in _by_shape(files) for part in _Table(group).parts()]


def _by_shape(files: Sequence[TableFile]) -> list[list[TableFile]]:
    """Files with the same columns, or the same name but for a date and a column that was added."""
    groups: list[list[TableFile]] = []
    for file in files:
        header = file.columns.keys()
        for group in groups:
            other = group[-1].columns.keys()
            if group[-1].advice.read != file.advice.read:
                continue
            is_successor = file_names.family(file.path) == file_names.family(group[-1].path)
            if header in (other, group[0].columns.keys()) or (is_successor and (header <= other or other <= header)):
                group.append(file)
                break
        else:
            groups.append([file])
    return groups


class _Table:
    """Columns go by their folded names. Only those that every file has are proposed for anything."""

    def __init__(self, files: list[TableFile]) -> None:
        self.files, self.rows = files, sum(file.rows for file in files)
        self.title = file_names.title([file.advice.named(file.path) for file in files])
        shared = [column for column in files[0].columns if all(column in file.columns for file in files)]
        self.names = {column: files[0].columns[column].name for column in shared}
        self.kinds = {column: reduce(widen, (file.columns[column].kind for file in files)) for column in shared}
        self.blanks = {column: sum(file.columns[column].blanks for file in files) for column in shared}

    def parts(self) -> list["_Table"]:
        """Lists of different things often share a header, such as id,name."""
        families = defaultdict(list)
        for file in self.files:
            families[re.sub(r"\d+", "", file_names.family(file.path))].append(file)
        is_one = len(families) == 1 or self._times or (self._key(False) and self.title != "data")
        return [self] if is_one else [_Table(files) for files in families.values()]

    @cached_property
    def _times(self) -> list[str]:
        """The columns that may say when a row happened, the likeliest first. A blank would make a bad row."""
        ranks = {
            column: rank
            for column, name in self.names.items()
            if is_moment(self.kinds[column])
            and not self.blanks[column]
            and (rank := column_names.time_rank(name)) is not None
        }
        return sorted(ranks, key=ranks.__getitem__)

    def _own_ids(self, has_time: bool) -> Iterator[str]:
        for place, (column, name) in enumerate(self.names.items()):
            if column_names.is_own_id(name, self.title, place == 0, has_time):
                yield column

    def _key(self, has_time: bool) -> str | None:
        return next((self.names[column] for column in self._own_ids(has_time) if self._is_unique(column)), None)

    def _is_shared(self, column: str) -> bool:
        """Whether an id is unique in each file, and some are in several."""
        found = [file.columns[column].hashes for file in self.files]
        return all(found) and repeats(np.concatenate([piece for pieces in found for piece in pieces or ()])) > 0

    def _is_unique(self, column: str) -> bool:
        """A row that two files both hold, cell for cell, was sent twice."""
        found = [file.columns[column].hashes for file in self.files]
        if not all(found) or len({file.columns[column].kind for file in self.files}) > 1:
            return False
        repeated = repeats(np.concatenate([piece for pieces in found for piece in pieces or ()]))
        return not repeated or repeated == repeats(np.concatenate([f.row_hashes(list(self.names)) for f in self.files]))

    def proposal(self) -> Proposal:
        key = self._key(bool(self._times))
        is_lookup = not self._times or (key is not None and column_names.lists_things(self.title, key))
        summary = f"{'a lookup table' if is_lookup else 'a table'} of {counted(self.rows, 'row')}"
        paths = [file.path for file in self.files]
        proposal = Proposal(self.title, paths, f"{summary} in {counted(len(paths), 'file')}")
        if not is_lookup:
            proposal.settings.append(self._event_time())
        elif dated := [self.names[c] for c in (*self._times, *self.names) if is_moment(self.kinds[c])]:
            likeliest = (
                dated[0] if self._times else min(dated[::-1], key=lambda name: column_names.time_rank(name) is None)
            )
            proposal.settings.append(Setting("event_time", likeliest, "if the rows are events", is_offer=True))
        if key:
            proposal.settings.append(Setting("key", [key], "unique here, so a row that is sent twice counts once"))
        elif not is_lookup:
            proposal.remark = " It has no key, as no id is a row's own, so equal rows all count."
        proposal.settings.append(propose_load(paths, is_lookup=is_lookup, has_key=key is not None))
        if is_lookup and key and all(map(file_names.has_sure_date, paths)):
            proposal.settings.append(Setting("newest_by", "filename", "so a late file does not undo a newer one"))
        types = self._types()
        money = [name for name, kind in types.items() if kind not in ("integer", "text")]
        if types:
            proposal.settings.append(Setting("columns", types, "decimals keep sums of money exact" * bool(money)))
        proposal.questions += self._doubts(paths, key, is_lookup)
        self._take_zone(is_lookup)
        if not is_lookup and (
            zones := [name for name in self.names.values() if re.fullmatch(r"(?i)time[ _]?zone", name)]
        ):
            proposal.questions.append(
                f'"{zones[0]}" is not applied to its times. Set timezone to the zone they are in.'
            )
        add_reading_settings(proposal, [file.advice for file in self.files])
        if not is_lookup:
            self._add_report(proposal, money)
        return proposal

    def _doubts(self, paths: list[str], key: str | None, is_lookup: bool) -> Iterator[str]:
        """Where a wrong guess would double or replace rows, and no run would warn of it."""
        are_dated_lists = is_lookup and all(map(file_names.is_dated, paths))
        by_kind = {_kind_of_file(path): path for path in paths}
        if len(by_kind) > 1:
            yield (
                f"{listed([shown(path) for path in by_kind.values()], 3)} have the same columns, and are added "
                "together. If they hold different things, give each a dataset of its own."
            )
        around = self.files[0].envelope
        has_id = around and any(column_names.is_own_id(name, self.title, True, True) for name in around.names)
        # A list with the file's own name is what the file is about.
        if around and has_id and words(around.path) != words(self.title):
            yield (
                f'its rows are the list at "{around.path}", and the id and other fields beside that are left out. If '
                'each file is one record, set read: {records: "."}, and choose key and event_time among those fields.'
            )
        if are_dated_lists and not key:
            yield (
                "its files are added together. If each is the whole list on its date, set load: snapshot and "
                "newest_by: filename."
            )
        elif not key and (shared := next(filter(self._is_shared, self._own_ids(bool(self._times))), None)):
            yield (
                f"several files have the same {self.names[shared]}, and each such row counts. If later files update "
                f"earlier ones, set key: [{self.names[shared]}] and load: upsert. If the numbers start again in each "
                "file, change nothing."
            )
        if key and not is_lookup and self._may_start_again(key):
            yield (
                f"{key} starts at 1, and a later row with the same number is taken for a repeat. If the numbers start "
                f"again, as each day's tickets may, set key: [{key}, {self.names[self._times[0]]}]."
            )
        if are_dated_lists and key and not column_names.is_own_id(key, self.title, False, False):
            yield (
                f"a later file replaces the row with its {key}. If each file has its own date's figures, such as "
                "sales, remove key and newest_by, and set load: replace_file."
            )
        if are_dated_lists and key and not all(map(file_names.has_sure_date, paths)):
            yield (
                "the last file to load wins, even an older one. To go by their dates, spell those as 2025-03-31 and "
                "set newest_by: filename."
            )

    def _may_start_again(self, key: str) -> bool:
        """Whether a lone file numbers the rows of one day from 1, and so cannot show what the next day does."""
        columns = self.files[0].columns
        ends = columns[self._times[0]].ends or [0]
        return len(self.files) == 1 and columns[fold(key)].has_number_one and max(ends) - min(ends) < DAY

    def _take_zone(self, is_lookup: bool) -> None:
        """The hint applies to all of a file's times, and not to a date and a time in two columns."""
        names = [name for column, name in self.names.items() if pa.types.is_timestamp(self.kinds[column])]
        is_split = not is_lookup and isinstance(self._event_time().value, list)
        for file in self.files:
            if is_split:
                file.advice.read.pop("timezone", None)
            elif names and all(map(says_utc, names)):
                file.advice.read["timezone"] = "UTC"

    def _event_time(self) -> Setting:
        best, *others = self._times
        comment = f"or {', '.join(self.names[other] for other in others[:3])}" if others else "when each row happened"
        clocks = [c for c in self.names if not self.blanks[c] and all(f.columns[c].is_clock for f in self.files)]
        clocks = [c for c in clocks if re.search("time|hora|hour|zeit|heure", c)]
        if clocks and pa.types.is_date(self.kinds[best]):
            return Setting("event_time", [self.names[best], self.names[clocks[0]]], comment)
        return Setting("event_time", self.names[best], comment)

    def _types(self) -> dict[str, Value]:
        types: dict[str, Value] = {
            name: "text" for file in self.files for name in file.mixed if fold(name) in self.names
        }
        for column, name in self.names.items():
            kind, places = self.kinds[column], max(file.columns[column].places for file in self.files)
            if not is_number(kind) or pa.types.is_decimal(kind) or "${" in name:
                continue
            if column_names.id_subject(name) is not None:
                types |= {name: "text" if places else "integer"} if pa.types.is_floating(kind) else {}
            elif places <= MOST_PLACES and column_names.names_money(name, pa.types.is_floating(kind)):
                types[name] = f"decimal({max(places, 2)})"
        return types

    def _add_report(self, proposal: Proposal, money: list[str]) -> None:
        money = [*money, *(name for column, name in self.names.items() if pa.types.is_decimal(self.kinds[column]))]
        if time := _in_formula(self.names[self._times[0]]):
            proposal.day, proposal.measures = f"date({time})", {"rows": "count()"}
            numbers = [name for column, name in self.names.items() if is_number(self.kinds[column])]
            factors = [_in_formula(name) or "" for name in column_names.takings(money, numbers)]
            if factors and all(factors):
                proposal.measures["total"] = f"sum({' * '.join(factors)})"


def _kind_of_file(path: str) -> object:
    """Files are of one kind if their names start alike and name one event, as sales_north and sales_south do."""
    family = re.sub(r"\d+", "", file_names.family(path))
    first_word = PurePosixPath(family).name.partition("_")[0].lower()
    return first_word, column_names.kinds_of_event(family) or words(family)


def _in_formula(name: str) -> str | None:
    if not name or "`" in name:
        return None
    return name if re.fullmatch(r"[A-Za-z]\w{3,}", name, re.ASCII) else f"`{name}`"
