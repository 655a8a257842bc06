"""One writer's turn at a dataset: what it found, what it collected, and the Bronze run and head that follow."""

import os
from datetime import datetime
from functools import cached_property

from msgspec import Struct

from tradex.bronze.collect import Collected, source_system
from tradex.bronze.request import IngestRequest
from tradex.bronze.runs import BronzeRun
from tradex.clock import EARLIEST, LATEST, to_micros
from tradex.config.datasets import Dataset
from tradex.config.definition import Definition
from tradex.publish.datasets import Head
from tradex.publish.summary import Counts
from tradex.silver import watermarks
from tradex.silver.parts import Parts
from tradex.silver.spec import silver_fingerprint, spelt_columns, used_columns


class Turn(Struct, frozen=True, dict=True):
    definition: Definition
    name: str
    run_id: str
    request: IngestRequest
    collected: Collected
    # The head, and the last successful run, which stands in for a head that was lost.
    head: Head | None
    last: BronzeRun | None
    now: datetime

    @property
    def dataset(self) -> Dataset:
        return self.definition.datasets[self.name]

    @cached_property
    def fingerprint(self) -> str:
        return silver_fingerprint(self.definition, self.name)

    def bronze_run(self) -> BronzeRun | None:
        """None if there is nothing for a replay to repeat."""
        request, collected, last = self.request, self.collected, self.last
        files = tuple(collected.arrivals.to_load)
        moved = collected.cursor != (last.cursor_end if last else None)
        backfills = request.operation == "backfill" and bool(files or last)
        if not (files or collected.retracted or backfills or moved):
            return None
        window, newest = self.dataset.reprocess_window, self.head.newest if self.head else None
        span = (
            EARLIEST if request.start is None else request.start,
            LATEST if request.end is None else request.end,
        )
        return BronzeRun(
            run_id=self.run_id,
            dataset_key=self.name,
            source_system=source_system(self.dataset),
            operation="retract" if collected.retracted else "backfill" if backfills else "ingest",
            prefix=request.prefix,
            sequence=last.sequence + 1 if last else 1,
            previous=last.manifest_key if last else None,
            created_at=self.now,
            cursor_type=collected.cursor_type,
            cursor_start=last.cursor_end if last else None,
            cursor_end=collected.cursor,
            validators=collected.validators,
            files=files,
            numeric=tuple(sorted(used_columns(self.definition, self.name)[1])),
            spelt=tuple(sorted(spelt_columns(self.definition, self.name))),
            quarantine=self.dataset.bad_rows == "quarantine",
            horizon=None if window is None or newest is None else newest - to_micros(window),
            released=span if backfills else None,
            retracted=collected.retracted,
            events=collected.events,
        )

    def next_head(self, parts: Parts | None, counts: Counts) -> Head:
        """The head for these rows. It still names the old snapshot, version and run."""
        old, last, collected, now = self.head, self.last, self.collected, self.now
        edge = watermarks.frontier(parts, to_micros(now)) if parts else watermarks.Frontier()
        quiet_since = old.last_new_at if old else last.created_at if last else now
        last_new_at = now if counts.new + counts.revised else quiet_since
        polled = self.request.operation in ("ingest", "backfill")
        idle_at = now if polled and last_new_at != now and watermarks.is_idle(self.dataset, last_new_at, now) else None
        previous = old.watermark if old else last.watermark if last else None
        starts_over = self.request.operation == "backfill" and self.request.reset_cursor
        return Head(
            token=os.urandom(8).hex(),
            run_id=self.run_id,
            definition=self.fingerprint,
            last_run=old.last_run if old else last.manifest_key if last else None,
            snapshot=old.snapshot if old else None,
            version_id=old.version_id if old else None,
            key_index=old.key_index if old else (),
            cursor_type=collected.cursor_type,
            cursor=collected.cursor,
            validators=collected.validators,
            watermark=watermarks.advance(self.dataset, None if starts_over else previous, edge.newest, idle_at),
            newest=edge.newest,
            next_event=edge.upcoming,
            committed_at=now,
            last_new_at=last_new_at,
            held_rows=parts.snapshot.held_rows if parts else 0,
            bad_rows=old.bad_rows if old else (),
            events=collected.events or (old.events if old else last.events if last else ()),
        )
