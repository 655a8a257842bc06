from pathlib import Path

import pytest

from tradex.config.datasets import Dataset, ReadHints
from tradex.readers.formats import delimited, json_lines
from tradex.readers.series.reader import read_series
from tradex.readers.tables import TableOptions, read_whole_table


@pytest.fixture
def samples():
    folder = Path(__file__).parents[3] / "shared" / "samples"
    if not folder.is_dir():
        pytest.skip("the publishers' sample files are not beside the checkout")
    return folder


@pytest.fixture
def save(tmp_path):
    def write(content):
        path = tmp_path / "input"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write


@pytest.fixture
def table(save):
    """Read text or bytes as a table."""

    def read(content, name="sales.csv", read=None, **options):
        return read_whole_table(save(content), name, TableOptions(ReadHints(**read or {}), **options))

    return read


@pytest.fixture
def series(save):
    """Read text or bytes as series."""

    def read(content, name="rates.csv", timezone="UTC", **keys):
        return read_series(save(content), name, Dataset(kind="series", **keys), timezone)

    return read


@pytest.fixture
def small_blocks(monkeypatch):
    monkeypatch.setattr(delimited, "BLOCK_BYTES", 200)
    monkeypatch.setattr(json_lines, "BLOCK_BYTES", 200)
