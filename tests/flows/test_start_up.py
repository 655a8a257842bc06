"""Importing pandas takes longer than a small run, and Arrow does it unasked. `columnar.arrays` has the ways around."""

import subprocess
import sys

from tradex.demo.scaffold import write_demo

COMMANDS = """
import sys, traceback
from tradex.cli.main import run

def tell(event, arguments):
    if event == "import" and arguments[0] in ("pandas", "xml"):
        print("IMPORTED by", *traceback.format_stack(), file=sys.stderr)

sys.addaudithook(tell)
sys.exit(max(run(["-C", sys.argv[1], *command.split()]) for command in sys.argv[2:]))
"""


def assert_no_pandas(site, *commands):
    done = subprocess.run([sys.executable, "-c", COMMANDS, site.folder, *commands], capture_output=True, text=True)
    assert done.returncode == 0 and "IMPORTED" not in done.stderr, done.stderr


def test_the_everyday_commands_on_tables_do_not_import_pandas(site):
    write_demo(site.folder)
    newest = max((site.folder / "data").rglob("transactions_*.csv"))
    lines = newest.read_text().splitlines(keepends=True)
    newest.write_text("".join(lines[:-20]))
    assert_no_pandas(site, "run", "status", "show transactions --to 2023-07-02", "show store_tpv --format json")
    newest.write_text("".join(lines))
    assert_no_pandas(site, "run", "run")


def test_the_everyday_commands_on_series_do_not_import_pandas(site):
    site.configure(
        """
        datasets: {rates: {kind: series, source: {files: "*.csv"}, revisions: latest}}
        metrics: {spread: "sma(A - B, 2)"}
        """
    )
    site.put("1.csv", "date,A,B\n2025-01-01,3,1\n2025-01-02,4,1\n")
    assert_no_pandas(site, "run")
    site.put("2.csv", "date,A,B\n2025-01-02,5,1\n2025-01-03,6,1\n")
    assert_no_pandas(site, "run", "show spread --format csv", "show A --from 2025-01-02")
