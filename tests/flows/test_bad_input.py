"""Bad input names its cause, publishes nothing, and stands in the way of nothing else."""

import pytest

from tests.support.shop import TOTALS, amounts, export, load, open_shop, state
from tradex import TradexError

pytestmark = pytest.mark.both_runners

HEADER = "id,at,amount\n"
GOOD = "".join(f"{number},2024-01-06,1\n" for number in range(100, 310))
ELSEWHERE = {
    "datasets": {"visits": {"source": {"files": "visits.csv"}}},
    "aggregators": TOTALS["aggregators"],
    "reports": TOTALS["reports"] | {"visitors": {"from": "visits"}},
}
BAD_FILES = {
    "too few fields": (HEADER + "2,2024-01-06\n3,2024-01-06,1\n", ["in/b.csv, line 2", "2 fields"]),
    "a bad number": (HEADER + GOOD + '2,2024-01-06,"12,5o"\n', ['in/b.csv, line 212, column "amount"', '"12,5o"']),
    "a bad date": (HEADER + "2,2024-01-06,1\n3,2024-02-30,1\n", ['line 3, column "at"', "2024-02-30"]),
    "no event time": ("id,amount\n2,1\n", ['in/b.csv has no column "at"']),
    "no column for a report": ("id,at,amt\n2,2024-01-06,1\n", ['in/b.csv has no column "amount"']),
    "a key twice": (HEADER + "2,2024-01-06,1\n2,2024-02-06,1\n", ["line 2 and line 3", "id=2", "not unique"]),
    "a blank key": (HEADER + "2,2024-01-06,1\n,2024-01-06,1\n", ["line 3", 'key column "id" is blank']),
    "a failed check": (HEADER + "2,2024-01-06,1\n3,2024-01-06,-1\n", ["line 3", "amount > 0"]),
    "an empty file": ("", ["in/b.csv", "empty"]),
}


@pytest.mark.parametrize("fault", BAD_FILES)
def test_a_bad_file_is_named_and_publishes_nothing_while_the_rest_goes_on(site, fault):
    content, causes = BAD_FILES[fault]
    open_shop(site, ELSEWHERE, key=["id"], checks=["amount > 0"])
    site.put("visits.csv", "name,n\nAda,1\n")
    load(site, "a", "1,2024-01-05,10")

    site.put("in/b.csv", content)
    site.put("visits.csv", "name,n\nAda,2\n")
    message = load(site, "c", "4,2024-01-07,40", status=1).err
    assert all(cause in message for cause in causes) and "Traceback" not in message, message
    assert (amounts(site), site.rows("totals")) == ([(1, 10)], [("2024-01-05", "10")])
    assert site.rows("visitors") == [("Ada", "2")]
    assert state(site)["consecutive_failures"] == 1

    if len(fault) % 2:
        (site.folder / "in/b.csv").unlink()
    else:
        export(site, "b", "1,2024-01-05,10", "4,2024-01-07,40")
    site.cli("run")
    assert site.rows("totals") == [("2024-01-05", "10"), ("2024-01-07", "40")]
    assert state(site)["consecutive_failures"] == 0


def test_a_bad_number_is_caught_in_the_very_first_file_and_raises_in_python(site):
    open_shop(site, TOTALS)
    site.put("in/a.csv", HEADER + GOOD + "2,2024-01-06,1o\n")
    with pytest.raises(TradexError, match='line 212, column "amount"'):
        site.project().run()
    assert "no published data" in site.cli("show", "sales", status=1).err
    assert not [entry for entry in site.store.entries("bronze/") if entry.key.endswith("_SUCCESS")]


def test_a_glob_that_matches_nothing_fails_only_its_own_dataset(site):
    open_shop(site, ELSEWHERE)
    site.put("visits.csv", "name,n\nAda,1\n")
    assert '"in/*.csv" matches no file' in site.cli("run", status=1).err
    assert site.rows("visitors") == [("Ada", "1")]
    load(site, "a", "1,2024-01-05,10")
    assert site.rows("totals") == [("2024-01-05", "10")]


@pytest.mark.parametrize(
    ("right", "wrong", "offer"),
    [
        ("event_time", "event_tme", "event_time"),
        ("[id]", "[idd]", "id"),
        ("event_time: at", "event_time: att", "at"),
        ("key: [id]", "checks: [amont > 0]", "amount"),
        ("sum(amount)", "sum(amont)", "amount"),
        ("[day]", "[dya]", "day"),
    ],
)
def test_a_slip_in_the_project_file_gives_its_line_and_the_nearest_name(site, right, wrong, offer):
    open_shop(site, TOTALS, key=["id"])
    load(site, "a", "1,2024-01-05,10")
    text = (site.folder / "tradex.yaml").read_text()
    site.configure(text.replace(right, wrong))
    message = site.cli("run", status=2).err
    line = text[: text.index(right)].count("\n") + 1
    assert f'Did you mean "{offer}"' in message and f"line {line}" in message, message
    site.configure(text)
    site.cli("run")
    assert site.rows("totals") == [("2024-01-05", "10")]
    assert site.status()["reports"]["totals"]["status"] == "succeeded"


def test_quarantine_keeps_the_good_rows_and_shows_each_bad_one(site):
    open_shop(site, TOTALS, key=["id"], checks=["amount > 0"], bad_rows="quarantine")
    bad = ["2,2024-01-05", "3,2024-01-05,x", "4,2024-01-05,-1", "5,2024-01-05,1", "5,2024-01-05,2", "6,soon,1"]
    answer = load(site, "a", "1,2024-01-05,10", *bad, "7,2024-01-05,70")
    assert "8 rows read: 2 new" in answer.out and "6 quarantined" in answer.out
    assert amounts(site) == [(1, 10), (7, 70)]
    assert sorted(row[-1][0] for row in site.rows("sales", "--quarantined")) == list("234556")
    export(site, "b", "8,2024-01-05,y")
    load(site, "a", "1,2024-01-05,10", "3,2024-01-05,30", "6,soon,1", "7,2024-01-05,70")
    assert site.rows("totals") == [("2024-01-05", "110")]
    site.cli("retract", "sales", "in/b.csv")
    assert [row[:2] for row in site.rows("sales", "--quarantined")] == [("in/a.csv", "line 4")]
    assert state(site)["quarantined_rows"] == 1


def test_a_check_on_a_report_keeps_its_last_good_result(site):
    open_shop(site, TOTALS | {"reports": {"totals": {"from": "days", "checks": ["total < 100"]}}})
    load(site, "a", "1,2024-01-05,10")
    assert '"total < 100" does not hold' in load(site, "b", "2,2024-01-05,90", status=1).err
    assert site.rows("totals") == [("2024-01-05", "10")]
    load(site, "b", "2,2024-01-05,9")
    assert site.rows("totals") == [("2024-01-05", "19")]
