"""Random metric formulas, each with its answer in plain pandas. It shares no code with TradeX.

    formula = random_formula(rng, ["A", "B"])
    inputs = {code: Known.up_to_last(random_history(rng)) for code in formula.codes}
    formula.text, formula.compute(inputs).values

Series are indexed by dates without a zone. Inputs should be positive, as `random_history` makes them.
"""

import math
import operator
import statistics
from collections.abc import Callable
from dataclasses import dataclass
from decimal import ROUND_HALF_UP, Decimal

import numpy as np
import pandas as pd

DAY = pd.Timedelta(days=1)
OPERATORS = {"+": operator.add, "-": operator.sub, "*": operator.mul, "/": operator.truediv}
TESTS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge, "==": operator.eq, "!=": operator.ne}
OPERATORS |= {**TESTS, "**": operator.pow, "and": np.logical_and, "or": np.logical_or}
WINDOWS = {"sma": statistics.fmean, "rolling_sum": math.fsum, "rolling_max": max, "rolling_min": min}
PERIODS = {"day": "D", "week": "W-SUN", "month": "M", "quarter": "Q", "year": "Y"}
METHODS = ["mean", "sum", "first", "last", "max", "min", "count"]


@dataclass(frozen=True)
class Known:
    """A series, and the last day up to which it is complete."""

    values: pd.Series
    watermark: pd.Timestamp

    @classmethod
    def up_to_last(cls, values):
        return cls(values, values.index.max())

    def having(self, values):
        values = values.astype(float)
        return Known(values[np.isfinite(values) & (values.index <= self.watermark)], self.watermark)


@dataclass(frozen=True)
class Formula:
    text: str
    codes: frozenset
    compute: Callable  # {code: Known} -> Known


