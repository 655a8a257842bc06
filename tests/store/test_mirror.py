"""The local copies of a remote store's objects."""

import os
import tempfile
import time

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
