"""What every kind of target can do."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import ClassVar, Self

from msgspec import Struct

from tradex.config.definition import PROJECT_FILE, Definition
from tradex.errors import ConfigError, ExportError
from tradex.exports.contents import Contents
from tradex.gold.graph import Graph


class Turn(Struct, frozen=True):
    """One attempt's right to write."""

    # Raises if the attempt was canceled or replaced. It is asked last before anything becomes visible.
    fence: Callable[[], None]
    # Called for each piece of work. It may raise, to stop the work.
    tick: Callable[[], None]
    # Whether to write everything, whatever the target says that it holds.
    is_backfill: bool = False


class ExportedItem(ABC):
    """A table or a file, which changes all at once. It keeps the record of what it holds beside itself."""

    def require_free(self, graph: Graph) -> None:  # noqa: B027 (only a file can clash)
        """Refuse a place that the project has another use for."""

    @abstractmethod
    def update(self, turn: Turn) -> str | None:
        """Make it equal to its contents. Says what was written, or gives None if nothing had to be."""

    @abstractmethod
    def difference(self) -> str | None:
        """How it differs from its contents, judged by reading it whole."""


class Target(ABC):
    """The place that an export's `to` names. `address` is that, with its variables read."""

    # The optional keys of an export that it has a use for.
    keys: ClassVar[tuple[str, ...]] = ()
    # Where deleted rows may outlast `purge`, in words.
    leaves: ClassVar[str] = ""
    # Whether a table or file stays in it once it is no longer exported.
    keeps_dropped: ClassVar[bool] = True
    # Whether names that differ only in case are one table.
    ignores_case: ClassVar[bool] = False

    def __init__(self, definition: Definition, name: str, address: str) -> None:
        self.definition, self.name, self.address, self.export = definition, name, address, definition.exports[name]
        # A project that is only called after its folder has no name to tell it from another by.
        self.project = definition.project if definition.states_project else ""
        for key in ("schema", "format", "escape_formulas"):
            if key not in self.keys and self.export.model_dump()[key]:
                raise self.misconfigured(key, f"{key} has no meaning for this kind of target. Remove it.")

    @contextmanager
    def opened(self) -> Iterator[Self]:
        yield self

    @abstractmethod
    def parts(self, contents: Sequence[Contents]) -> list[ExportedItem]: ...

    def purge(self) -> None:  # noqa: B027 (a file that is replaced whole has nothing left)
        """Leave no trace of the rows that were deleted."""

    def misconfigured(self, key: str, problem: str) -> ConfigError:
        return ConfigError(self.definition.located(problem, "exports", self.name, key))

    def require_own(self, what: str, project: str) -> None:
        if project and self.project and project != self.project:
            raise ExportError(
                f'{what} is exported by the project "{project}", so it was left alone. Export to another place, or '
                "remove it if that project was renamed or is gone."
            )

    def local_path(self, written: str) -> Path:
        """A worker that cannot see the project's folder would write a file that nobody finds."""
        path, folder = Path(written).expanduser(), Path(self.definition.folder)
        if (folder / PROJECT_FILE).is_file() or (path.is_absolute() and path.parent.is_dir()):
            return (folder / path).resolve()
        raise ExportError(
            f"The worker cannot see {(folder / path).parent if path.is_absolute() else folder}. Mount that folder at "
            "the same path on the workers of the reports stage, or export to a database or to s3://."
        )


def foreign(what: str) -> ExportError:
    return ExportError(f"{what} was not made by TradeX, so it was left alone. Rename it, or export to another place.")
