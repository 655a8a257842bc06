"""Read `tradex.yaml` into a checked Definition."""

import codecs
import os
from functools import lru_cache
from pathlib import Path

from pydantic import ValidationError

from tradex import limits
from tradex.config.datasets import Dataset
from tradex.config.definition import PROJECT_FILE, Definition
from tradex.config.environment import variables_in
from tradex.config.expansion import expand_project
from tradex.config.problems import explain, problem_at, unknown_key
from tradex.config.validation import problems_in
from tradex.config.yaml_tree import error_at, parse_yaml
from tradex.errors import ConfigError


def load(folder: Path) -> Definition:
    """The project in `folder`. Whatever is wrong with its file is a ConfigError that gives the line."""
    text = _read(folder)
    return _parse_once(text, folder.resolve(), tuple(map(os.environ.get, variables_in(text))))


@lru_cache(maxsize=4)
def _parse_once(text: str, folder: Path, environment: tuple[str | None, ...]) -> Definition:
    definition = parse_project(text, folder.name or "tradex")
    return definition.model_copy(update={"datasets": {n: _anchored(d, folder) for n, d in definition.datasets.items()}})


def _anchored(dataset: Dataset, folder: Path) -> Dataset:
    return dataset.model_copy(update={"source": dataset.source.anchored(folder)}) if dataset.source else dataset


def parse_project(text: str, default_name: str) -> Definition:
    root = parse_yaml(text)
    if root.value is None:
        raise ConfigError(f"{PROJECT_FILE} is empty. Add datasets to it, or delete it and run: tradex init FILE…")
    if not isinstance(root.value, dict):
        raise error_at(root.line, "the file must be a mapping with keys such as datasets, reports and metrics.")
    project, lines = expand_project(root.value)
    if "lines" in project:
        raise unknown_key(lines, ("lines",))
    project["project"] = project.get("project") or default_name
    try:
        definition = Definition.model_validate({**project, "lines": lines}, by_alias=True, by_name=False)
    except ValidationError as error:
        raise explain(error, lines) from None
    for path, message in problems_in(definition):
        raise ConfigError(problem_at(lines, path, message))
    return definition


def _read(folder: Path) -> str:
    path = folder / PROJECT_FILE
    try:
        with path.open("rb") as file:
            content = file.read(limits.PROJECT_FILE_BYTES + 1)
    except (FileNotFoundError, NotADirectoryError):
        fix = "Go to the project's folder or name it with -C, or start one with: tradex init FILE…"
        if (folder / "tradex.yml").exists():
            fix = f"Rename tradex.yml to {PROJECT_FILE}."
        raise ConfigError(f"There is no {PROJECT_FILE} in {folder.absolute()}. {fix}") from None
    except OSError as error:
        raise ConfigError(f"{path} cannot be read: {error.strerror}. Check it and its permissions.") from None
    if len(content) > limits.PROJECT_FILE_BYTES:
        raise ConfigError(
            f"{PROJECT_FILE} passes the limit of {limits.PROJECT_FILE_BYTES // limits.MIB} MiB. "
            "Shorten it with for_each, or split it into several projects."
        )
    is_wide = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        return content.decode("utf-16" if is_wide else "utf-8-sig")
    except UnicodeDecodeError as error:
        line = content[: error.start].count(b"\n") + 1
        raise error_at(line, "this is not UTF-8 text. Save the file as UTF-8.") from None
