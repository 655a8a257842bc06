"""A feed of changed orders, with a query, a Python step and an export on top, and the right answers of each."""

import csv
import random
from collections import Counter
from datetime import date, timedelta

import yaml

NAMES = ("orders", "order_days", "spenders")
_STEP = """
import pyarrow as pa

def spenders(orders: pa.Table):
    return orders.group_by("customer").aggregate([("cents", "sum")]).sort_by("customer")
"""


def add_to(folder):
    project = yaml.safe_load((folder / "tradex.yaml").read_text())
    project["datasets"]["orders"] = {
        "source": {"files": "orders/*.csv"},
        "event_time": "day",
        "load": "upsert",
        "key": ["id"],
        "newest_by": "change",
        "delete_when": "cents < 0",
        "max_loss": "100%",
    }
    project["reports"]["order_days"] = {"sql": "SELECT day, sum(cents)::BIGINT AS cents FROM orders GROUP BY day"}
    project["reports"]["spenders"] = {"python": "step.py:spenders", "inputs": ["orders"]}
    project["exports"] = {"files": {"to": f"{folder}/out/", "of": ["order_days"], "format": "csv"}}
    (folder / "tradex.yaml").write_text(yaml.safe_dump(project))
    (folder / "step.py").write_text(_STEP)
    (folder / "orders").mkdir()


def customer(number):
    return f"customer-{number}@example.com"


def write_changes(folder, number):
    """New orders, and changes that move, revise or delete earlier ones. Some are older than what is stored."""
    chance, lines = random.Random(number), ["id,customer,day,cents,change"]
    for order in chance.sample(range(30 + 2 * number), 30):
        day, cents = date(2024, 1, 1) + timedelta(chance.randrange(90)), chance.randrange(-100, 900)
        change = (number - chance.randrange(3)) * 10_000 + number
        lines.append(f"{order},{customer(order // 3)},{day},{cents},{change}")
    (folder / "orders" / f"{number:04}.csv").write_text("\n".join(lines) + "\n")


def right_answers(folder, erased):
    changes = [row for file in folder.glob("orders/*.csv") for row in csv.DictReader(file.read_text().splitlines())]
    newest = {row["id"]: row for row in sorted(changes, key=lambda row: int(row["change"]))}
    rows = [row for row in newest.values() if int(row["cents"]) >= 0 and row["customer"] not in erased]
    return {
        name: _totals((row[by], row["cents"]) for row in rows)
        for name, by in zip(NAMES, ("id", "day", "customer"), strict=True)
    }


def answers(project):
    columns = ("id", "cents"), ("day", "cents"), ("customer", "cents_sum")
    tables = (project.read_arrow(name).select(pair) for name, pair in zip(NAMES, columns, strict=True))
    return {name: _totals(map(dict.values, table.to_pylist())) for name, table in zip(NAMES, tables, strict=True)}


def exported(folder):
    return _totals(list(csv.reader((folder / "out" / "order_days.csv").read_text().splitlines()))[1:])


def _totals(pairs):
    totals = Counter()
    for key, cents in pairs:
        totals[str(key)] += int(cents)
    return dict(totals)
