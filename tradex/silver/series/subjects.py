"""Codes that are guessed file by file must not join two series, nor split one. No code should join two units."""

from tradex.bronze.paths import folder_columns
from tradex.errors import DataError
from tradex.publish.datasets import Snapshot
from tradex.readers.headers import fold
from tradex.readers.problems import quoted
from tradex.readers.series import vocabulary
from tradex.readers.series.codes import COLUMN, GuessedCode
from tradex.readers.series.layout import PLACEHOLDER
from tradex.silver.replay import NeedsReplay, Replay
from tradex.silver.series.claims import Claims

# Starts the names of a series' qualifiers, which are stored among its labels.
_QUALIFIER = "~"


class Subjects:
    """Refuses a new file that names its series unlike an earlier one. In doubt, or of a stored file, it warns."""

    def __init__(self, replay: Replay, snapshot: Snapshot) -> None:
        self._replay, self.by_code, self.templates = replay, dict(snapshot.subjects), dict(snapshot.templates)
        # Their files may have had labels, and only reading them again tells.
        is_replay = replay.from_nothing or replay.resumes
        self._unknown = set() if is_replay else set(snapshot.series_codes) - set(self.by_code)
        self._doubted_codes: set[str] = set()
        self._doubted_kinds: set[str] = set()
        self.warnings: list[str] = []

    def add(self, claims: Claims) -> None:
        guess = claims.guessed_code if claims.codes else None
        labels = self._labels(claims, guess) if guess else {}
        labelled = claims.codes if labels else claims.qualifiers
        if claims.file.key not in self._replay.retracted_at:
            if guess:
                self._add_template(claims, guess)
            if not self._unknown.isdisjoint(labelled):
                raise NeedsReplay
            self._add_qualifiers(claims)
            if guess and labels:
                self._add_labels(claims, guess.template, labels)
        elif self._replay.only is not None and claims.file.key in self._replay.runs[-1].retracted:
            self._doubted_codes.update(labelled)
            self._doubted_kinds.update(guess.kinds if guess else ())

    def require_complete(self) -> None:
        """In a partial replay: if only the retracted file had a label or template, it takes all files to drop it."""
        if not (self._doubted_codes <= self.by_code.keys() and self._doubted_kinds <= self.templates.keys()):
            raise NeedsReplay

    def _labels(self, claims: Claims, guess: GuessedCode) -> dict[str, str]:
        # The folders of a projection are its publisher's, and its codes are whole.
        path = "" if self._replay.dataset.effective_source.mirrors_projection else claims.file.path
        folders = folder_columns(path).items()
        return guess.subjects | {f"{name}=": label for name, label in folders if vocabulary.is_subject(name, label, "")}

    def _add_template(self, claims: Claims, guess: GuessedCode) -> None:
        known = [self.templates.setdefault(kind, guess.template) for kind in guess.kinds]
        if earlier := next((one for one in known if one.casefold() != guess.template.casefold()), None):
            self._object(
                claims,
                f"{claims.file.path} would name its series by {guess.template}, where an earlier file with the same "
                f"labels has {earlier}.",
                f'To name them alike, set code: "{_joined(*(t for t in (earlier, guess.template) if t != COLUMN))}".',
            )

    def _add_qualifiers(self, claims: Claims) -> None:
        for code, found in claims.qualifiers.items():
            known = self.by_code.get(code, {})
            labels = {_QUALIFIER + name: label for name, label in found.items()}
            if labels.items() <= known.items():
                continue
            for name, label in found.items() if known else ():
                if fold(earlier := known.get(_QUALIFIER + name, label)) != fold(label):
                    place = f'under "{name}"' if name else "beside its code"
                    fix = 'If they are two, part them with a code template, or prefix: "{stem}."'
                    if vocabulary.names_unit(name):
                        fix = "If the unit has changed, load the whole history in the new one, with revisions: latest."
                    self.warnings = [
                        f"{claims.file.path} has {quoted(label)} {place}, where an earlier file has {quoted(earlier)}. "
                        f"Both are stored as the series {quoted(code)}, with their values as they stand. {fix}"
                    ]
            self.by_code[code] = known | labels

    def _add_labels(self, claims: Claims, template: str, labels: dict[str, str]) -> None:
        # By column and earlier label: a series that has both.
        clashes = {
            (column, earlier): code
            for code in reversed(list(claims.codes))
            for column, earlier in self.by_code.get(code, {}).items()
            if labels.get(column, earlier) != earlier
        }
        for (column, earlier), code in clashes.items():
            label, place = labels[column], f'under "{column}"'
            apart = f'set code: "{_joined(template, f"{{{column}}}")}"'
            if column == "column":
                if vocabulary.is_renamed(label, earlier):
                    continue
                place, is_sure = "above its values", vocabulary.are_quotes(label, earlier)
            elif column.endswith("="):
                place, apart = "in its folder's name", "make a dataset for each folder, with for_each"
                is_sure = vocabulary.parts_series(column, in_folder=True)
            else:
                is_sure = template == COLUMN or vocabulary.parts_series(column, in_folder=False)
            self._object(
                claims,
                f"{claims.file.path} has {quoted(label)} {place}, where an earlier file has {quoted(earlier)}, "
                f"and both give the series {quoted(code)}.",
                f'To keep them apart, {apart}; if they are one, code: "{template}".',
                is_sure,
            )
        for code in claims.codes:
            known = self.by_code.get(code, {})
            self.by_code[code] = {name: known[name] for name in known if name.startswith(_QUALIFIER)} | labels

    def _object(self, claims: Claims, problem: str, fix: str, is_sure: bool = True) -> None:
        if is_sure and self._replay.is_fresh(claims.run):
            raise DataError(f"{problem} Nothing was published. {fix}")
        self.warnings = [f"{problem} {fix}"]


def _joined(*templates: str) -> str:
    """One template with the placeholders of all, and the header last."""
    found = dict.fromkeys(f"{{{name}}}" for name in PLACEHOLDER.findall("".join(templates)))
    return ".".join(sorted(found, key=COLUMN.__eq__))
