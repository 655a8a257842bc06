"""A simulated year: what the store holds half-way and at the end, and what one more day then costs."""

import logging
import sys
from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import UTC, date, datetime, timedelta
from pathlib import Path

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.csv as csv
import yaml

from benchmarks.harness import TRADEX, Bench, Contender, Measurement, Result, measure, require_agreement
from tests.support.api_server import ApiServer
from tradex import Project

DAYS, SERIES, METRICS, POLLS_A_DAY, LINES_A_DAY = 365, 5_000, 100, 28, 1_000
_FIRST_DAY = date(2023, 1, 1)
# How many days the project that stands for the start has run.
_START = 3
_FEED_ENTRIES = 20
_CODES = [f"S{number:04}" for number in range(SERIES)]
_FORMULAS = ("{0} - {1}", "{0} / {1}", "sma({0}, 5)", "ema({0}, 10)", "rolling_max({0}, 5)")
_AREAS = {
    "series": "datasets/rates/",
    "feed": "datasets/news/",
    "log": "datasets/visits/",
    "Bronze": "bronze/",
    "reports": "reports/",
    "metrics": "metrics/",
    "the store": "",
}


def year(bench: Bench) -> Iterator[Result]:
    """A year of 5,000 series a day, 10,000 polls of a feed, a growing log, three reports and 100 metrics."""
    half = bench.scaled(DAYS / 2, least=_START)
    # The first vacuum runs on the real clock, and each simulated run after it would warn of that.
    logging.getLogger("tradex").setLevel(logging.ERROR)
    with ApiServer() as server:
        old, young = (_Site(bench.empty_folder(name), server) for name in ("old", "young"))
        young.live(_START)
        vacuums, sizes = [], []
        for _ in range(2):
            old.live(half)
            vacuums.append(measure(TRADEX, "-C", old.folder, "vacuum", "--older-than", "0s"))
            sizes.append({name: Size.of(old.store / prefix) for name, prefix in _AREAS.items()})
        growth = "; ".join(f"{name} {sizes[1][name].against(sizes[0][name])}" for name in _AREAS)
        stored, parquet = sizes[1]["series"].bytes, Size.of(old.store / "datasets/rates/projections/data").bytes
        verdict = "met" if stored <= 3 * parquet else "missed"
        series = f"Series take {stored / parquet:.2f} times their plain tree, at most 3: {verdict}"
        yield Result(
            "Vacuum, as the input doubles",
            [Contender(f"TradeX, after {days} days", lambda _: vacuums[0]) for days in (2 * half, half)],
            [[replace(vacuums[1], note=f"{growth}. {series}"), vacuums[0]]],
        )
        contenders = [
            Contender(f"TradeX, after {old.days} days", lambda _: old.one_more_day()),
            Contender(f"TradeX, after {young.days} days", lambda _: young.one_more_day(), 1.2),
        ]
        yield bench.race("One more day of a year", contenders, old.check)


@dataclass(frozen=True)
class Size:
    bytes: int
    files: int
    names: int

    @classmethod
    def of(cls, folder: Path) -> "Size":
        """A file with several names, as hard links give it, counts once but for those."""
        found = [path.stat() for path in folder.rglob("*") if path.is_file()]
        sizes = {status.st_ino: status.st_size for status in found}
        return cls(sum(sizes.values()), len(sizes), len(found))

    def against(self, half: "Size") -> str:
        size = f"{self.bytes / 1e6:,.1f} MB ({self.bytes / half.bytes:.2f} times)"
        files = f"{self.files:,} files ({self.files / half.files:.2f} times)"
        return f"{size} in {files} with {self.names:,} names ({self.names / half.names:.2f} times)"


