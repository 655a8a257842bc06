"""Whether a stored result still follows its inputs and its definition."""

from tradex.errors import ConfigError, TradexError
from tradex.gold.due import assess
from tradex.gold.graph import Graph
from tradex.gold.producer import result_fingerprint
from tradex.publish.results import Pin, Task


def behind(graph: Graph, name: str) -> list[str]:
    """A note if this result, or one under it, is due, or waits for data other than by `wait_for: all`."""
    published, definition = graph.published, graph.definition

    def has_changed(pin: Pin) -> bool:
        now = published.pin(pin.name) if definition.has_rows(pin.name) else None
        return now is None or now.digest != pin.digest

    names = [name]
    for one in names:
        try:
            if not (definition.is_result(one) and (result := published.result(one))):
                continue
            names += [pin.name for pin in result.inputs if pin.name not in names]
            published.prefetch(pin.name for pin in result.inputs if definition.has_rows(pin.name))
            # The manifest is asked first, since to assess a query takes DuckDB.
            is_same = result.definition == result_fingerprint(definition, one)
            in_doubt = not is_same or any(map(has_changed, result.inputs))
            if not (in_doubt and (verdict := assess(graph, one))):
                continue
            if is_same and not isinstance(verdict, Task) and graph.needs(one).waits_for_all:
                continue
            cause = f"is due, since {verdict.trigger}" if isinstance(verdict, Task) else verdict.reason
        except ConfigError:
            cause = "cannot be computed as it is defined"
        except TradexError:
            # The rows that were asked for may be whole all the same.
            continue
        return [f"these rows are not up to date: {one} {cause}. `tradex why {one}` says more"]
    return []
