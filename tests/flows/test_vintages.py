"""Stated vintages rank above the order of arrival."""

from datetime import UTC, date, datetime
from itertools import permutations

import pytest

from tests.support.series import shown, wide
from tests.support.sites import FakeClock

pytestmark = pytest.mark.both_runners

# The third goes back to the first's value, so it says nothing new until the second is known.
RELEASES = {"2024-02-10": 100, "2024-03-10": 105, "2024-04-10": 100}


def configure(site, settings):
    site.configure(f"datasets:\n  gdp: {{kind: series, source: {{files: in/*.csv}}, {settings}}}")


@pytest.mark.parametrize("order", list(permutations(RELEASES))[1::2])
def test_vintages_in_file_names_give_the_same_history_when_they_arrive_out_of_order(site, order):
    configure(site, "vintage: filename")
    for published in order:
        site.put(f"in/gdp_{published}.csv", wide(GDP={"2024-01-01": RELEASES[published]}))
        site.cli("run")
    assert shown(site, "GDP") == {"2024-01-01": 100}
    assert shown(site, "GDP", "--as-of", "2024-02-09") == {}
    for published, value in RELEASES.items():
        assert shown(site, "GDP", "--as-of", published) == {"2024-01-01": value}


def test_an_older_vintage_that_comes_later_is_history_and_not_counted_as_a_new_row(site):
    configure(site, "vintage: published")
    site.put("in/1.csv", "date,published,GDP\n2024-01-01,2024-03-10,105\n")
    site.cli("run")
    site.put("in/2.csv", "date,published,GDP\n2024-01-01,2024-02-10,100\n")
    assert "0 new" in site.cli("run").out
    assert shown(site, "GDP") == {"2024-01-01": 105}
    assert shown(site, "GDP", "--as-of", "2024-03-09") == {"2024-01-01": 100}


def test_first_keeps_the_first_release_of_stated_vintages(site):
    configure(site, "revisions: first")
    site.put("in/1.csv", "date,GDP_20240310,GDP_20240210\n2024-01-01,105,100\n2024-02-01,110,.\n")
    site.cli("run")
    assert shown(site, "GDP") == {"2024-01-01": 100, "2024-02-01": 110}


def test_a_file_name_without_a_date_is_refused_when_it_should_state_the_vintage(site):
    configure(site, "vintage: filename")
    site.put("in/latest.csv", wide(GDP={"2024-01-01": 1}))
    error = site.cli("run", status=1).err
    assert "in/latest.csv" in error and "date" in error


@pytest.mark.local_runner("a fake clock")
def test_the_default_vintage_is_the_time_of_the_run_and_a_date_includes_its_whole_day(site):
    configure(site, "revisions: latest")
    clock = FakeClock()
    project = site.project(clock=clock)
    for value, moment in enumerate(["2025-01-15T09:00", "2025-01-15T23:59", "2025-01-16T00:00"]):
        clock.set(moment)
        site.put("in/gdp.csv", wide(GDP={"2024-01-01": value}))
        project.run()

    def known(moment):
        return list(project.read("gdp", as_of=moment)["value"])

    assert known("2025-01-14") == []
    assert known("2025-01-15T12:00:00Z") == known("2025-01-15T20:00:00+09:00") == [0]
    assert known(datetime(2025, 1, 15, 9, tzinfo=UTC)) == [0]
    assert known("2025-01-15") == known(date(2025, 1, 15)) == [1]
    assert known("2025-01-16") == known("2999-01-01") == known(None) == [2]
    assert "2025-11-01" in site.cli("show", "gdp", "--as-of", "last week", status=2).err


@pytest.mark.parametrize("name", ["2024-03", "md_2024m3", "2024M03-md", "march_2024", "2024/Mar2024"])
def test_a_file_that_is_named_for_a_month_is_a_vintage_at_its_start_and_lag(site, name):
    site.configure(
        "datasets:\n  gdp: {kind: series, source: {files: 'in/**/*.csv'}, vintage: filename, vintage_lag: 9d}"
    )
    site.put(f"in/{name}.csv", wide(GDP={"2024-01-01": 1}))
    site.cli("run")
    assert shown(site, "GDP", "--as-of", "2024-03-09") == {}
    assert shown(site, "GDP", "--as-of", "2024-03-10") == {"2024-01-01": 1}
