"""The `files` source: which files there are in a folder or on S3, and their bytes."""

import fnmatch
import glob
import os
import re
import shlex
import stat
from collections.abc import Collection, Iterator, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import BinaryIO

from msgspec import Struct

from tradex.config.base import Texts
from tradex.config.environment import expand, variables_in
from tradex.config.sources import Source
from tradex.errors import SourceError
from tradex.plurals import listed
from tradex.store.base import Store
from tradex.store.local import signature
from tradex.store.urls import open_store

# What editors, browsers and copying tools leave beside a file, or call it until it is whole.
_LITTER = re.compile(
    r"^(~\$|\._|\.~lock\.)|^(Thumbs\.db|desktop\.ini|_SUCCESS|\.DS_Store|\..+\.crc)$|(~|\.tmp|\.part|\.crdownload|\.swp)$"
)
# Where Spark, Hive and Jupyter keep unfinished or earlier copies of the files around them.
_WORK_FOLDER = re.compile(r"(?<![^/])(_temporary|\.ipynb_checkpoints|\.(?:spark|hive)-staging[^/]*)/")


class Files(Source):
    files: Texts

    @property
    def description(self) -> str:
        return ", ".join(self.files)

    @property
    def patterns(self) -> tuple[str, ...]:
        return self.files


class SourceFile(Struct, frozen=True):
    # Relative to the project where it can be, so that moving the project's folder changes nothing.
    path: str
    size: int
    signature: str
    location: str
    store: Store | None = None
    # The place of the event that announced it, among those that are taken in together.
    turn: int = 0

    def open(self) -> AbstractContextManager[BinaryIO]:
        return self.store.open(self.location) if self.store else Path(self.location).open("rb", buffering=0)

    def current_signature(self) -> str:
        # S3 serves one version of an object from first byte to last.
        return self.signature if self.store else signature(Path(self.location).stat())


def scan(
    patterns: Sequence[str], folder: Path, known: Collection[str], where: str
) -> tuple[dict[str, SourceFile], list[str]]:
    """The files that a source's patterns match, by path, and warnings. It opens none of them."""
    present: dict[str, SourceFile] = {}
    warnings = []
    for written in patterns:
        pattern = normalised(written, folder)
        if found := find(pattern, folder):
            present |= {file.path: file for file in found}
        elif any(matches(pattern, path) for path in known):
            # An inbox that was emptied is no mistake; a pattern that never matched anything is.
            warnings.append(f'"{written}" matches no file any more. The rows already loaded stay.')
        else:
            raise SourceError(
                f'{where}: "{written}" matches no file. Paths start at the folder of tradex.yaml. '
                "Put the files there, or correct the pattern."
            )
    return present, warnings


def left_by_variables(patterns: Sequence[str], folder: Path, known: Collection[str]) -> list[str]:
    """The known paths that the patterns no longer match, if a `${VARIABLE}` now leads to none of them."""
    found = {written: normalised(written, folder) for written in patterns}
    if all(any(matches(found[written], path) for path in known) for written in filter(variables_in, patterns)):
        return []
    return [path for path in known if not any(matches(pattern, path) for pattern in found.values())]


def no_longer_matched(dataset: str, paths: Sequence[str]) -> str:
    return (
        f"The source no longer matches {listed(paths, 4)}, and the rows that came from there still count. "
        f"If they should not, retract each file: tradex retract {dataset} {shlex.quote(paths[0])}"
    )


def normalised(pattern: str, folder: Path) -> str:
    pattern = expand(pattern)
    if pattern.startswith("s3://"):
        return pattern
    return os.path.normpath(Path(pattern).expanduser()).removeprefix(f"{folder}{os.sep}")


def find(pattern: str, folder: Path) -> list[SourceFile]:
    """The files that a normalised pattern matches. A folder stands for the files in it."""
    found = _on_s3(pattern) if pattern.startswith("s3://") else _in_folder(pattern, folder)
    return [file for file in found if file.path == pattern or not _is_litter(file.path, pattern)]


def _is_litter(path: str, pattern: str) -> bool:
    return bool(_LITTER.search(path.rpartition("/")[2])) or in_work_folder(path, pattern)


def in_work_folder(path: str, pattern: str) -> bool:
    """Whether it lies in more of a tool's own folders than the pattern names."""
    return len(_WORK_FOLDER.findall(path)) > len(_WORK_FOLDER.findall(f"{pattern}/"))


def matches(pattern: str, path: str) -> bool:
    return path == pattern or _match(pattern.split("/"), path.split("/")) or path.rpartition("/")[0] == pattern


def _match(pattern: list[str], path: list[str]) -> bool:
    if not pattern or not path:
        return not pattern and not path
    if pattern[0] == "**":
        return len(pattern) == 1 or any(_match(pattern[1:], path[skip:]) for skip in range(len(path)))
    return fnmatch.fnmatchcase(path[0], pattern[0]) and _match(pattern[1:], path[1:])


def _in_folder(pattern: str, folder: Path) -> Iterator[SourceFile]:
    if (folder / pattern).is_file():
        pattern = glob.escape(pattern)
    elif (folder / pattern).is_dir():
        pattern = f"{glob.escape(pattern)}/*"
    for name in glob.iglob(pattern, root_dir=folder, recursive=True):  # noqa: PTH207 (Path.glob finds hidden files)
        location = os.path.join(folder, name)  # noqa: PTH118 (thousands of files: Path is five times slower)
        try:
            status = os.stat(location)  # noqa: PTH116
        except FileNotFoundError:
            continue
        if stat.S_ISREG(status.st_mode):
            path = os.fsencode(name).decode(errors="backslashreplace")
            yield SourceFile(path, status.st_size, signature(status), location)


def _on_s3(pattern: str) -> Iterator[SourceFile]:
    bucket, _, keys = pattern.removeprefix("s3://").partition("/")
    store = open_store(f"s3://{bucket}")
    fixed = re.split(r"[*?\[]", keys, maxsplit=1)[0]
    entries = list(store.entries(fixed[: fixed.rfind("/") + 1]))
    # As in a folder, a name that is there stands for itself, whatever signs it holds.
    named = [entry for entry in entries if keys.rstrip("/") in (entry.key, entry.key.rpartition("/")[0])]
    for entry in named or entries:
        path = f"s3://{bucket}/{entry.key}"
        if matches(pattern.rstrip("/"), path):
            yield SourceFile(path, entry.size, entry.signature, entry.key, store)
