"""First releases from a real-time data set, beside a pandas loop over its vintages."""

import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np
import pandas as pd

from benchmarks.harness import Bench, Contender, Measurement, Result, measure, require_agreement

_VINTAGES = 725
_PROJECT = """
project: vintages
datasets:
  output: {kind: series, source: {files: output.csv}}
metrics:
  first: first_release(((GDP / shift(GDP, 1)) ** 4 - 1) * 100)
"""


def vintages(bench: Bench) -> Iterator[Result]:
    """The first releases of growth in 725 vintages, inside one process."""
    from tradex import Project

    folder, frame = bench.empty_folder("vintages"), _real_time_data(bench.scaled(_VINTAGES, least=12))
    frame.to_csv(folder / "output.csv")
    (folder / "tradex.yaml").write_text(_PROJECT)
    project = Project(folder)
    project.run()
    blank = replace(measure(sys.executable, "-c", ""), note="Memory is not measured")
    answers = {}

    def recompute() -> list[float]:
        project.backfill("first")
        return list(project.read("first")["value"])

    def contender(name: str, work: Callable[[], list[float]], target: float | None = None) -> Contender:
        def run(_: int) -> Measurement:
            wall, cpu = time.perf_counter(), time.process_time()
            answers[name] = {"first releases": work()}
            return replace(blank, wall=time.perf_counter() - wall, cpu=time.process_time() - cpu)

        return Contender(name, run, target)

    contenders = [contender("TradeX", recompute), contender("A pandas loop", lambda: _first_releases(frame), 1)]
    yield bench.race(f"First releases in {frame.shape[1]} vintages", contenders, lambda: require_agreement(answers))


def _first_releases(frame: pd.DataFrame) -> list[float]:
    """The peer has its table in memory already, and stores nothing."""
    found: list[float] = []
    newest = None
    for name in frame:
        output = frame[name].dropna()
        growth = ((output / output.shift()) ** 4 - 1) * 100
        found += list(growth.iloc[-1:] if newest is None else growth[growth.index > newest])
        newest = growth.index[-1]
    return found


def _real_time_data(count: int) -> pd.DataFrame:
    """A column for each month, as the Philadelphia Fed's has: the last quarters are often revised, and all rarely."""
    rng, months = np.random.default_rng(0), pd.period_range("1965-11", periods=count, freq="M")
    quarters = pd.date_range("1947-01-01", months[-1].start_time, freq="QS", name="date")
    output, columns = 300 * np.cumprod(rng.normal(1.008, 0.01, len(quarters))), {}
    for number, month in enumerate(months):
        known = quarters.searchsorted(month.start_time - pd.DateOffset(months=3))
        revised = slice(0 if number % 48 == 0 else known - (16 if number % 12 == 0 else 1), known)
        output[revised] *= rng.normal(1, 0.002, len(output[revised]))
        columns[f"GDP{month.year % 100:02}M{month.month}"] = pd.Series(output[:known].round(1), quarters[:known])
    return pd.DataFrame(columns)
