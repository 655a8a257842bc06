import struct
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest

from tradex.columnar.hashing import _radix_sort, among, hash_rows, in_order, merge_runs

WORD, STEP = 2**64, 0x9E3779B97F4A7C15


def mix(word):
    word %= WORD
    word = (word ^ word >> 30) * 0xBF58476D1CE4E5B9 % WORD
    word = (word ^ word >> 27) * 0x94D049BB133111EB % WORD
    return word ^ word >> 31


def hash_by_hand(text):
    data = text.encode()
    words = struct.iter_unpack("<Q", data + bytes(-len(data) % 8))
    digest = mix(len(data)) + sum(mix(word + place * STEP) for place, (word,) in enumerate(words, 1))
    return mix(STEP ^ digest % WORD)


def hashes(values, kind=None):
    return hash_rows(pa.table({"x": pa.array(values, kind)}), ["x"]).tolist()


def test_stored_hashes_never_change():
    table = pa.table(
        {
            "text": ["3f2b8c1e-9d4a-4b7e-8f60-1a2b3c4d5e6f"],
            "integer": [-42],
            "float": [0.1],
            "decimal": pa.array([Decimal("-19.99")], pa.decimal128(18, 2)),
            "boolean": [True],
            "date": pa.array([-1], pa.date32()),
            "timestamp": pa.array([1_700_000_000_000_000], pa.timestamp("us", "UTC")),
            "null": [None],
        }
    )
    selections = [*([name] for name in table.column_names), table.column_names]
    assert [f"{hash_rows(table, names)[0]:016x}" for names in selections] == [
        "8d697c74205dc97f",
        "72d7c7e2f1394f34",
        "1e8a3e123d986560",
        "552ddcfd9a9e75f3",
        "ddc1ed05282d1d64",
        "42d30092dcd06d20",
        "c6477dfe09322b11",
        "d72869b576c1a6a9",
        "cd6973095585a58f",
    ]


def test_text_of_any_length_hashes_as_the_module_describes(dice):
    length = dice.randint(0, 41)
    same = ["".join(dice.choices("ab\0", k=length)) for _ in range(20)]
    mixed = ["".join(dice.choices("añ€\0", k=dice.randint(0, 30))) for _ in range(50)]
    for texts in (same, mixed):
        assert hashes(texts) == hashes(texts, pa.large_string()) == [hash_by_hand(text) for text in texts]


def test_text_longer_than_a_block_hashes_like_any_other():
    texts = ["", "y" * 300_001, "a", *(f"{number:036}" for number in range(9000)), ""]
    assert hashes(texts) == [hash_by_hand(text) for text in texts]


def test_hashes_are_equal_where_rows_are_whatever_the_layout(dice, rows_of):
    table, columns = dice.table(), [*dice.sample(dice.columns, 3), "label"]
    ours = hash_rows(dice.disguise(table), columns).tolist()
    assert ours == hash_rows(table, columns).tolist()
    rows = rows_of(table.select(columns))
    assert len(set(ours)) == len(set(rows)) == len(set(zip(ours, rows, strict=True)))


def test_null_is_neither_empty_nor_zero_and_zero_has_no_sign():
    assert len(set(hashes(["", None]))) == len(set(hashes([0, None]))) == 2
    assert hashes([None]) == hashes([None], pa.string()) == hashes([None, 1])[:1]
    assert hashes([0.0, np.nan]) == hashes([-0.0, -np.nan])


def test_similar_keys_spread_over_every_bit():
    numbers = np.arange(40_000)
    table = pa.table({"a": numbers // 200, "b": numbers % 200, "id": [f"order-{n:09}" for n in numbers]})
    for columns in (["a", "b"], ["id"]):
        values = hash_rows(table, columns)
        assert len(np.unique(values)) == len(values)
        flips = np.unpackbits((values[1:] ^ values[:-1]).view(np.uint8)).reshape(-1, 64).mean(axis=0)
        assert np.abs(flips - 0.5).max() < 0.015


def test_short_texts_hash_alone_as_they_do_beside_a_long_one():
    short = ["", None, "é", *("abcdefgh"[:length] for length in range(9)), ""]
    alone, beside = (hash_rows(pa.table({"code": texts}), ["code"]) for texts in (short, [*short, "a longer text"]))
    assert alone.tolist() == beside[:-1].tolist()


@pytest.mark.parametrize(("many", "few"), [(100, 0), (100, 1_000), (40_000, 1), (40_000, 5_000)])
@pytest.mark.parametrize("highest", [50_000, 2**64 - 1])
def test_among_finds_just_the_hashes_that_a_set_has(many, few, highest):
    chance = np.random.default_rng(few)
    ordered, needles = (chance.integers(0, highest, count, np.uint64, endpoint=True) for count in (few, many))
    needles[: min(few, 50)] = ordered[:50]
    wanted = set(ordered.tolist())
    assert among(needles, np.sort(ordered)).tolist() == [needle in wanted for needle in needles.tolist()]


@pytest.mark.parametrize("highest", [3, 2**48, 2**64 - 1])
@pytest.mark.parametrize("count", [0, 1, 100_000])
@pytest.mark.parametrize("sort", [in_order, _radix_sort])
def test_hashes_are_put_in_order_however_they_are_spread(sort, count, highest):
    hashes = np.random.default_rng(count).integers(0, highest, count, np.uint64, endpoint=True)
    assert sort(hashes).tolist() == sorted(hashes.tolist())


@pytest.mark.parametrize("count", [1, 3, 24])
def test_sorted_runs_are_merged(count):
    hashes = np.random.default_rng(count).integers(0, 2**64 - 1, 100_000, np.uint64)
    runs = np.concatenate([np.sort(run) for run in np.array_split(hashes, count)])
    assert merge_runs(runs, count).tolist() == sorted(hashes.tolist())
