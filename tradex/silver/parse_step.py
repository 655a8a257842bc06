"""A parse step: stage some files of a run, or ranges of them, for its commit to find. It changes no dataset."""

import logging
from contextlib import suppress
from functools import lru_cache

import pyarrow as pa
from msgspec import Struct, field

from tradex.bronze.request import IngestRequest, ParseRequest
from tradex.errors import ConfigError, StoreError
from tradex.publish.attempt import Attempt
from tradex.readers.ranges import NeedsWholeFile, Span
from tradex.silver.draft import Draft
from tradex.silver.kinds import blank_snapshot
from tradex.silver.replay import Replay
from tradex.silver.tables.deliveries import Delivery, Staged
from tradex.silver.tables.loads.registry import LOADS, UNSET
from tradex.silver.tables.ranges import UNPROVEN, pieces_of, sample_of
from tradex.silver.tables.schemas import unite
from tradex.silver.tables.staging import Stager
from tradex.silver.write import Write

log = logging.getLogger(__name__)


def parse(attempt: Attempt, name: str, request: ParseRequest) -> None:
    """What goes wrong here is left for the commit to meet, which knows whether it matters and how to say it."""
    try:
        _parse(Write(attempt, request.run_id, name, IngestRequest(prefix="")), request)
    except (ConfigError, StoreError) as error:
        log.info("left to the commit: %s", error, extra={"step": attempt.step_id})


def _parse(write: Write, request: ParseRequest) -> None:
    fresh, store = write.new_run("ingest"), write.store
    store.start_sync({piece.file.key for piece in request.pieces if not piece.run and not piece.range_number})
    replay = Replay(write.definition, write.name, [fresh], request.from_nothing, write.run_id, write.attempt.report)
    with store.scratch(write.layout.staging) as folder:
        draft = Draft(store, (None if replay.from_nothing else write.stored) or blank_snapshot(replay), folder)
        stager = LOADS[write.dataset.load or UNSET](replay, draft).stager
        forecast = _forecast_for(request.run_id)
        stager.known = unite(stager.known, forecast.before(request.place))
        reader, staged = _Reader(stager, forecast), []
        # On this thread: in the shared pool, another dataset's commit would wait behind each piece.
        for piece in request.pieces:
            if one := reader.read(Delivery.of(piece.run or fresh, (piece.file,), 0), piece.range_number):
                stager.known = unite(stager.known, one.schema)
                staged.append(one)
                span = one.delivery.span or Span(0, None)
                store.uncache(piece.file.key, span.start, span.stop)
        stager.parsed.put(staged)
        forecast.columns[request.place] = stager.known


class _Forecast(Struct):
    """What a process has seen of a run. It spares later steps guessing the types, and the commit checks it."""

    # By the place of a step: the columns that it ended with.
    columns: dict[int, pa.Schema] = field(default_factory=dict)
    # By the key of a file that is read in ranges: the columns of its first rows.
    samples: dict[str, pa.Schema] = field(default_factory=dict)

    def before(self, place: int) -> pa.Schema:
        """Only earlier files count, since the commit reads again what was read with a later file's columns."""
        earlier = [other for other in list(self.columns) if other < place]
        return self.columns[max(earlier)] if earlier else pa.schema([])


@lru_cache(maxsize=16)
def _forecast_for(run_id: str) -> _Forecast:
    return _Forecast()


class _Reader:
    def __init__(self, stager: Stager, forecast: _Forecast) -> None:
        self.stager, self._samples = stager, forecast.samples

    def read(self, delivery: Delivery, number: int) -> Staged | None:
        stager, piece = self.stager, pieces_of(delivery)[number]
        with suppress(*UNPROVEN):
            if number:
                return self._following(piece)
            with suppress(NeedsWholeFile):
                return stager.stage_piece(piece, stager.known)
            return stager.stage_piece(delivery, stager.known)
        return None

    def _following(self, piece: Delivery) -> Staged:
        """A later range is of use only if it was read with the types that the first one comes to."""
        stager, key = self.stager, piece.file.key
        if key not in self._samples:
            self._samples[key] = stager.stage_piece(sample_of(piece), stager.known).schema
        staged = stager.stage_piece(piece, unite(stager.known, self._samples[key]))
        return staged if staged.schema == staged.known else stager.stage_piece(piece, staged.schema)
