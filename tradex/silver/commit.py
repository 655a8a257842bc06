"""The commit that operations share: apply a Bronze run to the rows, write the version, and move the head."""

from tradex.bronze.listings import unlisted_paths, warn_of_unlisted
from tradex.bronze.runs import BronzeRun
from tradex.clock import version_name
from tradex.errors import MissingColumnError
from tradex.publish.datasets import Head
from tradex.publish.summary import Counts, Summary
from tradex.silver import bad_rows, messages, watermarks
from tradex.silver.applying import apply_in_part
from tradex.silver.draft import Draft, put_addressed
from tradex.silver.kinds import build
from tradex.silver.parts import Parts
from tradex.silver.replay import Outcome, Replay
from tradex.silver.series import current
from tradex.silver.versions import makes_version, quarantine_key, record_index, write_version
from tradex.silver.write import Write


def commit(write: Write, run: BronzeRun | None, *, polled: bool = False, resets_watermark: bool = False) -> None:
    """Add a run to the dataset. With none, only an outdated snapshot and the watermark are brought up to date.

    `polled` says that the source was asked, so that its silence counts towards `idle_timeout`.
    """
    if run or write.is_outdated:
        draft, outcome = _build(write, run)
        arrivals = write.collected.arrivals
        while run and arrivals.decline(outcome.undone):
            run = run.replace(files=tuple(arrivals.to_load))
            draft, outcome = _build(write, run)
        if run and arrivals.revive(outcome.emptied):
            run = run.replace(files=tuple(arrivals.to_load))
            draft, outcome = _build(write, run)
        if outcome.undone or outcome.counts.revised:
            arrivals.warnings += arrivals.put_back(write.name, outcome.undone)
        if arrivals.overtaken:
            arrivals.tell_overtaken({origin for part in draft.between() for origin, _ in part.origins})
        if run and run.holds_records:
            bad_rows.drop_known(write.store, write.found.bad_rows if write.found else (), run, outcome)
        if not (run and _is_empty_poll(run, draft, outcome)):
            _save(write, _next_head(write, draft, outcome.counts, polled, resets_watermark), run, draft, outcome)
            return
        write.summary.warnings += outcome.doubts
    stored = Parts(write.store, write.stored) if write.stored else None
    if (head := _next_head(write, stored, Counts(), polled, resets_watermark)) != write.found:
        write.move_head(head, ())


def _build(write: Write, run: BronzeRun | None) -> tuple[Draft, Outcome]:
    """Apply the run on top of what is stored where that is sound, and else replay every run."""

    def replay(runs: list[BronzeRun], from_nothing: bool) -> Replay:
        return Replay(write.definition, write.name, runs, from_nothing, write.run_id, write.attempt.report)

    store, folder, stored, keys = write.store, write.folder, write.stored, write.found.key_index if write.found else ()
    try:
        built = None
        if run and stored and not (write.is_outdated or _is_first_listing(write, run) or _is_first_upsert(write)):
            built = apply_in_part(store, replay([run], False), folder, stored, keys, lambda: write.history)
        return built or build(store, replay([*write.history, *([run] if run else [])], True), folder, stored)
    except MissingColumnError as error:
        raise messages.located(write, error) from None


def _is_first_listing(write: Write, run: BronzeRun) -> bool:
    """It also tells which files the runs from before `load: snapshot` had, and so changes their history."""
    is_listed = bool(write.found and write.found.listing)
    return run.standing is not None and not is_listed and len(unlisted_paths(write.history)) > 1


def _is_first_upsert(write: Write) -> bool:
    """It also tells whether the whole answers before it still delete what they lacked."""
    return write.dataset.load == "upsert" and write.last is not None and write.last.is_whole_table


def _is_empty_poll(run: BronzeRun, draft: Draft, outcome: Outcome) -> bool:
    if run.operation != "ingest":
        return False
    is_unmoved = (run.holds_records or not (run.files or run.standing)) and run.cursor_start == run.cursor_end
    has_other_bad_rows = outcome.counts.quarantined or outcome.restates_bad_rows
    return is_unmoved and not (outcome.replayed or draft.is_touched or has_other_bad_rows)


