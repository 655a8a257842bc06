"""Values that a later vintage takes away, and downloads that rescale a series."""

import json
import os
import random

import pandas as pd
import pytest

from tests.support.series import days, manifest, shown, wide
from tradex.config.datasets import Dataset
from tradex.publish.datasets import Snapshot
from tradex.silver.draft import put_addressed

LONG = days("2023-12-10", *range(1, 41))


def configure(site, settings="vintage: filename"):
    site.configure(f"""
datasets:
  out: {{kind: series, source: {{files: in/*.csv}}, {settings}}}
metrics:
  gain: change(X)
""")


def deliver(site, name, values, *options):
    site.put(f"in/{name}.csv", wide(X=values))
    return site.cli("run", *options)


def needs_attention(site):
    return site.cli("status", "--check", status=None).status == 1


@pytest.mark.both_runners
def test_a_blank_withdraws_a_value_from_its_vintage_on_and_a_later_one_brings_it_back(site):
    configure(site)
    deliver(site, "2024-02-01", days("2023-12-31", 10, 11, 12))
    told = deliver(site, "2024-03-01", days("2023-12-31", None, 110, 120, None))
    assert "1 value withdrawn" in told.err and "2 rows read" in told.out
    assert shown(site, "gain") == {"2024-01-02": 10}
    assert shown(site, "gain", "--as-of", "2024-02-29") == {"2024-01-01": 1, "2024-01-02": 1}
    assert "2023-12-31,X,removed,10," in site.cli("diff", "X", "--format", "csv").out
    deliver(site, "2024-04-01", days("2023-12-31", 10))
    assert shown(site, "X")["2023-12-31"] == 10
    assert "2023-12-31" not in shown(site, "X", "--as-of", "2024-03-31")
    site.cli("verify")


def test_a_blank_withdraws_a_value_whose_older_vintage_arrives_after_it(site):
    configure(site)
    deliver(site, "2024-03-01", days("2023-12-31", None, 2))
    deliver(site, "2024-02-01", days("2023-12-31", 1))
    assert shown(site, "X") == {"2024-01-01": 2}
    assert shown(site, "X", "--as-of", "2024-02-01") == {"2023-12-31": 1}


def test_a_series_that_is_all_withdrawn_leaves_its_metrics_empty(site):
    configure(site, "")
    site.put("in/x.csv", "date,X_20240201,X_20240301\n2024-01-01,1,\n2024-01-02,2,\n")
    site.cli("run")
    assert shown(site, "X") == shown(site, "gain") == {}
    assert shown(site, "gain", "--as-of", "2024-02-01") == {"2024-01-02": 1}


def test_retracting_a_file_brings_back_what_it_withdrew(site):
    configure(site)
    deliver(site, "2024-02-01", days("2024-01-01", 1, 2))
    deliver(site, "2024-03-01", days("2024-01-01", None, 2))
    site.cli("retract", "out", next(run["id"] for run in site.runs() if run["name"] == "out"))
    assert shown(site, "X") == {"2024-01-01": 1, "2024-01-02": 2}


@pytest.mark.parametrize(
    "settings", ["revisions: latest", "vintage: filename, blanks: keep", "vintage: filename, revisions: first"]
)
def test_otherwise_a_blank_erases_nothing(site, settings):
    configure(site, settings)
    deliver(site, "2024-02-01", days("2024-01-01", 1, 2))
    deliver(site, "2024-03-01", days("2024-01-01", None, 2))
    assert shown(site, "X") == {"2024-01-01": 1, "2024-01-02": 2}


def test_a_blank_beside_a_value_or_an_unreadable_cell_withdraws_nothing(site):
    configure(site, "vintage: published, bad_rows: quarantine")
    rows = ["2024-01-01,2024-02-01,1", "2024-01-02,2024-02-01,2", "2024-01-03,2024-02-01,3"]
    rows += ["2024-01-01,2024-03-01,5", "2024-01-01,2024-03-01,", "2024-01-02,2024-03-01,2o", "2024-01-03,2024-03-01,."]
    site.put("in/x.csv", "\n".join(["date,published,X", *rows, ""]))
    site.cli("run")
    assert shown(site, "X") == {"2024-01-01": 5, "2024-01-02": 2}


