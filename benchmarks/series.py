"""Series beside delta-rs and ArcticDB, and metrics beside Dagster."""

import json
import sys
import time
from collections.abc import Iterator
from dataclasses import asdict, dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow.compute as pc
import yaml

from benchmarks.harness import (
    PROGRAMS,
    TRADEX,
    Bench,
    Contender,
    Measurement,
    Result,
    measure,
    require_agreement,
)
from benchmarks.programs.series_stores import Tradex, random_walks

_DAYS = 7_500
_STORES = {
    "TradeX": "tradex",
    "delta-rs": "delta",
    "delta-rs with no key check": "delta-append",
    "ArcticDB": "arctic",
    "Flushed files alone": "files",
}
# Each step's name, and its target against delta-rs.
_STEPS = {"load": ("first load", 2), "day": ("one more day", 1.5), "read": ("read three", 1)}

_METRICS = 100
_INPUTS = [f"RATE{number:02}" for number in range(20)]
_INPUT_DAYS = 2_500
_FORMULAS = {
    "spread": "{first} - {second}",
    "ratio": "{first} / {second}",
    "sma": "sma({first}, {window})",
    "ema": "ema({first}, {window})",
    "rolling_max": "rolling_max({first}, {window})",
}


def series(bench: Bench) -> Iterator[Result]:
    """200 series inside one process: load them, add a day, read three."""
    days = bench.scaled(_DAYS)

    def contender(name: str, store: str) -> Contender:
        python = sys.executable if store == "tradex" else bench.peer_python
        program = PROGRAMS / "series_stores.py"
        return Contender(name, lambda _: measure(python, program, store, bench.empty_folder(store), str(days)))

    whole = bench.race("Series", [contender(*entry) for entry in _STORES.items()], None)
    for runs in whole.rounds:
        answers = [{"three series": json.loads(run.output)["answer"]} for run in runs]
        require_agreement(dict(zip(_STORES, answers, strict=True)))
    for step, (work, target) in _STEPS.items():
        yield Result(
            f"200 series of {days:,} days: {work}",
            [replace(each, target=target if each.name == "delta-rs" else None) for each in whole.contenders],
            [[replace(run, **json.loads(run.output)[step]) for run in runs] for runs in whole.rounds],
        )


def appends(bench: Bench) -> Iterator[Result]:
    """One more day of 200 series, after 500 appends and after 5."""
    days = bench.scaled(_DAYS)

    def after(count: int) -> Contender:
        store, rows = Tradex(bench.empty_folder(f"appends-{count}")), random_walks(days + count + bench.repeats)
        dates = rows["day"].unique()
        store.load(rows.filter(pc.field("day") < dates[days]))
        later = rows.filter(pc.field("day") >= dates[days]).combine_chunks()

        def add(number: int) -> Measurement:
            day = later.filter(pc.field("day") == dates[days + count + number])
            wall, cpu = time.perf_counter(), time.process_time()
            store.add(day)
            return replace(blank, wall=time.perf_counter() - wall, cpu=time.process_time() - cpu)

        for number in range(-count, 0):
            add(number)
        return Contender(f"TradeX, after {count} appends", add)

    blank = replace(measure(sys.executable, "-c", ""), note="Memory is not measured")
    yield bench.race("One more day, by appends", [after(bench.scaled(500)), after(5)], None)


@dataclass(frozen=True)
class _Metric:
    name: str
    operation: str
    first: str
    second: str
    window: int


def metrics(bench: Bench) -> Iterator[Result]:
    """100 metrics after one more day of their inputs."""
    folder = bench.empty_folder("metrics")
    definitions = _write_definitions(folder, bench.scaled(_METRICS, least=len(_FORMULAS)))
    days = pd.date_range("2015-01-01", periods=_INPUT_DAYS + bench.repeats, name="date")
    steps = np.random.default_rng(0).normal(0, 0.3, (len(days), len(_INPUTS)))
    rates = pd.DataFrame(100 + steps.cumsum(axis=0), days, _INPUTS).round(4)
    rates[:_INPUT_DAYS].to_csv(folder / "data/history.csv")

    def tradex(number: int) -> Measurement:
        rates.iloc[[_INPUT_DAYS + number]].to_csv(folder / f"data/update_{number:03}.csv")
        return measure(TRADEX, "-C", folder, "run")

    def check() -> None:
        from tradex import Project

        project = Project(folder)
        values = {metric.name: project.read(metric.name)["value"].astype(float) for metric in definitions}
        ours = {name: (len(column), column.sum()) for name, column in values.items()}
        require_agreement({"TradeX": ours, "Dagster": json.loads((folder / "answers.json").read_text())})

    measure(TRADEX, "-C", folder, "run")
    bench.peer("metrics_dagster", folder)
    contenders = [
        Contender("TradeX", tradex),
        Contender("Dagster", lambda _: bench.peer("metrics_dagster", folder), 0.15),
    ]
    yield bench.race(f"{len(definitions)} metrics after an update", contenders, check)


def _write_definitions(folder: Path, count: int) -> list[_Metric]:
    definitions = []
    for number in range(count):
        place, kind = divmod(number, len(_FORMULAS))
        first, second = (_INPUTS[(place + offset) % len(_INPUTS)] for offset in (0, 1))
        definitions.append(_Metric(f"metric_{number:03}", list(_FORMULAS)[kind], first, second, 5 + place))
    project = {
        "project": "metrics",
        "datasets": {"rates": {"kind": "series", "source": {"files": "data/*.csv"}}},
        "metrics": {each.name: _FORMULAS[each.operation].format(**asdict(each)) for each in definitions},
    }
    (folder / "data").mkdir()
    (folder / "tradex.yaml").write_text(yaml.safe_dump(project))
    (folder / "metrics.json").write_text(json.dumps([asdict(each) for each in definitions]))
    return definitions
