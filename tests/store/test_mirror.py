"""The local copies of a remote store's objects."""

import os
import shutil
import tempfile
import time

import pytest

from tradex.store.mirror import Mirror


def age(path, seconds):
    os.utime(path, (time.time() - seconds,) * 2)


def test_old_copies_are_removed_but_not_looked_for_by_every_command(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))

    def download(key):
        (file := tmp_path / "download").write_text(key)
        return Mirror("store").keep(key, file)

    old = download("old")
    age(old, 8 * 86_400)
    recent = download("recent")
    assert old.exists()

    age(old.with_name("last-trimmed"), 3600)
    download("new")
    assert recent.exists() and not old.exists()


@pytest.mark.parametrize("occasion", ["erasure", "trimming"])
def test_what_a_killed_step_staged_is_removed_and_a_running_one_s_stays(tmp_path, monkeypatch, occasion):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    mirror = Mirror("store")
    with mirror.scratch() as running:
        (running / "rows").write_text("leaver@example.org")
        # A kill leaves the same files, and no lock.
        killed = shutil.copytree(running, running.with_name(f"{running.name}0"))
        if occasion == "erasure":
            mirror.follow(("new", "new"))
        else:
            (file := tmp_path / "download").touch()
            mirror.keep("key", file)
        assert (running / "rows").exists() and not killed.exists()
    assert not running.exists()
