"""An erasure from start to end. It is recorded first and every step can be repeated, so it may be killed anywhere."""

import tempfile
import time
from collections.abc import Collection, Sequence
from contextlib import suppress
from datetime import timedelta
from pathlib import Path

import pyarrow as pa
from msgspec import Struct, field

from tradex.backend import Backend
from tradex.bronze import erasures as record
from tradex.bronze.erasures import Erasures
from tradex.bronze.listings import warn_of_unlisted
from tradex.columnar.arrays import is_text, texts_of
from tradex.config.definition import Definition
from tradex.errors import ConfigError, ConflictError, TradexError, suggest
from tradex.maintenance.cleanup.activity import wait_for_writers
from tradex.maintenance.erase import remains, results
from tradex.maintenance.erase.copies import Rewrite
from tradex.maintenance.inventory import DatasetFiles
from tradex.maintenance.remaking import remake, repairing
from tradex.maintenance.vacuum import purge
from tradex.models import erasing
from tradex.plurals import counted
from tradex.publish.layout import DatasetLayout
from tradex.readers.headers import fold
from tradex.silver.tables.sieve import spelt, with_texts

_TRIES = 4
_LONGEST_WAIT = timedelta(minutes=3)


class Erasure(Struct):
    """What an erasure touches."""

    # In all deliveries, and among those that readers see. The second is None if the column is not stored.
    rows: int = 0
    current_rows: int | None = None
    files: list[str] = field(default_factory=list)
    results: list[str] = field(default_factory=list)
    exports: list[str] = field(default_factory=list)
    out_of_reach: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


def erase(
    backend: Backend, definition: Definition, name: str, column: str, values: Sequence[str], *, applies: bool
) -> Erasure:
    if name not in definition.datasets:
        raise ConfigError(f'There is no dataset "{name}".{suggest(name, definition.datasets)}')
    if definition.datasets[name].kind != "table":
        raise ConfigError(f"{name} holds series, and erase takes rows out of a table. Retract the files instead.")
    if not (values and all(map(str.strip, values))):
        raise ConfigError("Give each value to erase with --value. None may be blank.")
    eraser = _Eraser(backend, definition, name)
    column = {fold(old): new for old, new in definition.datasets[name].rename.items()}.get(fold(column), column)
    if applies:
        return eraser.run(column, values)
    with tempfile.TemporaryDirectory(prefix="tradex-") as folder:
        eraser.look(Path(folder), column, values)
    return eraser.done


def finish(backend: Backend, definition: Definition, name: str) -> Erasure:
    """Carry through what is recorded, as after a kill."""
    return _Eraser(backend, definition, name).run(None, ())


