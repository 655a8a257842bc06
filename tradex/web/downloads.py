"""Rows as a file to save."""

import re
import tempfile
from pathlib import Path

from starlette.background import BackgroundTask
from starlette.responses import FileResponse, Response

from tradex.errors import ConfigError
from tradex.queries.selection import matching
from tradex.web.visit import Visit
from tradex.writers.files import export
from tradex.writers.text import without_formulas

_TYPES = {
    "csv": "text/csv; charset=utf-8",
    "json": "application/json",
    "parquet": "application/vnd.apache.parquet",
    "xlsx": "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet",
}


def download(visit: Visit) -> Response:
    """Send rows as a file. It is made whole first, so that an error can never pass for a short download."""
    ending, query = visit.query.get("format", "csv"), visit.query
    if ending not in _TYPES:
        raise ConfigError(f'"{ending}" is not a format. Choose from: {", ".join(_TYPES)}.')
    if "version" in query:
        if "as_of" in query:
            raise ConfigError("Give a version or as_of, not both.")
        visit.go_back(query["version"])
    # If the browser leaves early, the folder goes when nothing refers to it any more.
    folder = tempfile.TemporaryDirectory(prefix="tradex-")
    path = Path(folder.name) / f"rows.{ending}"
    try:
        with visit.reader.open([visit.asked], visit.as_of, visit.span) as whole:
            rows = matching(whole, visit.selection)
            export(without_formulas(rows) if ending == "csv" and "escape_formulas" in query else rows, path)
    except BaseException:
        folder.cleanup()
        raise
    stem = (visit.named.code or visit.named.name) + (f"_as_of_{query['as_of'][:10]}" if "as_of" in query else "")
    stem += f"_{query['version']}" if "version" in query else "_filtered" * visit.selection.narrows
    name = re.sub(r"[^\w.-]+", "_", stem).lstrip(".") or "rows"
    return FileResponse(
        path, media_type=_TYPES[ending], filename=f"{name}.{ending}", background=BackgroundTask(folder.cleanup)
    )
