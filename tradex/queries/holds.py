"""What a result that is held back waits for, and what to set if that will never come."""

from datetime import datetime

from msgspec import Struct

from tradex.clock import day_start, from_micros
from tradex.gold.old_results import coverage_of
from tradex.gold.published import Published
from tradex.periods import Period
from tradex.publish.coverage import Limit
from tradex.publish.datasets import Head
from tradex.publish.pointers import read_pointer
from tradex.publish.results import Result
from tradex.queries.awaited import awaited_groups, waiting_for


class Hold(Struct, frozen=True):
    at: datetime
    # The dataset or report that is waited for, and the one series of it if the others have gone on.
    input: str
    series: str | None
    series_ends_at: datetime | None
    # The groups of `complete.per` that the dataset waits for, the slowest first.
    groups: tuple[str, ...]
    advice: str


class Holds:
    """Reads each dataset's head once."""

    def __init__(self, published: Published, now: datetime) -> None:
        self.published, self.now = published, now
        self._advised: dict[tuple[Limit, Period | None], tuple[tuple[str, ...], str]] = {}

    def of(self, result: Result) -> Hold | None:
        coverage = coverage_of(result)
        if not (coverage.is_held and (limit := coverage.limit) and coverage.lowest is not None):
            return None
        if (cause := (limit, coverage.lacks_whole)) not in self._advised:
            self._advised[cause] = self._advise(*cause)
        ends_at = None if limit.last is None else from_micros(limit.last)
        return Hold(from_micros(coverage.lowest), limit.input, limit.series, ends_at, *self._advised[cause])

    def notes(self, result: Result) -> list[str]:
        """What a reader of its rows should know."""
        hold = self.of(result)
        notes = result.coverage.notes() if result.coverage else [result.held_back] if result.held_back else []
        return [*notes, hold.advice] if hold else notes

    def _advise(self, limit: Limit, whole: Period | None) -> tuple[tuple[str, ...], str]:
        name, definition = limit.input, self.published.definition
        if limit.series:
            ways = "take it out of the formula, or go on without it by `ffill`, `fill` or `coalesce`"
            return (), f"If {limit.series} has ended for good, {ways}."
        if (dataset := definition.datasets.get(name)) is None:
            return (), f"`tradex why {name}` says what that waits for."
        head = read_pointer(self.published.store, self.published.layout(name).head, Head).value
        if head and (groups := awaited_groups(dataset, head, definition.timezone, self.now)):
            advice = f"{name} {waiting_for(name, dataset, groups, definition.timezone)}."
            days = {day_start(group.newest, definition.timezone) for group in head.groups}
            offer = _offer(name, "day") if len(days) == 1 and not dataset.complete.whole else ""
            return tuple(group.name for group in groups), f"{advice} {offer}".strip()
        if head and head.newest is not None and head.watermark is not None and head.watermark < head.newest:
            return (), f"{name} waits for late rows, by its `allowed_lateness`. `idle_timeout` ends that wait."
        if head and head.next_event is not None:
            return (), f"{name} has rows dated in the future. To count them at once, set `future: true` on it."
        advice = f"If no later rows of {name} will come, set `sparse: true` or `idle_timeout` on it."
        if whole and whole != dataset.complete.whole:
            return (), f"{_offer(name, whole)} {advice}"
        return (), advice


def _offer(name: str, whole: Period) -> str:
    return f"If {name} delivers whole {whole}s, add `complete: {{whole: {whole}}}` to it."
