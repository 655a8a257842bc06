"""Functions over the last n observations. Each returns the values for the end of its input."""

import numpy as np

from tradex.expressions.calendars import Floats

_CUMULATIVE: dict[str, np.ufunc] = {
    "cumsum": np.add,
    "cumprod": np.multiply,
    "cummax": np.maximum,
    "cummin": np.minimum,
}


def accumulate(function: str, values: Floats) -> Floats:
    return _CUMULATIVE[function].accumulate(values) + 0.0


def apply_window(function: str, values: Floats, size: int) -> Floats:
    if function == "ema":
        return _ema(values, size)
    if function == "zscore":
        return _zscore(values, size)
    if len(values) < size:
        return values[:0]
    if function == "shift":
        return values[: len(values) - size]
    if function == "rolling_std":
        return np.sqrt(_comoments(values, values, size) / (size - 1))
    operation = {"rolling_max": np.maximum, "rolling_min": np.minimum}.get(function, np.add)
    blocks = _in_blocks(values, size)
    totals = _slide(operation, blocks[:-1], blocks[1:])[: len(values) - size + 1]
    return totals / size if function == "sma" else totals


def correlate(left: Floats, right: Floats, size: int) -> Floats:
    if len(left) < size:
        return left[:0]
    spread = np.sqrt(_comoments(left, left, size)) * np.sqrt(_comoments(right, right, size))
    return np.where(spread > 0, np.clip(_comoments(left, right, size) / spread, -1, 1), np.nan)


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


def _centred(values: Floats, size: int) -> tuple[Floats, Floats, Floats]:
    """Each block's last value, and the block and the next as measured from it.

    That value is in all of the block's windows, so squares stay small.
    """
    blocks = _in_blocks(values, size)
    centres = blocks[:-1, -1:]
    return centres, blocks[:-1] - centres, blocks[1:] - centres


def _comoments(left: Floats, right: Floats, size: int) -> Floats:
    """For each window, the sum of the products of the two sides' distances from their means."""
    (_, ends, starts), (_, other_ends, other_starts) = _centred(left, size), _centred(right, size)
    products = _slide(np.add, ends * other_ends, starts * other_starts)
    sums = _slide(np.add, ends, starts) * _slide(np.add, other_ends, other_starts)
    return (products - sums / size)[: len(left) - size + 1]


def _zscore(values: Floats, size: int) -> Floats:
    count = len(values) - size
    if count <= 0:
        return values[:0]
    centres, ends, starts = _centred(values, size)
    means = _slide(np.add, ends, starts)[:count] / size
    deviations = np.sqrt(_comoments(values, values, size)[:count] / (size - 1))
    return (values[size:] - np.repeat(centres, size)[:count] - means) / deviations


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
