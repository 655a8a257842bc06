"""The main job, against DuckDB."""

from datetime import date

import pytest

from tests.support.sales import REPORTS, expected_reports, project_text, sorted_rows, write_some_months
from tradex.demo.sales import NEXT_DAY, write_day


def assert_reports_are_right(site):
    project = site.project()
    assert {name: sorted_rows(project.read_arrow(name)) for name in REPORTS} == expected_reports(site.folder)


@pytest.mark.parametrize("shards", [1, 2, 5])
def test_the_five_reports_equal_duckdbs_after_a_further_day_a_late_file_and_a_correction(any_runner, shards):
    site = any_runner
    write_some_months(site.folder, 6000, seed=shards)
    site.configure(project_text(shards))
    site.cli("run")
    assert_reports_are_right(site)

    write_day(site.folder, NEXT_DAY, 200)
    site.cli("run")
    assert_reports_are_right(site)

    write_day(site.folder, date(2024, 3, 9), 200)
    site.cli("run")
    assert_reports_are_right(site)

    file = sorted((site.folder / "data/transactions").glob("*202405*.csv"))[0]
    header, *lines = file.read_text().splitlines()
    amount = header.split(",").index("final_amount")
    cells = lines[20].split(",")
    cells[amount] = "999.99"
    file.write_text("\n".join([header, *lines[:10], *lines[11:20], ",".join(cells), *lines[21:]]) + "\n")
    assert "1 new" in (out := site.cli("run").out) and "2 replaced" in out
    assert_reports_are_right(site)
