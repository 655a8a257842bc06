"""Whatever the parsers are given ends in a result or a TradexError, within a cap on time and memory.

For a long run: TRADEX_FUZZ_SECONDS=1800 TRADEX_FUZZ_SEED=1 pytest tests/readers/test_fuzz.py --timeout=0
"""

import itertools
import os
import random
import resource
import time
import traceback
from contextlib import suppress

import pyarrow as pa
import pytest

from tests.readers.test_awkward_tables import SEVERAL, WITH_TOTALS, workbook, zipped
from tests.readers.test_series import LAYOUTS, MIXED
from tests.readers.test_tables import SAVED
from tradex.errors import TradexError
from tradex.expressions.metrics.parser import parse_metric
from tradex.expressions.rows.parser import parse_measure, parse_row
from tradex.readers.formats import delimited

SECONDS, FIRST_SEED = float(os.environ.get("TRADEX_FUZZ_SECONDS", 0)), int(os.environ.get("TRADEX_FUZZ_SEED", 0))
SHORT_RUN = 100
MOST_CPU_SECONDS, MOST_GROWTH_KIB = 5, 512 * 1024

FILES = [
    content.encode() if isinstance(content, str) else content
    for group in (SAVED, LAYOUTS, MIXED, SEVERAL, WITH_TOTALS)
    for content in group.values()
]
PIECES = [
    *'",;|\t\n\r\\ -+.:/%$€()[]{}#=\0\x1a²٣９é',
    *(
        "\n\n",
        ",,",
        '""',
        "Total",
        "Total: x",
        "Opening balance",
        "date",
        "year",
        "value",
        "NA",
        "#REF!",
        "null",
        "true",
    ),
    *(
        "0",
        "1",
        "12",
        "31",
        "99",
        "0001",
        "1900",
        "2024",
        "9999",
        "2024-10-27",
        "02:00",
        "24:00",
        "T",
        "Z",
        "+14:00",
        "PM",
    ),
    *(
        "Q1",
        "M13",
        "W53",
        "Jan",
        "1e999",
        "1e-999",
        "9" * 19,
        "9" * 400,
        "1.234",
        "1,5",
        ".123456789",
        "K",
        "GDP_20240101",
    ),
]
FORMULA_PIECES = [
    *"()[],.`'\"+-*/%<>=! \\\n",
    *("**", "==", "and", "or", "not", "in", "x", "`a b`", "1", "0", "1e999", "9" * 50, '"7h"'),
    *(
        "sum(",
        "count(",
        "date(",
        "where(",
        "extract(",
        "round(",
        "sma(",
        "lag(",
        "resample(",
        '"month"',
        '"2024-02-30"',
    ),
]
FORMULAS = [
    'where(a > 1 and b in ["x"], round(c / 2, 1), 0)',
    'date(at - "7h")',
    "sum(a * b) / count()",
    'sma(lag(A, "3mo"), 12) ** 2',
]
HINTS = [
    *({"table": 1}, {"table": 2}, {"names": ["a", "b", "c"]}, {"header_row": 2}, {"escape": "\\"}, {"member": "*"}),
    *({"missing": ["1", "("]}, {"decimal": ","}, {"dayfirst": True}, {"date_format": "%Y%j"}, {"encoding": "cp932"}),
    {"delimiter": " "},
]
TYPES = ["integer", "float", "decimal(2)", "decimal(18)", "date", "timestamp", "boolean"]
ZONES = ["UTC", "Europe/Berlin", "Pacific/Kiritimati", "America/Adak"]


def mutated(chance, content, pieces):
    for _ in range(chance.choice([1, 1, 2, 4, 8])):
        start = chance.randrange(len(content) + 1)
        end = start + chance.choice([0, 0, 1, 4, 20])
        other = chance.choice(FILES)[:300] if pieces is PIECES else b""
        new = chance.choice(
            [*[chance.choice(pieces).encode()] * 5, b"", content[start:end] * 30, other, chance.randbytes(1)]
        )
        content = content[:start] + new + content[end:]
    return content


