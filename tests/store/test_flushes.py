"""What `sync` promises must survive a power cut, though it leaves out the folders that it knows to be on the disk."""

import random
import shutil

import numpy as np
import pytest

from tradex.store import disk
from tradex.store.local import LocalStore


def test_every_name_on_the_way_to_a_synced_file_has_been_flushed(tmp_path, monkeypatch):
    store, chance, on_disk, flushed = LocalStore(tmp_path), random.Random(0), set(), []

    def flush(path):
        flushed.append(path)
        on_disk.update(path.iterdir() if path.is_dir() else ())

    monkeypatch.setattr(disk, "flush", flush)
    for number in range(300):
        folder = "/".join(chance.choices("ab", k=chance.randint(1, 4)))
        if chance.random() < 0.3:
            shutil.rmtree(tmp_path / folder, ignore_errors=True)
            on_disk -= {path for path in on_disk if not path.exists()}
            continue
        store.put(key := f"{folder}/{number}", b"rows")
        if chance.random() < 0.6:
            store.sync([key])
            assert {tmp_path / key, *(tmp_path / key).parents} - {tmp_path, *tmp_path.parents} <= on_disk

    for name in ("first", "second"):
        flushed.clear()
        store.put(f"c/d/e/{name}", b"rows")
        store.sync([f"c/d/e/{name}"])
    assert set(flushed) == {tmp_path / "c/d/e", tmp_path / "c/d/e/second"}


@pytest.mark.parametrize("count", [0, 1, 32_768, 100_001])
def test_a_file_that_is_written_in_blocks_is_whole(tmp_path, count):
    numbers = np.arange(count, dtype=np.uint64)
    disk.write(tmp_path / "numbers", numbers.data)
    assert (tmp_path / "numbers").read_bytes() == numbers.tobytes()
