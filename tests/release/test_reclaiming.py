"""Vacuum reclaims the copies that the release kept for each version.

daily.tar.xz is a project after eight daily runs of the release, packed by `archive.pack`. Each day revised a value of
`rates`, and the second day's file was retracted on the fifth.
"""

from itertools import pairwise

import pytest

from tests.operations.shop import keys
from tests.release import archive
from tests.support.series import shown
from tradex.store import patches
from tradex.store.local import LocalStore


class Stopped(BaseException):
    pass


def stopping(write):
    def once(store, key, *rest):
        write(store, key, *rest)
        if "/merged/" in key:
            raise Stopped

    return once


def diffs(site):
    versions = {name: site.store.folders(f"datasets/{name}/versions/") for name in ("rates", "sales")}
    return [site.cli("diff", name, *pair).out for name in versions for pair in pairwise(versions[name])]


def test_vacuum_may_stop_at_any_write_and_every_version_reads_as_before(site, monkeypatch):
    archive.unpack(site.folder, archive.RECORDED / "daily.tar.xz")
    before, listings = diffs(site), [key for key in keys(site) if "/parts-" in key]
    for method in ("put", "swap"):
        with monkeypatch.context() as patched, pytest.raises(Stopped):
            patched.setattr(LocalStore, method, stopping(getattr(LocalStore, method)))
            site.cli("vacuum", "--older-than", "0s")
        site.cli("verify")

    site.cli("vacuum", "--older-than", "0s")

    kinds = [key.rpartition("/")[2].partition("-")[0] for key in keys(site, "datasets/rates/merged/")]
    # The newest history stays, and those just before and after the retraction, of which no later one is the sequel.
    assert (kinds.count("history"), kinds.count("rows")) == (3, 1)
    assert sum(patches.read(site.store, key).base is None for key in listings) == 1 < len(listings)
    assert diffs(site) == before
    site.put("rates/9.csv", "date,A\n2025-02-28,9\n")
    site.cli("run")
    assert [shown(site, "A", *at)["2025-02-28"] for at in ((), ("--as-of", "2025-03-03"))] == [9, 3]
