"""The floor of keeping the data: copy each CSV file, parse it, write Parquet and flush: sales_storing DATA OUTPUT

It checks nothing, keeps no ledger and makes no report.
"""

import os
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet

# Twice the cores, so that they are busy while a thread waits for the disk.
THREADS = 2 * (os.cpu_count() or 1)


def store(source: Path, output: Path) -> pa.Table:
    copy = shutil.copyfile(source, output / source.name)
    table = pyarrow.csv.read_csv(copy, pyarrow.csv.ReadOptions(use_threads=False))
    floats = [column.name for column in table.schema if pa.types.is_floating(column.type)]
    whole = [
        column.name for column in table.schema if pa.types.is_integer(column.type) or pa.types.is_temporal(column.type)
    ]
    pyarrow.parquet.write_table(
        table,
        written := copy.with_suffix(".parquet"),
        compression="none",
        use_dictionary=floats,
        column_encoding=dict.fromkeys(whole, "DELTA_BINARY_PACKED"),
        write_statistics=False,
    )
    for path in (copy, written):
        with path.open("rb") as file:
            os.fsync(file.fileno())
    return table


if __name__ == "__main__":
    data, folder = map(Path, sys.argv[1:])
    folder.mkdir()
    with ThreadPoolExecutor(THREADS) as pool:
        list(pool.map(lambda path: store(path, folder).num_rows, data.rglob("*.csv")))
