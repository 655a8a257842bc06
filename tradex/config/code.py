"""A project's Python code, as a part of its definition, so that a worker needs no copy of the project."""

import ast
import posixpath
import sys
import warnings
from collections.abc import Iterator
from contextlib import suppress
from pathlib import PurePosixPath
from typing import Annotated

from msgspec import Struct
from pydantic import AfterValidator

from tradex.config.base import Text
from tradex.config.folder import ProjectFolder


def _function_name(text: str) -> str:
    path, _, name = text.rpartition(":")
    if not (path.endswith(".py") and name.isidentifier()):
        raise ValueError('Name a file and a function in it, such as "models/forecast.py:next_week".')
    path = posixpath.normpath(path)
    if path.startswith(("/", "../")):
        raise ValueError("The file must lie in the project's folder. Give its path from there.")
    return f"{path}:{name}"


# Such as "models/forecast.py:next_week".
FunctionName = Annotated[Text, AfterValidator(_function_name)]


class Function(Struct, frozen=True):
    """A function of the project, with the text of its file and of the project's own modules that this imports."""

    path: str
    name: str
    files: dict[str, str]

    def __str__(self) -> str:
        return f"{self.path}:{self.name}"


def file_of(function: str) -> str:
    return function.rpartition(":")[0]


def modules_of(entry: str, folder: ProjectFolder) -> dict[str, str]:
    """By path, the text of a file and of each file of the project that it imports, directly or not."""
    roots = (PurePosixPath(entry).parent, PurePosixPath())
    found: dict[str, str] = {}
    pending = [entry]
    while pending:
        if (path := pending.pop()) not in found and (text := folder.text(path)) is not None:
            found[path] = text
            pending += _importable(PurePosixPath(path), text, roots)
    return dict(sorted(found.items()))


def _importable(path: PurePosixPath, text: str, roots: tuple[PurePosixPath, ...]) -> Iterator[str]:
    """The files that the imports in a text would load, were they there."""
    for level, parts in _imports(text):
        if level:
            yield from _on_the_way(PurePosixPath(), (*path.parts[:-level], *parts))
        elif parts[0] not in sys.stdlib_module_names:
            for root in roots:
                yield from _on_the_way(root, parts)


def _on_the_way(root: PurePosixPath, parts: tuple[str, ...]) -> Iterator[str]:
    for length in range(1, len(parts) + 1):
        module = root.joinpath(*parts[:length])
        yield from (f"{module}.py", f"{module}/__init__.py")


def _imports(text: str) -> Iterator[tuple[int, tuple[str, ...]]]:
    """The number of leading dots, and the name, of all that may be a module. Bad syntax is left for the run to find."""
    tree = ast.Module([], [])
    with suppress(SyntaxError, ValueError, RecursionError, MemoryError), warnings.catch_warnings(action="ignore"):
        tree = ast.parse(text)
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from ((0, tuple(alias.name.split("."))) for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            module = node.module.split(".") if node.module else []
            yield from ((node.level, (*module, alias.name)) for alias in node.names)