def test_a_large_withdrawal_stands_until_it_is_accepted_while_the_rest_is_loaded(site):
    configure(site)
    deliver(site, "2024-02-01", LONG)
    blanked = {**dict.fromkeys(list(LONG)[:21]), "2024-01-19": 41}
    assert "21 of the 40" in deliver(site, "2024-03-01", blanked).err
    deliver(site, "2024-04-01", blanked)
    site.cli("backfill", "out")
    assert len(shown(site, "X")) == 41 and needs_attention(site)

    site.cli("run", "--accept")
    site.cli("backfill", "out")
    assert len(shown(site, "X")) == len(shown(site, "X", "--as-of", "2024-03-01")) == 20
    assert len(shown(site, "gain")) == 19 and not needs_attention(site)
    site.cli("verify")


@pytest.mark.parametrize(("blanks", "limit"), [(20, "max_loss: 10%"), (30, "max_loss: 75%")])
def test_a_withdrawal_within_the_limits_is_applied(site, blanks, limit):
    configure(site, f"vintage: filename, {limit}")
    deliver(site, "2024-02-01", LONG)
    deliver(site, "2024-03-01", LONG | dict.fromkeys(list(LONG)[:blanks]))
    assert len(shown(site, "X")) == 40 - blanks and not needs_attention(site)


@pytest.mark.parametrize("settings", ["load: snapshot", "load: snapshot, vintage: filename"])
def test_a_snapshot_withdraws_what_it_lacks_of_its_own_series_only(site, settings):
    configure(site, settings)
    site.put("in/2024-02-01.csv", wide(X=days("2023-12-31", 1, 2, 3), Y=days("2023-12-31", 7)))
    site.cli("run")
    deliver(site, "2024-03-01", days("2024-01-01", 20, None, 40))
    for _ in range(2):
        assert shown(site, "X") == {"2024-01-01": 20, "2024-01-03": 40}
        assert shown(site, "Y") == {"2023-12-31": 7}
        site.cli("backfill", "out")


def test_a_snapshot_does_not_withdraw_a_value_that_it_spoilt(site):
    configure(site, "load: snapshot, bad_rows: quarantine")
    site.put("in/x.csv", "date,X\n2024-01-01,1\n2024-01-02,2\n")
    site.cli("run")
    site.put("in/x.csv", "date,X\n2024-01-01,1\n2024-01-02,2o\n")
    assert "None of those is withdrawn" in site.cli("run").err
    assert len(site.rows("X")) == 2


def test_an_older_snapshot_that_comes_late_brings_nothing_back(site):
    configure(site, "load: snapshot, vintage: filename")
    deliver(site, "2024-03-01", days("2024-01-01", 2))
    deliver(site, "2024-02-01", days("2023-12-31", 1, 2))
    assert shown(site, "X") == {"2024-01-01": 2}
    assert len(shown(site, "X", "--as-of", "2024-02-01")) == 2


def test_a_snapshot_that_was_cut_short_waits_for_accept(site):
    configure(site, "load: snapshot")
    deliver(site, "x", LONG)
    assert "load: snapshot" in deliver(site, "x", dict(list(LONG.items())[:3])).err
    assert len(shown(site, "X")) == 40
    site.cli("run", "--accept")
    assert len(shown(site, "X")) == 3


def test_a_download_that_rescales_only_the_end_needs_attention_until_the_past_follows(site):
    configure(site, "revisions: latest")
    prices = pd.Series(LONG) * 1.37 + 100
    deliver(site, "1", prices[:35].to_dict())
    adjusted = (prices / 4).round(2)
    assert "0.25" in deliver(site, "2", adjusted[30:].to_dict()).err
    site.cli("backfill", "out")
    assert needs_attention(site)
    deliver(site, "3", adjusted.to_dict())
    assert not needs_attention(site)
    site.cli("backfill", "out")
    assert not needs_attention(site)


@pytest.mark.parametrize("factors", [[1, 1, 2, 2, 2], [1.5, 1.4, 1.6, 1.5, 1.5], [2] * 40, [2]])
def test_other_revisions_are_no_split(site, factors):
    configure(site, "revisions: latest")
    deliver(site, "1", LONG)
    deliver(site, "2", (pd.Series(LONG)[-len(factors) :] * factors).to_dict())
    assert not needs_attention(site)


