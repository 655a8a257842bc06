"""Python waits for a submitted job before it exits."""

import subprocess
import sys

# The job's first step is held until the main thread has ended, so all its work is done while Python exits.
SCRIPT = """
import os, sys, threading
from tradex import Project
from tradex.jobs import steps

if "TRADEX_STORE_URL" in os.environ:
    from tradex.store import s3

    s3._ONE_REQUEST_BYTES = 0
perform = steps._perform
steps._perform = lambda *call: threading.main_thread().join() or perform(*call)
Project(sys.argv[1]).submit()
"""


def test_a_script_that_submits_a_job_and_ends_still_gets_its_results(any_store):
    any_store.put("in/1.csv", "date,A\n2024-01-01,2\n")
    any_store.put("in/2.csv", "date,A\n2024-02-01,3\n")
    any_store.configure("datasets: {rates: {kind: series, source: {files: in/*.csv}}}\nmetrics: {twice: A * 2}")
    script = subprocess.run([sys.executable, "-c", SCRIPT, any_store.folder], capture_output=True, text=True)
    assert (script.returncode, script.stderr) == (0, "")
    assert any_store.ledger("SELECT status, error FROM jobs") == [("succeeded", None)]
    assert any_store.rows("twice") == [("2024-01-01", "twice", "4"), ("2024-02-01", "twice", "6")]
