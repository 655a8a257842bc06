"""What a file that arrives is: new, a correction, bytes that were sent before, or a stale copy."""

import shlex
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import chain, takewhile

from msgspec import Struct, field

from tradex.bronze import rotation
from tradex.bronze.index import identity
from tradex.bronze.paths import folder_columns, in_order, is_in_sequence, may_be_new_name, path_values, without_numbers
from tradex.bronze.runs import BronzeFile, BronzeRun, live_origin, manifest_of, origin_before, retracted_keys
from tradex.clock import TOLERANCE, utc_now
from tradex.config.datasets import FILENAME, Dataset
from tradex.models import bronze_runs, source_files
from tradex.models.ledger import Ledger
from tradex.models.source_files import FileRow, KnownFile
from tradex.plurals import listed
from tradex.publish.pointers import pointer_at
from tradex.store.base import Store
from tradex.store.local import modified_ns
from tradex.store.records import hash_stream


class Arrivals(Struct):
    """A run's files, sorted into those to load and those whose bytes were sent before."""

    to_load: list[BronzeFile] = field(default_factory=list)
    # Files whose bytes are loaded already: the index learns their names, and that is all.
    repeats: list[BronzeFile] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    # By path: each repeat that could be loaded after all, and the origin whose bytes it has.
    twins: dict[str, tuple[BronzeFile, str]] = field(default_factory=dict)
    # By path: for each repeat that is loaded, whether its name sorts after each origin that came since its twin.
    outranks: dict[str, dict[str, bool]] = field(default_factory=dict)
    # By path: for each repeat that is loaded as it comes, the origins that came since its twin.
    follows: dict[str, list[str]] = field(default_factory=dict)
    # By path: the repeats that an edit cannot load, as later files are, and the origins between each and its twin.
    overtaken: dict[str, list[str]] = field(default_factory=dict)

    def skip(self, file: BronzeFile, twin: str) -> None:
        self.repeats.append(file.replace(origin=file.origin if file.corrects else twin, key=""))
        # Two frames may well be equal by chance, and a program sees no notes.
        (self.notes if file.signature and not file.corrects else self.warnings).append(_skipped(file, twin))
        self.twins[file.path] = file, twin

    def add_rest(self, file: BronzeFile, log: FileRow, late_origin: str | None) -> None:
        """Load the lines that a rotated log has gained. They are late if the log that took its name is loaded."""
        self.notes.append(
            f"{file.path}: it is {live_origin(log.origin)} under a new name, so only its new lines were added"
        )
        if late_origin is None:
            self.to_load.append(file.replace(origin=log.origin))
            return
        self.to_load.append(file.replace(origin=late_origin, finishes=None, rewrites=None))
        if file.finishes:
            self.warnings.append(f"{file.path} was last read in the middle of a line, and a row read from that stays.")

    def revive(self, emptied: Collection[str]) -> bool:
        """Load the files that repeat a copy of which no row is left. True if there is one."""
        loading = {file.fetched.hash for file in self.to_load}
        count = len(self.to_load)
        for file, twin in self.twins.values():
            if twin in emptied and file.hash not in loading:
                loading.add(file.hash)
                self.to_load.append(file)
                self.repeats = [repeat for repeat in self.repeats if repeat.path != file.path]
                for said in (self.notes, self.warnings):
                    said[:] = [text for text in said if text != _skipped(file, twin)]
        return len(self.to_load) > count

    def decline(self, undone: dict[str, set[str]]) -> bool:
        """Skip the loaded repeats that changed nothing, or undid a delivery that sorts after them. True if any did.

        `undone` has, for each repeat that changed rows, the origins whose rows gave way to it.
        """
        count = len(self.to_load)
        for file in list(self.to_load):
            if file.repeats and (since := self.outranks.get(file.path)):
                changers = undone.get(file.path, set()) & since.keys() or since
                if file.path not in undone or not all(since[origin] for origin in changers):
                    self.to_load.remove(file)
                    self.skip(file.replace(repeats=None), file.repeats)
        return len(self.to_load) < count

    def put_back(self, name: str, undone: Mapping[str, set[str]]) -> Iterator[str]:
        """A warning for each loaded repeat that wins only by the alphabet, as a backup of an old file would."""
        for file in self.to_load:
            if file.repeats and file.signature:
                again = {other.repeats for other in self.to_load} - {file.repeats}
                # No rows give way in a series, nor where the later file had deleted them.
                gave_way, since = undone.get(file.path), self.follows.get(file.path, ())
                changers = [origin for origin in since if (not gave_way or origin in gave_way) and origin not in again]
                if changers and not any(is_in_sequence(file.path, other) for other in (file.repeats, *changers)):
                    yield (
                        f"{file.path} has the bytes that {file.repeats} had, and put back values that "
                        f"{listed(changers[::-1], 3)} had replaced, since its name sorts later. "
                        f"If it is only an old copy: tradex retract {name} {shlex.quote(file.path)}"
                    )

    def tell_overtaken(self, shown: Collection[str]) -> None:
        """Name the repeats that stay skipped. They can matter only where they follow an origin whose rows are shown."""
        standing = {origin: None for between in self.overtaken.values() for origin in between if origin in shown}
        said = f"{listed(list(self.overtaken), 4)}: still skipped, as later files are loaded"
        advice = "If values went back there and still hold, put them in a new file"
        if standing:
            self.warnings.append(f"{said}, so rows of {listed(list(standing), 3)} may be outdated. {advice}.")
        else:
            self.notes.append(f"{said}. {advice}")

    def said(self) -> list[str]:
        """The notes for the run's summary."""
        again = (file for file in self.to_load if file.repeats)
        return self.notes + [
            f"{file.path}: the same bytes as {file.repeats}, loaded again since a later file had changed their rows"
            for file in again
        ]


