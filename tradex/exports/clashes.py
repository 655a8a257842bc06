"""The files that an export must not write, since its own project has another use for them."""

import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from tradex.config.definition import Definition
from tradex.errors import ConfigError, ExportError
from tradex.gold.graph import Graph
from tradex.sources.files import matches, normalised

# No wildcard stands for these: a bucket, the root, or the dot of a parent folder or a hidden name.
_SPELT_OUT = re.compile(r"^s3://|^/|(?<![^/])\.")


def require_no_clash(graph: Graph, export: str, address: str, names: Iterable[str]) -> None:
    """Refuse the file at `address`, in which an export would put these datasets and results."""
    definition = graph.definition
    path = _place(definition, address)
    for name in sorted(graph.upstream(names) & definition.datasets.keys()):
        for pattern in definition.datasets[name].effective_source.patterns:
            if _finds(_place(definition, pattern), path):
                raise ExportError(
                    f'{address} matches "{pattern}", so each run would load it into {name}, which it is made '
                    "from. Export to another folder, or narrow that pattern."
                )
    held = definition.exported(export)
    for name, other in definition.exports.items():
        if _place(definition, other.to) == path and definition.exported(name) != held:
            raise ExportError(
                f"{address} is also written by the export {name}, and each would undo the other. "
                "Make them one export, or give each a file of its own."
            )


def _finds(pattern: str, path: str) -> bool:
    return _SPELT_OUT.findall(pattern) == _SPELT_OUT.findall(path) and matches(pattern, path)


def _place(definition: Definition, written: str) -> str:
    """A path or pattern as sources spell it. A worker may lack the variables or homes of those that it does not use."""
    with suppress(ConfigError, RuntimeError):
        return normalised(written, Path(definition.folder))
    return written
