"""The data files among what the user names."""

import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from tradex.config.definition import PROJECT_FILE
from tradex.errors import ConfigError
from tradex.readers.formats.archives import DATA_ENDINGS
from tradex.sources import files

_NOT_DATA = ("node_modules", "__pycache__", "site-packages")


def data_files(folder: Path, named: Sequence[Path]) -> dict[str, bool]:
    """Each path as the project file will spell it, and whether the user named that very file."""
    found: dict[str, bool] = {}
    for given in named or [Path()]:
        for path in _located(folder, given):
            if path.is_dir():
                found = {_spelt(folder, file, given): False for file in _walk(path)} | found
            else:
                found[_spelt(folder, path, given)] = True
    return dict(sorted(found.items()))


def _located(folder: Path, given: Path) -> list[Path]:
    for path in (folder / given, given.absolute()):
        if path.is_file() or path.is_dir():
            return [path]
    # A shell leaves a pattern as it is when it is quoted.
    if not str(given).startswith("s3:") and (matched := files.find(str(given), folder)):
        return [Path(file.location) for file in matched]
    raise ConfigError(f'There is no file or folder "{given}" on this machine. Nothing was written.')


def _walk(top: Path) -> Iterator[Path]:
    for place, folders, names in os.walk(top):
        folders[:] = [
            name
            for name in folders
            if not name.startswith(".")
            and name not in _NOT_DATA
            and not any(Path(place, name, mark).exists() for mark in (PROJECT_FILE, "pyvenv.cfg"))
        ]
        for name in names:
            is_data = re.sub(r"\.(gz|zst)$", "", name.lower()).endswith((*DATA_ENDINGS, ".zip"))
            if is_data and not name.startswith((".", "~$")) and Path(place, name).is_file():
                yield Path(place, name)


def _spelt(folder: Path, path: Path, given: Path) -> str:
    plain = Path(os.path.normpath(path))
    return str(plain) if given.is_absolute() and not plain.is_relative_to(folder) else os.path.relpath(plain, folder)


def shown(path: str) -> str:
    """A path as the engine names it, whatever its bytes."""
    return os.fsencode(path).decode(errors="backslashreplace")