def _skipped(file: BronzeFile, twin: str) -> str:
    stays = ". The rows of its earlier copy stay until it is retracted" if file.corrects else ""
    return f"{file.path}: the same bytes as {live_origin(twin)}, so it was skipped{stays}"


def sort_arrivals(
    ledger: Ledger,
    store: Store,
    name: str,
    dataset: Dataset,
    files: Sequence[BronzeFile],
    history: Callable[[], list[BronzeRun]],
    gone: Sequence[str] = (),
    again: Sequence[BronzeFile] = (),
) -> Arrivals:
    """Tell new files from corrections and from bytes that were sent before. Only a doubt makes it ask `history`.

    `gone` names the files that some of these may be under a new name. `again` came before them, and were skipped as
    repeats by an earlier definition.
    """

    def known() -> dict[str, KnownFile]:
        with ledger.read() as db:
            return source_files.known(db, name)

    unpacked = rotation.unpacked_hashes(store, dataset, files, known)
    with ledger.read() as db:
        identities = [identity(dataset, file) for file in files]
        loaded = bronze_runs.loaded(db, name, [*identities, *unpacked.values()])
        indexed = source_files.by_path(db, name, [*(file.path for file in files), *gone, *loaded.values()])
        if dataset.replaces_files and (dataset.is_lookup or any(file.signature for file in files[:1])):
            # Such a table holds what its files hold now, so bytes that it once had count for nothing.
            rewritten = {file.path for file in files if file.path in indexed and indexed[file.path].hash != file.hash}
            loaded = {
                old.hash: old.origin for old in source_files.known(db, name).values() if old.origin not in rewritten
            }
    plain = {own for file, own in zip(files, identities, strict=True) if file.path not in unpacked}
    unpacked = {path: content for path, content in unpacked.items() if content in loaded or content in plain}
    unseen = [f for f, own in zip(files, identities, strict=True) if own not in loaded and f.path not in unpacked]
    left = [indexed[path] for path in gone if path in indexed]
    rotated = rotation.rotated(store, dataset, files, unseen, indexed, left)
    held = {path: indexed[path].hash for path in indexed.keys() - gone} | {f.path: f.hash for f in files}
    sorter = _Sorter(store, dataset, history, loaded, indexed, left, held)

    def turn(file: BronzeFile) -> int:
        """A log's last lines go before the first of the file that took its name, and a packed copy after its source."""
        return 0 if file.path in rotated else 2 if unpacked.get(file.path) in plain else 1

    for file in again:
        sorter.add_again(file)
    for file in sorted(files, key=turn):
        sorter.add(file, rotated.get(file.path), unpacked.get(file.path))
    return sorter.arrivals


