"""Which files make up each snapshot of a table, and in what order the snapshots apply."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby

from msgspec import Struct
from msgspec.structs import replace

from tradex.bronze.listings import with_listings
from tradex.bronze.paths import path_values
from tradex.bronze.runs import REMOTE, BronzeRun
from tradex.clock import to_micros
from tradex.columnar.times import event_times
from tradex.config.datasets import FILENAME
from tradex.errors import DataError
from tradex.readers.values.types import is_moment, is_number
from tradex.silver.replay import NeedsReplay, Replay
from tradex.silver.tables.deliveries import Delivery, Staged
from tradex.silver.tables.loads.base import Load

# What `newest_by` says of a snapshot. Times are microseconds.
Stamp = int | float | str


class Dump(Struct):
    """One snapshot, with the parts of all its files."""

    staged: Staged
    since: int
    # Those of its files that have bad rows.
    flawed: list[Staged]
    # Whether it came after a newer one, and so changes only the history.
    is_outdated: bool = False


def with_standing(replay: Replay, deliveries: Sequence[Delivery]) -> list[Delivery]:
    """The deliveries, and each unchanged file that a snapshot includes and that is not among them."""
    found = {(delivery.file.key, delivery.label): delivery for delivery in deliveries}
    for run in () if replay.dataset.newest_by else replay.runs:
        for place, file in enumerate(run.standing or (), len(run.files)):
            if file.key not in replay.retracted_at:
                found.setdefault((file.key, file.path), Delivery.of(run, (file,), place))
    return sorted(found.values(), key=lambda delivery: delivery.rank)


def gather(load: Load, staged: Sequence[Staged]) -> list[Dump]:
    dumps = _by_stamp(load, staged) if load.dataset.newest_by else list(_by_listing(load.replay, staged))
    # The log puts its entries in order by rank, which must therefore rise in the order of applying.
    rank = -1
    for dump in dumps:
        rank = max(rank + 1, dump.staged.delivery.rank)
        dump.staged.delivery = replace(dump.staged.delivery, rank=rank)
    return dumps


def _by_listing(replay: Replay, staged: Sequence[Staged]) -> Iterator[Dump]:
    """A run's own files, with the unchanged ones that its patterns matched."""
    by_file = {(one.delivery.file.key, one.delivery.label): one for one in staged}
    # By path: the newest copy that is not retracted, which stands in for one that is.
    loaded: dict[str, Staged] = {}
    for run in with_listings(replay.runs):
        own = [one for file in run.files if (one := by_file.get((file.key, file.path)))]
        listed = [*run.files, *(run.standing or ())]
        found = (by_file.get((file.key, file.path)) or loaded.get(file.path) for file in listed)
        members = _without_copies(replay, filter(None, found))
        loaded |= {one.delivery.label: one for one in own if one.delivery.file.signature}
        if own or (members and not run.files):
            yield Dump(_joined(run, own, members), to_micros(run.created_at), _flawed(members))


def _without_copies(replay: Replay, files: Iterable[Staged]) -> list[Staged]:
    """In order, and with only one of those that have the same bytes, unless their paths give them other columns."""
    distinct = {(one.delivery.file.fetched.hash, path_values(replay.dataset, one.delivery.label)): one for one in files}
    return sorted(distinct.values(), key=lambda one: one.delivery.rank)


def _by_stamp(load: Load, staged: Sequence[Staged]) -> list[Dump]:
    """The files that share a value of `newest_by`, each in its newest copy, as every run left them."""
    draft, is_dated = load.draft, load.log_order().sorts_by is not None
    stored = newest = draft.snapshot.newest_dump
    members: dict[Stamp | None, dict[str, Staged]] = {}
    found: list[tuple[Stamp | None, Dump]] = []
    for _, of_run in groupby(staged, key=lambda one: one.delivery.run.run_id):
        own: dict[Stamp | None, list[Staged]] = {}
        for one in of_run:
            stamp = _stamp(load, one)
            own.setdefault(newest if stamp is None else stamp, []).append(one)
        for stamp, files in own.items():
            run, has_name = files[0].delivery.run, bool(files[0].delivery.file.signature)
            is_older = _is_before(stamp, newest)
            if stored is not None and (is_older or (stamp == stored and has_name)):
                raise NeedsReplay
            sharing = members.setdefault(stamp, {})
            if load.dataset.newest_by != FILENAME and not any(one.parts for one in files):
                sharing.clear()  # With no row to date it, it is a snapshot of its own.
            sharing |= {one.delivery.file.origin if has_name else REMOTE: one for one in files}
            since = stamp if is_dated and isinstance(stamp, int) else to_micros(run.created_at)
            together = _without_copies(load.replay, sharing.values())
            found.append((stamp, Dump(_joined(run, files, together), since, _flawed(together), is_older)))
        for stamp in own:
            newest = stamp if _is_before(newest, stamp) else newest
    draft.snapshot = draft.snapshot.replace(newest_dump=newest)
    return [dump for _, dump in sorted(found, key=lambda pair: (pair[0] is not None, pair[0] or 0))]


def _flawed(members: Sequence[Staged]) -> list[Staged]:
    return [one for one in members if one.quarantined]


def _is_before(stamp: Stamp | None, other: Stamp | None) -> bool:
    return other is not None and (stamp is None or stamp < other)  # type: ignore[operator]


def _stamp(load: Load, staged: Staged) -> Stamp | None:
    """None for a delivery with no rows to tell by, which then counts as the newest."""
    draft, column, delivery = load.draft, load.dataset.newest_by or "", staged.delivery
    if column == FILENAME:
        return load.since(delivery)
    values = {value.as_py() for part in staged.parts for value in draft.read(part, [column])[column].unique()[:2]}
    if len(values) > 1:
        message = (
            f'{delivery.label}: "{column}" is both {min(values)} and {max(values)}, and newest_by needs a column that '
            "is the same in all of a snapshot. Nothing was published. If it dates each row, set load: upsert."
        )
        raise DataError(load.replay.blame(delivery.run, delivery.file, message))
    if not values:
        return None
    if is_moment(kind := draft.schema.field(column).type):
        return int(event_times(draft.read(staged.parts[0], [column])[:1], [column], load.replay.timezone)[0])
    [value] = values
    return value if isinstance(value, int) else float(value) if is_number(kind) else str(value)


def _joined(run: BronzeRun, own: Sequence[Staged], members: Sequence[Staged]) -> Staged:
    """A snapshot as one delivery. The bad rows and the warnings of an unchanged file were given when it came."""
    lead = own[0].delivery if own else Delivery.of(run, members[0].delivery.files, 0)
    files = [file for one in (*own, *members) for file in one.delivery.files]
    filled = [one for one in own if one.read] or [one for one in members if one.read]
    return replace(
        own[0] if own else members[0],
        delivery=replace(lead, files=tuple(dict.fromkeys(files))),
        parts=[part for one in members for part in one.parts],
        columns=set.intersection(*[one.columns for one in filled] or [set()]),
        read=sum(one.read for one in {id(one): one for one in (*own, *members)}.values()),
        quarantined=[table for one in own for table in one.quarantined],
        warnings=[warning for one in own for warning in one.warnings],
    )
