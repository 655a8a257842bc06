"""dlt loads the table `orders` into DuckDB: FOLDER URL BACKEND DISPOSITION. Prints its count and sums."""

import json
import os
import sys

folder, url, backend, disposition = sys.argv[1:]
os.environ |= {"RUNTIME__DLTHUB_TELEMETRY": "false", "DLT_DATA_DIR": folder, "RUNTIME__LOG_LEVEL": "ERROR"}

import dlt  # noqa: E402
from dlt.sources.sql_database import sql_table  # noqa: E402

orders = sql_table(
    url.replace("postgresql:", "postgresql+psycopg2:"),
    table="orders",
    backend=backend,
    chunk_size=200_000,
    backend_kwargs={"conn": url} if backend == "connectorx" else {},
    incremental=dlt.sources.incremental("updated_at"),
    primary_key="id",
)
destination = dlt.destinations.duckdb(os.path.join(folder, "shop.duckdb"))  # noqa: PTH118
pipeline = dlt.pipeline("orders", pipelines_dir=folder, destination=destination, dataset_name="copy")
pipeline.run(orders, write_disposition=disposition, loader_file_format="parquet")
with pipeline.sql_client() as client:
    [row] = client.execute_sql("SELECT count(*), sum(quantity), sum(total * 100) FROM orders")
print(json.dumps(list(map(int, row))))
