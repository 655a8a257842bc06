"""What a dbt project says of itself: where its models and seeds are, and its variables."""

import glob
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import yaml

from tradex.errors import ConfigError
from tradex.starter.proposals import Proposal, Setting, Value

DBT_FILE = "dbt_project.yml"
_AS_IN_DBT = Setting("load", "replace_file", "it holds what the file holds")
_TEXT = re.compile(r"n?(var)?char|text|string", re.IGNORECASE)
_SOURCE = re.compile(r"""\bsource\s*\(\s*["']([^"']+)["']\s*,\s*["']([^"']+)["']""")


class DbtProject:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        try:
            self._keys: dict[str, Any] = dict(yaml.safe_load((folder / DBT_FILE).read_bytes()))
        except (OSError, TypeError, ValueError, yaml.YAMLError) as error:
            raise ConfigError(f"{DBT_FILE} cannot be read: {error}. Nothing was written.") from None
        self._patterns = [f"{path}/**/*.sql" for path in self._paths("model-paths", "source-paths", "models")]

    def _paths(self, key: str, older_key: str, default: str) -> list[str]:
        return [glob.escape(path) for path in self._keys.get(key) or self._keys.get(older_key) or [default]]

    def _files(self, patterns: Sequence[str]) -> list[Path]:
        return sorted({path.relative_to(self.folder) for pattern in patterns for path in self.folder.glob(pattern)})

    def settings(self) -> dict[str, Any]:
        """The project file's own keys. Variables under the project's name overrule the others."""
        variables = dict(self._keys.get("vars") or {})
        variables |= variables.pop(self._keys.get("name"), None) or {}
        return {"include": self._patterns} | ({"vars": variables} if variables else {})

    def seeds(self) -> list[Proposal]:
        """A dataset for each seed. None has an event time, so that no model is cut at a watermark, as in dbt."""
        paths = self._files([f"{path}/**/*.csv" for path in self._paths("seed-paths", "data-paths", "seeds")])
        return [Proposal(it.stem, [str(it)], "a seed", self._seed(it), patterns=[glob.escape(str(it))]) for it in paths]

    def _seed(self, path: Path) -> list[Setting]:
        settings = [Setting("load", "snapshot", "it holds what the file holds"), Setting("read", {"totals": "keep"})]
        keys = self._keys
        for step in ("seeds", self._keys.get("name"), *path.parts[1:-1], path.stem):
            keys = inner if isinstance(inner := keys.get(str(step)), dict) else {}
        # Those of a folder or the project may name columns that this seed lacks.
        types = keys.get("+column_types") or keys.get("column_types") or {}
        texts: dict[str, Value] = {name: "text" for name, kind in types.items() if _TEXT.match(str(kind))}
        return [*settings, *([Setting("columns", texts, "as in column_types")] if texts else [])]

    def name_sources(self, proposals: Sequence[Proposal]) -> Iterator[str]:
        """Make datasets fit the sources that they stand for. Gives a note for each source that has none."""
        models = {
            path.stem.lower(): (self.folder / path).read_text(errors="replace") for path in self._files(self._patterns)
        }
        by_name = {proposal.name.lower(): proposal for proposal in proposals}
        for group, table in sorted({found for text in models.values() for found in _SOURCE.findall(text)}):
            own = f"{group}_{table}"
            if not (proposal := by_name.get(own.lower()) or by_name.get(table.lower())):
                yield f'the source {group}.{table} has no data here. Add a dataset called "{own}".'
                continue
            if proposal.name.lower() in models:
                proposal.name = own
            if len(proposal.files) == 1 and not any("*" in pattern for pattern in proposal.patterns):
                proposal.settings = [_AS_IN_DBT if one.key == "load" else one for one in proposal.settings]
