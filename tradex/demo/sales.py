"""Invent a coffee chain's CSV exports. The same seed and size always give the same bytes."""

from datetime import date
from itertools import pairwise
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
from numpy.typing import NDArray

FIRST_DAY = date(2023, 7, 1)
# The first day after the history that `write_sales` writes.
NEXT_DAY = date(2025, 7, 1)

_MONTH = np.timedelta64(1, "M")
_MONTHS: list[date] = np.arange(np.datetime64(FIRST_DAY, "M"), np.datetime64(NEXT_DAY, "M") + _MONTH, _MONTH).tolist()
_STORES = (
    "Harbour Gate",
    "Old Mill",
    "Linden Square",
    "North Station",
    "Canal Walk",
    "Museum Row",
    "Orchard Hill",
    "Foundry Yard",
    "College Green",
    "Ferry Point",
)
# Name, category and price in cents.
_MENU = (
    ("Ristretto", "coffee", 825),
    ("Long Black", "coffee", 850),
    ("Cortado", "coffee", 975),
    ("Oat Latte", "coffee", 1050),
    ("Cold Brew", "coffee", 1100),
    ("Affogato", "coffee", 1250),
    ("Masala Chai", "non-coffee", 1000),
    ("Ginger Cocoa", "non-coffee", 1200),
)
_HOUR = 3600

Integers = NDArray[np.int64]


