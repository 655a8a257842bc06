"""Keeping a result from being computed with one half of an edit of the project file."""

from collections.abc import Iterable
from functools import cache, partial

from tradex.errors import StoreError
from tradex.gold.graph import Graph
from tradex.gold.published import Published
from tradex.publish.datasets import Head, Projection, Version
from tradex.publish.pointers import read_pointer
from tradex.publish.results import Pin, Result, Task
from tradex.silver.spec import silver_fingerprint


class Edits:
    """Looks at each dataset once, however many results read it."""

    def __init__(self, graph: Graph) -> None:
        self._graph, self._is_edited = graph, cache(partial(_is_edited, graph.published))

    def awaited_dataset(self, task: Task) -> str | None:
        """An edited dataset that must run first, since the task would mix its old rows with another new definition."""
        edited = self.datasets_under([task.name])
        return edited[0] if edited and _brings_an_edit(self._graph.published, task) else None

    def datasets_under(self, results: Iterable[str]) -> list[str]:
        """The edited datasets that these read, and that have yet to follow their edit."""
        graph = self._graph
        return sorted(filter(self._is_edited, graph.upstream(results) & graph.definition.datasets.keys()))


def _is_edited(published: Published, name: str) -> bool:
    """Whether the rows that results would read were made by another definition."""
    layout, wanted = published.layout(name), silver_fingerprint(published.definition, name)
    if (head := read_pointer(published.store, layout.head, Head).value) is None:
        return False
    if head.definition == wanted and isinstance(shown := published.get(name), Projection):
        return shown.version_id != head.version_id and _made_by(published, name, shown.version_id) != wanted
    return head.definition != wanted


def _made_by(published: Published, name: str, version: str) -> str:
    return Version.load(published.store, published.layout(name).version_manifest(version)).definition


def _brings_an_edit(published: Published, task: Task) -> bool:
    """Whether the result, or anything under it, has another definition than when the result was last computed."""
    current = published.result(task.name)
    if current is None or current.definition != task.definition:
        return True
    try:
        return _definitions(published, current.inputs) != _definitions(published, task.inputs)
    except StoreError:
        # A version that has expired cannot show that nothing changed.
        return True


def _definitions(published: Published, inputs: Iterable[Pin]) -> set[tuple[str, str]]:
    """The names and definitions that these inputs were made by, down to the datasets."""
    found, pins = set(), list(inputs)
    for pin in pins:
        if pin.kind != "dataset":
            result = Result.load(published.store, pin.manifest)
            found.add((pin.name, result.definition))
            pins += [source for source in result.inputs if source not in pins]
        elif pin.name in published.definition.datasets:
            found.add((pin.name, _made_by(published, pin.name, pin.version)))
    return found
