"""Bringing back to the present what a wrong clock has dated in the future."""

from collections.abc import Sequence
from datetime import datetime, timedelta

from tradex.backend import Backend
from tradex.bronze import checkpoints
from tradex.bronze.runs import BronzeRun
from tradex.clock import TOLERANCE, to_micros, version_name
from tradex.config.definition import Definition
from tradex.errors import ConfigError
from tradex.jobs.request import JobRequest
from tradex.maintenance import versions
from tradex.maintenance.cleanup.activity import wait_for_writers
from tradex.maintenance.inventory import DatasetFiles, ResultFiles, result_layouts
from tradex.maintenance.local_jobs import run_here
from tradex.maintenance.remaking import remake, repairing
from tradex.models import clocks, upkeep
from tradex.publish.clocks import check_machine
from tradex.publish.datasets import Head
from tradex.publish.layout import DatasetLayout
from tradex.publish.results import Result

_STEP = timedelta(milliseconds=1)


def redate(backend: Backend, definition: Definition) -> list[str]:
    """Date such runs in their order, as late as they can have been. It may be repeated. Says what it did."""
    check_machine(backend)
    wait_for_writers(backend)
    now, notes = backend.clock(), []
    for layout in result_layouts(backend.store, definition):
        result = ResultFiles(backend.store, layout)
        if result.current.value and _is_from_ahead(result.current.value, now):
            _take_back(backend, result, now)
            notes.append(f"{layout.name}: its versions from the future are gone, and it is computed again.")
    for name, dataset in definition.datasets.items():
        files = DatasetFiles(backend.store, DatasetLayout.of(name, dataset))
        if (head := files.head.value) and head.committed_at > now + TOLERANCE:
            _redate_dataset(backend, definition, files, now)
            notes.append(f"{name}: what was dated up to {head.committed_at:%Y-%m-%d %H:%M} UTC is now in the past.")
            if head.cursor_type == "start_time":
                notes.append(f"{name}: its cursor is {head.cursor}. If that is ahead, backfill with --reset-cursor.")
    with backend.ledger.write() as db:
        clocks.bring_back(db)
    if notes and (error := run_here(backend, definition, JobRequest(), ()).exception()):
        raise error
    return notes


def _is_from_ahead(result: Result, now: datetime) -> bool:
    edge = version_name(now + TOLERANCE)
    return max([result.version_ts, *(pin.version for pin in result.inputs)]) > edge


def _take_back(backend: Backend, files: ResultFiles, now: datetime) -> None:
    store, layout = backend.store, files.layout
    sound = [one for one in files.versions.values() if one and not _is_from_ahead(one, now)]
    with backend.ledger.write() as db:
        upkeep.forget_result(db, layout.name)
    if not sound:
        versions.remove_result(store, layout)
        return
    last = max(sound, key=lambda one: one.version_ts)
    files.current.commit(last.replace(basis=""), (), lambda: None)
    store.delete(layout.manifest(name) for name in files.versions if name > last.version_ts)


def _redate_dataset(backend: Backend, definition: Definition, files: DatasetFiles, now: datetime) -> None:
    store, name = backend.store, files.layout.name
    if (checkpoint := checkpoints.read(store, name)) and checkpoint.created_at > now:
        raise ConfigError(f"{name} has a checkpoint from the future, which cannot be dated again. Restore a backup.")
    files.check_hashes(set())
    if lost := files.lost_files():
        raise ConfigError(f"{lost[0]} is missing or damaged. Run `tradex verify` to see how to repair it.")
    # A watermark that followed the clock, or took rows of the future for the present, is wrong too.
    clamps = not definition.datasets[name].future
    runs = _dated(files.runs, now, clamps)
    with repairing(backend, definition) as repair:
        for old, new in zip(files.runs, runs, strict=True):
            if new != old:
                repair.put(files.copy_key(new), new.to_bytes())
                repair.put(new.manifest_key, new.to_bytes())
        files.runs = runs
        files.versions = {key: one for key, one in files.versions.items() if key <= version_name(now)}

        def adjust(head: Head) -> Head:
            groups = tuple(group.replace(heard_at=min(group.heard_at, now)) for group in head.groups)
            return head.replace(committed_at=now, last_new_at=min(head.last_new_at, now), watermark=None, groups=groups)

        remake(repair, files, adjust)


def _dated(runs: Sequence[BronzeRun], now: datetime, clamps: bool) -> list[BronzeRun]:
    """A run on a sound clock that only followed a wrong one knows its true time from its files."""
    ahead = [run for run in runs if run.created_at > now]
    moments, moment = [], now
    for run in reversed(ahead):
        moments.append(moment := min([moment - _STEP, *(file.seen_at for file in run.files)]))
    dated = list(runs[: len(runs) - len(ahead)])
    for run in ahead:
        moment = max([moments.pop(), *(last.created_at + _STEP for last in dated[-1:])])
        files, standing = (
            own and tuple(file.replace(seen_at=moment) if file.seen_at > now else file for file in own)
            for own in (run.files, run.standing)
        )
        is_past_it = clamps and run.watermark is not None and run.watermark > to_micros(moment)
        watermark = (dated[-1].watermark if dated else None) if is_past_it else run.watermark
        dated.append(run.replace(created_at=moment, files=files, standing=standing, watermark=watermark))
    return dated
