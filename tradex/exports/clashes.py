"""The files that an export must not write, since its own project has another use for them."""

import re
from contextlib import suppress
from pathlib import Path

from tradex.config.definition import Definition
from tradex.errors import ConfigError, ExportError
from tradex.exports.targets.files import ExportedFile
from tradex.gold.graph import Graph
from tradex.sources.files import matches, normalised

# No wildcard stands for these: a bucket, the root, or a parent or hidden folder.
_START = re.compile(r"^(?:s3://|/|(?:\.[^/]*/)+)")


def require_no_clash(graph: Graph, file: ExportedFile) -> None:
    definition = graph.definition
    path = _place(definition, file.address)
    for name in sorted(graph.upstream(one.name for one in file.contents) & definition.datasets.keys()):
        for pattern in definition.datasets[name].effective_source.patterns:
            if _finds(_place(definition, pattern), path):
                raise ExportError(
                    f'{file.address} matches "{pattern}", so each run would load it into {name}, which it is made '
                    "from. Export to another folder, or narrow that pattern."
                )
    held = definition.exported(file.target.name)
    for name, other in definition.exports.items():
        if _place(definition, other.to) == path and definition.exported(name) != held:
            raise ExportError(
                f"{file.address} is also written by the export {name}, and each would undo the other. "
                "Make them one export, or give each a file of its own."
            )


def _finds(pattern: str, path: str) -> bool:
    return _START.findall(pattern) == _START.findall(path) and matches(pattern, path)


def _place(definition: Definition, written: str) -> str:
    """A path or pattern as sources spell it. A worker may lack the variables of those that it does not use."""
    with suppress(ConfigError):
        return normalised(written, Path(definition.folder))
    return written
