"""Printing history: versions, differences, lineage, and what a run would do."""

from collections.abc import Sequence

from msgspec.structs import asdict

from tradex.cli.app import OutputFormat
from tradex.cli.tables import TableLine, print_aligned, print_csv, print_records, print_rows, print_section, tell
from tradex.clock import local_time
from tradex.jobs.preview import Foreseen
from tradex.plurals import counted, listed
from tradex.queries.diff import Diff
from tradex.queries.documents import as_json
from tradex.queries.runs import run_document
from tradex.queries.versions import VersionEntry
from tradex.queries.wall_clock import on_wall_clock
from tradex.queries.why import Why

_FILES_SHOWN = 50
_COUNTS = ("added", "updated", "deleted", "revised", "replaced", "ignored", "held", "quarantined")


def print_versions(entries: Sequence[VersionEntry], style: OutputFormat, timezone: str) -> None:
    if style == OutputFormat.JSON:
        print(as_json(entries))
    elif style == OutputFormat.CSV:
        print_csv(VersionEntry.__struct_fields__, ({**asdict(e), "files": "; ".join(e.files)} for e in entries))
    else:
        print_section([_version_line(entry, timezone) for entry in entries])


def _version_line(entry: VersionEntry, timezone: str) -> TableLine:
    return {
        "version": entry.version,
        "made": local_time(entry.created_at, timezone),
        "rows": entry.rows,
        **{name: getattr(entry, name) or None for name in _COUNTS},
        "reason": entry.reason + ("" if entry.projected else " (not projected)"),
        "files": listed(entry.files, 2),
    }


def print_diff(found: Diff, style: OutputFormat) -> None:
    if style != OutputFormat.TABLE or found.table.num_rows:
        print_rows(found.rows, style)
    if style == OutputFormat.TABLE:
        counts = ", ".join(f"{count:,} {change}" for change, count in found.counts.items())
        tell(f"From {found.old or 'nothing'} to {found.new}: {counts}")


def print_why(found: Why, style: OutputFormat, timezone: str) -> None:
    if style == OutputFormat.JSON:
        print(as_json({**asdict(found), "last_run": found.last_run and run_document(found.last_run)}))
    elif style == OutputFormat.CSV:
        standing = {"state": found.state, "reason": found.reason, "trigger": found.trigger}
        records = [
            {**asdict(origin), **(asdict(file) if file else {}), **({} if origin.depth else standing)}
            for origin in found.lineage
            for file in origin.files or [None]
        ]
        names = ("name", "kind", "version", "complete_to", "read_by", "path", "size", "hash", "loaded_at", "run_id")
        print_csv((*names, *standing), records or [{"name": found.name, **standing}])
    else:
        _explain(found, timezone)


def _explain(found: Why, timezone: str) -> None:
    state, reason = found.state.replace("_", " "), on_wall_clock(found.reason or "", timezone)
    joined = f"{state}: {reason}" if reason else state
    tell(f"{found.name}: {reason if reason.startswith('held back ') else joined}")
    for note in (*([found.hold.advice] if found.hold else []), *found.notes):
        tell(f"  {note}")
    if found.ends_at:
        last, complete = local_time(found.ends_at, timezone), local_time(found.complete_to, timezone)
        tell(f"The series ends at {last}, and is complete to {complete}.")
    if found.formula:
        tell(f"Formula: {found.formula}")
    if run := found.last_run:
        tell(f"Last run: {run.id[:8]}, {run.status}, {local_time(run.finished_at or run.created_at, timezone)}")
    if found.trigger:
        tell(f"Trigger: {on_wall_clock(found.trigger, timezone)}")
    if found.recomputed:
        tell(f"Recomputed: {found.recomputed}: {found.recomputed_reason}")
    if found.lineage:
        tell()
    for origin in found.lineage:
        indent = "  " * origin.depth
        complete = f", complete to {local_time(origin.complete_to, timezone)}" if origin.complete_to else ""
        state = " (no longer kept)" if origin.is_gone else " (as above)" if origin.repeated else complete
        tell(f"{indent}{origin.kind} {origin.name} {origin.version}{state}")
        if len(origin.files) > _FILES_SHOWN:
            tell(f"{indent}  {counted(len(origin.files) - _FILES_SHOWN, 'earlier file')}, which --format json lists")
        for file in origin.files[-_FILES_SHOWN:]:
            tell(f"{indent}  {file.path}, loaded {local_time(file.loaded_at, timezone)} by run {file.run_id[:8]}")


def print_preview(foreseen: Sequence[Foreseen], style: OutputFormat) -> None:
    if style != OutputFormat.TABLE:
        print_records(Foreseen.__struct_fields__, foreseen, style)
    elif work := [(one.action, one.kind, one.name, one.reason) for one in foreseen if one.action != "skip"]:
        print_aligned(("would", "kind", "name", "why"), work)
        print(f"{len(foreseen) - len(work):,} up to date. Nothing was changed.")
    else:
        print("Nothing would run: everything is up to date.")
