"""For random formulas over random vintages, `first_release` and `known` equal a loop over as-of views in pandas.

TRADEX_TEST_SEEDS sets how many histories are tried.
"""

import os
import random

import numpy as np
import pandas as pd
import pytest
import yaml

from tests.support.formula_model import DAY, Known, random_formula, random_history

SEEDS = range(int(os.environ.get("TRADEX_TEST_SEEDS", "2")))
START = pd.Timestamp("2023-01-01")
FIRST, LATER, END = START + 70 * DAY, START + 170 * DAY, pd.Timestamp("2200-01-01")


def random_vintages(rng):
    """{vintage: what its file says}. Files end raggedly, and revise, repeat, leave out and blank values."""
    truth = random_history(rng, START, days=170)
    dates = [FIRST, *sorted(FIRST + n * DAY for n in rng.sample(range(1, 100), 4)), LATER]
    files = {}
    for vintage in dates:
        truth = truth.map(lambda value: round(value + rng.uniform(0, 5), 4) if rng.random() < 0.1 else value)
        said = truth[: vintage - rng.choice([1, 3, 12]) * DAY].copy()
        if files and rng.random() < 0.2:
            said = list(files.values())[-1]
        elif files:
            said = said.iloc[rng.choice([0, 0, len(said) // 2]) :].copy()
            # A file's first value is never blank, so no view is empty.
            said.iloc[rng.sample(range(1, len(said)), min(rng.randrange(4), len(said) - 1))] = np.nan
        files[vintage] = said
    return files


def as_of(files, moment):
    said = pd.concat([values for vintage, values in files.items() if vintage <= moment])
    return said[~said.index.duplicated(keep="last")].dropna().sort_index()


def by_loop(views):
    """The first releases and the newest values of {vintage: values}."""
    first, known, floor = {}, {}, None
    for vintage, values in views.items():
        if len(values):
            floor = floor or values.index[-1]
            first = values[floor:].to_dict() | first
            known[vintage] = values.iloc[-1]
    return {"first": dict(sorted(first.items())), "known": known}


def read(project, name, **options):
    frame = project.read(name, **options)
    return pd.Series(frame["value"].to_numpy(), frame["obs_time"].dt.tz_localize(None))


def assert_same(found, wanted, text):
    assert list(found.index) == list(wanted), text
    assert list(found) == pytest.approx(list(wanted.values()), rel=1e-7, abs=1e-7), text


def configure(site, formulas, datasets):
    metrics = {}
    for name, formula in formulas.items():
        metrics |= {name: formula.text, f"{name}.first": f"first_release({name})"}
        metrics[f"{name}.known"] = f"known({formula.text})"
    stated = {"kind": "series", "vintage": "filename"}
    sources = {name: {**stated, "source": {"files": pattern}} for name, pattern in datasets.items()}
    site.configure(yaml.safe_dump({"datasets": sources, "metrics": metrics}))
    return site.project()


def put(site, code, vintage, values):
    site.put(f"{code}_{vintage:%Y-%m-%d}.csv", values.rename(code).rename_axis("date").to_csv(na_rep="."))


@pytest.mark.parametrize("seed", SEEDS)
def test_they_equal_the_loop_in_any_order_of_arrival_and_no_later_vintage_changes_them(site, seed):
    rng = random.Random(seed)
    files = {code: random_vintages(rng) for code in "AB"}
    formulas = {f"m{number}": random_formula(rng, "AB", depth=2) for number in range(4)}
    project = configure(site, formulas, {code.lower(): f"{code}_*.csv" for code in files})
    early = [(code, vintage) for code in files for vintage in files[code] if FIRST < vintage < LATER]
    rng.shuffle(early)
    before = {}
    for batch in ([("A", FIRST), ("B", FIRST), *early[:4]], early[4:], [("A", LATER), ("B", LATER)]):
        for code, vintage in batch:
            put(site, code, vintage, files[code][vintage])
        if batch[0][1] == LATER:
            before = {f"{name}.{kind}": read(project, f"{name}.{kind}") for name in formulas for kind in by_loop({})}
        project.run()

    for name, formula in formulas.items():
        views = {
            vintage: formula.compute({code: Known.up_to_last(as_of(files[code], vintage)) for code in files}).values
            for vintage in sorted({vintage for code in formula.codes for vintage in files[code]})
        }
        for kind, wanted in by_loop(views).items():
            found, earlier = read(project, f"{name}.{kind}"), before[f"{name}.{kind}"]
            assert_same(found, wanted, formula.text)
            assert found[earlier.index].equals(earlier), formula.text
            assert read(project, f"{name}.{kind}", as_of=LATER - DAY).equals(earlier), formula.text


@pytest.mark.parametrize("seed", SEEDS[::2])
def test_they_equal_the_loop_over_as_of_reads_where_series_of_one_dataset_end_apart(site, seed):
    rng = random.Random(-1 - seed)
    files = {code: random_vintages(rng) for code in "AB"}
    formulas = {f"m{number}": random_formula(rng, "AB", depth=2) for number in range(4)}
    project = configure(site, formulas, {"both": "*.csv"})
    for code in files:
        for vintage, values in files[code].items():
            put(site, code, vintage, values)
    project.run()

    for name, formula in formulas.items():
        vintages = sorted({vintage for code in formula.codes for vintage in files[code]})
        views = {vintage: read(project, name, as_of=vintage.to_pydatetime()) for vintage in vintages}
        for kind, wanted in by_loop(views).items():
            assert_same(read(project, f"{name}.{kind}"), wanted, formula.text)
        assert_history_gives(project, name, views)


@pytest.mark.parametrize("revisions", ["latest", "first"])
@pytest.mark.parametrize("seed", SEEDS[::2])
def test_a_history_gives_what_as_of_reads_do_also_with_retractions(site, seed, revisions):
    rng = random.Random(seed)
    source = f"source: {{files: '*.csv'}}, vintage: filename, revisions: {revisions}"
    site.configure(f"datasets:\n  a: {{kind: series, {source}}}")
    project, files = site.project(), random_vintages(rng)
    for vintage in rng.sample(list(files), len(files)):
        put(site, "A", vintage, files[vintage])
        project.run()
    moments = [*files, END]
    for run in rng.sample(site.runs(), 2):
        site.cli("retract", "a", run["id"])
        moments.append(pd.Timestamp.now("UTC").tz_localize(None))
    assert_history_gives(project, "A", {when: read(project, "A", as_of=when.to_pydatetime()) for when in moments})


def assert_history_gives(project, name, views):
    history = project.read(name, history=True)
    times, since, until = (history[column].dt.tz_localize(None) for column in ("obs_time", "valid_from", "valid_to"))
    for moment, values in views.items():
        valid = (since <= moment) & ~(until <= moment)
        assert dict(zip(times[valid], history["value"][valid], strict=True)) == values.to_dict(), name
    # No state only goes on from the one before.
    assert not ((times == times.shift()) & (since == until.shift()) & (history["value"].diff() == 0)).any()
