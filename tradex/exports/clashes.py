"""The files that an export must not write, since its own project has another use for them."""

import os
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
        if _followed(_place(definition, other.to)) == _followed(path) and definition.exported(name) != held:
            raise ExportError(
                f"{address} is also written by the export {name}, and each would undo the other. "
                "Make them one export, or give each a file of its own."
            )


def _finds(pattern: str, path: str) -> bool:
    """A wildcard may lead through a link, so the paths count both as they are written and with links followed."""
    return _matches(pattern, path) or _matches(_followed(pattern), _followed(path))


def _matches(pattern: str, path: str) -> bool:
    # The folders that they share are names, whatever signs they hold.
    shared = os.path.commonprefix([pattern, path]).rfind("/") + 1  # noqa: RUF071 (cut at a slash; a URL is no path)
    return _SPELT_OUT.findall(pattern) == _SPELT_OUT.findall(path) and matches(pattern[shared:], path[shared:])


def _followed(place: str) -> str:
    return os.path.realpath(place) if place.startswith("/") else place


def _place(definition: Definition, written: str) -> str:
    """A path or pattern from the root. A worker may lack the variables or homes of those that it does not use."""
    with suppress(ConfigError, RuntimeError):
        place = normalised(written, folder := Path(definition.folder))
        return place if place.startswith("s3://") else os.path.normpath(folder / place)
    return written