def skipped_states(
    dataset: Dataset, known: Mapping[str, KnownFile], runs: list[BronzeRun], coming: Sequence[BronzeFile]
) -> tuple[dict[str, BronzeFile], dict[str, list[str]]]:
    """Of the paths that were skipped as repeats, those that may be newer states than the files before them.

    First come those that follow every loaded file, each with the copy that has its bytes, then `Arrivals.overtaken`.
    A path counts only if it differs from those files' in its numbers alone, since any other may be a backup.
    """
    past, loaded = _Past(dataset, lambda: runs, []), [file for run in runs for file in run.files]
    twins = {(file.origin, file.fetched.hash): file for file in loaded}
    fresh = {file.path: file.hash for file in coming}
    hashes = {path: file.hash for path, file in known.items()} | fresh
    last = {(hashes[path], without_numbers(path)): path for path in sorted(hashes, key=in_order)}
    newest, overtaken = {}, {}
    for path in sorted(set(last.values()) - {file.path for file in loaded} - fresh.keys(), key=in_order):
        if twin := twins.get((known[path].origin, known[path].hash)):
            file = twin.replace(path=path, origin=path, hash=known[path].hash)
            since = past.undoes(file, twin.origin)
            follows = [origin for origin, is_before in since.items() if is_before and _in_dated_folders(path, origin)]
            if since and len(follows) == len(since):
                past.in_this_run.append(file)
                newest[path] = twin
            elif follows:
                overtaken[path] = follows
    return newest, overtaken


