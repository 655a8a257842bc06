"""Whether a result is due: its definition, inputs or cutoff differ from those that its manifest records."""

from collections.abc import Iterator, Sequence

from msgspec import Struct

from tradex.clock import day_start, iso
from tradex.config.definition import Definition
from tradex.gold import old_results
from tradex.gold.graph import Graph
from tradex.gold.producer import producer_of, result_fingerprint
from tradex.publish.results import Pin, Result, Task
from tradex.silver.watermarks import rules_of
from tradex.store.records import fingerprint

# The triggers of a version that a backfill made, and of a first one. Manifests store them.
BACKFILL, FIRST = "a backfill", "it had no result yet"


class Waiting(Struct, frozen=True):
    reason: str


def assess(graph: Graph, name: str, redo: tuple[int, int] | None = None) -> Task | Waiting | None:
    """The run that a result needs, what it waits for, or None if it is up to date. May raise ConfigError."""
    published, definition, needs = graph.published, graph.definition, graph.needs(name)
    if needs.error:
        raise needs.error
    spec, current, empty = result_fingerprint(definition, name), published.result(name), set()
    for code, sources in needs.missing.items():
        awaited = {source for source in sources if not ((found := published.get(source)) and found.series_codes)}
        if current and current.definition == spec:
            # One that it was computed from has lost the series, and to wait would leave the old values standing.
            awaited -= {pin.name for pin in current.inputs if pin.name in sources and published.get(pin.name)}
        if not awaited:
            raise graph.unknown_series(name, code)
        empty |= awaited
    # A report that only hands rows on needs no column. One that has rows must not wait, and leave those standing.
    if (
        not current
        and (report := definition.reports.get(name))
        and (report.source not in needs.inputs or report.filters)
    ):
        empty.update(filter(published.lacks_columns, needs.inputs))
    pins = [pin for source in needs.inputs if (pin := published.pin(source))]
    if absent := [source for source in needs.inputs if source in empty or published.get(source) is None]:
        series = f" (for {', '.join(needs.missing)})" if needs.missing else ""
        return Waiting(f"waits for the first data of {', '.join(absent)}{series}")

    pins = [published.with_history(pin) if pin.name in needs.vintages_of else pin for pin in pins]
    cuts = producer_of(definition, name).cuts_inputs
    marks = _marks(pins, definition.timezone, follows=name in graph.follows_watermarks, cuts=cuts)
    if name in graph.cut_exactly:
        marks = [pin.watermark for pin in pins]
    others = tuple(filter(None, map(published.pin, needs.checked_against)))
    terms = [*_terms(definition, name, pins), *((pin.name, pin.digest) for pin in others)]
    basis = fingerprint(spec, [(pin.name, pin.digest) for pin in pins], marks, *terms)
    fault = None
    if current and current.basis == basis and not redo and not (fault := old_results.fault_of(graph, current)):
        return None
    if current and needs.waits_for_all and current.definition == spec and not redo:
        used = {pin.name: pin.digest for pin in current.inputs}
        stale = [pin.name for pin in pins if used.get(pin.name) == pin.digest]
        if 0 < len(stale) < len(pins):
            return Waiting(f"waits for a new update of {', '.join(stale)} (wait_for: all)")
    return Task(
        run_id="",
        name=name,
        basis=basis,
        definition=spec,
        inputs=tuple(old_results.covered(graph, pin) for pin in pins),
        trigger=BACKFILL if redo else fault or _trigger(current, spec, pins, others),
        fault=fault,
        providers=needs.providers,
        updates=(),
        redo=redo,
        checked_against=others,
    )


def _terms(definition: Definition, name: str, pins: Sequence[Pin]) -> Iterator[object]:
    """What else decides how far the inputs count. An ordinary input adds nothing, since bases are stored."""
    for pin in pins:
        dataset, report, own = definition.datasets.get(pin.name), definition.reports.get(pin.name), pin.coverage
        if dataset and (rules := rules_of(dataset)):
            yield pin.name, rules
        if own and (own.is_held or own.is_sparse or own.mixes):
            yield pin.name, own.is_sparse, own.mixes, own.is_held and own.limit and own.limit.to_document()
        if own and own.time and report and report.time:
            yield pin.name, own.time.to_document()
        if own and own.totals and name in definition.metrics:
            yield pin.name, own.to_document()["totals"]


def _marks(pins: Sequence[Pin], timezone: str, *, follows: bool, cuts: bool) -> list[int | None]:
    """The watermarks, as far as they can change a value: past the last row, only the day can."""
    ends = [pin.last for pin in pins]
    if cuts and len(pins) > 1:
        # A report's `last` is only that of its series, if it has any.
        ends += [pin.coverage.newest for pin in pins if pin.kind == "report" and pin.coverage]
        ends += [one.newest for pin in pins if pin.kind == "metric" and pin.coverage for one in pin.coverage.totals]
    last = max((end for end in ends if end is not None), default=None)

    def effective(mark: int) -> int | None:
        if last is not None and mark < last:
            return mark
        return day_start(mark, timezone) if follows else None

    return [None if pin.watermark is None else effective(pin.watermark) for pin in pins]


def _trigger(current: Result | None, spec: str, pins: Sequence[Pin], others: Sequence[Pin]) -> str:
    if current is None:
        return FIRST
    if current.definition != spec:
        return "its definition changed"
    used = {pin.name: pin for pin in current.inputs}
    if updated := [pin for pin in pins if pin.name not in used or used[pin.name].digest != pin.digest]:
        return ", ".join(f"{pin.name} was updated to {pin.version}" for pin in updated)
    moved = [pin for pin in pins if used[pin.name].watermark != pin.watermark]
    if others and not moved:
        return f"its checks read {', '.join(pin.name for pin in others)}, which changed"
    return (
        ", ".join(f"the watermark of {pin.name} moved to {iso(pin.watermark)}" for pin in moved) or "its cutoff moved"
    )
