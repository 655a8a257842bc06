"""Functions over the last n observations. Each returns the values for the end of its input."""

import numpy as np

from tradex.expressions.calendars import Floats


def apply_window(function: str, values: Floats, size: int) -> Floats:
    if function == "ema":
        return _ema(values, size)
    if function == "zscore":
        return _zscore(values, size)
    if len(values) < size:
        return values[:0]
    operation = {"rolling_max": np.maximum, "rolling_min": np.minimum}.get(function, np.add)
    blocks = _in_blocks(values, size)
    totals = _slide(operation, blocks[:-1], blocks[1:])[: len(values) - size + 1]
    return totals / size if function == "sma" else totals


def _in_blocks(values: Floats, size: int) -> Floats:
    blocks = np.zeros((len(values) // size + 1, size))
    blocks.ravel()[: len(values)] = values
    return blocks


def _slide(operation: np.ufunc, blocks: Floats, next_blocks: Floats) -> Floats:
    """Each window as the end of one block and the start of the next.

    Nothing is ever subtracted, so a window's result holds no trace of a value outside it.
    """
    windows = operation.accumulate(blocks[:, ::-1], axis=1)[:, ::-1]
    windows[:, 1:] = operation(windows[:, 1:], operation.accumulate(next_blocks[:, :-1], axis=1))
    return windows.ravel()


def _zscore(values: Floats, size: int) -> Floats:
    count = len(values) - size
    if count <= 0:
        return values[:0]
    blocks = _in_blocks(values, size)
    # A block's last value is in all its windows. Measured from it, squares stay small.
    centres = blocks[:-1, -1:]
    ends, starts = blocks[:-1] - centres, blocks[1:] - centres
    sums = _slide(np.add, ends, starts)[:count]
    squares = _slide(np.add, ends**2, starts**2)[:count]
    deviations = np.sqrt((squares - sums**2 / size) / (size - 1))
    return (values[size:] - np.repeat(centres, size)[:count] - sums / size) / deviations


def _ema(values: Floats, size: int) -> Floats:
    """The recurrence as a scan: each pass doubles how far back every value has looked."""
    weight = 2 / (size + 1)
    averages = values * weight
    averages[:1] = values[:1]
    reach = 1
    while reach < len(values) and (decay := (1 - weight) ** reach):
        averages[reach:] += decay * averages[:-reach]
        reach *= 2
    return averages