class _Sorter:
    """`loaded` has the origin of all bytes sent before, `indexed` what each path last held, and `held` its hash now."""

    def __init__(
        self,
        store: Store,
        dataset: Dataset,
        history: Callable[[], list[BronzeRun]],
        loaded: dict[str, str],
        indexed: Mapping[str, FileRow],
        gone: Sequence[FileRow],
        held: Mapping[str, str],
    ) -> None:
        self.store, self.dataset, self.loaded, self.indexed, self.gone = store, dataset, loaded, indexed, gone
        self.held, self.arrivals = held, Arrivals()
        self.past = _Past(dataset, history, self.arrivals.to_load)
        self._copies: dict[str, dict[str, BronzeFile]] = {}

    def add(self, file: BronzeFile, log: FileRow | None, unpacked: str | None) -> None:
        """`log` is the rotated log that the file begins with, and `unpacked` the hash of the file that it packs."""
        old, past = self.indexed.get(file.path), self.past
        if old and file.seen_at < old.seen_at <= utc_now() + TOLERANCE:
            return  # Another job has loaded a later copy meanwhile.
        if log:
            self._add_rest(file, log, past.late_origin(log))
        elif old and old.hash == file.hash:
            self._add_unchanged(file, old)
        elif old and past.is_stale(file, old):
            self.arrivals.warnings.append(
                f"{file.path} is an earlier copy of that file, and older than the copy that replaced it, so it was "
                "skipped. Fetch the newer copy, or to go back to this one, save it again."
            )
        elif source := self._copied_from(file, unpacked):
            self.arrivals.skip(file, source)
        elif old and (late := past.late_origin(old)) and _extends(self.store, file, old):
            self._add_rest(file, old, late)
        else:
            self._add_delivery(file, old)

    def add_again(self, file: BronzeFile) -> None:
        """`file.repeats` names the origin whose bytes it has."""
        if self.dataset.kind == "table":
            self.arrivals.outranks[file.path] = self.past.undoes(file, file.repeats or "")
        self.arrivals.to_load.append(file)

    def _add_rest(self, file: BronzeFile, log: FileRow, late_origin: str | None) -> None:
        self.loaded[identity(self.dataset, file)] = late_origin or log.origin
        self.arrivals.add_rest(_as_correction(self.store, file, log, is_rotated=True), log, late_origin)

    def _add_unchanged(self, file: BronzeFile, old: FileRow) -> None:
        if old.origin != file.path and not old.bronze_key and self._has_other_rows(file, old.origin):
            self.arrivals.to_load.append(file.replace(origin=file.path, moved_from=_moved_from(file, self.gone)))
            return
        self.arrivals.repeats.append(file.replace(origin=old.origin, key=old.bronze_key))
        if old.origin != file.origin:
            self.arrivals.twins[file.path] = file, old.origin

    def _copied_from(self, file: BronzeFile, unpacked: str | None) -> str | None:
        """The origin that it is a packed copy of, or a log's new name for."""
        content = unpacked or identity(self.dataset, file)
        source = self.loaded.get(content)
        if not source or not (unpacked or rotation.is_renamed(self.store, self.dataset, file, source)):
            return None
        if unpacked and may_be_new_name(self.dataset, file.path, live_origin(source)):
            return source
        return None if self._has_other_rows(file.replace(hash=content), source) else source

    def _has_other_rows(self, file: BronzeFile, twin: str) -> bool:
        """Whether its path makes other rows of the bytes of `twin`. That file's own new name does not."""
        earlier = live_origin(twin)
        if not self.past.has_other_columns(file, twin):
            return False
        return self.held.get(earlier) == file.hash or not may_be_new_name(self.dataset, file.path, earlier)

    def _add_delivery(self, file: BronzeFile, old: FileRow | None) -> None:
        """A new file or a correction, unless it has the bytes of another and cannot be a newer state."""
        dataset, past, arrivals, own = self.dataset, self.past, self.arrivals, identity(self.dataset, file)
        corrects = old is not None and old.origin == file.origin
        twin = self.loaded.get(own, file.origin)
        is_repeat = twin != file.origin and not (corrects and dataset.takes_whole_answers)
        if is_repeat and not (corrects and past.is_restored(file)) and not self._has_other_rows(file, twin):
            if not (since := past.undoes(file, twin)):
                arrivals.skip(file.replace(corrects=corrects), twin)
                arrivals.warnings += [*_other_folders(dataset, file.path, twin), *past.lost_to_retraction(file, twin)]
                return
            file = file.replace(repeats=twin)
            arrivals.follows[file.path] = [] if dataset.effective_source.mirrors_projection else list(since)
            arrivals.outranks |= {file.path: since} if dataset.kind == "table" else {}
        elif is_repeat and not old:
            arrivals.warnings += self._counted_again(file, twin)
        if not (old or file.repeats):
            file = file.replace(moved_from=_moved_from(file, self.gone))
        self.loaded.setdefault(own, file.origin)
        if old and corrects:
            file = _as_correction(self.store, file, old).replace(goes_back=self._goes_back(file, old))
        arrivals.to_load.append(file)

    def _counted_again(self, file: BronzeFile, twin: str) -> Iterator[str]:
        """A warning for a file whose path makes other rows of loaded bytes, if it looks like a copy or a renaming."""
        dataset, both = self.dataset, "and the rows of both count"
        if not (dataset.key or dataset.replace_by) and may_be_new_name(dataset, file.path, twin):
            yield f"{file.path} has the bytes of {twin}, {both}, since derive reads _file. If it is a copy, retract it."
        same = (old for old in self.gone if old.hash == file.hash and _has_time_of(file, old))
        # Rows with stored keys count once, unless the path helps to make the key.
        has_same_keys = dataset.key and {*dataset.derive, *folder_columns(file.path)}.isdisjoint(dataset.key)
        may_double = dataset.load != "snapshot" and dataset.orders_by != FILENAME and not has_same_keys
        if may_double and (old := next(same, None)) and _in_dated_folders(file.path, old.path):
            yield f"{file.path} has the bytes and time of {old.path}, {both}. If that was only renamed, retract it."

    def _goes_back(self, file: BronzeFile, old: FileRow) -> bool:
        """See `BronzeFile.goes_back`. Where files state a present value, that is ordinary."""
        dataset = self.dataset
        if dataset.kind != "table" or dataset.is_lookup or dataset.load not in (None, "replace_file"):
            return False
        earlier = (last := self._copy_at(old.bronze_key)) and self._copy_at(last.rewrites)
        return earlier is not None and earlier.fetched.hash == file.hash

    def _copy_at(self, key: str | None) -> BronzeFile | None:
        """From its own run's manifest, since the whole history would cost more with each run."""
        if not key:
            return None
        if (manifest := manifest_of(key)) not in self._copies:
            found = pointer_at(self.store, manifest, BronzeRun).value
            self._copies[manifest] = {file.key: file for file in found.files} if found else {}
        return self._copies[manifest].get(key)


