"""Three SQL models over the sales files, by a peer: models_peers PEER DATA FOLDER [DAY]

`dbt` and `sqlmesh` load the files into a DuckDB file, or with DAY only that day's, and run hand-written incremental
models. `duckdb` converts the files to Parquet and runs the queries whole, and `queries` does only the latter.
Each leaves its answers in FOLDER as Parquet files.
"""

import os
import sys
from datetime import date, datetime, timedelta
from pathlib import Path

import duckdb

# {0} is for a condition on the time.
QUERIES = {
    "daily": """
        SELECT created_at::DATE AS day, store_id, count(*) AS sales, sum(final_amount) AS total
        FROM transactions WHERE {0} GROUP BY ALL""",
    "all_time": "SELECT store_id, count(*) AS sales, sum(final_amount) AS total FROM transactions GROUP BY ALL",
    "products": """
        SELECT created_at::DATE AS day, store_id, item_id, sum(quantity)::BIGINT AS units, sum(subtotal) AS total
        FROM transaction_items JOIN transactions USING (transaction_id, created_at) WHERE {0} GROUP BY ALL""",
}
# By hand, the all-time total is taken from the daily one.
ALL_TIME = "SELECT store_id, sum(sales)::BIGINT AS sales, sum(total) AS total FROM {0} GROUP BY ALL"


def load(database: duckdb.DuckDBPyConnection, data: str, day: str, statement: str) -> None:
    from sales_duckdb import COLUMNS

    for table, columns in COLUMNS.items():
        rows = f"FROM read_csv('{data}/{table}/*{day}.csv', auto_detect = false, header = true, columns = {columns})"
        database.execute(statement.format(table=table, rows=rows))


def whole(data: str | None, folder: Path) -> None:
    database = duckdb.connect(config={"temp_directory": f"{folder}/spill"})
    if data:
        load(database, data, "", f"COPY ({{rows}}) TO '{folder}/{{table}}.parquet'")
    for table in ("transactions", "transaction_items"):
        database.execute(f"CREATE VIEW {table} AS FROM '{folder}/{table}.parquet'")
    for name, query in QUERIES.items():
        database.execute(f"COPY ({query.format('true')}) TO '{folder}/{name}.parquet'")


def dbt(folder: Path, day: date | None) -> str:
    os.environ["DO_NOT_TRACK"] = "1"
    from dbt.cli.main import dbtRunner

    if not day:
        project = "name: shop\nprofile: shop\nflags: {send_anonymous_usage_stats: false}\n"
        (folder / "dbt_project.yml").write_text(project)
        output = f"{{type: duckdb, path: '{folder}/shop.duckdb', threads: 2}}"
        (folder / "profiles.yml").write_text(f"shop: {{target: bench, outputs: {{bench: {output}}}}}\n")
        settings = "{{ config(materialized='incremental', incremental_strategy='delete+insert', unique_key='day') }}"
        newer = "{% if is_incremental() %} created_at >= (SELECT max(day) FROM {{ this }}) {% else %} true {% endif %}"
        for name in ("daily", "products"):
            (folder / f"models/{name}.sql").write_text(settings + QUERIES[name].format(newer))
        all_time = "{{ config(materialized='table') }}" + ALL_TIME.format("{{ ref('daily') }}")
        (folder / "models/all_time.sql").write_text(all_time)
    result = dbtRunner().invoke(["run", "--quiet", "--project-dir", str(folder), "--profiles-dir", str(folder)])
    if not result.success:
        sys.exit(f"dbt failed: {result.exception or result.result}")
    return "main"


def sqlmesh(folder: Path, day: date | None) -> str:
    os.environ["SQLMESH__DISABLE_ANONYMIZED_ANALYTICS"] = "true"
    from sqlmesh import Context

    if not day:
        (folder / "config.yaml").write_text(
            f"gateways: {{bench: {{connection: {{type: duckdb, database: '{folder}/shop.duckdb'}}}}}}\n"
            "model_defaults: {dialect: duckdb, start: '2023-07-01'}\ndisable_anonymized_analytics: true\n"
        )
        for name in ("daily", "products"):
            query = QUERIES[name].format("created_at BETWEEN @start_ts AND @end_ts")
            query = query.replace("FROM trans", "FROM main.trans").replace("JOIN trans", "JOIN main.trans")
            model = f"MODEL (name marts.{name}, kind INCREMENTAL_BY_TIME_RANGE (time_column day));"
            (folder / f"models/{name}.sql").write_text(model + query)
        all_time = "MODEL (name marts.all_time, kind FULL);" + ALL_TIME.format("marts.daily")
        (folder / "models/all_time.sql").write_text(all_time)
    context = Context(paths=folder)
    if day:
        context.run(execution_time=day + timedelta(1), skip_janitor=True)
    else:
        context.plan(execution_time="2025-07-01", auto_apply=True, no_prompts=True)
    context.close()
    return "marts"


def main(peer: str, data: str, output: str, day: str = "") -> None:
    (folder := Path(output)).joinpath("models").mkdir(parents=True, exist_ok=True)
    if peer in ("duckdb", "queries"):
        whole(data if peer == "duckdb" else None, folder)
        return
    with duckdb.connect(folder / "shop.duckdb") as database:
        load(database, data, day, "INSERT INTO {table} {rows}" if day else "CREATE TABLE {table} AS {rows}")
    schema = {"dbt": dbt, "sqlmesh": sqlmesh}[peer](folder, datetime.strptime(day, "%Y%m%d").date() if day else None)
    with duckdb.connect(folder / "shop.duckdb") as database:
        for name in QUERIES:
            database.execute(f"COPY {schema}.{name} TO '{folder}/{name}.parquet'")


if __name__ == "__main__":
    main(*sys.argv[1:])
