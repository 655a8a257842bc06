"""A format from outside the package: a first line of `TOY`, then `name=value` pairs, a row to each line."""

import pyarrow as pa

from tradex.readers.formats.base import Batch, Format
from tradex.readers.formats.registry import FORMATS


class Pairs(Format):
    def __init__(self, file):
        super().__init__(file)
        lines = file.text.whole().decode().splitlines()[1:]
        self._rows = [dict(pair.split("=") for pair in line.split()) for line in lines]
        self.names = list({name: None for row in self._rows for name in row})

    @staticmethod
    def recognises(file):
        return file.content.start.startswith(b"TOY\n")

    def describe(self):
        return "toy pairs"

    def batches(self):
        yield Batch(
            [pa.array([row.get(name) for row in self._rows], pa.string()) for name in self.names], len(self._rows)
        )


FORMATS.register("toy", Pairs, first=True)
