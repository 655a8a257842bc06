"""Load series, add a day and read three, inside one process: series_stores STORE FOLDER DAYS

Prints each step's time and what was read, as JSON. Each store gets its input in the form it likes best,
made outside the timing, and first does all three steps on a few rows so that no import is timed.
"""

import json
import os
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

SERIES = 200
CODES = [f"S{number:03}" for number in range(SERIES)]
READ = CODES[7::80]
LAST_DAY = np.datetime64("2025-06-30")


class Store:
    def prepare(self, rows: pa.Table) -> Any:
        return rows.combine_chunks()

    def load(self, rows: Any) -> None:
        raise NotImplementedError

    def add(self, rows: Any) -> None:
        self.load(rows)

    def read(self) -> list[Any]:
        """Frames or tables with a `value` column."""
        raise NotImplementedError


class Tradex(Store):
    def __init__(self, folder: Path) -> None:
        from tradex import Project

        (folder / "tradex.yaml").write_text(
            "project: series\ndatasets:\n  rates: {kind: series, time: day, code: code, value: value}\n"
        )
        self.project = Project(folder)

    def load(self, rows: pa.Table) -> None:
        self.project.write("rates", rows)

    def read(self) -> list[Any]:
        return [self.project.read_arrow(READ)]


class Delta(Store):
    """Like TradeX, it stores a day that is sent twice only once."""

    def __init__(self, folder: Path) -> None:
        import deltalake

        self.deltalake, self.path = deltalake, str(folder)

    def load(self, rows: pa.Table) -> None:
        self.deltalake.write_deltalake(self.path, rows, mode="append")

    def add(self, rows: pa.Table) -> None:
        same_key = "old.day = new.day AND old.code = new.code"
        merge = self.deltalake.DeltaTable(self.path).merge(rows, same_key, "new", "old")
        merge.when_not_matched_insert_all().execute()

    def read(self) -> list[Any]:
        return [self.deltalake.DeltaTable(self.path).to_pyarrow_table(filters=[("code", "in", READ)])]


class DeltaAppend(Delta):
    """It checks no key."""

    def add(self, rows: pa.Table) -> None:
        self.load(rows)


class Arctic(Store):
    def __init__(self, folder: Path) -> None:
        import arcticdb

        self.payload = arcticdb.WritePayload
        self.library = arcticdb.Arctic(f"lmdb://{folder}").create_library("rates")

    def prepare(self, rows: pa.Table) -> Any:
        frame = rows.to_pandas(date_as_object=False).astype({"day": "datetime64[ns]"}).set_index("day")
        return [self.payload(code, part[["value"]]) for code, part in frame.groupby("code")]

    def load(self, rows: Any) -> None:
        self.library.write_batch(rows)

    def add(self, rows: Any) -> None:
        self.library.append_batch(rows)

    def read(self) -> list[Any]:
        return [item.data for item in self.library.read_batch(READ)]


class Files(Store):
    """The floor of a store that keeps its input, has a file for each year, and flushes. It checks nothing."""

    def __init__(self, folder: Path) -> None:
        import pyarrow.parquet

        self.parquet, self.folder, self.writes = pyarrow.parquet, folder, 0
        self.years: dict[int, Path] = {}

    def load(self, rows: pa.Table) -> None:
        self.writes += 1
        with pa.ipc.new_file(raw := self.folder / f"{self.writes}.arrow", rows.schema) as writer:
            writer.write_table(rows)
        years = pc.year(rows["day"])
        with ThreadPoolExecutor(os.cpu_count()) as pool:
            written = list(pool.map(partial(self._write_year, rows, years), years.unique().to_pylist()))
        (pointer := self.folder / "next").write_text(str(self.years))
        for path in (raw, *written, pointer, self.folder):
            _flush(path)
        pointer.replace(self.folder / "current")
        _flush(self.folder)

    def _write_year(self, rows: pa.Table, years: pa.ChunkedArray, year: int) -> Path:
        earlier = [self.parquet.read_table(self.years[year])] if year in self.years else []
        self.years[year] = path = self.folder / f"{self.writes}-{year}.parquet"
        table = pa.concat_tables([*earlier, rows.filter(pc.equal(years, year))])
        self.parquet.write_table(table, path, compression="none", use_dictionary=["code"], write_statistics=False)
        return path

    def read(self) -> list[Any]:
        return [self.parquet.read_table(list(self.years.values()), filters=[("code", "in", READ)])]


def _flush(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    os.fsync(descriptor)
    os.close(descriptor)


STORES: dict[str, Callable[[Path], Store]] = {
    "tradex": Tradex,
    "delta": Delta,
    "delta-append": DeltaAppend,
    "arctic": Arctic,
    "files": Files,
}


def random_walks(days: int) -> pa.Table:
    values = 100 + np.random.default_rng(0).normal(0, 0.3, (SERIES, days)).cumsum(axis=1)
    return pa.table(
        {
            "day": np.tile(LAST_DAY - np.arange(days)[::-1], SERIES),
            "code": pa.array(CODES).take(np.repeat(np.arange(SERIES), days)),
            "value": values.round(4).ravel(),
        }
    )


def exercise(name: str, folder: Path, days: int) -> dict[str, Any]:
    folder.mkdir(parents=True)
    store, rows = STORES[name](folder), random_walks(days + 1)
    is_last = pc.field("day") == LAST_DAY.item()
    history, last_day = store.prepare(rows.filter(~is_last)), store.prepare(rows.filter(is_last))
    result: dict[str, Any] = {}

    def timed(step: str, action: Callable[[], Any]) -> Any:
        wall, cpu = time.perf_counter(), time.process_time()
        returned = action()
        result[step] = {"wall": time.perf_counter() - wall, "cpu": time.process_time() - cpu}
        return returned

    timed("load", lambda: store.load(history))
    timed("day", lambda: store.add(last_day))
    values = np.concatenate([part["value"].to_numpy() for part in timed("read", store.read)]).astype(float)
    return result | {"answer": [len(values), values.sum()]}


if __name__ == "__main__":
    store_name, root, day_count = sys.argv[1:]
    exercise(store_name, Path(root, "warm-up"), 3)
    print(json.dumps(exercise(store_name, Path(root, "timed"), int(day_count))), flush=True)
    # delta-rs sometimes aborts while Python shuts down.
    os._exit(0)
