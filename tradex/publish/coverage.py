"""How far a result's rows reach, and what sets that. Times are microseconds."""

from typing import Literal

from tradex.clock import iso
from tradex.periods import Period, Totals
from tradex.plurals import listed
from tradex.store.records import Record

_NAMES_SHOWN = 6


class TimeColumn(Record, frozen=True):
    """Where a report shows the event time of the rows that it was made from."""

    # One column, or a pair: a date and a time, a date and an hour, or a year and a month.
    columns: tuple[str, ...]
    grain: Period | Literal["instant"] = "instant"
    # What to add to a value to get the event time.
    shift: int = 0
    # Whether the event time is a date, so that a period has all its rows once its last day has begun.
    dated: bool = False


class Limit(Record, frozen=True):
    """What sets a cutoff: the watermark of a dataset, or the end of one series of a dataset or report."""

    input: str
    series: str | None = None
    # The series' last observation.
    last: int | None = None


class Coverage(Record, frozen=True, kw_only=True):
    # Where its inputs are cut: as a rule the lowest watermark under it. That is its cutoff unless `mixes` names one.
    lowest: int | None = None
    limit: Limit | None = None
    # Whether rows after the cutoff wait for `limit`.
    is_held: bool = False
    # The latest event time that went into its rows.
    newest: int | None = None
    time: TimeColumn | None = None
    # Whether every dataset under it is sparse.
    is_sparse: bool = False
    # The reports under it that reach past `lowest`, and have no column to be cut by.
    mixes: tuple[str, ...] = ()
    why_empty: str | None = None
    # Of the reports by period whose series it has, or as a metric is made from.
    totals: tuple[Totals, ...] = ()
    # Of any other metric: the period over which it adds a series up, if its times are the starts of those.
    summed: Period | None = None
    # 1, 3 or 12 if every dataset under a report has its rows at one time in each month, quarter or year.
    months_apart: int = 0
    # The shortest step between rows under it, as far as known. It tells whether one row stands for a week or month.
    days_apart: int | None = None
    # The `complete.whole` on `limit` that would bring in a period which is left out.
    lacks_whole: Period | None = None

    @property
    def cutoff(self) -> int | None:
        return None if self.mixes else self.lowest

    def notes(self) -> list[str]:
        """All that a reader of the rows should know."""
        return [note for note in (self.mixture(), self.held_back(), self.emptiness()) if note]

    def emptiness(self) -> str | None:
        return self.why_empty and f"it has no rows, since {self.why_empty}"

    def held_back(self) -> str | None:
        """Why it leaves out rows that its inputs have, if it does."""
        if not (self.is_held and (limit := self.limit)):
            return None
        cause = f"the watermark of {limit.input}"
        if limit.series:
            cause = f"the series {limit.series} in {limit.input}, which ends at {iso(limit.last)}"
        return f"held back at {iso(self.lowest)} by {cause}: later rows wait until the data is complete"

    def mixture(self) -> str | None:
        if not self.mixes:
            return None
        whose = f", the watermark of {self.limit.input}" if self.limit else ""
        return (
            f"mixes cutoffs: the rows of {listed(self.mixes, _NAMES_SHOWN)} go past {iso(self.lowest)}{whose}, and "
            "have no time to be cut by. Name such a column with `time:`, or query the datasets themselves"
        )
