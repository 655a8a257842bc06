"""A market stall: a small project with every kind of stage, and its right answers by plain Python."""

import csv
import random
from collections import defaultdict
from datetime import date, timedelta
from decimal import Decimal

PROJECT = """
project: stall
shards: {shards}
datasets:
  sales:
    source: {{files: sales/*.csv}}
    event_time: sold_at
    key: [id]
    columns: {{amount: decimal(2)}}
  rates: {{kind: series, source: {{files: rates/*.csv}}, revisions: latest}}
filters:
  year: year(sold_at) >= 2024
  large: amount >= 20
aggregators:
  days:
    from: sales
    filters: [year, large]
    by: {{day: date(sold_at)}}
    measures: {{total: sum(amount)}}
reports:
  daily: {{from: days, series: {{time: day, code: takings, value: total}}}}
metrics:
  doubled: FX * 2
  converted: takings * doubled
"""
# A long campaign goes round again, since rows in the future are held back. A prime, so that no day comes twice.
_SPAN = 997


def write_day(folder, number, seed=0, apart=20):
    """Days lie apart so that they fall in several partitions. Another seed corrects the day."""
    day, chance = date(2024, 1, 1) + timedelta(days=apart * number % _SPAN), random.Random(f"{number} {seed}")
    sales = [f"s{number}-{n},{day} 10:{n:02}:00,{chance.randrange(100, 9000) / 100:.2f}" for n in range(20)]
    files = {"sales": ["id,sold_at,amount", *sales], "rates": ["date,FX", f"{day},{chance.randrange(2, 999)}.5"]}
    for name, lines in files.items():
        (folder / name).mkdir(parents=True, exist_ok=True)
        (folder / name / f"{number:04}.csv").write_text("\n".join(lines) + "\n")


def open_stall(site, days=3, shards=2):
    site.configure(PROJECT.format(shards=shards))
    for number in range(days):
        write_day(site.folder, number)
    return site.project()


def _rows(folder):
    for file in sorted(folder.glob("*.csv")):
        yield from csv.DictReader(file.read_text().splitlines())


def right_answers(folder):
    totals = defaultdict(Decimal)
    for row in _rows(folder / "sales"):
        if Decimal(row["amount"]) >= 20:
            totals[row["sold_at"][:10]] += Decimal(row["amount"])
    doubled = {row["date"]: float(row["FX"]) * 2 for row in _rows(folder / "rates")}
    return {"daily": dict(totals), "doubled": doubled, "converted": convert(totals, doubled)}


def convert(totals, doubled):
    return {day: round(float(total) * doubled[day], 4) for day, total in totals.items() if day in doubled}


def by_day(rows):
    return {str(row["obs_time"])[:10]: round(row["value"], 4) for row in rows}


def answers(project):
    def series(name):
        return by_day(project.read_arrow(name).to_pylist())

    daily = {str(row["day"]): row["total"] for row in project.read_arrow("daily").to_pylist()}
    return {"daily": daily, "doubled": series("doubled"), "converted": series("converted")}


def assert_right(site):
    assert answers(site.project()) == right_answers(site.folder)
