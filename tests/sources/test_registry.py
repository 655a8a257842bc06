"""A source that is registered from outside the package is a source like any other."""

import runpy

import jsonschema
import pytest

from tradex.config.definition import Definition
from tradex.config.json_schema import json_schema
from tradex.config.sources import SOURCES

PROJECT = "datasets:\n  squares:\n    key: n\n    source: %s\n"


@pytest.fixture(autouse=True)
def counter(monkeypatch):
    # Other tests compare the schema and the messages with the sources that are shipped.
    monkeypatch.setattr(SOURCES, "_members", {k: v for k, v in SOURCES.items() if k != "counter"})
    runpy.run_module("tests.plugins.toy_source")


def test_each_run_goes_on_from_the_cursor_that_the_last_one_left(site):
    site.configure(PROJECT % "{counter: {step: 2}}")
    site.cli("run")
    assert "polled on every run" in site.cli("run", "--dry-run").out
    site.cli("run")
    assert site.rows("squares") == [(str(n), str(n * n)) for n in (1, 2, 3, 4)]
    assert site.ledger("select source_system, cursor_end from bronze_runs order by sequence") == [
        ("counter", "2"),
        ("counter", "4"),
    ]


@pytest.mark.parametrize(
    ("source", "problem"),
    [
        ("{counter: {step: 0}}", "line 4, datasets.squares.source.counter.step: The least allowed is 1."),
        ("{counter: {stp: 1}}", 'Did you mean "step"?'),
        ("{countr: {step: 1}}", 'Did you mean "counter"?'),
        ("{counter: {step: 1}, files: a.csv}", "A source is files or counter, not both."),
        ("{}", "A source needs one of files, http, feed, external, database, python or counter."),
    ],
)
def test_its_settings_are_checked(site, source, problem):
    site.configure(PROJECT % source)
    assert problem in site.cli("run", status=2).err


@pytest.mark.parametrize(("step", "is_valid"), [(2, True), ("two", False)])
def test_its_settings_are_in_the_schema(step, is_valid):
    project = {"datasets": {"squares": {"source": {"counter": {"step": step}}}}}
    assert jsonschema.Draft7Validator(json_schema()).is_valid(project) == is_valid


def test_a_new_kind_leaves_the_stored_definitions_of_the_others_as_they_were():
    stored = Definition(datasets={"sales": {"source": {"files": "a.csv"}}}).to_json()
    assert '"source":{"files":["a.csv"],"http":null,"feed":null,"external":null}' in stored
