"""The floor of the whole first load: sales_arrow DATA OUTPUT

It keeps each file as sales_storing does, hashes it, and makes the five reports while the rows are still in memory.
It is written for these files alone, holds money as floats, checks nothing and keeps no ledger.
"""

import hashlib
import os
import sys
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime, time
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet
import xxhash
from sales_storing import THREADS, store

from tradex.cli.process import tune_process

Tables = dict[str, pa.Table]


class WithoutPandas:
    """Arrow would import pandas to convert the first Python value, which the floor should not pay for."""

    def find_spec(self, name: str, *_: object) -> None:
        if name == "pandas":
            raise ImportError(name)


def summed(rows: pa.Table, keys: list[str]) -> pa.Table:
    measures = [name for name in rows.column_names if name not in keys]
    sums = rows.group_by(keys, use_threads=False).aggregate([(name, "sum") for name in measures])
    return sums.rename_columns([*keys, *measures])


def in_years(rows: pa.Table, columns: list[str]) -> pa.Table:
    at = rows["created_at"]
    first, last = pc.min_max(at).as_py().values()
    rows = rows.select(["created_at", *columns])
    if first >= datetime(2024, 1, 1) and last < datetime(2026, 1, 1):
        return rows
    return rows.filter(pc.and_(pc.greater_equal(at, datetime(2024, 1, 1)), pc.less(at, datetime(2026, 1, 1))))


def by_month(rows: pa.Table, key: str, measures: list[str]) -> pa.Table:
    month = pc.floor_temporal(rows["created_at"], unit="month")
    return summed(rows.select([key, *measures]).append_column("month", month), ["month", key])


def of_transactions(rows: pa.Table) -> Tables:
    rows = in_years(rows, ["transaction_id", "store_id", "user_id", "final_amount"])
    clock = rows["created_at"].cast(pa.time32("s"))
    is_open = pc.and_(pc.greater_equal(clock, time(6)), pc.less_equal(clock, time(23)))
    is_large = pc.and_(is_open, pc.greater_equal(rows["final_amount"], 75))
    in_hours = rows.select(["created_at", "store_id", "final_amount"]).filter(is_open)
    return {
        "large": rows.select(["transaction_id", "final_amount"]).filter(is_large),
        "takings": by_month(in_hours, "store_id", ["final_amount"]),
        "visits": rows.select(["store_id", "user_id"]).drop_null(),
    }


def take_in(source: Path, output: Path) -> Tables:
    rows = store(source, output)
    with (output / source.name).open("rb") as copy:
        hashlib.file_digest(copy, xxhash.xxh3_128)
    if source.parent.name == "transactions":
        return of_transactions(rows)
    if source.parent.name == "transaction_items":
        measures = ["quantity", "subtotal"]
        return {"products": by_month(in_years(rows, ["item_id", *measures]), "item_id", measures)}
    return {"users" if source.name.startswith("users") else source.stem: rows}


def best(rows: pa.Table, within: str, measure: str, tie: str, count: int) -> pa.Table:
    ranked = rows.sort_by([(within, "ascending"), (measure, "descending"), (tie, "ascending")])
    groups = ranked[within].to_numpy()
    return ranked.filter(np.arange(len(groups)) - np.searchsorted(groups, groups) < count)


def look_up(rows: pa.Table, lookup: pa.Table, key: str, column: str) -> pa.ChunkedArray:
    wanted = lookup.select([key, column]).filter(pc.is_in(lookup[key], rows[key]))
    return wanted[column].take(pc.index_in(rows[key], wanted[key]))


def top_customers(visits: pa.Table) -> pa.Table:
    stores, users = (visits[name].to_numpy().astype(np.int64) for name in ("store_id", "user_id"))
    pairs, counts = np.unique(stores << 32 | users, return_counts=True)
    stores, users = pairs >> 32, pairs & 0xFFFFFFFF
    leads = np.zeros(len(pairs), bool)
    for store_id in np.unique(stores):
        own = slice(*np.searchsorted(stores, [store_id, store_id + 1]))
        leads[own] = counts[own] >= np.sort(counts[own])[-3:][0]
    leaders = pa.table({"store_id": stores[leads], "user_id": users[leads], "visits": counts[leads]})
    return best(leaders, "store_id", "visits", "user_id", 3)


def reports(tables: Tables) -> dict[str, list[pa.ChunkedArray]]:
    products = summed(tables["products"], ["month", "item_id"])

    def best_item(measure: str) -> list[pa.ChunkedArray]:
        rows = best(products, "month", measure, "item_id", 1)
        names = look_up(rows, tables["menu_items"], "item_id", "item_name")
        return [pc.strftime(rows["month"], "%Y-%m"), names, rows[measure]]

    def store_names(rows: pa.Table) -> pa.ChunkedArray:
        return look_up(rows, tables["stores"], "store_id", "store_name")

    halves = pa.array(f"{month.year}-H{(month.month + 5) // 6}" for month in tables["takings"]["month"].to_pylist())
    takings = summed(tables["takings"].drop_columns("month").append_column("half", halves), ["half", "store_id"])
    customers = top_customers(tables["visits"])
    birthdates = look_up(customers, tables["users"], "user_id", "birthdate")
    return {
        "large_sales": tables["large"].columns,
        "best_sellers": best_item("quantity"),
        "top_earners": best_item("subtotal"),
        "store_tpv": [takings["half"], store_names(takings), takings["final_amount"]],
        "top_customers": [store_names(customers), birthdates, customers["visits"]],
    }


def main(data: Path, output: Path) -> None:
    (kept := output / "kept").mkdir(parents=True)
    parts = defaultdict(list)
    with ThreadPoolExecutor(THREADS) as pool:
        for taken in pool.map(lambda path: take_in(path, kept), data.rglob("*.csv")):
            for name, part in taken.items():
                parts[name].append(part)
    tables = {name: pa.concat_tables(found, promote_options="permissive") for name, found in parts.items()}
    for name, columns in reports(tables).items():
        with (output / f"{name}.parquet").open("wb") as file:
            report = pa.table({str(place): column for place, column in enumerate(columns)})
            pyarrow.parquet.write_table(report, file, compression="none", use_dictionary=False)
            file.flush()
            os.fsync(file.fileno())


if __name__ == "__main__":
    sys.meta_path.insert(0, WithoutPandas())
    tune_process()
    main(*map(Path, sys.argv[1:]))
