"""Files whose rows seem to count twice, in a table that has no key to tell by."""

import re
import shlex
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import accumulate, groupby

import numpy as np
import pyarrow as pa
from msgspec import Struct
from msgspec.structs import replace

from tradex.bronze.paths import in_order
from tradex.bronze.runs import BronzeFile, live_origin
from tradex.clock import DAY, EARLIEST, LATEST
from tradex.columnar.arrays import Integers, distinct, keep
from tradex.columnar.hashing import Hashes, among, hash_rows
from tradex.columnar.matching import surplus
from tradex.publish.attention import Notice
from tradex.publish.datasets import Part
from tradex.silver import attention
from tradex.silver.draft import Draft
from tradex.silver.parts import rows_from
from tradex.silver.replay import Outcome, Replay
from tradex.silver.tables.deliveries import Delivery
from tradex.silver.tables.rules.replace_by import ReplaceBy
from tradex.silver.tables.shaping import folders_of

TWICE = "twice"
# What tells two exports of one day apart, and is no part's number: 0930, v2, (1).
_CLOCK = r"(?:(?<=\d{6})|(?<=-\d\d))[-_ ]((?:0[1-9]|1\d|2[0-3])[0-5]\d)(?!\d)"
_EDITION = r"(?i:[-_ ](v\d+|final|revised|corrected|copy)(?![^\W_]))"
_VERSION = rf"{_EDITION}| ?\(\d+\)"
_SAMPLED_TIMES = 256
_PARTS_COMPARED = 3
_MEMBERS_JUDGED = 16
_ROWS_JUDGED = 100_000


class _Overlap(Struct, frozen=True):
    origin: str
    # Whether the new file has every row that the other has at the times that were compared.
    is_exact: bool
    # Whether all that they share is the end of one and the start of the other.
    is_seam: bool = False


class _Sample(Struct, frozen=True):
    """One file's rows in a part: the times of all, and of those that were compared and have no equal in the other."""

    times: Integers
    unmatched: Integers


def look_for(replay: Replay, draft: Draft, delivery: Delivery, parts: Sequence[Part], outcome: Outcome) -> None:
    """Warn of a new file that repeats a stored one. Where chance could hardly explain it, it needs attention."""
    if not (overlap := _overlap(draft, parts, draft.of)):
        outcome.warnings += _other_edition(replay, draft, delivery.label, parts)
        return
    if overlap.is_seam:
        outcome.warnings.append(
            f"{delivery.label} repeats rows where it meets {overlap.origin}, and with no key both count. "
            "If exports overlap, set key, or take the repeated lines out of one file."
        )
        return
    within, rows = _rows_within(draft, overlap.origin, parts), sum(part.rows for part in parts)
    is_most = not overlap.is_exact or within * 2 > rows
    what = "mostly repeats the rows" if is_most else "repeats, on the days that both cover, the rows"
    groups = "replace_by in place of load" if replay.dataset.load else "replace_by"
    message = f"{delivery.label} {what} of {overlap.origin}, and with no key both count."
    message += f" If exports overlap, set key or {groups}."
    # To retract a file with rows or days of its own would lose those.
    if _rows_repeated(draft, overlap.origin, parts) >= rows:
        message += f" If it is only a copy: tradex retract {replay.name} {shlex.quote(delivery.label)}"
    elif overlap.origin == live_origin(overlap.origin) and within == _rows_of(draft, overlap.origin):
        message += f" If it replaces that file: tradex retract {replay.name} {shlex.quote(overlap.origin)}"
    if overlap.is_exact:
        _notice(draft, delivery, overlap.origin, message)
    else:
        outcome.warnings.append(message)


