"""Planning a dataset's run: parse steps on the shards if it has much to read, and then the step that commits."""

from collections.abc import Iterator, Sequence

from tradex.backend import Backend
from tradex.bronze import checkpoints, erasures
from tradex.bronze.index import identity
from tradex.bronze.listings import standing_files
from tradex.bronze.request import IngestRequest, ParseRequest, Piece
from tradex.bronze.runs import REMOTE, BronzeFile, history, retracted_keys
from tradex.config.definition import Definition
from tradex.errors import StoreError
from tradex.models import bronze_runs, runs, source_files
from tradex.models.runs import RunBrief
from tradex.publish.datasets import Head
from tradex.publish.layout import DatasetLayout
from tradex.publish.pointers import read_pointer
from tradex.sharding import pieces, routes
from tradex.sharding.barriers import Barrier, Step
from tradex.silver.spec import is_outdated

_READ_NOTHING = ("project", "advance", "compact")


def ingest_barriers(
    backend: Backend, definition: Definition, client_id: str, queued: Sequence[RunBrief]
) -> dict[str, list[Barrier]]:
    """The barriers of each queued run, by its id: any of parse steps, and then that of its ingest step."""
    with backend.ledger.read() as db:
        requests = runs.requests(db, [run.id for run in queued])
    asked = {run: IngestRequest.from_document(request) for run, request in requests.items() if request}
    return {run.id: _barriers(backend, definition, client_id, run.id, run.name, asked.get(run.id)) for run in queued}


def _barriers(
    backend: Backend, definition: Definition, client_id: str, run_id: str, name: str, request: IngestRequest | None
) -> list[Barrier]:
    by_shard: dict[int, list[Step]] = {}
    for place, asked in enumerate(_parse_requests(backend, definition, run_id, name, request) if request else ()):
        shard = routes.shard_of(client_id, name, place, definition.shards)
        by_shard.setdefault(shard, []).append(Step("parse", asked.to_document()))
    parsing = [Barrier(routes.parse(shard), name, steps) for shard, steps in by_shard.items()]
    return [*parsing, Barrier(routes.INGEST, name, [Step("ingest", None, run_ids=(run_id,))], after=parsing)]


def _parse_requests(
    backend: Backend, definition: Definition, run_id: str, name: str, request: IngestRequest
) -> list[ParseRequest]:
    """A forecast of what the commit will read. A wrong one costs only time."""
    dataset, store = definition.datasets.get(name), backend.store
    if not dataset or dataset.kind != "table" or request.operation in _READ_NOTHING:
        return []
    try:
        # A parse step would stage erased rows.
        if erasures.read(store, name):
            return []
        head = read_pointer(store, DatasetLayout.of(name, dataset).head, Head).value
        replays = _asks_for_replay(request) or (request.operation == "rebuild" and not head)
        replays = replays or bool(head and is_outdated(store, definition, name, head))
        replays = replays and not checkpoints.read(store, name)
        earlier = history(store, name, head) if replays or request.listing else []
    except StoreError:
        return []
    retracted = retracted_keys(earlier)
    files = [
        Piece(file=file, run=run.replace(files=(), standing=None, events=()))
        for run in earlier
        for file in run.files
        if replays and file.key not in retracted and file.origin != REMOTE and not file.whole
    ]
    if request.listing and request.files and not replays:
        # The files that have not changed are part of the new snapshot too.
        hashes = {file.path: file.fetched.hash for run in earlier for file in run.files}
        files = [Piece(file=file) for file in standing_files(request.listing, request.files, hashes, lambda: earlier)]
    if sum(file.size for file in (*request.files, *(piece.file for piece in files))) < pieces.SHARED_FROM_BYTES // 2:
        return []
    files += [Piece(file=file) for file in _unseen(backend, definition, name, request)]
    cut = [
        (piece.replace(range_number=number), size)
        for piece in files
        for number, size in enumerate(pieces.range_sizes(piece.file.path, piece.file.fetched.size))
    ]
    return [
        ParseRequest(run_id=run_id, from_nothing=replays, pieces=tuple(cut[n][0] for n in places), place=places[0])
        for places in pieces.deal([size for _, size in cut], definition.shards)
    ]


def _asks_for_replay(request: IngestRequest) -> bool:
    is_unbounded = request.start is None and request.end is None
    return {"backfill": is_unbounded, "rebuild": request.force}.get(request.operation, False)


def _unseen(backend: Backend, definition: Definition, name: str, request: IngestRequest) -> Iterator[BronzeFile]:
    """The request's files, less those whose bytes were sent before, and those that may only have gained lines."""
    identities = [identity(definition.datasets[name], file) for file in request.files]
    with backend.ledger.read() as db:
        seen = set(bronze_runs.loaded(db, name, identities))
        known = {} if request.listing else source_files.by_path(db, name, [file.path for file in request.files])
    for own, file in zip(identities, request.files, strict=True):
        if own not in seen and not (file.path in known and known[file.path].size < file.size):
            seen.add(own)
            yield file
