import sys

import pyarrow.parquet as pq
import pytest

from benchmarks import table
from benchmarks.harness import Bench, BenchmarkError, Contender, Measurement, measure, require_agreement
from benchmarks.shop import Shop, digests
from tests.support.sales import REPORTS, expected_reports, sorted_rows


@pytest.fixture
def bench(tmp_path):
    (tmp_path / "scratch").mkdir()
    return Bench(tmp_path, tmp_path / "scratch", 0.001, 3, sys.executable, {})


def test_the_duckdb_peer_is_right_after_a_further_day_and_a_stale_answer_is_caught(bench):
    shop = Shop.of_size(bench, 2_000)
    shop.peer_from_nothing("duckdb")
    stale = digests(shop.folder / "duckdb")
    shop.duckdb_with_a_new_day(0)
    written = {name: sorted_rows(pq.read_table(shop.folder / f"duckdb/{name}.parquet")) for name in REPORTS}
    assert written == expected_reports(shop.folder)
    with pytest.raises(BenchmarkError, match="stale gives"):
        require_agreement({"stale": stale, "fresh": digests(shop.folder / "duckdb")})


def test_peak_memory_is_that_of_the_measured_process_alone():
    small, large = (measure(sys.executable, "-c", f"b'x' * {size}").peak_bytes for size in (1, 100_000_000))
    assert small < 50e6 < 100e6 < large


def test_a_failing_program_stops_its_case_with_its_message():
    with pytest.raises(BenchmarkError, match="failed:\nno room"):
        measure(sys.executable, "-c", "raise SystemExit('no room')")


def test_the_table_compares_medians_with_their_targets(bench):
    def taking(*walls):
        return lambda number: Measurement(walls[number], 1, 2_000_000)

    contenders = [
        Contender("ours", taking(9, 2, 1)),
        Contender("slow", taking(4, 4, 4), 0.8),
        Contender("fast", taking(1, 1, 1), 0.8),
    ]
    assert list(table.lines(bench.race("Load", contenders, None))) == [
        "| Load | ours | 2.000 | 1.000 | 2 |  |  |  |",
        "|  | slow | 4.000 | 1.000 | 2 | 0.50 | at most 0.8: met |  |",
        "|  | fast | 1.000 | 1.000 | 2 | 2.00 | at most 0.8: missed |  |",
    ]


def test_one_round_above_a_gigabyte_misses_the_memory_target(bench):
    ours = Contender("ours", lambda number: Measurement(1, 1, (2e8, 1.06e9, 2e8)[number]))
    assert list(table.lines(bench.race("Load", [ours], None))) == [
        "| Load | ours | 1.000 | 1.000 | 1,060 |  | under 1 GB: missed |  |"
    ]
