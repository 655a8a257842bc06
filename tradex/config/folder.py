"""The files that a project is defined in, and whether any has changed since it was read."""

import codecs
import glob
import os
from datetime import UTC, datetime
from pathlib import Path

from tradex import limits
from tradex.config.environment import variables_in
from tradex.errors import ConfigError


class ProjectFolder:
    """Reads a project's files, and remembers each answer that it gave, also that a file is not there."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._contents: dict[str, bytes | None] = {}
        self._matches: dict[str, list[str]] = {}
        self._variables: dict[str, str | None] = {}
        self._room = limits.PROJECT_BYTES

    def text(self, name: str) -> str | None:
        """The text of one of the project's files, or None if there is no such file."""
        if name not in self._contents:
            self._contents[name] = self._read(name)
            self._room -= len(self._contents[name] or b"")
        if (content := self._contents[name]) is None:
            return None
        if len(content) > limits.PROJECT_FILE_BYTES:
            raise ConfigError(
                f"{name} passes the limit of {limits.PROJECT_FILE_BYTES // limits.MIB} MiB. "
                "Shorten it with for_each, or split it into several files."
            )
        if self._room < 0:
            raise ConfigError(
                f"With {name}, the project's files pass the limit of {limits.PROJECT_BYTES // limits.MIB} MiB. "
                "Include fewer, or split it into several projects."
            )
        is_wide = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        try:
            text = content.decode("utf-16" if is_wide else "utf-8-sig")
        except UnicodeDecodeError as error:
            line = content[: error.start].count(b"\n") + 1
            raise ConfigError(f"{name}, line {line}: this is not UTF-8 text. Save the file as UTF-8.") from None
        self._variables |= {variable: os.environ.get(variable) for variable in variables_in(text)}
        return text

    def matching(self, pattern: str) -> list[str]:
        """The files that a glob matches, in order. A folder stands for all the files under it."""
        self._matches[pattern] = self._glob(pattern)
        return self._matches[pattern]

    def has_changed(self) -> bool:
        return (
            any(os.environ.get(variable) != value for variable, value in self._variables.items())
            or any(self._read(name) != content for name, content in self._contents.items())
            or any(self._glob(pattern) != names for pattern, names in self._matches.items())
        )

    def written_at(self) -> datetime:
        """When the newest of the files was last written."""
        read = (self.path / name for name, content in self._contents.items() if content is not None)
        return datetime.fromtimestamp(max(file.stat().st_mtime for file in read), UTC)

    def _read(self, name: str) -> bytes | None:
        try:
            with (self.path / name).open("rb") as file:
                return file.read(limits.PROJECT_FILE_BYTES + 1)
        except (FileNotFoundError, NotADirectoryError):
            return None
        except OSError as error:
            problem = f"{self.path / name} cannot be read: {error.strerror}. Check it and its permissions."
            raise ConfigError(problem) from None

    def _glob(self, pattern: str) -> list[str]:
        spelt = f"{glob.escape(pattern)}/**" if (self.path / pattern).is_dir() else pattern
        # Unlike Path.glob, this leaves out hidden files, such as an editor's copies and the store.
        found = glob.glob(spelt, root_dir=self.path, recursive=True)  # noqa: PTH207
        return sorted(Path(name).as_posix() for name in found if (self.path / name).is_file())
