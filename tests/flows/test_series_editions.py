"""A publisher's later edition that names its series otherwise."""

from unittest.mock import Mock

import pytest

from tests.support.series import observed, shown
from tradex.silver.series import claims


def configure(site, keys=""):
    site.configure(f"datasets: {{d: {{kind: series, source: {{files: in/*.csv}}, {keys}}}}}")


def deliver(site, name, text):
    site.put(f"in/{name}.csv", text)
    return [line for line in site.cli("run").err.splitlines() if line.startswith("Warning")]


def test_a_respelt_header_is_told_once_and_the_offered_renaming_joins_it(site):
    configure(site, "prefix: US.")
    deliver(site, 1, "date,GDP\n2024-01,1\n")
    (warning,) = deliver(site, 2, "date,GDP (1)\n2024-02,2\n")
    assert '"US.GDP (1)", and lacks the earlier "US.GDP"' in warning
    assert not deliver(site, 3, "date,GDP (1)\n2024-03,3\n")
    configure(site, "prefix: US., " + warning[warning.index("series: {") : warning.index("}") + 1])
    assert not deliver(site, 4, "date,gdp\n2024-04,4\n")
    assert list(shown(site, "d").values()) == [1, 2, 3, 4]


def test_an_earlier_vintage_that_comes_late_is_compared_with_all_the_stored_series(site):
    configure(site, "vintage: filename")
    deliver(site, "2024-06-01", "date,GDP\n2024-01,1\n")
    assert "lacks the earlier" in deliver(site, "2023-06-01", "date,GDP*\n2023-01,1\n")[0]


def test_series_that_only_resemble_each_other_get_no_warning(site):
    configure(site)
    deliver(site, 1, "date,r,Line (1),Temp (C),BRK\n2024-01,1,1,1,1\n")
    assert not deliver(site, 2, "date,r,r*,Line (2),Temp (F),Temp,BRK.B\n2024-02,1,1,1,1,1,1\n")


@pytest.mark.parametrize("second", [("2", ""), ("", "2")])
def test_a_blank_column_that_changes_the_shape_of_the_codes_is_told(site, second):
    configure(site, "code: geo")
    deliver(site, 1, f"date,geo,a,b\n2024-01,X,1,{second[0]}\n")
    (warning,) = deliver(site, 2, f"date,geo,a,b\n2024-02,X,3,{second[1]}\n")
    configure(site, warning[warning.index("code: ") : -1])
    site.cli("run")
    assert shown(site, "X.a") == {"2024-01-01": 1, "2024-02-01": 3}


def test_files_of_different_numbered_regions_are_told(site):
    def edition(region, year):
        return "date,sales,region\n" + "".join(f"{year}-0{month},{month},{region}\n" for month in (1, 2, 3))

    configure(site)
    assert not deliver(site, 1, edition(1, 2022)) + deliver(site, 2, edition(1, 2023))
    (warning,) = deliver(site, 3, edition(2, 2024))
    assert '"2" under "region"' in warning
    assert 'series "sales"' in warning
    configure(site, "code: region")
    site.cli("run")
    assert observed(site.project().read_arrow("d"))["2", "2024-03-01"] == 3


@pytest.mark.parametrize("rows", ["2024-0{0}-01,{1},1,{0}", "2024-0{0}-0{1},1,1,5.{0}"])
def test_a_maturity_that_is_a_measure_gets_no_warning(site, rows):
    configure(site)
    for month in (1, 2):
        text = "\n".join(["date,id,price,maturity", *(rows.format(month, n) for n in (1, 2, 3)), ""])
        assert not deliver(site, month, text)


def test_the_first_series_under_periods_is_withdrawn_like_any_other(site):
    configure(site, "vintage: filename")
    deliver(site, "2024-07-05", "code,2023,2024\nAR,1,2\nT,1,2\nUS,1,2\n")
    assert not deliver(site, "2024-09-05", "code,2023,2024\nAR,..,..\nT,,\nUS,1,3\n")
    assert observed(site.project().read_arrow("d")) == {("US", "2023-01-01"): 1, ("US", "2024-01-01"): 3}


def test_a_heading_above_the_first_series_is_no_series(site):
    configure(site, "vintage: filename")
    assert not deliver(site, "2024-05-05", "Line,Description,2023,2024\nGoods\n1,a,1,2\n2,b,3,4\n")
    (warning,) = deliver(site, "2024-07-05", "Line,Description,2023,2024\nGoods,,,\n1,b,1,2\n2,a,3,4\n")
    assert 'under "description"' in warning


def test_an_older_snapshot_that_comes_late_brings_back_nothing_that_the_newer_one_lacks(site):
    configure(site, "vintage: filename, load: snapshot")
    deliver(site, "2024-09-05", "date,A\n2024-01,3\n")
    deliver(site, "2024-05-05", "date,A\n2023-12,1\n")
    assert shown(site, "A") == {"2024-01-01": 3}
    assert shown(site, "A", "--as-of", "2024-06-01") == {"2023-12-01": 1}


def test_a_snapshot_that_is_older_only_than_those_of_other_series_reads_no_file_again(site, monkeypatch):
    configure(site, "vintage: filename, load: snapshot")
    deliver(site, "b_2024-02-01", "date,B\n2024-01,1\n")
    deliver(site, "a_2024-03-15", "date,A\n2024-01,1\n")
    monkeypatch.setattr(claims, "read_series", read := Mock(wraps=claims.read_series))
    deliver(site, "b_2024-03-01", "date,B\n2024-01,1\n2024-02,2\n")
    assert read.call_count == 1