class _Site:
    """A project, and the days that it has lived through."""

    def __init__(self, folder: Path, server: ApiServer) -> None:
        self.folder, self.store, self.server, self.days = folder, folder / ".tradex/store", server, 0
        self.chance, self.levels = np.random.default_rng(0), np.full(SERIES, 100.0)
        self.entries: list[datetime] = []
        self.now = datetime.combine(_FIRST_DAY, datetime.min.time(), UTC)
        (folder / "rates").mkdir()
        (folder / "visits.csv").write_text("id,at,page,bytes\n")
        (folder / "tradex.yaml").write_text(_project_text(server.route(f"/{folder.name}", lambda _: self._feed())))
        self.project = Project(folder, clock=lambda: self.now)

    def live(self, days: int) -> None:
        print(f"Living {days} days", file=sys.stderr)
        for _ in range(days):
            for poll in range(POLLS_A_DAY):
                self.now += timedelta(days=1) / POLLS_A_DAY
                # Every other poll finds nothing new.
                self.entries += [self.now] * (poll % 2 == 0)
                if poll < POLLS_A_DAY - 1:
                    self.project.run("news")
            self._deliver()
            self.project.run()
            self.server.requests.clear()

    def one_more_day(self) -> Measurement:
        self.now += timedelta(days=1)
        self.entries.append(self.now)
        self._deliver()
        return measure(TRADEX, "-C", self.folder, "run")

    def _feed(self) -> str:
        item = "<item><guid>{0:%s}</guid><title>News of {0}</title><pubDate>{0:%FT%TZ}</pubDate></item>"
        return f'<rss version="2.0"><channel>{"".join(map(item.format, self.entries[-_FEED_ENTRIES:]))}</channel></rss>'

    def _deliver(self) -> None:
        day = _FIRST_DAY + timedelta(self.days)
        self.levels += self.chance.normal(0, 0.3, SERIES)
        rates = pa.table({"day": [day] * SERIES, "code": _CODES, "value": self.levels.round(4)})
        csv.write_csv(rates, self.folder / f"rates/{day}.csv")
        pages, sizes = self.chance.integers(0, 50, LINES_A_DAY), self.chance.integers(0, 10_000, LINES_A_DAY)
        with (self.folder / "visits.csv").open("a") as log:
            for line, (page, size) in enumerate(zip(pages, sizes, strict=True)):
                hour, minute = divmod(line * 1440 // LINES_A_DAY, 60)
                log.write(f"{self.days * LINES_A_DAY + line},{day} {hour:02}:{minute:02}:00,/page/{page},{size}\n")
        self.days += 1

    def check(self) -> None:
        def total(name: str, column: str, **options: date) -> tuple[int, float]:
            values = self.project.read_arrow(name, **options)[column].to_numpy()
            return len(values), float(values.sum())

        def answer(query: str) -> tuple[int, float]:
            count, summed = duckdb.sql(query).fetchall()[0]
            return count, float(summed)

        rates, visits = f"'{self.folder}/rates/*.csv'", f"'{self.folder}/visits.csv'"
        middle = _FIRST_DAY + timedelta(self.days // 3)
        spread = "sum(if(code = 'S0000', value, -value))"
        self.now = datetime.now(UTC)
        ours = {
            "rates": total("rates", "value"),
            "rates as of": total("rates", "value", as_of=middle),
            "metric": total("metric_000", "value"),
            "news": [self.project.read_arrow("news").num_rows],
            "daily": total("daily", "bytes"),
            "pages": total("pages", "bytes"),
        }
        theirs = {
            "rates": answer(f"SELECT count(*), sum(value) FROM {rates}"),
            "rates as of": answer(f"SELECT count(*), sum(value) FROM {rates} WHERE day < '{middle}'"),
            "metric": answer(f"SELECT count(DISTINCT day), {spread} FROM {rates} WHERE code <= 'S0001'"),
            "news": [len(self.entries)],
            "daily": answer(f'SELECT count(DISTINCT ("at"::DATE, page)), sum(bytes) FROM {visits}'),
            "pages": answer(f"SELECT count(DISTINCT page), sum(bytes) FROM {visits}"),
        }
        require_agreement({"TradeX": ours, "DuckDB": theirs})


def _project_text(feed: str) -> str:
    daily = 'SELECT CAST("at" AS DATE) AS day, page, sum(bytes) AS bytes FROM visits GROUP BY ALL'
    formulas = (_FORMULAS[number % len(_FORMULAS)].format(*_CODES[number : number + 2]) for number in range(METRICS))
    project = {
        "project": "year",
        "datasets": {
            "rates": {"kind": "series", "source": {"files": "rates/*.csv"}, "time": "day", "code": "code"},
            "news": {"source": {"feed": feed}},
            "visits": {
                "source": {"files": "visits.csv"},
                "event_time": "at",
                "key": ["id"],
                "complete": {"whole": "day"},
            },
        },
        "filters": {"large": "bytes > 9000"},
        "aggregators": {"by_page": {"from": "visits", "by": ["page"], "measures": {"bytes": "sum(bytes)"}}},
        "reports": {
            "large_visits": {"from": "visits", "filters": ["large"]},
            "pages": {"from": "by_page"},
            "daily": {"sql": daily},
        },
        "metrics": {f"metric_{number:03}": formula for number, formula in enumerate(formulas)},
    }
    return yaml.safe_dump(project)
