"""In a large block the CSV parser types the columns that are settled. That must never change what is read."""

import datetime as dt
import random
from decimal import Decimal

import pyarrow as pa
import pytest

from tradex.errors import DataError
from tradex.readers.formats import delimited
from tradex.readers.values.columns import ColumnReader

KNOWN = pa.schema([("note", pa.string()), ("rate", pa.float64()), ("at", pa.timestamp("us", "UTC"))])
DECLARED = {"amount": "decimal(2)", "user": "integer"}
HEADER = "note,rate,amount,user,code,at"
ODD_CELLS = [
    *[
        "",
        " ",
        "NULL",
        "nan",
        "inf",
        "-inf",
        "1e3",
        "1e999",
        "1e0005",
        "1e-1000",
        "+5",
        "-0",
        "007",
        "0x1F",
        "1.",
        ".5",
        " 2.5 ",
        '"2.5"',
    ],
    *["1.234", '"1,5"', '"1,234.50"', "0.125", "0.1000000000000000055", "9007199254740993", "12345678901234.25"],
    *[
        "0e9999",
        "1e99999999999999999999",
        "$3.50",
        "(3.5)",
        "Total",
        "kg",
        "2024-03-01",
        "2024-03-01T10:00:00Z",
        "2024-03-01 10:00:00.1234567",
    ],
    *["2024-02-30 10:00:00", "2024-03-31 02:30:00", "01/02/2024 10:00", "2024-03-01 24:00:00", " 2024-03-01 10:00"],
]
ODD_LINES = [",,,,,", "", HEADER, "Total,,12.50,,,", "Total,1.5,12.50,1.0,1,2024-03-01", "Source: the till,,,,,", "a,b"]


def plain_cells(row):
    at = dt.datetime(2024, 3, 1) + dt.timedelta(hours=row)
    return [f"n{row}", f"{row}.5", f"{row}.25", f"{row}.0", str(row), str(at)]


@pytest.fixture
def parsed(monkeypatch):
    """The names of the columns that were taken from the parser."""
    names, from_parser = set(), ColumnReader.from_parser

    def listening(column, values):
        if (typed := from_parser(column, values)) is not None:
            names.add(column.name)
        return typed

    monkeypatch.setattr(ColumnReader, "from_parser", listening)
    return names


def test_a_large_file_has_the_values_that_it_spells(table, parsed):
    text = "\n".join([HEADER, *(",".join(plain_cells(row)) for row in range(9000))])
    data, _ = table(text, known=KNOWN, declared=DECLARED, event_time=("at",))
    assert parsed == {"rate", "amount", "user", "at"}
    assert data.slice(8999).to_pylist() == [
        {
            "note": "n8999",
            "rate": 8999.5,
            "amount": Decimal("8999.25"),
            "user": 8999,
            "code": 8999,
            "at": dt.datetime(2025, 3, 10, 23, tzinfo=dt.UTC),
        }
    ]


def test_odd_cells_and_lines_are_read_as_their_text_is(table, parsed, monkeypatch):
    def outcome(text, options, foreseen_from):
        monkeypatch.setattr(delimited, "FORESEEN_FROM_BYTES", foreseen_from)
        try:
            data, reading = table(text, **options)
        except DataError as refusal:
            return str(refusal)
        return data, reading.bad, reading.warnings, reading.description

    # The parser is chosen from three lines, and meets the surprise later.
    monkeypatch.setattr(delimited, "_HEAD_BYTES", 160)
    surprises = [(column, cell) for column in range(6) for cell in ODD_CELLS] + [(None, line) for line in ODD_LINES * 6]
    for seed, (column, surprise) in enumerate(surprises):
        chance = random.Random(seed)
        rows, place = [plain_cells(row) for row in range(20)], chance.choice([0, 5, 12, 19])
        if column is None:
            rows[place] = [surprise]
        else:
            rows[place][column] = surprise
        text = "\n".join([HEADER, *map(",".join, rows), ""])
        options = {
            "known": chance.choice([KNOWN, KNOWN, pa.schema([])]),
            "declared": DECLARED,
            "event_time": chance.choice([(), ("at",)]),
            "timezone": chance.choice(["UTC", "Europe/Madrid"]),
            "quarantine": chance.random() < 0.5,
        }
        monkeypatch.setattr(delimited, "BLOCK_BYTES", chance.choice([400, 1 << 20]))
        assert outcome(text, options, 0) == outcome(text, options, 1 << 30), (text, options)
    assert parsed >= {"rate", "amount", "user", "at"}


def test_a_later_column_proves_the_decimal_mark_no_sooner_than_its_text_would(table):
    with pytest.raises(DataError, match='line 2, column "count"'):
        table("count;price\n" + "1,234;2.50\n" * 30_000, declared={"count": "integer", "price": "float"})
