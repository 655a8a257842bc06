"""Codes that are guessed file by file must not join two series, nor split one."""

from tradex.bronze.paths import folder_columns
from tradex.errors import DataError
from tradex.publish.datasets import Snapshot
from tradex.readers.problems import quoted
from tradex.readers.series.codes import COLUMN, GuessedCode
from tradex.readers.series.layout import PLACEHOLDER
from tradex.readers.series.vocabulary import is_subject
from tradex.silver.replay import NeedsReplay, Replay
from tradex.silver.series.claims import Claims

# No series has this code. Under it are the guessed templates, by the columns that each was chosen from.
_TEMPLATES = ""


class Subjects:
    """Refuses a new file that names its series otherwise than an earlier one. Of a stored file, it warns."""

    def __init__(self, replay: Replay, snapshot: Snapshot) -> None:
        self._replay, self.by_code = replay, dict(snapshot.subjects)
        # Their files may have had labels, and only reading them again tells.
        is_replay = replay.from_nothing or replay.resumes
        self._unknown = set() if is_replay else set(snapshot.series_codes) - set(self.by_code)
        self.warnings: list[str] = []

    def add(self, claims: Claims) -> None:
        if (guess := claims.guessed_code) and claims.codes and claims.file.key not in self._replay.retracted_at:
            if guess.choices:
                self._add_template(claims, guess)
            # The folders of a projection are its publisher's, and its codes are whole.
            path = "" if self._replay.dataset.effective_source.mirrors_projection else claims.file.path
            folders = {f"{name}=": label for name, label in folder_columns(path).items() if is_subject(name, label, "")}
            if labels := guess.subjects | folders:
                self._add_labels(claims, guess.template, labels)

    def _add_template(self, claims: Claims, guess: GuessedCode) -> None:
        templates = self.by_code[_TEMPLATES] = {guess.choices: guess.template} | self.by_code.get(_TEMPLATES, {})
        if (earlier := templates[guess.choices]).casefold() != guess.template.casefold():
            self._object(
                claims,
                f"{claims.file.path} would name its series by {guess.template}, where an earlier file with the same "
                f"labels has {earlier}.",
                f'To name them alike, set code: "{_joined(*(t for t in (earlier, guess.template) if t != COLUMN))}".',
            )

    def _add_labels(self, claims: Claims, template: str, labels: dict[str, str]) -> None:
        if not self._unknown.isdisjoint(claims.codes):
            raise NeedsReplay
        for code in claims.codes:
            known = self.by_code.get(code, {})
            if column := next((name for name, label in labels.items() if known.get(name, label) != label), None):
                place = "above its values" if column == "column" else f'under "{column}"'
                apart = f'set code: "{_joined(template, f"{{{column}}}")}"'
                if column.endswith("="):
                    place, apart = "in its folder's name", "make a dataset for each folder, with for_each"
                self._object(
                    claims,
                    f"{claims.file.path} has {quoted(labels[column])} {place}, where an earlier file has "
                    f"{quoted(known[column])}, and both give the series {quoted(code)}.",
                    f'To keep them apart, {apart}; if they are one, code: "{template}".',
                )
                break
        self.by_code |= dict.fromkeys(claims.codes, labels)

    def _object(self, claims: Claims, problem: str, fix: str) -> None:
        if self._replay.is_fresh(claims.run):
            raise DataError(f"{problem} Nothing was published. {fix}")
        self.warnings = [f"{problem} {fix}"]


def _joined(*templates: str) -> str:
    """One template with the placeholders of all, and the header last."""
    found = dict.fromkeys(f"{{{name}}}" for name in PLACEHOLDER.findall("".join(templates)))
    return ".".join(sorted(found, key=COLUMN.__eq__))