def cell(chance):
    return "".join(chance.choices(PIECES, k=chance.choice([1, 1, 2, 3, 5])))


def any_file(chance):
    content = mutated(chance, chance.choice(FILES), PIECES)
    if (wrapping := chance.random()) < 0.1:
        return mutated(chance, zipped({"a.csv": content, "b.csv": chance.choice(FILES)}), PIECES)
    if wrapping < 0.15:
        return zipped({"a.csv": content, "b.csv": content})
    if wrapping < 0.2:
        return workbook("".join(filter(lambda c: c.isprintable() or c == "\n", content.decode("latin-1")[:600])))
    return content


def any_hints(chance):
    return {key: value for hint in chance.sample(HINTS, chance.choice([0, 0, 1, 2])) for key, value in hint.items()}


def fuzz_layouts(chance, table, series):
    content, zone = any_file(chance), chance.choice(ZONES)
    with suppress(TradexError):
        table(content, read=any_hints(chance), quarantine=chance.random() < 0.5, timezone=zone)[0].validate(full=True)
    hints = any_hints(chance) | chance.choice([{}, {}, {"frequency": "year"}])
    series(content, timezone=zone, read=hints, bad_rows=chance.choice(["fail", "quarantine"])).table.validate(full=True)


def fuzz_dates_and_numbers(chance, table, series):
    usual = chance.choice(
        ["2024-10-27 02:30", "31/01/2024", "20240131", "1706702400", "2024-Q1", "1,234.50", "7", "0001-01-01 00:00"]
    )
    texts = [
        chance.choice([usual, cell(chance), mutated(chance, usual.encode(), PIECES).decode(errors="ignore")])
        for _ in range(4)
    ]
    content = "x,y\n" + "".join(f'"{text.replace(chr(34), "")}",{row}\n' for row, text in enumerate(texts))
    roles = [{}, {"event_time": ("x",)}, {"declared": {"x": chance.choice(TYPES)}}, {"numeric": frozenset("x")}]
    options = chance.choice(roles) | chance.choice(
        [{}, {"required": ("x",)}, {"known": pa.schema({"x": pa.float64()})}]
    )
    with suppress(TradexError):
        table(content, quarantine=chance.random() < 0.7, timezone=chance.choice(ZONES), **options)[0].validate(
            full=True
        )
    series(content, timezone=chance.choice(ZONES), time=chance.choice("xy"), bad_rows="quarantine")


def fuzz_formulas(chance, table, series):
    for parse in (parse_row, parse_measure, parse_metric) * 5:
        with suppress(TradexError):
            parse(mutated(chance, chance.choice(FORMULAS).encode(), FORMULA_PIECES).decode(errors="replace"))


@pytest.mark.parametrize("fuzz", [fuzz_layouts, fuzz_dates_and_numbers, fuzz_formulas])
def test_every_input_ends_in_a_result_or_an_error_for_the_user(fuzz, table, series, monkeypatch):
    crashes, end, memory = {}, time.monotonic() + SECONDS / 3, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    for seed in itertools.count(FIRST_SEED):
        if seed >= FIRST_SEED + SHORT_RUN and time.monotonic() > end:
            break
        chance, start = random.Random(seed), time.thread_time()
        monkeypatch.setattr(delimited, "BLOCK_BYTES", chance.choice([60, 1 << 20]))
        try:
            with suppress(TradexError):
                fuzz(chance, table, series)
        except Exception as error:
            ours = [frame for frame in traceback.extract_tb(error.__traceback__) if "tests" not in frame.filename]
            place = " > ".join(f"{frame.filename.rpartition('/')[2]}:{frame.lineno}" for frame in ours[-4:])
            crashes.setdefault(place, f"seed {seed}: {error!r:.200}")
        assert time.thread_time() - start < MOST_CPU_SECONDS, seed
        assert resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - memory < MOST_GROWTH_KIB, seed
    print(f"{seed - FIRST_SEED:,} seeds")
    assert not crashes, "\n".join(f"{place}: {crash}" for place, crash in crashes.items())
