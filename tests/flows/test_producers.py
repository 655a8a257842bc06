"""A producer that is registered from outside the package is planned, checked and read like any other."""

import runpy

import jsonschema
import pytest

from tests.support.sites import FakeClock
from tradex.config.json_schema import json_schema
from tradex.config.producers import PRODUCERS

SALES = "datasets: {sales: {source: {files: sales*.csv}, event_time: day}}\n"


@pytest.fixture(autouse=True)
def tally(monkeypatch):
    # Other tests compare the schema and the reference with the producers that are shipped.
    monkeypatch.setattr(PRODUCERS, "_members", {key: PRODUCERS[key] for key in PRODUCERS if key != "tally"})
    runpy.run_module("tests.plugins.toy_producer")


def test_the_schema_for_editors_has_the_key_of_a_registered_producer():
    validator = jsonschema.Draft7Validator(json_schema())
    assert validator.is_valid({"reports": {"counts": {"tally": ["sales"]}, "all": {"from": "sales"}}})
    assert not validator.is_valid({"reports": {"counts": {"tally": {"sales": 1}}}})


def test_a_registered_producer_follows_its_inputs_and_its_definition(site):
    reports = """reports:
      large: {from: sales, where: amount > 10}
      counts: {tally: [%s], checks: rows < 4}
      total: {sql: SELECT sum(rows) AS n FROM counts}
    """
    site.configure(SALES + reports % "sales, large")
    clock = FakeClock("2025-01-15T12:00:00")
    site.put("sales1.csv", "day,amount\n2024-01-01,20\n2024-01-02,5\n")
    site.project(clock=clock).run()
    assert site.rows("counts") == [("sales", "2"), ("large", "1")]

    clock.advance(days=2)
    site.put("sales2.csv", "day,amount\n2024-01-03,30\n")
    site.project(clock=clock).run()
    assert site.rows("total") == [("5",)]
    assert site.rows("counts", "--as-of", "2025-01-16") == [("sales", "2"), ("large", "1")]

    before = site.runs()
    site.cli("run")
    assert site.runs() == before

    site.configure(SALES + reports % "large, sales")
    site.cli("run")
    assert site.rows("counts") == [("large", "2"), ("sales", "3")]

    site.put("sales3.csv", "day,amount\n2024-01-04,1\n")
    assert "rows < 4" in site.cli("run", status=1).err
    assert site.rows("total") == [("5",)]
    site.cli("verify")


@pytest.mark.parametrize(
    ("report", "message"),
    [
        ("{tally: [sale]}", 'line 2: There is no dataset, report or metric "sale". Did you mean "sales"?'),
        ("{tally: [sales], from: sales}", "line 2, reports.counts.from: A report with tally takes no from."),
        ("{tally: [sales], sql: SELECT 1}", "A report with tally takes no sql."),
        ("{tally: [[sales]]}", "line 2, reports.counts.tally: Write one value here, not a list."),
        ("{tally: [sales], cheks: []}", 'Did you mean "checks"?'),
        ("{taly: [sales]}", 'Did you mean "tally"?'),
        ("{expression: A + 1}", '"expression" is not a key here.'),
        ("{source: sales}", 'Did you mean "from"?'),
    ],
)
def test_a_mistake_in_a_producers_keys_is_refused_with_its_line(site, report, message):
    site.put("sales1.csv", "day,amount\n2024-01-01,20\n")
    site.configure(SALES + f"reports: {{counts: {report}}}")
    assert message in site.cli("run", status=2).err