class _Past(Struct, dict=True):
    """What earlier deliveries say of bytes that come again."""

    dataset: Dataset
    history: Callable[[], list[BronzeRun]]
    in_this_run: list[BronzeFile]

    @cached_property
    def _retracted(self) -> set[str]:
        return retracted_keys(self.history())

    def _deliveries(self) -> list[BronzeFile]:
        return [*(file for run in self.history() for file in run.files), *self.in_this_run]

    def _were_retracted(self, file: BronzeFile) -> bool:
        deliveries = self._deliveries() if self._retracted else ()
        return any(other.fetched.hash == file.hash and other.key in self._retracted for other in deliveries)

    def is_stale(self, file: BronzeFile, old: FileRow) -> bool:
        """Whether it is a superseded copy of its path, and older than the copy that replaced it."""
        if not _is_older(file.signature, old.signature):
            return False
        copies = [one for one in self._deliveries() if one.origin == file.origin and one.key not in self._retracted]
        places = [place for place, copy in enumerate(copies) if copy.fetched.hash == file.hash]
        return bool(places) and any(_is_older(file.signature, copy.signature) for copy in copies[places[-1] + 1 :])

    def is_restored(self, file: BronzeFile) -> bool:
        """Whether it is back to bytes of its own, whose rows cannot count twice though another file had them too."""
        dataset, same = self.dataset, (one for one in self._deliveries() if one.fetched.hash == file.hash)
        origins = {one.origin for one in same if one.key not in self._retracted}
        return file.origin in origins and bool(len(origins) == 1 or dataset.key or dataset.replace_by)

    def late_origin(self, old: FileRow) -> str | None:
        """If it is a rotated log, and the one that took its name has been loaded: the origin that its rows have now."""
        if not rotation.may_rotate(self.dataset) or old.origin == old.path:
            return None
        if old.origin != live_origin(old.origin):
            return old.origin
        copies = [one for one in self._deliveries() if one.origin == old.origin]
        since = list(takewhile(lambda one: one.fetched.hash != old.hash, reversed(copies)))
        fresh = [one for one in since if one.corrects and not one.has_grown and one.key not in self._retracted]
        return origin_before(fresh[-1]) if fresh and len(since) < len(copies) else None

    def has_other_columns(self, file: BronzeFile, twin: str) -> bool:
        """Whether its path gives it columns that these bytes have not been loaded with."""
        if (own := path_values(self.dataset, file.path)) == path_values(self.dataset, twin):
            return False
        others = (other.path for other in self._deliveries() if other.fetched.hash == file.hash)
        return not self._were_retracted(file) and all(path_values(self.dataset, path) != own for path in others)

    def lost_to_retraction(self, file: BronzeFile, twin: str) -> Iterator[str]:
        """A warning for a file that is skipped, though its path would have given it another date or other columns."""
        if path_values(self.dataset, file.path) != path_values(self.dataset, twin) and self._were_retracted(file):
            yield (
                f"{file.path} was skipped, since it has the bytes of {twin}, which was retracted. "
                "If it is right, save it with any change, such as an empty last line."
            )

    def undoes(self, file: BronzeFile, twin: str) -> dict[str, bool]:
        """If it may be a newer state that equals an old one: `Arrivals.outranks` for it."""
        # A file that was only moved, as into an archive, has no new name.
        has_name = file.path.rpartition("/")[2] == twin.rpartition("/")[2] and not _in_dated_folders(file.path, twin)
        # An event says that these are the present files, whose names may be random.
        is_announced = self.dataset.effective_source.mirrors_projection
        is_moved = has_name and not is_announced
        if not self.dataset.newest_wins or self.dataset.lists_files or is_moved or self._were_retracted(file):
            return {}
        if is_announced:
            # Only the last delivery need be asked, where the whole history would cost more with each version.
            past = chain(reversed(self.in_this_run), *(reversed(run.files) for run in reversed(self.history())))
            last = next((one for one in past if one.key not in self._retracted), None)
            return {last.origin: True} if last and last.fetched.hash != file.hash else {}
        since: dict[str, bool] = {}
        for other in self._deliveries():
            if other.fetched.hash == file.hash:
                since = {}
            elif other.key not in self._retracted:
                since[other.origin] = in_order(other.path) <= in_order(file.path)
        # Only a table's rows tell which of those deliveries changed them.
        enough = any if self.dataset.kind == "table" else all
        return since if enough(since.values()) else {}


