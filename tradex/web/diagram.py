"""The layout of the graph from sources to metrics: one column for each step away from the sources."""

import re
from collections import defaultdict
from collections.abc import Hashable, Sequence
from statistics import fmean

from msgspec import Struct, field

from tradex.plurals import counted
from tradex.queries.dataset_status import DatasetStatus
from tradex.queries.result_status import ResultStatus
from tradex.queries.status import ProjectStatus

NodeStatus = DatasetStatus | ResultStatus

WIDTH = 216
_BETWEEN_COLUMNS = 76
_LETTERS_IN_A_LINE = 22
_BETWEEN_BOXES = 12
_MARGIN = 4
_MOST_ALIKE = 4
_MOST_IN_A_COLUMN = 14


class Box(Struct, eq=False):
    """One node, or several that are alike. With none, a lane for an edge that passes a column."""

    nodes: Sequence[NodeStatus]
    column: int
    sources: list["Box"] = field(default_factory=list)
    y: float = 0

    @property
    def x(self) -> int:
        return _MARGIN + self.column * (WIDTH + _BETWEEN_COLUMNS)

    @property
    def title(self) -> list[str]:
        """Its name, on as many lines as that takes."""
        if len(self.nodes) > 1:
            return [
                counted(len(self.nodes), "dataset" if isinstance(self.nodes[0], DatasetStatus) else self.nodes[0].kind)
            ]
        lines = [""]
        for word in re.findall(rf"[^_.-]{{0,{_LETTERS_IN_A_LINE - 1}}}.", self.nodes[0].name):
            if len(lines[-1] + word) > _LETTERS_IN_A_LINE:
                lines.append("")
            lines[-1] += word
        return lines

    @property
    def height(self) -> int:
        return 34 + 17 * len(self.title) if self.nodes else 0

    @property
    def middle(self) -> float:
        return self.y + self.height / 2


class Diagram(Struct, frozen=True):
    width: int
    height: int
    box_width: int
    boxes: list[Box]
    edges: list[str]


def diagram(status: ProjectStatus) -> Diagram:
    columns = _columns(status)
    box_of = {node.name: box for column in columns for box in column for node in box.nodes}
    lanes: dict[tuple[Box, int], Box] = {}

    def reaching(source: Box, column: int) -> Box:
        """The source, or its lane in that column."""
        current = source
        for passed in range(source.column + 1, column + 1):
            if (source, passed) not in lanes:
                lanes[source, passed] = Box((), passed, [current])
                columns[passed].append(lanes[source, passed])
            current = lanes[source, passed]
        return current

    for box in dict.fromkeys(box_of.values()):
        read = dict.fromkeys(box_of[name] for node in box.nodes for name in _inputs(node) if name in box_of)
        box.sources = [reaching(source, box.column - 1) for source in read if source.column < box.column]
    _arrange(columns)
    boxes = [box for column in columns for box in column]
    return Diagram(
        width=max((box.x + WIDTH + _MARGIN for box in boxes), default=0),
        height=int(max((box.y + box.height + _MARGIN for box in boxes), default=0)),
        box_width=WIDTH,
        boxes=[box for box in boxes if box.nodes],
        edges=[_edge(source, box) for box in boxes for source in box.sources],
    )


def _inputs(node: NodeStatus) -> tuple[str, ...]:
    return node.inputs if isinstance(node, ResultStatus) else ()


def _columns(status: ProjectStatus) -> list[list[Box]]:
    layers: list[list[NodeStatus]] = [list(status.datasets.values())]
    placed, left = set(status.datasets), list(status.results.values())
    while left:
        # What is in a cycle is never ready, and goes last.
        ready = [result for result in left if placed.issuperset(result.inputs)] or left
        layers.append(list(ready))
        placed.update(result.name for result in ready)
        left = [result for result in left if result.name not in placed]
    return [[Box(nodes, number) for nodes in _gathered(layer)] for number, layer in enumerate(layers)]


def _gathered(nodes: Sequence[NodeStatus]) -> list[Sequence[NodeStatus]]:
    """The nodes of each box. In a crowded column, those with the same inputs, or else the same state, share one."""
    boxes: list[Sequence[NodeStatus]] = [[node] for node in nodes]
    for by_inputs in (True, False):
        if len(boxes) > _MOST_IN_A_COLUMN:
            alike: dict[Hashable, list[NodeStatus]] = defaultdict(list)
            for node in nodes:
                alike[node.kind, node.state, by_inputs and _inputs(node)].append(node)
            boxes = [b for same in alike.values() for b in ([same] if len(same) > _MOST_ALIKE else [[n] for n in same])]
    return boxes


def _arrange(columns: list[list[Box]]) -> None:
    """Put each box near those that it reads, and each dataset near its readers, so that few edges cross."""
    for sweep in range(3):
        if sweep and len(columns) > 1:
            readers = {box: [other.middle for other in columns[1] if box in other.sources] for box in columns[0]}
            columns[0].sort(key=lambda box: fmean(readers[box] or [float("inf")]))
        for column in columns:
            wanted = {box: fmean([source.middle for source in box.sources] or [0]) for box in column}
            column.sort(key=wanted.__getitem__)
            below = sum(box.height + _BETWEEN_BOXES for box in column)
            tallest = max(sum(box.height + _BETWEEN_BOXES for box in other) for other in columns)
            free: float = _MARGIN
            for box in column:
                box.y = round(max(free, min(wanted[box] - box.height / 2, _MARGIN + tallest - below)))
                free, below = box.y + box.height + _BETWEEN_BOXES, below - box.height - _BETWEEN_BOXES


def _edge(source: Box, target: Box) -> str:
    start, bend = source.x + WIDTH, target.x - _BETWEEN_COLUMNS / 2
    curve = f"M{start} {source.middle}C{bend} {source.middle} {bend} {target.middle} {target.x} {target.middle}"
    return curve if target.nodes else f"{curve}h{WIDTH}"