def _other_edition(replay: Replay, draft: Draft, path: str, parts: Sequence[Part]) -> Iterator[str]:
    """A warning if a file such as budget_v2.csv has rows of the same times as budget.csv."""
    stored = draft.between(min(part.first for part in parts), max(part.last for part in parts)) if parts else ()
    origins = (origin for part in stored for origin, _ in part.origins if origin != path)
    other = next((origin for origin in origins if _without_edition(origin) == _without_edition(path)), None)
    # A browser numbers any download of the same name, also next week's.
    is_marked = re.search(_EDITION, f"{other} {path}")
    if other and (is_marked or _rows_within(draft, other, parts) == _rows_of(draft, other)):
        old = shlex.quote(plain) if (plain := _without_edition(path)) in (path, other) else "FILE"
        yield (
            f"{other} and {path} look like two editions of one file, and with no key the rows of both count. "
            f"To take the earlier out: tradex retract {replay.name} {old}"
        )


@lru_cache(maxsize=1 << 14)
def _without_edition(path: str) -> str:
    return re.sub(f"(?:{_VERSION})(?!.*/)", "", path)


def note_merge(replay: Replay, draft: Draft, delivery: Delivery, gained: Sequence[Part]) -> None:
    """Raise a notice if a changed file has gained most of the rows of another, as when the two were merged."""
    own = live_origin(delivery.file.origin)

    def of_others(partition: str) -> Iterator[Part]:
        return (part for part in draft.of(partition) if any(live_origin(name) != own for name, _ in part.origins))

    overlap = _overlap(draft, gained, of_others)
    if not overlap or not overlap.is_exact or live_origin(other := overlap.origin) == own:
        return
    total = _rows_of(draft, other)
    if (shared := _rows_repeated(draft, other, gained)) > max(total // 2, 1):
        # To retract it would lose any row that it alone has.
        advice = (
            f"If the files were merged: tradex retract {replay.name} {shlex.quote(other)}"
            if shared == total
            else "If exports overlap, set key, or take the repeated lines out of one file."
        )
        message = f"{delivery.label} now has {shared:,} of the {total:,} rows of {other}, and with no key both count."
        _notice(draft, delivery, other, f"{message} {advice}")


def note_move(replay: Replay, draft: Draft, delivery: Delivery) -> None:
    """A file that was moved to a path which gives other columns is loaded again, and its old rows stay."""
    old = None if replay.dataset.is_one_snapshot else delivery.file.moved_from
    if old and any(name == old for part in draft.between() for name, _ in part.origins):
        message = (
            f"{delivery.label} has the bytes of {old}, which has gone, and the rows of both count. "
            f"If it was only moved or renamed: tradex retract {replay.name} {shlex.quote(old)}"
        )
        _notice(draft, delivery, old, message)


def among_members(draft: Draft, delivery: Delivery, parts: Sequence[Part], groups: ReplaceBy | None) -> None:
    """Raise a notice if the files that are taken for one snapshot look like several. A key would have shown that."""
    newest, *others = (file for file in delivery.files if file.signature)
    clocks = {int(found) for file in delivery.files for found in re.findall(_CLOCK, file.path)}
    # 1001 beside 1002 are more likely shops than minutes.
    edition = _VERSION if any(clock + 1 in clocks for clock in clocks) else f"{_CLOCK}|{_VERSION}"
    editions = (file for file in others if re.sub(edition, "", file.path) == re.sub(edition, "", newest.path))
    if other := next(editions, None):
        advice = (
            "If each is the whole, give each its own time, as in stock_2024-01-31T0930.csv, under newest_by: filename."
        )
    elif groups and (other := _sharing_a_group(newest, others, parts, groups)):
        advice = "They share a group of replace_by. If the later should replace it, set newest_by, or remove load."
    else:
        return
    message = f"{newest.path} and {other.path} were added together as one snapshot. {advice}"
    _notice(draft, delivery, other.origin, message)


def look_within(draft: Draft, delivery: Delivery, parts: Sequence[Part], outcome: Outcome) -> None:
    """Warn of a file that repeats another of its snapshot. Where chance could hardly explain it, it needs attention."""
    judged, paths = _judged(delivery.files, parts), {file.origin: file.path for file in delivery.files}
    before = defaultdict[str, list[Part]](list)
    # Each is compared with those before it.
    ordered = sorted(parts, key=lambda part: (part.origins[0][0] in judged, in_order(part.origins[0][0])))
    for origin, group in groupby(ordered, key=lambda part: part.origins[0][0]):
        own = list(group)
        overlap = _overlap(draft, own, before.__getitem__) if origin in judged else None
        if overlap and overlap.origin != origin and (overlap.is_exact or not _has_equal_rows(draft, own)):
            message = (
                f"{paths[origin]} and {paths[overlap.origin]} were added together as one snapshot. They repeat each "
                "other's rows, and with no key both count. If one is an old copy, retract it."
            )
            if overlap.is_exact:
                _notice(draft, delivery, overlap.origin, message)
            else:
                outcome.warnings.append(message)
            return
        for part in own:
            before[part.partition].append(part)


def _judged(files: Sequence[BronzeFile], parts: Sequence[Part]) -> set[str]:
    """The origins of the first files, which the run has brought. They are few, so that the search stays cheap."""
    origins = [file.origin for file in files[:_MEMBERS_JUDGED]]
    sizes = (sum(part.rows for part in parts if part.origins[0][0] == origin) for origin in origins)
    return {origin for origin, rows in zip(origins, accumulate(sizes, initial=0), strict=False) if rows < _ROWS_JUDGED}


def _sharing_a_group(
    newest: BronzeFile, others: Sequence[BronzeFile], parts: Sequence[Part], groups: ReplaceBy
) -> BronzeFile | None:
    own = [part for part in parts if part.origins[0][0] == newest.origin]
    rule, files = replace(groups, incoming=own), {file.origin: file for file in others}
    first, last = rule.span() if own else (1, 0)
    near = (part for part in parts if part.origins[0][0] in files and part.first <= last and part.last >= first)
    return next((files[part.origins[0][0]] for part in near if np.any(rule.removes(part))), None)


def _notice(draft: Draft, delivery: Delivery, other: str, message: str) -> None:
    cause = f"{delivery.file.hash} {other}"
    attention.add(draft, Notice(kind=TWICE, subject=delivery.file.origin, message=message, cause=cause))


def review(replay: Replay, draft: Draft, file: BronzeFile, cleared: Sequence[Notice]) -> None:
    """After a correction, keep the notices on its file, or about it, while the two files share a row."""
    folders = folders_of(replay.dataset, file)
    columns = [name for name in draft.schema.names if name not in folders]

    def holds(notice: Notice) -> bool:
        return file.has_grown or _share_a_row(draft, notice.subject, _other(notice), columns)

    for notice in filter(holds, standing(cleared)):
        attention.add(draft, notice)
    for notice in standing(draft.snapshot.notices):
        if _other(notice) == file.origin and not holds(notice):
            attention.clear(draft, notice.subject, TWICE)


def standing(notices: Sequence[Notice]) -> list[Notice]:
    return [notice for notice in notices if notice.kind == TWICE]


def _other(notice: Notice) -> str:
    return notice.cause.partition(" ")[2]


def _parts_of(draft: Draft, origin: str, first: int = EARLIEST, last: int = LATEST) -> list[Part]:
    return [part for part in draft.between(first, last) if any(name == origin and n for name, n in part.origins)]


def _share_a_row(draft: Draft, origin: str, other: str, columns: Sequence[str]) -> bool:
    def hashes(part: Part, name: str) -> Hashes:
        return hash_rows(draft.read(part, columns), columns)[rows_from(part, name)]

    for part in _parts_of(draft, origin):
        if meeting := _parts_of(draft, other, part.first, part.last):
            ours = np.sort(hashes(part, origin))
            if any(among(hashes(theirs, other), ours).any() for theirs in meeting):
                return True
    return False


def forget_all(draft: Draft) -> None:
    attention.clear_all(draft, TWICE)


def warnings(draft: Draft, origins: set[str]) -> Iterator[str]:
    """The notices on these files that still stand once every delivery is applied."""
    yield from (notice.message for notice in standing(draft.snapshot.notices) if notice.subject in origins)


def _rows_of(draft: Draft, origin: str) -> int:
    return sum(rows for part in draft.between() for name, rows in part.origins if name == origin)


def _rows_within(draft: Draft, origin: str, parts: Sequence[Part]) -> int:
    """How many rows of a stored file lie within the times of new parts, however those were cut."""
    first, last = min(part.first for part in parts), max(part.last for part in parts)
    count = 0
    for part in _parts_of(draft, origin, first, last):
        times = draft.times(part)[rows_from(part, origin)]
        count += int(np.count_nonzero((times >= first) & (times <= last)))
    return count


def _rows_repeated(draft: Draft, origin: str, parts: Sequence[Part]) -> int:
    """How many rows of a stored file have an equal in new parts."""
    count, columns = 0, draft.schema.names
    for part in _parts_of(draft, origin):
        left = hash_rows(draft.read(part), columns)[rows_from(part, origin)]
        count += len(left)
        for new in (new for new in parts if new.first <= part.last and new.last >= part.first):
            left = left[surplus(left, hash_rows(draft.read(new), columns))]
        count -= len(left)
    return count


def _overlap(draft: Draft, parts: Sequence[Part], others_in: Callable[[str], Iterable[Part]]) -> _Overlap | None:
    """Judged from some of the times of the largest part that meets others, which are asked for by partition."""

    def near(probe: Part) -> list[Part]:
        stored = (part for part in others_in(probe.partition) if part.role == "rows")
        return [part for part in stored if part.first <= probe.last and part.last >= probe.first]

    if not (probe := max(filter(near, parts), key=lambda part: part.rows, default=None)):
        return None
    own_times = draft.times(probe)
    # Two tills may well have one equal sale in one minute.
    least = 2 if any(map(pa.types.is_timestamp, draft.schema.types)) else 1
    others = sorted(near(probe), key=lambda part: (part.first != probe.first, abs(part.rows - probe.rows)))
    for part in others[:_PARTS_COMPARED]:
        their_times = draft.times(part)
        shared = own_times[(own_times >= part.first) & (own_times <= part.last)]
        times = shared[np.linspace(0, len(shared) - 1, min(len(shared), _SAMPLED_TIMES)).astype(np.int64)]
        if not (theirs := np.isin(their_times, times)).any():
            continue
        ours = hash_rows(keep(draft.read(probe), sampled := np.isin(own_times, times)), draft.schema.names)
        stored = hash_rows(keep(draft.read(part), theirs), draft.schema.names)
        for origin in list(dict.fromkeys(name for name, _ in part.origins))[-_PARTS_COMPARED:]:
            other = stored[(rows := rows_from(part, origin))[theirs]]
            repeated = int((~(is_new := surplus(ours, other))).sum())
            is_most = repeated / len(ours) * len(shared) * 2 > probe.rows and probe.rows == max(p.rows for p in parts)
            # Where most rows have an equal in their own file, another file has them too by chance.
            is_most = is_most and len(distinct(ours)) * 2 > len(ours)
            if (is_exact := least <= repeated == len(other) and repeated * 2 >= len(ours)) or is_most:
                return _Overlap(origin, is_exact)
            if repeated:
                new = _Sample(own_times, own_times[sampled][is_new])
                old = _Sample(their_times[rows], their_times[rows & theirs][surplus(other, ours)])
                if (_runs_into(old, new) or _runs_into(new, old)) and not _has_equal_rows(draft, (probe, part)):
                    return _Overlap(origin, is_exact=False, is_seam=True)
    return None


def _runs_into(earlier: _Sample, later: _Sample) -> bool:
    """Whether one ends where the other begins, and they agree between. Each may be cut in the middle of a day."""
    start, end = later.times.min(), earlier.times.max()
    leads = start - earlier.times.min(), later.times.max() - end
    # Files that meet at one time of the same few hours may be two tills'.
    if min(leads) < 0 or sum(leads) <= (DAY // 2 if start == end else 0):
        return False
    if (earlier.unmatched > start).any() or (later.unmatched < end).any():
        return False
    return len({int(((one.times > start) & (one.times < end)).sum()) for one in (earlier, later)}) == 1


def _has_equal_rows(draft: Draft, parts: Iterable[Part]) -> bool:
    """Where one file has a row twice, two may well share one by chance."""
    return any(len(distinct(hash_rows(draft.read(part), draft.schema.names))) < part.rows for part in parts)
