import errno
import itertools
import os
import subprocess
from contextlib import suppress
from pathlib import Path

import pytest

from tests.operations import shop
from tests.operations.shop import sales
from tradex.store import disk

MORE = sales(*((key, "02-20", 2) for key in range(100, 3100)))
EXPECTED = ("2025-02-20", "converted", "24000")


@pytest.fixture
def small_disk(tmp_path):
    """A file system of its own under the project. Ask for it before `site`, so that it outlasts that."""
    folder = tmp_path / "project" / ".tradex"
    folder.mkdir(parents=True)
    try:
        subprocess.run(["mount", "-t", "tmpfs", "-o", "size=8m", "tmpfs", folder], capture_output=True, check=True)
    except (OSError, subprocess.CalledProcessError):
        pytest.skip("mounting a tmpfs is not allowed here")
    yield folder
    subprocess.run(["umount", "--lazy", folder], check=True)


@pytest.mark.parametrize("room", [0, 400_000])
def test_a_disk_that_is_really_full_fails_the_run_and_the_next_completes_it(small_disk, site, room):
    shop.first_day(site)[0]._workspace.backend.ledger.close()
    site.put("sales/more.csv", MORE)
    disk = os.statvfs(small_disk)
    with suppress(OSError):
        (small_disk / "filler").write_bytes(bytes(disk.f_bavail * disk.f_frsize - room))

    run = site.spawn("run")
    said = run.communicate()[0]
    assert (run.returncode, "disk" in said and "full" in said) == (1, True), said
    (small_disk / "filler").unlink()
    site.cli("verify")
    site.cli("run")

    assert site.rows("converted")[-1] == EXPECTED


@pytest.mark.parametrize("writes_left", range(1, 20, 6))
def test_a_store_that_fills_at_any_write_fails_the_run_and_the_next_completes_it(old_shop, monkeypatch, writes_left):
    old_shop.put("sales/more.csv", MORE)
    writes, real, create = itertools.count(), Path.open, disk.create

    def count_write(path):
        if next(writes) >= writes_left:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), str(path))
        return path

    def full_open(path, mode="r", *arguments, **options):
        return real(count_write(path) if "w" in mode else path, mode, *arguments, **options)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "open", full_open)
        patch.setattr(disk, "create", lambda path: create(count_write(path)))
        assert "The disk is full" in old_shop.cli("run", status=1).err
    old_shop.cli("verify")
    old_shop.cli("run")

    assert old_shop.rows("converted")[-1] == EXPECTED