def test_equal_values_that_are_revised_alike_are_no_split(site):
    configure(site, "revisions: latest")
    deliver(site, "1", days("2024-01-01", 0.4, 0.1, 0.2, 0.2))
    deliver(site, "2", days("2024-01-03", 0.3, 0.3))
    assert not needs_attention(site)


def test_a_store_of_the_first_format_gains_its_withdrawals_by_one_replay_that_tells_of_them(site, monkeypatch):
    configure(site)
    site.put("in/2024-02-01.csv", wide(X=days("2024-01-01", 1, 2, 4), Y=LONG))
    site.put("in/2024-03-01.csv", wide(X=days("2024-01-01", None, 2, 4), Y=dict.fromkeys(LONG)))
    with monkeypatch.context() as earlier:
        earlier.setattr(Dataset, "reads_blanks", False)
        site.cli("run")
    head = manifest(site, "datasets/out/index/head.json")
    snapshot = Snapshot.load(site.store, head["snapshot"]).replace(reads_blanks=False)
    head |= {"format_version": 1, "snapshot": put_addressed(site.store, "datasets/out/merged/", "snapshot", snapshot)}
    site.store.put("datasets/out/index/head.json", json.dumps(head).encode())
    assert len(shown(site, "gain")) == 2
    assert "The next `tradex run`" in site.cli("verify", "--deep").out

    told = site.cli("run").err
    assert "1 value withdrawn" in told and "40 of the 40 values of Y" in told
    assert shown(site, "gain") == {"2024-01-03": 2} and len(shown(site, "Y")) == 40
    assert "Nothing new" in site.cli("run").out
    site.cli("run", "--accept")
    assert shown(site, "Y") == {}


def test_a_withdrawal_outside_the_reprocess_window_is_held_until_a_backfill(site):
    configure(site, "vintage: filename, reprocess_window: 5d")
    deliver(site, "2024-02-01", LONG)
    deliver(site, "2024-03-01", LONG | {"2023-12-10": None})
    assert len(shown(site, "X")) == 40
    assert [value for _, _, value in site.rows("out", "--held")] == [""]
    site.cli("backfill", "out")
    assert len(shown(site, "X")) == 39


def by_the_rules(files, moment, is_snapshot, accepted):
    values = {}
    for vintage, said in sorted(files.items()):
        if vintage <= moment:
            lost = {day for day in values if said.get(day, None if is_snapshot else 0) is None}
            if vintage in accepted or len(lost) <= max(20, len(values) / 2):
                values = {day: value for day, value in values.items() if day not in lost}
            values |= {day: value for day, value in said.items() if value is not None}
    return values


@pytest.mark.parametrize("is_snapshot", [False, True])
@pytest.mark.parametrize("seed", range(int(os.environ.get("TRADEX_TEST_SEEDS", "1"))))
def test_random_vintages_in_any_order_give_what_the_rules_do(site, seed, is_snapshot):
    rng, files, accepted = random.Random(seed), {}, set()
    configure(site, "vintage: filename" + ", load: snapshot" * is_snapshot)
    times = list(days("2023-12-01", *range(60)))
    for vintage in rng.sample(list(days("2024-03-01", *range(6))), 6):
        first, *others = times[rng.choice([0, 0, 35]) : rng.choice([45, 60])]
        blanks = rng.choice([0, 0.1, 0.7])
        files[vintage] = {first: 1} | {day: None if rng.random() < blanks else rng.randint(1, 2) for day in others}
        accepts = rng.random() < 0.2
        accepted |= files.keys() if accepts else set()
        deliver(site, vintage, files[vintage], *["--accept"] * accepts)
        assert shown(site, "X") == by_the_rules(files, "9999", is_snapshot, accepted)
    for moment in files:
        assert shown(site, "X", "--as-of", moment) == by_the_rules(files, moment, is_snapshot, accepted)


def test_a_snapshot_that_lacks_a_held_value_withdraws_it_as_a_replay_does(site):
    configure(site, "load: snapshot, reprocess_window: 5d")
    for name, values in (("a", {}), ("b", days("2024-01-01", 7)), ("c", {})):
        deliver(site, name, values | days("2024-03-01", 1, ord(name)))
    site.cli("verify", "--deep")
    site.cli("backfill", "out")
    assert len(site.rows("out")) == 2
