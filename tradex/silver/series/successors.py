"""A new series that seems to carry on a known one under another code. They are never merged on that guess."""

from collections.abc import Iterable, Iterator

from tradex.config.datasets import Dataset
from tradex.readers.problems import quoted
from tradex.readers.series.codes import COLUMN, prefix_of
from tradex.readers.series.respelling import are_respelt, unmarked
from tradex.silver.series.claims import Claims


class Successors:
    def __init__(self, dataset: Dataset, known: Iterable[str]) -> None:
        self._dataset, self._known = dataset, set(known)
        # A code is indexed only once a file with a new series lacks it.
        self._unindexed = set(self._known)
        self._by_form: dict[str, list[str]] = {}

    def add(self, claims: Claims, is_fresh: bool) -> list[str]:
        """At most one warning, for the first file that has the new code. The codes in `series` are the user's own."""
        new = [code for code in claims.codes if code not in self._known]
        is_doubted = is_fresh and new and self._known and not self._dataset.series
        warning = next(self._doubts(claims, new), None) if is_doubted else None
        self._known.update(new)
        self._unindexed.update(new)
        return [warning] if warning else []

    def _doubts(self, claims: Claims, new: list[str]) -> Iterator[str]:
        for code in sorted(self._unindexed.difference(claims.codes)):
            self._by_form.setdefault(unmarked(code), []).append(code)
        self._unindexed.intersection_update(claims.codes)
        path, prefix = claims.file.path, prefix_of(self._dataset, claims.file.path)
        for code in new:
            start = f"{path} starts the series {quoted(code)}, and lacks the earlier"
            alike = (old for old in self._by_form.get(unmarked(code), ()) if are_respelt(old, code))
            for old in (old for old in alike if old not in claims.codes and old.startswith(prefix)):
                ours, theirs = code.removeprefix(prefix), old.removeprefix(prefix)
                yield (
                    f'{start} {quoted(old)}. If they are one, set series: {{"{theirs}": "{theirs}", "{ours}": '
                    f'"{theirs}"}}, and list there all the others to keep.'
                )
            for end in (f".{header}" for header in claims.optional_headers):
                old = code.removesuffix(end) if code.endswith(end) else code + end
                if old in self._known and old not in claims.codes:
                    yield (
                        f"{start} {quoted(old)}: a header joins the code only where several columns have values. "
                        f'To name them alike, set code: "{{{self._dataset.code}}}.{COLUMN}".'
                    )
