"""The five sales reports: their project file, and their right answers by DuckDB."""

from collections.abc import Iterable
from importlib.resources import files
from pathlib import Path

import duckdb
import pyarrow as pa
import yaml

from tradex.demo.sales import write_sales

REPORTS = ("large_sales", "best_sellers", "top_earners", "store_tpv", "top_customers")

_BEST_ITEM = """
    SELECT year_month, item_name, total
    FROM (SELECT strftime(created_at, '%Y-%m') AS year_month, item_id, sum({}) AS total
          FROM items WHERE year(created_at) IN (2024, 2025) GROUP BY ALL)
    LEFT JOIN menu_items USING (item_id)
    QUALIFY row_number() OVER (PARTITION BY year_month ORDER BY total DESC, item_id) = 1"""
_OPEN = "year(created_at) IN (2024, 2025) AND created_at::TIME BETWEEN '06:00' AND '23:00'"
_QUERIES = {
    "large_sales": f"SELECT transaction_id, final_amount FROM sales WHERE {_OPEN} AND final_amount >= 75",
    "best_sellers": _BEST_ITEM.format("quantity"),
    "top_earners": _BEST_ITEM.format("subtotal"),
    "store_tpv": f"""
        SELECT year_half, store_name, tpv
        FROM (SELECT year(created_at) || if(month(created_at) <= 6, '-H1', '-H2') AS year_half, store_id,
                     sum(final_amount) AS tpv
              FROM sales WHERE {_OPEN} GROUP BY ALL)
        LEFT JOIN stores USING (store_id)""",
    "top_customers": """
        SELECT store_name, birthdate, purchases
        FROM (SELECT store_id, user_id, count(*) AS purchases
              FROM sales WHERE year(created_at) IN (2024, 2025) AND user_id IS NOT NULL GROUP BY ALL)
        LEFT JOIN stores USING (store_id) LEFT JOIN users USING (user_id)
        QUALIFY row_number() OVER (PARTITION BY store_id ORDER BY purchases DESC, user_id) <= 3""",
}
_TABLES = {
    "sales": (
        "transactions/*.csv",
        """DISTINCT transaction_id, store_id::INT AS store_id, user_id::DOUBLE::BIGINT AS user_id,
           final_amount::DECIMAL(18, 2) AS final_amount, created_at::TIMESTAMP AS created_at""",
    ),
    "items": (
        "transaction_items/*.csv",
        """item_id::INT AS item_id, quantity::INT AS quantity, subtotal::DECIMAL(18, 2) AS subtotal,
           created_at::TIMESTAMP AS created_at""",
    ),
    "stores": ("stores.csv", "store_id::INT AS store_id, store_name"),
    "menu_items": ("menu_items.csv", "item_id::INT AS item_id, item_name"),
    "users": ("users*.csv", "DISTINCT user_id::BIGINT AS user_id, birthdate::DATE AS birthdate"),
}


def project_text(shards: int = 2) -> str:
    """The demo's project file, cut down to the five reports and what they read."""
    project = yaml.safe_load(files("tradex.demo").joinpath("tradex.yaml").read_text())
    del project["datasets"]["catering"], project["datasets"]["price_index"]
    del project["aggregators"]["days"], project["metrics"]
    project["reports"] = {name: project["reports"][name] for name in REPORTS}
    project["shards"] = shards
    return yaml.safe_dump(project, sort_keys=False, width=200)


def write_some_months(folder: Path, transactions: int, seed: int = 0) -> None:
    """A third of the history. Each file costs time, and these cross every year and half that a report tells apart."""
    write_sales(folder, transactions, seed=seed)
    for file in folder.glob("data/transaction*/*.csv"):
        if not file.stem.endswith(("202312", "202401", "202403", "202405", "202407", "202412", "202501", "202506")):
            file.unlink()
    first, *others = sorted(folder.glob("data/users_*.csv"))
    with first.open("a") as users:
        for file in others[:-1]:
            users.write(file.read_text().partition("\n")[2])
            file.unlink()


def expected_reports(folder: Path) -> dict[str, list[tuple]]:
    """Each report's sorted rows, from the CSV files now under `folder/data`. A re-sent sale counts once."""
    with duckdb.connect() as database:
        for name, (pattern, columns) in _TABLES.items():
            paths = sorted((folder / "data").glob(pattern))
            # Stating the columns spares DuckDB from sniffing each file, which takes longer than the run under test.
            (header,) = {path.read_text().partition("\n")[0] for path in paths}
            texts = dict.fromkeys(header.split(","), "VARCHAR")
            source = f"read_csv({list(map(str, paths))}, header = true, auto_detect = false, columns = {texts})"
            database.execute(f"CREATE TABLE {name} AS SELECT {columns} FROM {source}")
        return {name: _sorted(database.execute(query).fetchall()) for name, query in _QUERIES.items()}


def sorted_rows(table: pa.Table) -> list[tuple]:
    """A report's rows in the form of `expected_reports`."""
    return _sorted(zip(*(column.to_pylist() for column in table.columns), strict=True))


def _sorted(rows: Iterable[tuple]) -> list[tuple]:
    return sorted(rows, key=lambda row: [(value is None, value) for value in row])