class _Eraser:
    def __init__(self, backend: Backend, definition: Definition, name: str) -> None:
        self.backend, self.store, self.definition, self.name = backend, backend.store, definition, name
        self.layout, self.done = DatasetLayout.of(name, definition.datasets[name]), Erasure()

    def look(self, folder: Path, column: str | None, values: Sequence[str]) -> Rewrite:
        """Find the rows and what they have reached. It writes only in `folder`."""
        self.pointer, files = record.pointer(self.store, self.name), DatasetFiles(self.store, self.layout)
        files.check_hashes(set())
        rewrite = Rewrite(self.definition, files, self.pointer.value or record.blank(), folder)
        if column:
            rewrite.erasures = _with_values(rewrite, column, values)
        rewrite.scan()
        known = {*rewrite.columns, *rewrite.dataset.drop}
        if column and known and fold(column) not in map(fold, known):
            raise ConfigError(f'{self.name} has no column "{column}".{suggest(column, known)}')
        done, has_rows = self.done, bool(rewrite.rows or rewrite.erasures.has_rows or (column and rewrite.has_unread))
        rewrite.erasures = rewrite.erasures.replace(has_rows=has_rows)
        if has_rows and files.checkpoint.value:
            rewrite.require_projected(files.checkpoint.value.created_at)
        if column and rewrite.has_unread and not rewrite.rows:
            done.warnings = [
                f"Files of {self.name} that can no longer be read may have held such rows, so the erasure takes the "
                "versions that were made from them, and the earlier versions of its results."
            ]
        if has_rows and rewrite.dataset.lists_files:
            done.warnings += warn_of_unlisted(self.name, files.runs)
        done.rows, done.files = rewrite.rows, sorted({file.path for file, rows in rewrite.copies.values() if rows})
        stored = rewrite.stored
        is_stored = stored and fold(column or "") in map(fold, stored.schema.names)
        if stored and rewrite.sieve.tells(stored.schema.names):
            done.current_rows = sum(int(rewrite.sieve.erased(stored.read(part)).sum()) for part in stored.between())
            shows_value = column and is_stored and fold(column) not in rewrite.sieve.derived
            if shows_value and (others := done.current_rows - rewrite.sieve.shown_in(stored)):
                done.warnings.append(
                    f'Readers see {counted(others, "row")} with another "{column}" among those to erase: an earlier, '
                    "ignored or retracted row with the same key had the value."
                )
        self.readers = results.readers_of(self.store, self.definition, self.name) if has_rows else []
        done.results = [layout.name for layout in self.readers]
        done.exports = self.definition.exports_of([self.name, *done.results]) if has_rows else []
        own = sorted({file.path for file, rows in rewrite.copies.values() if rows and file.signature})
        done.out_of_reach = remains.out_of_reach(self.backend, self.definition, own, done.exports)
        if column and rewrite.has_expired and not is_stored:
            done.out_of_reach.append(f'rows from expired files, since only those files had "{column}" to tell them by')
        elif column and rewrite.has_expired and fold(column) in rewrite.sieve.derived:
            done.out_of_reach.append(
                f'rows from expired files in which derive has changed "{column}": erase the value that readers see too'
            )
        return rewrite

    def run(self, column: str | None, values: Sequence[str]) -> Erasure:
        for tries_left in reversed(range(_TRIES)):
            try:
                self._erase_dataset(column, values)
                break
            except ConflictError:
                if not tries_left:
                    raise
        error = results.redo(self.backend, self.definition, self.readers, self.done.exports, self.done.warnings.append)
        names = [self.name, *self.done.results]
        self._purge(names)
        checking = results.check_again(self.backend, self.definition, self.name)
        erasing.forget_texts(self.backend.ledger, [*names, *checking, *self.done.exports])
        if error:
            raise type(error)(f"{error} Then finish the erasure with `tradex rebuild`.")
        if (latest := record.pointer(self.store, self.name)).raw == self.pointer.raw and latest.value:
            latest.commit(latest.value.replace(unfinished=None, has_rows=False), (), lambda: None)
        self.done.out_of_reach += remains.elsewhere(self.definition, DatasetFiles(self.store, self.layout), values)
        return self.done

    def _erase_dataset(self, column: str | None, values: Sequence[str]) -> None:
        wait_for_writers(self.backend)
        with repairing(self.backend, self.definition) as repair:
            rewrite = self.look(repair.scratch, column, values)
            rewrite.erasures = rewrite.erasures.replace(unfinished=self.backend.clock())
            self.pointer = self.pointer.commit(rewrite.erasures, (), lambda: None)
            # A run that starts from now on sifts what it brings.
            wait_for_writers(self.backend)
            if self.store.find(self.layout.head) != rewrite.files.head.raw:
                raise ConflictError(f"Runs keep writing {self.name}. Stop them, and run the command again.")
            self.done.warnings += rewrite.apply()
            if rewrite.erasures.has_rows and (dropped := remake(repair, DatasetFiles(self.store, self.layout))):
                self.done.warnings.append(f"Versions of {self.name} up to {max(dropped)} could not be made again.")

    def _purge(self, names: Collection[str]) -> None:
        """A job that was under way may still read the old files, so they go once it has ended."""
        deadline = time.monotonic() + _LONGEST_WAIT.total_seconds()
        while (swept := purge(self.backend, self.definition, names)).spared and time.monotonic() < deadline:
            time.sleep(1)
        if swept.spared or swept.warnings:
            why = " ".join(swept.warnings) or "Jobs under way still have old files in use."
            raise TradexError(f"{why} The erasure is not finished: run `tradex rebuild` when that has passed.")
        self.store.outdate_copies()


def _with_values(rewrite: Rewrite, column: str, values: Sequence[str]) -> Erasures:
    """Each value as it was given, and as the column's type spells it."""
    rename, schema = rewrite.dataset.rename, rewrite.stored.schema if rewrite.stored else pa.schema([])
    kind = next((field.type for field in schema if fold(field.name) == fold(column)), pa.string())
    texts = [given := spelt(texts_of(values))]
    for place in range(0 if is_text(kind) else len(given)):
        with suppress(pa.ArrowInvalid, pa.ArrowNotImplementedError):
            texts.append(spelt(given.slice(place, 1).cast(kind)))
    erasures = rewrite.erasures
    return erasures.replace(values=with_texts(erasures, erasures.values, [column], rename, pa.concat_arrays(texts)))