def _moved_from(file: BronzeFile, gone: Sequence[FileRow]) -> str | None:
    """The origin that has gone, with these bytes and this time or name. Another day's path is no move."""
    same = (old for old in gone if old.hash == file.hash and not _in_dated_folders(file.path, old.path))
    name = file.path.rpartition("/")[2]
    return next((old.origin for old in same if old.path.rpartition("/")[2] == name or _has_time_of(file, old)), None)


def _has_time_of(file: BronzeFile, old: FileRow) -> bool:
    return (written := modified_ns(file.signature)) is not None and written == modified_ns(old.signature)


def _other_folders(dataset: Dataset, path: str, twin: str) -> Iterator[str]:
    if (
        dataset.kind == "table"
        and not dataset.load
        and (folders := folder_columns(path)) not in ({}, folder_columns(twin))
    ):
        yield (
            f"{path} was skipped as a copy of {twin}. To load it, with {', '.join(folders)} from its folders, "
            "set load: append or replace_file."
        )


def _in_dated_folders(path: str, other: str) -> bool:
    return without_numbers(path) == without_numbers(other)


def _is_older(signature: str, other: str) -> bool:
    ours, theirs = modified_ns(signature), modified_ns(other)
    return ours is not None and theirs is not None and ours < theirs


def _as_correction(store: Store, file: BronzeFile, old: FileRow, *, is_rotated: bool = False) -> BronzeFile:
    extends = _extends(store, file, old)
    has_grown = extends or is_rotated
    was_cut = has_grown and rotation.cuts_a_line(store, file, old.size) and not rotation.is_packed(old.path)
    earlier = old.bronze_key or None
    return file.replace(
        corrects=True,
        has_grown=has_grown,
        grown_from=(earlier, old.size) if extends and earlier else None,
        finishes=earlier if was_cut else None,
        rewrites=earlier if was_cut or not has_grown else None,
    )


def _extends(store: Store, file: BronzeFile, old: FileRow) -> bool:
    if not 0 < old.size < file.size:
        return False
    with store.path(file.key).open("rb") as stream:
        return hash_stream(stream, old.size) == old.hash
