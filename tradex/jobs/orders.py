"""Each thing that a user can ask for, as a job. Every method records one and gives its id."""

from collections.abc import Collection, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from tradex.backend import Backend
from tradex.bronze import intake
from tradex.bronze.request import IngestRequest
from tradex.config.datasets import Dataset
from tradex.config.definition import Definition
from tradex.errors import ConfigError, suggest
from tradex.gold.checks.scope import loading_order
from tradex.gold.graph import Graph
from tradex.gold.published import Published
from tradex.instants import Moment, span
from tradex.jobs.request import JobRequest
from tradex.jobs.submission import Submission
from tradex.jobs.survey import scope
from tradex.models import runs, source_files
from tradex.sources import files

_REPLACES_NOTHING = (
    "Under load: replace_file each written frame is a file of its own, so its rows were added and none were replaced. "
    "To replace the table, or with replace_by some of its days, set load: snapshot."
)


class Orders:
    """Records jobs for one project. With no `folder`, as on a worker, no local file is looked at."""

    def __init__(self, backend: Backend, definition: Definition, folder: Path | None, client_id: str) -> None:
        self.backend, self.definition, self.folder = backend, definition, folder
        self.submission = Submission(backend, definition, folder, client_id)
        self.graph = Graph(Published(backend.store, definition))

    def targets(self, names: Sequence[str]) -> tuple[str, ...] | None:
        """The names that a user gave, checked. None stands for everything."""
        known = [*self.definition.datasets, *self.graph.results, *self.definition.exports]
        for name in names:
            if name not in known:
                raise ConfigError(f'There is no dataset, report or metric "{name}".{suggest(name, known)}')
        return tuple(names) or None

    def datasets_for(self, targets: Collection[str] | None) -> list[str]:
        needed = scope(self.graph, JobRequest(targets=None if targets is None else tuple(targets)))
        waves = loading_order(self.definition, [name for name in self.definition.datasets if name in needed])
        return [name for wave in waves for name in wave]

    def run(self, names: Sequence[str], *, downstream: bool = False, accept: bool = False) -> str:
        targets = self.targets(names)
        for name in self.datasets_for(targets):
            self.submission.update(name, {"accept": True} if accept else None)
        return self.submission.record(JobRequest(targets=targets, downstream=downstream))

    def recompute(self, names: Sequence[str]) -> str:
        """These results and their readers, where they are due, from the data already published."""
        return self.submission.record(JobRequest(targets=tuple(names), downstream=True))

    def write(self, name: str, frame: Any, *, accept: bool = False) -> str:
        from tradex.bronze.frames import frame_writer

        warnings = (_REPLACES_NOTHING,) if self._dataset(name).load == "replace_file" else ()
        write = frame_writer(frame)
        run_id, prefix = self.submission.new_run(name)
        self.submission.mark.place()
        file = intake.keep_written(self.backend.store, prefix, f"write-{run_id[:8]}.arrow", write)
        self.submission.add(run_id, name, IngestRequest(prefix=prefix, files=(file,), warnings=warnings, accept=accept))
        return self.submission.record(JobRequest(targets=(name,)))

    def backfill(self, name: str, start: Moment | None, end: Moment | None, reset_cursor: bool) -> str:
        self.targets([name])
        first, last = span(start, end, self.definition.timezone)
        if name not in self.definition.datasets:
            if reset_cursor:
                raise ConfigError(f"{name} is not a dataset, so it has no cursor to reset.")
            return self.submission.record(JobRequest(targets=(name,), downstream=True, redo={name: (first, last)}))
        edges = {"start": None if start is None else first, "end": None if end is None else last}
        self.submission.update(name, {"operation": "backfill", "reset_cursor": reset_cursor, **edges})
        return self.submission.record(JobRequest(targets=(name,), downstream=True))

    def retract(self, name: str, target: str) -> str:
        path = files.normalised(target, self.folder) if self.folder and "${" not in target else target
        with self.backend.ledger.read() as db:
            known, is_changing = source_files.known(db, name), name in {run.name for run in runs.unfinished(db)}
        origin = intake.loaded_as(name, path, known, partial(files.find, folder=self.folder)) if self.folder else path
        if is_changing and (present := self._present(name)):
            # The jobs under way may bring a renaming, so the run looks the name up when its turn comes.
            return self.operate([name], operation="retract", target=path, present=present)
        return self.operate([name], operation="retract", target=origin)

    def _present(self, name: str) -> tuple[str, ...]:
        """The files that a dataset's patterns match. The one to retract may be gone, and with it all of a pattern's."""
        patterns, folder = self._dataset(name).effective_source.patterns, self.folder
        if folder is None:
            return ()
        return tuple(file.path for one in patterns for file in files.find(files.normalised(one, folder), folder))

    def project(self, name: str, version: str | None, force: bool) -> str:
        if not self._dataset(name).projection.enabled:
            where = self.definition.where("datasets", name, "projection")
            raise ConfigError(f"{where}: {name} has its projection disabled. Set enabled: true first.")
        return self.operate([name], operation="project", target=version, force=force)

    def operate(self, names: Sequence[str], **request: Any) -> str:
        """One operation on datasets that reads no source, and then what reads them."""
        for name in names:
            self._dataset(name)
            run_id, prefix = self.submission.new_run(name)
            self.submission.add(run_id, name, IngestRequest(prefix=prefix, **request))
        return self.submission.record(JobRequest(targets=tuple(names), downstream=True))

    def notify(self, message: Mapping[str, Any] | str | bytes) -> str:
        from tradex.models import event_log
        from tradex.sources.external import parse_event

        event = parse_event(message)
        name = event["dataset_id"]
        if not self._dataset(name).effective_source.takes_events:
            raise ConfigError(f"{name} is not external, so it takes no events. Give it source: {{external: true}}.")
        with self.backend.ledger.write(names=[name]) as db:
            event_log.add(db, event)
        return self.run([name], downstream=True)

    def _dataset(self, name: str) -> Dataset:
        if name not in self.definition.datasets:
            raise ConfigError(f'There is no dataset "{name}".{suggest(name, self.definition.datasets)}')
        return self.definition.datasets[name]