def write_sales(folder: Path, transactions: int = 20_000, *, seed: int = 0) -> None:
    """Write two years of monthly files, and the lookup tables, under `folder/data`."""
    users = user_count(transactions)
    _write(folder / "data/stores.csv", _stores())
    _write(folder / "data/menu_items.csv", _menu_items())
    months = len(_MONTHS) - 1
    for index, (first, end) in enumerate(pairwise(_MONTHS)):
        days, label = (end - first).days, f"{first:%Y%m}"
        sales = transactions * (index + 1) // months - transactions * index // months
        write_period(folder, label, first, days, sales, users=users, seed=seed)
        ids = np.arange(users * index // months, users * (index + 1) // months) + 1
        _write(folder / f"data/users_{label}.csv", _users(ids, first, seed))


def write_day(
    folder: Path, day: date = NEXT_DAY, transactions: int = 100, *, users: int = 100, seed: int = 0
) -> tuple[Path, Path]:
    """Write one more day's transactions and items, bought by the first `users` users."""
    return write_period(folder, f"{day:%Y%m%d}", day, 1, transactions, users=users, seed=seed)


def write_period(
    folder: Path, label: str, first: date, days: int, transactions: int, *, users: int, seed: int = 0
) -> tuple[Path, Path]:
    """Write the transactions and the items of `days` days, in two files named after `label`."""
    sales, items = _sales(np.random.default_rng([seed, first.toordinal(), days]), first, days, transactions, users)
    return (
        _write(folder / f"data/transactions/transactions_{label}.csv", sales),
        _write(folder / f"data/transaction_items/transaction_items_{label}.csv", items),
    )


def user_count(transactions: int) -> int:
    """How many users a history has. Five million sales make about two million (store, user) groups."""
    return max(120, transactions * 7 // 100)


def _sales(random: np.random.Generator, first: date, days: int, count: int, users: int) -> tuple[pa.Table, pa.Table]:
    ids, times = _uuids(random, count), _times(random, first, days, count)
    sale = np.repeat(np.arange(count), random.choice([1, 2, 3], count, p=[0.68, 0.24, 0.08]))
    item = random.choice(len(_MENU), len(sale), p=random.dirichlet(np.full(len(_MENU), 20)))
    quantity = random.integers(1, 7, len(sale))
    price = np.array([cents for _, _, cents in _MENU])[item]
    subtotal = price * quantity
    original = np.bincount(sale, subtotal, count).astype(np.int64)
    has_voucher = random.random(count) < 0.08
    voucher = random.integers(1, 5, count)
    discount = np.where(has_voucher, original * voucher * 3 // 100, 0)
    sales = {
        "transaction_id": ids,
        "store_id": random.integers(1, len(_STORES) + 1, count),
        "payment_method_id": random.integers(1, 6, count),
        "voucher_id": _optional_ids(voucher, has_voucher),
        "user_id": _optional_ids(random.integers(1, users + 1, count), random.random(count) < 0.8),
        "original_amount": _money(original),
        "discount_applied": _money(discount),
        "final_amount": _money(original - discount),
        "created_at": times,
    }
    items = {
        "transaction_id": ids.take(sale),
        "item_id": item + 1,
        "quantity": quantity,
        "unit_price": _money(price),
        "subtotal": _money(subtotal),
        "created_at": times.take(sale),
    }
    return pa.table(sales), pa.table(items)


def _uuids(random: np.random.Generator, count: int) -> pa.Array:
    letters = np.frombuffer(b"0123456789abcdef", np.uint8)[random.integers(0, 16, (count, 36), np.uint8)]
    letters[:, [8, 13, 18, 23]] = ord("-")
    letters[:, 14] = ord("4")
    offsets = np.arange(count + 1, dtype=np.int32) * 36
    return pa.StringArray.from_buffers(count, pa.py_buffer(offsets), pa.py_buffer(letters.tobytes()))


def _times(random: np.random.Generator, first: date, days: int, count: int) -> pa.Array:
    """Sorted times from 05:00 to midnight. Some are on the hour, where a filter's edge is."""
    second = random.integers(5 * _HOUR, 24 * _HOUR, count)
    second -= np.where(random.random(count) < 0.02, second % _HOUR, 0)
    offsets = np.sort(random.integers(0, days, count) * 24 * _HOUR + second)
    return pa.array(np.datetime64(first, "s") + offsets.astype("m8[s]"))


def _money(cents: Integers) -> pa.Array:
    """Amounts as a float column is exported: `38.0`, `9.5`, `36.86`."""
    distinct, position = np.unique(cents, return_inverse=True)
    return pa.array([str(value / 100) for value in distinct.tolist()], pa.string()).take(position)


def _optional_ids(ids: Integers, present: NDArray[np.bool_]) -> pa.Array:
    """Ids as a column with blanks is exported: `123.0`."""
    return pc.binary_join_element_wise(pa.array(ids, mask=~present).cast(pa.string()), ".0", "")


def _users(ids: Integers, month: date, seed: int) -> pa.Table:
    random, count = np.random.default_rng([seed, month.toordinal()]), len(ids)
    return pa.table(
        {
            "user_id": ids,
            "gender": pa.array(["female", "male"]).take(random.integers(0, 2, count)),
            "birthdate": np.datetime64("1960-01-01") + random.integers(0, 45 * 365, count).astype("m8[D]"),
            "registered_at": _times(random, month, 28, count),
        }
    )


def _stores() -> pa.Table:
    ids = np.arange(len(_STORES)) + 1
    return pa.table(
        {
            "store_id": ids,
            "store_name": [f"Bean There @ {place}" for place in _STORES],
            "street": [f"{3 + 7 * number} {place}" for number, place in enumerate(_STORES)],
            "postal_code": 41_000 + 137 * ids,
            "city": ["Eastport", "Westbury"] * (len(_STORES) // 2),
            "state": ["Lowmark"] * len(_STORES),
            "latitude": (4.2 + 0.013579 * ids).round(6),
            "longitude": (100.9 + 0.024681 * ids).round(6),
        }
    )


def _menu_items() -> pa.Table:
    names, categories, cents = zip(*_MENU, strict=True)
    return pa.table(
        {
            "item_id": np.arange(len(_MENU)) + 1,
            "item_name": names,
            "category": categories,
            "price": _money(np.array(cents)),
            "is_seasonal": ["False"] * len(_MENU),
            "available_from": pa.nulls(len(_MENU), pa.string()),
            "available_to": pa.nulls(len(_MENU), pa.string()),
        }
    )


def write_price_index(folder: Path) -> None:
    """Write a monthly price index that starts at 100 and rises about 4% a year."""
    rises = np.random.default_rng(0).normal(0.0033, 0.002, len(_MONTHS) - 2)
    index = 100 * np.cumprod([1, *(1 + rises)])
    _write(folder / "data/price_index.csv", pa.table({"date": _MONTHS[:-1], "PRICES": index.round(2)}))


def _write(path: Path, table: pa.Table) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("wb") as file:
        file.write(",".join(table.column_names).encode() + b"\n")
        pyarrow.csv.write_csv(table, file, pyarrow.csv.WriteOptions(include_header=False, quoting_style="none"))
    return path
