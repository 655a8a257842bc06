"""Keeping erased rows out of a new delivery, before it is loaded and before a manifest names its copy."""

import tempfile
from pathlib import Path

import pyarrow as pa

from tradex.bronze import standins
from tradex.bronze.arrivals import Arrivals
from tradex.bronze.erasures import Erasures
from tradex.bronze.runs import BronzeFile
from tradex.plurals import counted
from tradex.silver.replay import Replay
from tradex.silver.tables.redaction import Finder
from tradex.store.base import Store


def sift(store: Store, replay: Replay, arrivals: Arrivals, known: pa.Schema, erasures: Erasures, folder: Path) -> None:
    """Give each file that has erased rows the key of what is left of it. It keeps its hash, to be known by."""

    def rest_of(file: BronzeFile) -> tuple[BronzeFile, int]:
        with tempfile.TemporaryDirectory(dir=folder) as own:
            finder = Finder(store, replay, known, erasures, Path(own))
            if file.is_empty or not len((found := finder.find(replay.runs[-1], file)).rows):
                return file, 0
            found.write_rest(rest := Path(own, "rest"))
            store.put_file(key := standins.erased_key(file.key), rest)
        return file.replace(key=key), len(found.rows)

    sifted = [rest_of(file) for file in arrivals.to_load]
    arrivals.to_load[:] = [file for file, _ in sifted]
    if total := sum(rows for _, rows in sifted):
        arrivals.notes.append(f"{counted(total, 'erased row')} left out")
    # A correction may have these loaded after all.
    if any(file.corrects for file in arrivals.to_load):
        arrivals.twins = {path: (rest_of(file)[0], twin) for path, (file, twin) in arrivals.twins.items()}
