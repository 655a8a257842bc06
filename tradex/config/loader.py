"""Read `tradex.yaml`, and the files that it names, into a checked Definition."""

from collections.abc import Iterator
from datetime import datetime
from functools import lru_cache
from pathlib import Path

from pydantic import ValidationError

from tradex.config.code import file_of, modules_of
from tradex.config.datasets import Dataset
from tradex.config.definition import FOUND_BY_LOADER, PROJECT_FILE, Definition
from tradex.config.expansion import Expander, KeyPath
from tradex.config.folder import ProjectFolder
from tradex.config.includes import Includes
from tradex.config.problems import explain, problem_at, unknown_key
from tradex.config.validation import problems_in
from tradex.config.yaml_tree import LineError, parse_yaml
from tradex.errors import ConfigError


class Loader:
    """Loads one project, and again only once one of its files has changed."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._last: tuple[ProjectFolder, Definition] | None = None

    def load(self) -> Definition:
        last = self._last
        if last is None or last[0].has_changed():
            folder = ProjectFolder(self.path)
            self._last = last = folder, _read(folder)
        return last[1]

    def written_at(self) -> datetime:
        """When the newest of the files that were last loaded was written."""
        assert self._last
        return self._last[0].written_at()


_loader_of = lru_cache(maxsize=4)(Loader)


def load(folder: Path) -> Definition:
    """The project in `folder`. Whatever is wrong with its files is a ConfigError that gives the file and line."""
    return _loader_of(folder.resolve()).load()


def _read(folder: ProjectFolder) -> Definition:
    path = folder.path
    if (text := folder.text(PROJECT_FILE)) is None:
        fix = "Go to the project's folder or name it with -C, or start one with: tradex init FILE…"
        if (path / "tradex.yml").exists():
            fix = f"Rename tradex.yml to {PROJECT_FILE}."
        raise ConfigError(f"There is no {PROJECT_FILE} in {path}. {fix}")
    definition = _with_code(parse_project(text, path.name or "tradex", folder), folder)
    datasets = {name: _anchored(dataset, path) for name, dataset in definition.datasets.items()}
    return definition.model_copy(update={"datasets": datasets, "folder": str(path) if definition.exports else ""})


def _anchored(dataset: Dataset, folder: Path) -> Dataset:
    return dataset.model_copy(update={"source": dataset.source.anchored(folder)}) if dataset.source else dataset


def parse_project(text: str, default_name: str, folder: ProjectFolder | None = None) -> Definition:
    """The definition in the text of a project file. Without a `folder`, nothing is included."""
    root = parse_yaml(text)
    if root.value is None:
        raise ConfigError(f"{PROJECT_FILE} is empty. Add datasets to it, or delete it and run: tradex init FILE…")
    if not isinstance(root.value, dict):
        raise LineError(root.line, "the file must be a mapping with keys such as datasets, reports and metrics.")
    expander = Expander()
    project, lines = expander.file(root.value), expander.lines
    for key in project.keys() & FOUND_BY_LOADER:
        raise unknown_key(lines, (key,))
    if folder and (project.get("include") or project.get("vars")):
        project["texts"] = Includes(project, expander, folder).add_all()
    project["project"] = project.get("project") or default_name
    try:
        definition = Definition.model_validate({**project, "lines": lines}, by_alias=True, by_name=False)
    except ValidationError as error:
        raise explain(error, lines) from None
    for path, message in problems_in(definition):
        raise ConfigError(problem_at(lines, path, message))
    return definition


def _with_code(definition: Definition, folder: ProjectFolder) -> Definition:
    texts, imports = dict(definition.texts), {}
    for key, function in _functions(definition):
        if (path := file_of(function)) not in imports:
            if not (modules := modules_of(path, folder)):
                problem = f"There is no file {path}. Give its path from the project's folder."
                raise ConfigError(problem_at(definition.lines, key, problem))
            texts |= modules
            imports[path] = tuple(modules)
    return definition.model_copy(update={"texts": texts, "imports": imports})


def _functions(definition: Definition) -> Iterator[tuple[KeyPath, str]]:
    for name, dataset in definition.datasets.items():
        if function := dataset.effective_source.function:
            yield ("datasets", name, "source"), function
    for name, report in definition.reports.items():
        if function := getattr(report.options, "function", None):
            yield ("reports", name, report.producer), function