def random_history(rng, start="2023-01-01", days=500):
    """Positive values on every day, on working days with gaps, or on the first of each month."""
    first = pd.Timestamp(start) + rng.choice([0, 0, 3, 20]) * DAY
    frequency = rng.choice(["D", "B", "B", "MS"])
    dates = pd.date_range(first, first + (days - rng.randrange(days // 8)) * DAY, freq=frequency)
    dates = pd.DatetimeIndex([date for date in dates if frequency != "B" or rng.random() > 0.1])
    return pd.Series([round(rng.uniform(1, 100), 4) for _ in dates], dates)


def random_formula(rng, codes, depth=3):
    """Divisors keep clear of zero, where the last digit of a float would decide the answer."""
    plain = series(rng.choice(list(codes)))
    if depth == 0:
        return plain

    def inner():
        return random_formula(rng, codes, rng.randrange(depth))

    def positive():
        return with_number(each("abs", inner()), "+", 1)

    def test():
        compared = with_number(
            series(rng.choice(list(codes))), rng.choice(list(TESTS)), rng.choice([20.00001, 60.00001])
        )
        return rng.choice([compared, negated(compared), arithmetic(compared, rng.choice(["and", "or"]), plain)])

    span = rng.choice([None, "1d", "10d", "2w", "1mo", "3mo", "1y"])
    choices = [
        lambda: arithmetic(inner(), rng.choice("+-*"), inner()),
        lambda: arithmetic(inner(), "/", positive()),
        lambda: with_number(inner(), rng.choice("+-*/"), rng.choice([2, 0.5, 100])),
        lambda: filled(inner(), rng.choice("+-*/"), positive(), rng.choice([None, "3d", "2w", "1mo"])),
        lambda: composite(rng.choice(["sum", "avg", "max", "min"]), [inner() for _ in range(rng.randint(2, 3))]),
        lambda: window(rng.choice([*WINDOWS, "ema"]), inner(), rng.randint(1, 9)),
        lambda: window("zscore", plain, rng.randint(3, 9)),
        lambda: lag(inner(), rng.choice([0, 1, 7, 45, "2w", "3mo"])),
        lambda: change("change", inner(), span),
        lambda: change("pct_change", positive(), span),
        lambda: resample(inner(), rng.choice(list(PERIODS)), rng.choice(METHODS)),
        lambda: each("log", positive()),
        lambda: rounded(inner(), rng.randint(0, 2)),
        lambda: with_number(positive(), "**", rng.choice([2, 0.5, -1])),
        lambda: each("sqrt", positive()),
        lambda: each("exp", each("log", positive())),
        lambda: where(test(), inner(), inner()),
        lambda: coalesce(plain, window("sma", inner(), 2)),
        lambda: along("shift", inner(), rng.randint(0, 3)),
        lambda: along(rng.choice(["cumsum", "cummax", "cummin"]), inner()),
        lambda: along("cumprod", with_number(positive(), "**", 0.001)),
        lambda: window("rolling_std", plain, rng.randint(2, 9)),
        lambda: correlation(series(next(iter(codes))), series(rng.choice(list(codes)[:2])), rng.randint(3, 9)),
        lambda: fill(inner(), rng.choice([0, 1.5]), rng.choice(["day", "weekday"])),
    ]
    return rng.choice(choices)()


def series(code):
    return Formula(f"`{code}`", frozenset([code]), lambda inputs: inputs[code].having(inputs[code].values))


def _of(text, operands, function):
    codes = frozenset().union(*(operand.codes for operand in operands))
    return Formula(text, codes, lambda inputs: function(*(operand.compute(inputs) for operand in operands)))


def _of_values(text, operand, function):
    return _of(text, [operand], lambda known: known.having(function(known.values)))


def _for_each_date(values, function):
    return pd.Series([function(date) for date in values.index], values.index, dtype=float)


def _last(values, date, oldest=None):
    place = values.index.searchsorted(date, side="right") - 1
    if place < 0 or (oldest is not None and values.index[place] < oldest):
        return math.nan
    return values.iloc[place]


def _before(date, span):
    unit = span.lstrip("0123456789")
    count = int(span.removesuffix(unit))
    if unit in ("d", "w"):
        return date - count * (7 if unit == "w" else 1) * DAY
    target = date - pd.DateOffset(months=count * (12 if unit == "y" else 1))
    return target + pd.offsets.MonthEnd(0) if date.is_month_end else target


def _on_shared_dates(text, operands, function):
    def compute(*sides):
        frame = pd.concat([side.values for side in sides], axis=1, join="inner", ignore_index=True)
        return min(sides, key=lambda side: side.watermark).having(function(frame.sort_index()))

    return _of(text, operands, compute)


def arithmetic(left, symbol, right):
    text = f"({left.text} {symbol} {right.text})"
    return _on_shared_dates(text, [left, right], lambda frame: OPERATORS[symbol](frame[0], frame[1]))


def composite(name, operands):
    text = f"{name}({', '.join(operand.text for operand in operands)})"
    return _on_shared_dates(text, operands, lambda frame: getattr(frame, name.replace("avg", "mean"))(axis=1))


def with_number(left, symbol, number):
    return _of_values(f"({left.text} {symbol} {number})", left, lambda values: OPERATORS[symbol](values, number))


def filled(left, symbol, right, limit):
    def compute(leader, filler):
        carried = _for_each_date(leader.values, lambda d: _last(filler.values, d, limit and _before(d, limit)))
        return leader.having(OPERATORS[symbol](leader.values, carried))

    arguments = f'{right.text}, "{limit}"' if limit else right.text
    return _of(f"({left.text} {symbol} ffill({arguments}))", [left, right], compute)


def window(name, operand, size):
    def compute(values):
        if name == "ema":
            return values.ewm(span=size, adjust=False).mean()
        if name == "zscore":
            before = values.shift().rolling(size)
            return (values - before.mean()) / before.apply(lambda part: part.std(ddof=1), raw=True)
        if name == "rolling_std":
            return values.rolling(size).apply(statistics.stdev, raw=True)
        return values.rolling(size).apply(WINDOWS[name], raw=True)

    return _of_values(f"{name}({operand.text}, {size})", operand, compute)


def along(name, operand, *settings):
    text = f"{name}({', '.join([operand.text, *map(str, settings)])})"
    return _of_values(text, operand, lambda values: getattr(values, name)(*settings))


def correlation(left, right, size):
    text = f"rolling_corr({left.text}, {right.text}, {size})"
    return _on_shared_dates(text, [left, right], lambda frame: frame[0].rolling(size).corr(frame[1]))


def negated(operand):
    return _of_values(f"(not {operand.text})", operand, lambda values: values == 0)


def where(test, then, otherwise):
    text = f"where({test.text}, {then.text}, {otherwise.text})"
    return _on_shared_dates(text, [test, then, otherwise], lambda frame: frame[1].where(frame[0] != 0, frame[2]))


def coalesce(first, other):
    def compute(*sides):
        values = sides[0].values.combine_first(sides[1].values).sort_index()
        return min(sides, key=lambda side: side.watermark).having(values)

    return _of(f"coalesce({first.text}, {other.text})", [first, other], compute)


def fill(operand, value, period):
    def compute(known):
        if known.values.empty:
            return known
        days = pd.date_range(known.values.index[0], known.watermark, freq="B" if period == "weekday" else "D")
        return known.having(known.values.reindex(days.union(known.values.index), fill_value=value))

    return _of(f'fill({operand.text}, {value}, "{period}")', [operand], compute)


def lag(operand, days):
    span, spelt = (days, f'"{days}"') if isinstance(days, str) else (f"{days}d", days)

    def compute(values):
        return _for_each_date(values, lambda date: _last(values, _before(date, span)))

    return _of_values(f"lag({operand.text}, {spelt})", operand, compute)


def change(name, operand, span):
    def compute(values):
        def base_of(date):
            target = _before(date, span)
            return _last(values, target, target - 6 * DAY)

        base = _for_each_date(values, base_of) if span else values.shift()
        return values - base if name == "change" else 100 * (values - base) / base

    return _of_values(f'{name}({operand.text}, "{span}")' if span else f"{name}({operand.text})", operand, compute)


def _own_frequency(dates):
    """Months, quarters or years if the dates keep to one place in the month, and otherwise days."""
    steps = np.diff(dates.year * 12 + dates.month)
    if len(steps) == 0 or steps.min() < 1 or min(np.ptp(dates.day), np.ptp(dates.days_in_month - dates.day)) > 4:
        return "D"
    return "M" if (steps % 3).any() else "Q" if (steps % 12).any() else "Y"


def _lacks_start(dates, start, unit, period):
    if unit != "D":
        return dates[0].to_period(unit) != start.to_period(unit)
    early = dates[:24]
    kept = set(early.day_of_week) if early[-1] - early[0] >= 6 * DAY else set(range(7))
    new_year = pd.date_range(f"{dates[0].year}-01-01", periods=1 if len(kept) == 7 else 4)
    step = min(early[1:] - early[:-1], default=DAY)
    due = [day for day in pd.date_range(start, dates[0] - step) if day.weekday() in kept and day not in new_year]
    return len(due) > (period != "week" and len(kept) in (5, 6) and step == DAY)


def resample(operand, period, method):
    def compute(known):
        dates, frequency = known.values.index, PERIODS[period]
        if period == "day":
            return known.having(known.values.groupby(dates).agg(method))
        unit = "D" if period == "week" else min(_own_frequency(dates), frequency, key="DMQY".index)
        current = known.watermark.to_period(frequency)
        finished = known.watermark == current.end_time.normalize()
        finished |= current.end_time.to_period(unit) in dates.to_period(unit)
        watermark = known.watermark if finished else current.start_time - DAY
        values = known.values.groupby(dates.to_period(frequency).start_time).agg(method)
        if len(values) and _lacks_start(dates, values.index[0], unit, period):
            values = values.iloc[1:]
        return Known(values, watermark).having(values)

    return _of(f'resample({operand.text}, "{period}", "{method}")', [operand], compute)


def each(name, operand):
    return _of_values(f"{name}({operand.text})", operand, getattr(np, name))


def rounded(operand, digits):
    def half_up(value):
        spelt = f"{value:.12g}" if abs(value) < 1e5 else f"{value:.16g}"
        return float(Decimal(spelt).quantize(Decimal(1).scaleb(-digits), ROUND_HALF_UP))

    return _of_values(f"round({operand.text}, {digits})", operand, lambda values: values.map(half_up))
