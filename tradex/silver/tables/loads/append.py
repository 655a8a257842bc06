"""`load: append`: a delivery is more rows. Nothing stored is removed, but a line that now reads otherwise."""

from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa

from tradex.bronze.runs import BronzeFile, live_origin, origin_before
from tradex.columnar.arrays import Mask, keep
from tradex.columnar.matching import surplus
from tradex.errors import DataError
from tradex.plurals import counted, listed
from tradex.publish.datasets import Part
from tradex.silver.parts import rows_from
from tradex.silver.replay import Outcome
from tradex.silver.tables.deliveries import Staged
from tradex.silver.tables.difference import hashes_of
from tradex.silver.tables.loads.ruled import Ruled
from tradex.silver.tables.rules.base import LoadRule
from tradex.silver.tables.rules.latest import Latest
from tradex.silver.tables.rules.records import Records
from tradex.silver.tables.rules.reread import Reread


class OwnLines(Reread, frozen=True):
    """The lines that a changed file had before are only repeats."""

    def applies(self) -> bool:
        return self.delivery.file.corrects and not self.delivery.run.holds_records

    def recognises(self, stored: Part) -> Mask:
        return rows_from(stored, self.delivery.file.origin)

    def removes(self, stored: Part) -> Mask | bool:
        # A grown file repeats all its lines but the half-written one.
        cut = self.delivery.file.finishes
        if not cut or cut in self.replay.retracted_at or not (own := self.recognises(stored)).any():
            return False
        if not self.replay.dataset.key:
            return own
        # Its origin has rows from before it rolled on too, and the key itself may have been cut short.
        return own & np.isin(self._hashes([stored]), self._lapsed)

    def wins(self, stored: pa.Table, incoming: pa.Table, is_own: Mask) -> Mask | bool:
        return bool(self.delivery.file.finishes) and is_own


class Append(Ruled):
    replaces_copies = False

    def rule_types(self) -> Sequence[type[LoadRule]]:
        return OwnLines, Reread, Records, Latest

    def apply(self, staged: Staged, outcome: Outcome) -> None:
        file = staged.delivery.file
        if file.corrects and file.signature and not self.dataset.key and not self._continues(file):
            self._start_afresh(staged, outcome)
        super().apply(staged, outcome)

    def _continues(self, file: BronzeFile) -> bool:
        """A file that has grown from its header alone may have been caught while it was being written anew."""
        origins = (name for part in self.draft.files() for name, _ in part.origins)
        return bool(file.has_grown or file.finishes) and file.origin in origins

    def _start_afresh(self, staged: Staged, outcome: Outcome) -> None:
        """With no key, a file that was written anew must repeat all of its rows or none."""
        draft, delivery, names = self.draft, staged.delivery, self.draft.schema.names
        origin = delivery.file.origin
        own = [p for p in draft.between() if any(live_origin(name) == origin for name, _ in p.origins)]
        old, new = hashes_of(draft, own, names), hashes_of(draft, staged.parts, names)
        present = np.concatenate([np.empty(0, np.bool_), *(rows_from(part, origin) for part in own)])
        ever = (np.repeat(live_origin(name) == origin, rows) for part in own for name, rows in part.origins)
        repeats = int((~surplus(new, old[np.concatenate([present[:0], *ever])])).sum())
        if repeats == present.sum() and not surplus(old[present], new).any():
            return  # It has all its rows still, as a workbook or a JSON list that has grown does.
        if repeats:
            message = (
                f"{delivery.label} has changed, and repeats {repeats:,} of its earlier rows. With no key, load: append "
                "cannot tell a repeat or a correction from a new row. Nothing was published. Set key, or if each copy "
                "replaces the one before, load: replace_file."
            )
            raise DataError(self.replay.blame(delivery.run, delivery.file, message))
        if self.replay.is_fresh(delivery.run):
            last = [(part, rows) for part in own if (rows := rows_from(part, origin)).any()]
            outcome.warnings += list(self._doubled_by_new_columns(staged, last)) or self._restated(staged, last)
        for part in own:
            origins = tuple(
                (origin_before(delivery.file) if name == origin else name, rows) for name, rows in part.origins
            )
            draft.exchange(part, part.replace(origins=origins))

    def _restated(self, staged: Staged, last: Sequence[tuple[Part, Mask]]) -> Iterator[str]:
        """A log that starts afresh goes on in time. A file with other rows for the same times was corrected."""
        draft = self.draft
        if not (draft.snapshot.event_time and last and staged.parts):
            return
        old = np.sort(np.concatenate([draft.times(part)[rows] for part, rows in last]))
        new = np.sort(np.concatenate([draft.times(part) for part in staged.parts]))
        if np.array_equal(old, new) and len(new) > 1:
            yield (
                f"{staged.delivery.label} has other rows for the same times as before, and both count. "
                "If each copy replaces the one before, set load: replace_file."
            )

    def _doubled_by_new_columns(self, staged: Staged, last: Sequence[tuple[Part, Mask]]) -> Iterator[str]:
        """Rows that are exported again with a further column no longer equal the stored ones."""
        draft, names = self.draft, self.draft.schema.names
        tables = (keep(draft.read(part), rows) for part, rows in last)
        filled = sorted({name for table in tables for name in names if table[name].null_count < len(table)})
        if filled and (gained := [name for name in names if name not in filled]):
            old = np.concatenate([hashes_of(draft, [part], filled)[rows] for part, rows in last])
            if not surplus(old, hashes_of(draft, staged.parts, filled)).any():
                yield (
                    f"{counted(len(old), 'row')} may count twice: {staged.delivery.label} has all its earlier rows "
                    f"again, but for values in {listed(gained, 3)}. Set key, or if each copy replaces the one before, "
                    "load: replace_file."
                )
