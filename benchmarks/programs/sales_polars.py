"""CSV to Parquet to the five reports, in Polars: sales_polars DATA OUTPUT"""

import sys
from datetime import datetime, time
from pathlib import Path
from typing import Any

import polars as pl

MONEY = pl.Decimal(18, 2)
# For each table: its files, the types that are not inferred, and its column of times.
SOURCES: dict[str, tuple[str, dict[str, Any], str | None]] = {
    "transactions": (
        "transactions/*.csv",
        {"final_amount": MONEY, "user_id": pl.Float64, "voucher_id": pl.Float64},
        "created_at",
    ),
    "items": ("transaction_items/*.csv", {"subtotal": MONEY}, "created_at"),
    "stores": ("stores.csv", {}, None),
    "menu_items": ("menu_items.csv", {}, None),
    "users": ("users*.csv", {"birthdate": pl.Date}, "registered_at"),
}


def reports(
    transactions: pl.LazyFrame,
    items: pl.LazyFrame,
    stores: pl.LazyFrame,
    menu_items: pl.LazyFrame,
    users: pl.LazyFrame,
) -> dict[str, pl.LazyFrame]:
    created = pl.col("created_at")
    years = created.is_between(datetime(2024, 1, 1), datetime(2026, 1, 1), closed="left")
    in_hours = transactions.filter(years, created.dt.time().is_between(time(6), time(23)))
    products = (
        items.filter(years)
        .group_by("item_id", month=created.dt.truncate("1mo"))
        .agg(pl.sum("quantity", "subtotal"))
        .join(menu_items, on="item_id", how="left")
        .collect(engine="streaming")
        .lazy()
    )

    def best_item(measure: str) -> pl.LazyFrame:
        ranked = products.sort(measure, "item_id", descending=[True, False]).unique("month", keep="first")
        return ranked.select(pl.col("month").dt.strftime("%Y-%m"), "item_name", measure)

    return {
        "large_sales": in_hours.filter(pl.col("final_amount") >= 75).select("transaction_id", "final_amount"),
        "best_sellers": best_item("quantity"),
        "top_earners": best_item("subtotal"),
        "store_tpv": in_hours.group_by("store_id", year=created.dt.year(), half=(created.dt.month() + 5) // 6)
        .agg(pl.sum("final_amount"))
        .join(stores, on="store_id", how="left")
        .select(pl.format("{}-H{}", "year", "half"), "store_name", "final_amount"),
        "top_customers": transactions.filter(years, pl.col("user_id").is_not_null())
        .group_by("store_id", pl.col("user_id").cast(pl.Int64))
        .len()
        .group_by("store_id")
        .agg(pl.col("user_id", "len").top_k_by(["len", "user_id"], 3, reverse=[False, True]))
        .explode("user_id", "len")
        .join(stores, on="store_id", how="left")
        .join(users, on="user_id", how="left")
        .select("store_name", "birthdate", "len"),
    }


def main(data: str, output: str) -> None:
    Path(output).mkdir(parents=True, exist_ok=True)
    for name, (pattern, types, times) in SOURCES.items():
        rows = pl.scan_csv(f"{data}/{pattern}", schema_overrides=types)
        # A stated format is several times quicker than the CSV reader's own guess, and LZ4 than the default.
        if times:
            rows = rows.with_columns(pl.col(times).str.to_datetime("%Y-%m-%d %H:%M:%S", time_unit="us", cache=False))
        rows.sink_parquet(f"{output}/{name}.parquet", compression="lz4")
    tables = {name: pl.scan_parquet(f"{output}/{name}.parquet") for name in SOURCES}
    for name, report in reports(**tables).items():
        report.sink_parquet(f"{output}/{name}.parquet")


if __name__ == "__main__":
    main(*sys.argv[1:])
