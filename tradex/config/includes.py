"""`include`: more YAML files of definitions, and .sql files that are each a report."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from itertools import takewhile
from pathlib import PurePosixPath
from typing import TYPE_CHECKING, Any

from tradex.config.base import listed
from tradex.config.definition import PROJECT_FILE, line_key, locate
from tradex.config.expansion import REPEATABLE, Expander
from tradex.config.folder import ProjectFolder
from tradex.config.problems import problem_at
from tradex.config.yaml_tree import LineError, parse_yaml
from tradex.errors import ConfigError

if TYPE_CHECKING:
    from tradex.config.templates import Templates

_SECTIONS = ("filters", *REPEATABLE)
# A file with one of these describes dbt's models, and lies among them.
_DBT_KEY = re.compile(
    r"^(?:version|models|sources|seeds|snapshots|exposures|analyses|macros|groups|semantic_models|saved_queries"
    r"|unit_tests|data_tests|tests|functions|metrics(?=:(?:\s|#.*\n)*-\s)):",
    re.MULTILINE,
)
_QUERY_KEYS = ("from", "sql", "python")
_TAG = re.compile(r"\{[{%#]")
_CALL = re.compile(r"\{[{%][^}]*\b(ref|source|var) *\(")


class Includes:
    """Adds what a project includes to its values, and renders its queries."""

    def __init__(self, project: dict[str, Any], expander: Expander, folder: ProjectFolder) -> None:
        self.project, self.expander, self.lines, self.folder = project, expander, expander.lines, folder

    def add_all(self) -> dict[str, str]:
        """Add every included file to the project, and give the text of each .sql file, by path."""
        texts = {}
        paths = list(dict.fromkeys(self._paths()))
        for path in paths:
            if path.lower().endswith((".yaml", ".yml")) and path != PROJECT_FILE:
                with _within(path):
                    self._add_definitions(path, self.folder.text(path) or "")
        # In tradex.yaml itself braces may be DuckDB's, so only a query that calls for it is a template.
        inline = {name: r["sql"] for name, r in self._section("reports").items() if _is_template(r)}
        files = {self._add_report(path): path for path in paths if path.lower().endswith(".sql")}
        for name, query in inline.items():
            try:
                self._section("reports")[name]["sql"] = self._templates.render(name, query)
            except LineError as error:
                raise ConfigError(problem_at(self.lines, ("reports", name, "sql"), error.problem)) from None
        for name, path in files.items():
            text = texts[path] = (self.folder.text(path) or "").replace("\r\n", "\n")
            with _within(path):
                if not (query := (self._templates.render(name, text) if _TAG.search(text) else text).strip()):
                    raise LineError(1, "there is no query here. Write a SELECT, or delete the file.")
            self._section("reports")[name]["sql"] = query
        return texts

    def _paths(self) -> Iterator[str]:
        patterns = listed(self.project.get("include") or ())
        patterns = [os.path.normpath(pattern) for pattern in patterns if pattern and isinstance(pattern, str)]
        # A folder may well be empty, or one of several be missing. With all missing, the pattern is wrong.
        is_anchored = any((self.folder.path / _fixed_part(pattern)).exists() for pattern in patterns)
        for place, pattern in enumerate(patterns):
            found = self.folder.matching(pattern)
            if not found and not (is_anchored and (self.folder.path / pattern).is_dir() | _has_wildcard(pattern)):
                problem = f"There is no {_fixed_part(pattern)}. Give a path from the project's folder."
                raise ConfigError(problem_at(self.lines, ("include", place), problem))
            yield from found

    def _add_definitions(self, path: str, text: str) -> None:
        # By its text, since dbt takes YAML that would be refused here, such as a key that repeats.
        if _DBT_KEY.search(text) or (root := parse_yaml(text)).value is None:
            return
        if not isinstance(root.value, dict):
            raise LineError(root.line, "the file must be a mapping with keys such as datasets, reports and metrics.")
        for key, node in root.value.items():
            if key not in _SECTIONS or not isinstance(node.value, dict | None):
                problem = f"an included file holds only mappings under {', '.join(_SECTIONS)}."
                raise LineError(node.line, f'"{key}" cannot stand here: {problem}')
        values, lines = self.expander.included(root.value, path)
        for section, entries in values.items():
            for name, entry in (entries or {}).items():
                if name in self._section(section):
                    taken = f"This name is taken ({locate(self.lines, section, name)}). Rename one."
                    raise ConfigError(problem_at(lines, (section, name), taken))
                self._section(section)[name] = entry
                self.lines[line_key(section, name)] = locate(lines, section, name)
        self.lines.update(lines | self.lines)

    def _add_report(self, path: str) -> str:
        name = PurePosixPath(path).stem
        settings = self._section("reports").setdefault(name, {})
        if not isinstance(settings, dict) or any(key in settings for key in _QUERY_KEYS):
            raise ConfigError(
                f'{path}: the report "{name}" is defined already ({locate(self.lines, "reports", name)}). Rename one. '
                "Beside a .sql file, a report holds only settings, such as key and checks."
            )
        settings["sql"] = ""
        self.lines.setdefault(line_key("reports", name), path)
        self.lines[line_key("reports", name, "sql")] = path
        return name

    def _section(self, key: str) -> dict[str, Any]:
        if self.project.get(key) is None:
            self.project[key] = {}
        if not isinstance(section := self.project[key], dict):
            raise ConfigError(problem_at(self.lines, (key,), "Write keys and values here, such as {name: value}."))
        return section

    @cached_property
    def _templates(self) -> "Templates":
        from tradex.config.templates import Templates

        tables = [name for key in ("datasets", "reports", "metrics") for name in self._section(key)]
        return Templates(self._section("vars"), tables)


@contextmanager
def _within(path: str) -> Iterator[None]:
    try:
        yield
    except LineError as error:
        raise LineError(error.line, error.problem, path) from None


def _is_template(report: Any) -> bool:
    return isinstance(report, dict) and isinstance(report.get("sql"), str) and bool(_CALL.search(report["sql"]))


def _has_wildcard(pattern: str) -> bool:
    return bool(re.search(r"[*?\[]", pattern))


def _fixed_part(pattern: str) -> PurePosixPath:
    return PurePosixPath(*takewhile(lambda part: not _has_wildcard(part), PurePosixPath(pattern).parts))
