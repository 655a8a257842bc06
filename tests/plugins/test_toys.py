"""A source, a format and a producer can each be added from outside the package, with no change to it."""

import csv
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.cluster import CHECKOUT, Cluster
from tests.support.sites import Site

COMMAND = (sys.executable, "-m", "tests.plugins.command")
PROJECT = """
    datasets:
      squares: {source: {counter: {step: 2}}, key: n}
      cups: {source: {files: "*.toy"}, event_time: day}
    reports:
      busy_days: {from: cups, where: sold > 2}
      counts: {tally: [squares, cups, busy_days]}
"""


@pytest.fixture(params=["laptop", "celery"])
def site(request, tmp_path, monkeypatch):
    with Cluster(tmp_path / "workers") as cluster:
        if request.param == "celery":
            for name, value in request.getfixturevalue("cluster_settings").items():
                monkeypatch.setenv(name, value)
            cluster.start(*COMMAND, "worker", "--concurrency", 2).ready()
        yield Site(tmp_path / "project")


def tradex(site, *arguments):
    """In a process of its own, so that other tests see only what is shipped."""
    done = subprocess.run([*COMMAND, "-C", site.folder, *arguments], cwd=CHECKOUT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return list(csv.reader(done.stdout.splitlines()))[1:]


def test_the_three_work_together(site):
    site.configure(PROJECT)
    site.put("monday.toy", "TOY\nday=2024-01-01 sold=2\nsold=5 day=2024-01-01\n")
    tradex(site, "run")
    site.put("tuesday.toy", "TOY\nday=2024-01-02 sold=3\n")
    tradex(site, "run")

    assert tradex(site, "show", "counts", "--format", "csv") == [["squares", "4"], ["cups", "3"], ["busy_days", "2"]]
    sums = "SELECT (SELECT sum(square) FROM squares), (SELECT sum(sold) FROM cups)"
    assert tradex(site, "sql", sums, "--format", "csv") == [["30", "10"]]
    tradex(site, "verify")


@pytest.mark.parametrize("interface", ["source", "format", "producer"])
def test_each_takes_under_40_lines(interface):
    assert len(Path(__file__).with_name(f"toy_{interface}.py").read_text().splitlines()) < 40
