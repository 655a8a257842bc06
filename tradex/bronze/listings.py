"""The files that a dataset's patterns match, where together they are one snapshot of its table."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from functools import partial
from itertools import islice, takewhile

from tradex.bronze.runs import BronzeFile, BronzeRun, retracted_keys
from tradex.store.records import fingerprint


def listing_of(paths: Collection[str]) -> str:
    """Stands for which files there are, so that a run sees when one has gone."""
    return fingerprint(sorted(paths)) if paths else ""


def with_listings(runs: Sequence[BronzeRun]) -> Iterator[BronzeRun]:
    """A run from before `load: snapshot` listed no files. Those that the next listing has were there then too."""
    hashes: dict[str, str] = {}
    for number, run in enumerate(runs):
        named = {file.path: file.fetched.hash for file in run.files if file.signature}
        later = (other for other in islice(runs, number, None) if other.standing is not None)
        if run.standing is None and named and (listing := next(later, None)):
            paths = [file.path for file in (*listing.files, *(listing.standing or ()))]
            yield run.replace(standing=standing_files(paths, run.files, hashes, partial(list, runs[:number])))
        else:
            yield run
        hashes |= named


def unlisted_paths(runs: Sequence[BronzeRun]) -> set[str]:
    """The files loaded since the last listing. Only the next one tells which of them were there together."""
    since = takewhile(lambda run: run.standing is None, reversed(runs))
    return {file.path for run in since for file in run.files if file.signature}


def warn_of_unlisted(name: str, runs: Sequence[BronzeRun]) -> Iterator[str]:
    """For a replay under `load: snapshot` by a command that does not look at the source's folder."""
    if len(unlisted_paths(runs)) > 1:
        yield (
            "No run has yet seen which files make the snapshot, so the last load counts as the whole table, and rows "
            f"may be missing. Run `tradex run {name}`."
        )


def standing_files(
    paths: Iterable[str],
    loaded: Sequence[BronzeFile],
    hashes: Mapping[str, str],
    history: Callable[[], list[BronzeRun]],
) -> tuple[BronzeFile, ...]:
    """Bronze's earlier copies of the listed files that a run does not load. `hashes` says what each path holds."""
    if not (unchanged := sorted((set(paths) & hashes.keys()) - {file.path for file in loaded})):
        return ()
    runs = history()
    retracted = retracted_keys(runs)
    kept = [file for run in runs for file in run.files if file.key not in retracted]
    by_hash, by_path = {file.fetched.hash: file for file in kept}, {file.path: file for file in kept}
    # In the place of a retracted copy, the one before it stands.
    found = ((path, by_hash.get(hashes[path]) or by_path.get(path)) for path in unchanged)
    return tuple(
        BronzeFile(
            key=copy.key,
            path=path,
            origin=path,
            size=copy.size,
            hash=copy.hash,
            signature=copy.signature,
            seen_at=copy.seen_at,
            whole=copy.whole,
        )
        for path, copy in found
        if copy
    )
