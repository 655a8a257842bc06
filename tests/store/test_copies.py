"""A file that is hashed while it is copied into Bronze."""

import errno
import mmap
import os
import random

import pytest
import xxhash

from tradex.bronze import intake
from tradex.sources.files import find
from tradex.store import disk, records
from tradex.store.local import LocalStore

WINDOW = mmap.ALLOCATIONGRANULARITY


@pytest.mark.parametrize("size", [0, 1, 4 * WINDOW, 9 * WINDOW + 5])
@pytest.mark.parametrize("kernel_calls", [0, 3, 100])
def test_the_hash_is_that_of_the_whole_copy(tmp_path, monkeypatch, size, kernel_calls):
    (tmp_path / "a.csv").write_bytes(data := random.Random(size).randbytes(size))
    send, calls = os.sendfile, iter(range(kernel_calls))

    def sendfile(*arguments):
        if next(calls, None) is None:
            raise OSError(errno.EINVAL, "not on this file system")
        return send(*arguments)

    monkeypatch.setattr(os, "sendfile", sendfile)
    monkeypatch.setattr(disk, "_COPY_BYTES", WINDOW + 7)
    monkeypatch.setattr(records, "_WINDOW_BYTES", WINDOW)
    monkeypatch.setattr(intake, "_LARGE_BYTES", WINDOW)
    store = LocalStore(tmp_path / "store")
    [copy] = intake.copy_in(store, "bronze/run/", list(find("a.csv", tmp_path)), lambda: None)
    assert (store.get(copy.key), copy.size, copy.hash) == (data, size, xxhash.xxh3_128_hexdigest(data))
