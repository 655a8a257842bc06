"""What a table must hold after a history of files, worked out with lists from the rules in the manual."""

from dataclasses import dataclass
from datetime import datetime
from decimal import Decimal
from typing import NamedTuple


class Row(NamedTuple):
    id: int
    at: datetime
    shop: int
    amount: Decimal


@dataclass(frozen=True)
class Rules:
    keyed: bool
    latest: bool
    lookup: bool
    replaces_groups: bool
    now: datetime


class Claim(NamedTuple):
    file: str
    row: Row


def rows_after(loads, rules):
    """`loads` are (file, rows) in order of arrival. A file that comes again is a correction."""
    return sorted(claim.row for claim in _standing(_claims_after(loads, rules), rules))


def is_emptied(file, before, after, rules):
    """Whether the loads of `after` replace rows that a file had with those of `before`, and leave none of them."""
    had, has = ({claim for claim in _claims_after(loads, rules) if claim.file == file} for loads in (before, after))
    return bool(had - has) and (rules.lookup or not had & has)


def _claims_after(loads, rules):
    claims, earlier = [], {}
    for place, (file, rows) in enumerate(loads):
        later = [copy for name, copy in loads[place + 1 :] if name == file]
        withdrawn = _withdrawn(claims, file, later, rules)
        covers = _coverage(rows, earlier.get(file, []), rules)
        claims = _load(claims, file, [row for row in rows if _group(row) not in withdrawn], covers, rules)
        earlier[file] = rows
    return claims


def _standing(claims, rules):
    if not rules.keyed:
        return claims
    return list({claim.row.id: claim for claim in (claims if rules.latest else reversed(claims))}.values())


def _group(row):
    return row.at.date(), row.shop


def _withdrawn(claims, file, later_copies, rules):
    """The groups of other files that a later copy of this one does not hold."""
    theirs = {_group(claim.row) for claim in _standing(claims, rules) if claim.file != file and rules.replaces_groups}
    return {group for copy in later_copies for group in theirs - set(map(_group, copy))}


def _coverage(rows, earlier, rules):
    """Tells whether a copy speaks for a time."""
    times, before = ([row.at for row in copy if row.at <= rules.now] for copy in (rows, earlier))
    if rules.lookup or not times:
        return lambda time: rules.lookup or time > rules.now
    start = first = min(times)
    if before and min(before).date() >= first.date():
        shares_no_key = rules.keyed and not {row.id for row in rows} & {row.id for row in earlier}
        if min(before).date() > first.date():
            start = datetime.combine(first.date(), datetime.min.time())
        elif not (shares_no_key and first > max(before)):
            start = min(first, *before)
    return lambda time: time > rules.now or (start <= time and time.date() <= max(times).date())


def _load(claims, file, rows, covers, rules):
    groups = set(map(_group, rows)) if rules.replaces_groups else set()
    keys = {row.id for row in rows} if rules.keyed else set()

    def gives_way(claim):
        row = claim.row
        return (claim.file == file and (covers(row.at) or row.id in keys)) or _group(row) in groups

    arriving, kept = [Claim(file, row) for row in rows], []
    for claim in claims:
        if claim in arriving:  # said again unchanged, so it keeps its place
            arriving.remove(claim)
            kept.append(claim)
        elif not gives_way(claim):
            kept.append(claim)
    # A correction stands whatever `revisions` says: the row that replaces a standing one stands too.
    vacated = {claim.row.id for claim in _standing(claims, rules) if claim not in kept} if not rules.latest else set()
    ahead = [claim for claim in arriving if claim.row.id in vacated]
    return ahead + kept + [claim for claim in arriving if claim.row.id not in vacated]
