"""Fetch a source that a test describes, with the clock and the waits in its hands."""

import json
from datetime import UTC, datetime
from pathlib import Path
from tempfile import mkdtemp

from tradex.config.datasets import Dataset
from tradex.sources.fetches import Fetch, Position

NOW = datetime(2024, 6, 15, 12, tzinfo=UTC)


class Poller:
    """Keeps the position from one successful fetch to the next, as a project does."""

    def __init__(self, folder):
        self.folder = folder
        self.position = Position()
        self.waits = []

    def fetch(self, dataset=None, *, timezone="UTC", now=NOW, window=None, has_rows=False, **http):
        dataset = dataset or Dataset(source={"http": http})
        given = {"timezone": timezone, "now": now, "window": window, "has_rows": has_rows, "sleep": self.waits.append}
        folder = Path(mkdtemp(dir=self.folder))
        fetched = dataset.source.fetch(
            Fetch(backend=None, name="polled", dataset=dataset, position=self.position, folder=folder, **given)
        )
        self.position = fetched.position
        return fetched

    def files(self):
        return [path for path in self.folder.rglob("*") if path.is_file()]


def records_in(fetched, *path):
    records = []
    for page in fetched.pages:
        found = json.loads(page.path.read_bytes())
        for step in path:
            found = found[step]
        assert page.records == len(found)
        records += found
    return records
