"""Files that only a label tells apart, such as one for each ticker, must not be taken for revisions."""

from tradex.errors import DataError
from tradex.publish.datasets import Snapshot
from tradex.readers.problems import quoted
from tradex.silver.replay import NeedsReplay, Replay
from tradex.silver.series.claims import Claims


class Subjects:
    def __init__(self, replay: Replay, snapshot: Snapshot) -> None:
        self._replay, self.by_code = replay, dict(snapshot.subjects)
        # Their files may have had labels, and only reading them again tells.
        self._unknown = set() if replay.from_nothing else set(snapshot.series_codes) - set(self.by_code)
        self.warnings: list[str] = []

    def add(self, claims: Claims) -> None:
        """Refuse a new file whose series are known under another label. Of a stored one, warn."""
        if claims.file.key in self._replay.retracted_at:
            return
        if not self._unknown.isdisjoint(claims.subjects):
            raise NeedsReplay
        for code, labels in claims.subjects.items():
            known = self.by_code.get(code, {})
            if column := next((name for name, label in labels.items() if known.get(name, label) != label), None):
                problem = (
                    f'{claims.file.path} has {quoted(labels[column])} under "{column}", where an earlier file has '
                    f"{quoted(known[column])}, and both give the series {quoted(code)}."
                )
                fix = f'To keep them apart, set code: "{{{column}}}.{{column}}"; if they are one, code: "{{column}}".'
                if self._replay.is_fresh(claims.run):
                    raise DataError(f"{problem} Nothing was published. {fix}")
                self.warnings = [f"{problem} {fix}"]
                break
        self.by_code |= claims.subjects
