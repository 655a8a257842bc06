"""Which of a table's columns each delivery lacks, beyond what is usual for its kind."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from itertools import chain

import pyarrow as pa
from msgspec import Struct

from tradex.silver.draft import Draft
from tradex.silver.readership import is_named, is_read
from tradex.silver.replay import NeedsReplay, Replay
from tradex.silver.tables.deliveries import Staged

_ALIKE = 0.5


class MissingColumn(Struct, frozen=True):
    """A column that one delivery lacks."""

    column: str
    is_read: bool
    # Whether earlier records, too, have left it out.
    is_optional: bool
    # Whether the delivery before it had the column, and whether all those before it did.
    was_in_last: bool
    was_in_all: bool
    advice: str


def find(replay: Replay, draft: Draft, staged: Sequence[Staged], had: Sequence[str]) -> dict[int, list[MissingColumn]]:
    """By each delivery's rank. A column that a later run added is not missing, unless it took the place of another.

    The draft `had` these columns before the deliveries were read.
    """
    filled = [one for one in staged if one.read and not one.only_deletes]
    walk = _Walk(replay, draft, filled, () if replay.from_nothing else had)
    if filled:
        walk.require_no_renaming()
    found = {one.delivery.rank: walk.take(one) for one in filled}
    sparse, lacked = tuple(sorted(walk.sparse)), tuple(sorted(walk.last_lacked))
    draft.snapshot = draft.snapshot.replace(sparse_columns=sparse, last_lacked=lacked)
    return found


def may_leave_out(replay: Replay, staged: Staged) -> bool:
    """Records leave out their blank fields, and an upsert its unchanged ones. Only a renamed one then counts."""
    return staged.delivery.run.holds_records or replay.dataset.load == "upsert"


def has_fields(name: str, names: Iterable[str]) -> bool:
    """Whether it names a JSON object, whose fields are among the columns."""
    return any(other.startswith(f"{name}.") for other in names)


class _Walk:
    """Goes through deliveries in order. `seen`, `sparse` and `last_lacked` tell of those before the present one."""

    def __init__(self, replay: Replay, draft: Draft, filled: Sequence[Staged], had: Sequence[str]) -> None:
        self._replay, self._draft, self._filled, self._names = replay, draft, filled, draft.schema.names
        self.seen = set(had)
        self.sparse, self.last_lacked = set(draft.snapshot.sparse_columns), set(draft.snapshot.last_lacked)
        self._has = {one.delivery.rank: _columns_of(one, self._names) for one in filled}
        self._last_has = self._has[filled[-1].delivery.rank] if filled else set()
        self._of_run: dict[int, set[str]] = defaultdict(set)
        for one in filled:
            self._of_run[one.delivery.run.sequence] |= self._has[one.delivery.rank]
        self._varying = self.sparse.union(*(set(self._names) - own for own in self._has.values()))
        self._read = {name for name in self._varying if is_read(replay.definition, replay.name, name)}
        self._named = {name for name in self._read if is_named(replay.definition, replay.name, name)}
        self._blank = {column.name for column in draft.schema if column.type == pa.null()}

    def require_no_renaming(self) -> None:
        """If a column has been renamed, it is the earlier files that lack it."""
        last, new = self._filled[-1], set(self._names) - self.seen
        lost = self.seen - self._last_has - (set() if last.has_header else self.sparse)
        if new and lost and not may_leave_out(self._replay, last):
            cause = f'Since {last.delivery.label} lacks "{min(lost)}", and "{min(new)}" is new'
            raise NeedsReplay(cause, "If that is another name for it, mend the file's header")

    def take(self, staged: Staged) -> list[MissingColumn]:
        own, in_last, in_all = self._has[staged.delivery.rank], self.seen - self.last_lacked, self.seen - self.sparse
        absent, optional, doubtful = set(self._names) - own, set[str](), set[str]()
        # A snapshot of several files has only the columns that they share, so a new name is absent too.
        others = own & self._varying or (absent - self.seen if len(staged.delivery.files) > 1 else set())
        if self._replay.dataset.effective_source.is_current:
            # A database gives every column that it has, so one that it added counts like those it began with.
            lacked, others = absent & in_last, own - in_last
        elif may_leave_out(self._replay, staged):
            lacked = absent & in_all if self._new(own) else set()
        elif staged.has_header:
            lacked = (
                absent if own - self._last_has else absent & (self.seen | self._of_run[staged.delivery.run.sequence])
            )
        else:
            lacked, optional = self._of_records(staged, own, absent)
            # One that is only gone may be a fault, so each file that lacks it counts until a later one has it.
            doubtful = set() if staged.delivery.run.accepted else lacked - optional
            self.sparse |= set() if staged.delivery.file.corrects else own & (self.seen - in_last)
            # The files from before a field began do not make it optional.
            self.sparse -= (own - self.seen) & self._named
        self.seen, self.sparse, self.last_lacked = self.seen | own, self.sparse | absent - doubtful, absent
        return [
            MissingColumn(
                name,
                is_read=name in (self._read if name in in_all else self._named),
                is_optional=name in optional,
                was_in_last=name in in_last,
                was_in_all=name in in_all,
                advice=_advice(staged, name, others),
            )
            for name in self._names
            if name in lacked
        ]

    def _new(self, own: set[str]) -> list[str]:
        """An object that is null gives a blank column of its own name, which is no new field."""
        return [name for name in own - self.seen if not (name in self._blank and has_fields(name, self.seen))]

    def _of_records(self, staged: Staged, own: set[str], absent: set[str]) -> tuple[set[str], set[str]]:
        """The fields that a JSON file lacks, and those that are optional."""
        gone, new = absent & self.seen, self._new(own)
        optional = self.sparse & self.seen | self._partly_filled(staged, gone - self.sparse - self.last_lacked)
        optional |= {name for name, lacking in staged.unfounded.items() if lacking in optional}
        if new and self._replay.dataset.load == "snapshot":
            renamed = gone & self._read
            optional -= renamed
        else:
            # Free-form keys come and go, so it takes a like name to cast doubt on an optional field.
            renamed = {name for name in gone & self._read if _is_like(name, new)}
        later = self._in_place_of(staged, own - self._last_has, (absent - self.seen) & self._read)
        return (gone - self.sparse | renamed | later) - self._blank, optional

    def _partly_filled(self, staged: Staged, names: set[str]) -> set[str]:
        """Those that some earlier part has in some rows, and not in others."""
        found, rank = set[str](), staged.delivery.rank
        earlier = (part for one in self._filled if one.delivery.rank < rank for part in one.parts)
        for part in chain(earlier, self._draft.between()) if names else ():
            table = self._draft.read(part, sorted(names - found))
            found |= {name for name in table.column_names if 0 < table[name].null_count < table.num_rows}
            if found == names:
                break
        return found

    def _in_place_of(self, staged: Staged, ended: set[str], later: set[str]) -> set[str]:
        """The `later` fields that may be new names: no file has one beside an `ended` one that these records fill."""
        if not (later and ended):
            return set()
        read = self._draft.read
        ended = {name for name in ended if not any(read(part, [name])[name].null_count for part in staged.parts)}
        return {name for name in later if ended - set().union(*(own for own in self._has.values() if name in own))}


def _columns_of(staged: Staged, names: Iterable[str]) -> set[str]:
    own = {name.casefold() for name in staged.stated}
    return {name for name in names if name.casefold() in own}


def _is_like(name: str, others: Iterable[str]) -> bool:
    return bool(_nearest(name.rpartition(".")[2], [other.rpartition(".")[2] for other in others], _ALIKE))


def _nearest(column: str, others: Collection[str], likeness: float) -> str | None:
    from difflib import get_close_matches

    folded = {name.casefold(): name for name in sorted(others)}
    return next((folded[near] for near in get_close_matches(column.casefold(), folded, 1, likeness)), None)


def _advice(staged: Staged, column: str, others: Collection[str]) -> str:
    if needed := staged.unfounded.get(column):
        return f'It is derived from "{needed}". If that has another name there, set rename: {{that name: {needed}}}.'
    if near := _nearest(column, others, 0):
        return f'If it is "{near}" there, set rename: {{{near}: {column}}}.'
    return f"If it has another name there, set rename: {{that name: {column}}}."