def _next_head(write: Write, parts: Parts | None, counts: Counts, polled: bool, resets_watermark: bool) -> Head:
    """The head for these rows. It still names the old snapshot, version and run."""
    old, dataset, collected, now = write.found or _first_head(write), write.dataset, write.collected, write.now
    last_new_at = now if counts.changed else old.last_new_at
    head = old.replace(
        definition=write.fingerprint,
        cursor_type=collected.cursor_type,
        cursor=collected.cursor,
        validators=collected.validators,
        last_new_at=last_new_at,
        listing=write.listing,
        # Only a run that has looked at the source can tell which files an edit of it left behind.
        patterns=dataset.effective_source.patterns if polled or not old.patterns else old.patterns,
        held_rows=parts.snapshot.held_rows if parts else 0,
        notices=parts.snapshot.notices if parts else (),
        checked="",
        events=collected.events or old.events,
    )
    if parts and write.review:
        head = write.review(write, head, parts)
    before = Parts(write.store, write.stored) if write.stored and not write.is_outdated else None
    return watermarks.measured(dataset, head, parts, before, now, polled=polled, resets=resets_watermark)


def _first_head(write: Write) -> Head:
    """What a new dataset starts from, or one whose head was lost."""
    last = write.last
    return Head(
        token="",
        run_id=write.run_id,
        definition=write.fingerprint,
        last_run=last.manifest_key if last else None,
        snapshot=None,
        version_id=None,
        watermark=last.watermark if last else None,
        committed_at=write.now,
        last_new_at=last.created_at if last else write.now,
        events=last.events if last else (),
    )


def _save(write: Write, head: Head, run: BronzeRun | None, draft: Draft, outcome: Outcome) -> None:
    store, layout, stored = write.store, write.layout, write.stored
    if is_redefined := write.is_outdated and write.is_redefined:
        bad_rows.restate(outcome, run)
    is_version = is_redefined or makes_version(stored, draft.snapshot, outcome, run)
    version_id = version_name(write.now) if is_version else None
    hashes = {part.hash: part.key for part in Parts(store, stored).files()} if stored and outcome.replayed else {}
    saved = draft.save(layout, version_id, hashes, head.snapshot)
    written = list(saved.written)
    if version_id:
        written += write_version(
            store,
            write.definition,
            layout,
            saved,
            outcome,
            version_id=version_id,
            parent=head.version_id,
            run_id=write.run_id,
            run=run,
            reason=run.operation if run else "rebuild" if stored is None else "definition",
            created_at=write.now,
            watermark=head.watermark,
        )
    cause = "the definition changed" if write.is_redefined or not stored else " and ".join(stored.corrections)
    replayed = [f"{cause}, so every run was replayed"] if stored and write.is_outdated else []
    write.summary = Summary(
        version_id,
        counts=outcome.counts,
        files=len(run.files) if run else 0,
        notes=[*outcome.notes, *replayed],
        warnings=[*outcome.warnings, *outcome.doubts, *messages.warnings_of(write, outcome, head)],
    )
    mended = bad_rows.put_right(run, lambda: write.history) if run else set()
    head = head.replace(
        snapshot=saved.snapshot_key,
        key_index=draft.key_index,
        version_id=version_id or head.version_id,
        bad_rows=bad_rows.remaining(head.bad_rows, mended, outcome, quarantine_key(layout, version_id or "")),
    )
    if write.dataset.kind == "series" and write.dataset.effective_source.has_cursor and head.newest is not None:
        from tradex.silver.slow_series import passed_over

        write.summary.warnings += passed_over(write.name, write.dataset, Parts(store, saved.snapshot), head.newest)
    if is_redefined:
        write.summary.warnings += messages.set_aside_by_edit(write, outcome, head, draft)
        write.summary.warnings += messages.fetched_for_other_groups(write)
        write.summary.warnings += messages.deletions_undone(write)
        write.summary.warnings += messages.erased_values_shown(write, draft)
        if write.dataset.lists_files and not (run and run.standing is not None):
            write.summary.warnings += warn_of_unlisted(write.name, write.history)
    if run:
        records = record_index(outcome)
        index_key = put_addressed(store, run.prefix, "records", records) if records.records else None
        files = (file.replace(guessed_encoding=outcome.encodings.get(file.key)) for file in run.files)
        run = run.replace(files=tuple(files))
        run = run.replace(watermark=head.watermark, record_index=index_key, emptied=tuple(sorted(outcome.emptied)))
        head = head.replace(last_run=put_addressed(store, layout.merged, "run", run))
        written += filter(None, (head.last_run, index_key, *(file.key for file in run.files)))
    write.kept_run = run is not None
    write.move_head(head, written)
    if write.found and write.dataset.kind == "series":
        current.drop_superseded(store, write.found.snapshot, head, write.projection.value)
