import math
import subprocess
import sys
from decimal import Decimal
from fractions import Fraction

import numpy as np
import pyarrow as pa
import pytest

from tradex.columnar import spilling
from tradex.columnar.grouping import Grouping, counted, counted_beyond, finish, merge, partial
from tradex.errors import DataError, FormulaError


def through_ipc(table):
    sink = pa.BufferOutputStream()
    with pa.ipc.new_file(sink, table.schema) as writer:
        writer.write_table(table)
    return pa.ipc.open_file(sink.getvalue()).read_all()


def merged(grouping, states):
    return [through_ipc(piece) for piece in merge(grouping, states)]


def finished_pieces(chunks, keys, measures):
    """Merges all chunks but the last, and then that result with the last, both ways that one more day may."""
    names = [f"m{index}" for index in range(len(measures))]
    grouping = Grouping(tuple(keys), tuple(zip(names, (function for function, _ in measures), strict=True)))
    states = []
    for chunk in chunks:
        arguments = {name: column and chunk[column] for name, (_, column) in zip(names, measures, strict=True)}
        states.append(through_ipc(partial(grouping, len(chunk), {key: chunk[key] for key in keys}, arguments)))
    known = merged(grouping, states[:-1])
    folded = [finish(grouping, piece) for piece in counted(merged(grouping, known + states[-1:]))]
    if len(states) > 1:
        changes = counted_beyond(merged(grouping, states[-1:]), known)
        patched = [finish(grouping, piece) for piece in merged(grouping, [*counted(known), *changes])]
        assert repr(pa.concat_tables(patched).to_pylist()) == repr(pa.concat_tables(folded).to_pylist())
    return folded


def aggregate(chunks, keys, measures):
    table = pa.concat_tables(finished_pieces(chunks, keys, measures))
    table.validate(full=True)
    return table


def total(function, *chunks, kind=None):
    tables = [pa.table({"x": pa.array(chunk, kind)}) for chunk in chunks]
    return aggregate(tables, [], [(function, "x")])["m0"][0].as_py()


def query(keys, measures):
    calls = [
        f"count(DISTINCT {column})" if function == "count_distinct" else f"{function}({column or '*'})"
        for function, column in measures
    ]
    grouped = f"GROUP BY {', '.join(keys)} ORDER BY {', '.join(keys)}" if keys else ""
    return f"SELECT {', '.join([*keys, *calls])} FROM t {grouped}"


def random_measures(dice):
    measures = [
        ("count", None),
        *(("sum", column) for column in ("small", "sparse", "money", "huge", "nothing")),
    ]
    measures += [(function, dice.choice(dice.columns)) for function in ("count", "min", "max") * 3]
    return measures + [("count_distinct", dice.choice(dice.columns)) for _ in range(dice.choice([0, 0, 1, 3]))]


def test_groups_agree_with_duckdb_for_any_types_and_chunks(dice, sql, rows_of):
    for _ in range(4):
        table, keys = dice.table(), dice.sample(dice.columns, dice.randint(0, 5))
        measures = dice.choice([random_measures(dice), random_measures(dice), [("count", None)]])
        ours = aggregate(dice.cut(dice.disguise(table), dice.randint(1, 5)), keys, measures)
        assert rows_of(ours) == rows_of(sql(query(keys, measures), t=table))
        assert ours.schema.types[: len(keys)] == table.select(keys).schema.types


def test_a_small_chunk_patches_a_large_state(dice, sql, rows_of):
    table, measures = dice.table(400), random_measures(dice)
    keys = dice.sample(dice.columns, 6)
    ours = aggregate([table.slice(8), table.slice(0, 8)], keys, measures)
    assert rows_of(ours) == rows_of(sql(query(keys, measures), t=table))


@pytest.mark.parametrize("keys", [[], ["flag"], ["text", "row"]])
@pytest.mark.parametrize("dice", range(3), indirect=True)
def test_a_merge_that_spills_gives_whole_groups_in_order(dice, keys, sql, rows_of, monkeypatch):
    monkeypatch.setattr(spilling, "WORKING_BYTES", 60_000)
    monkeypatch.setattr(spilling, "_BLOCKS_IN_MEMORY", 16)
    table = dice.table(1500)
    for measures in ([("sum", "money"), ("max", "text")], [("count_distinct", "row"), ("count", None)]):
        pieces = finished_pieces(dice.cut(table, 12), keys, measures)
        assert rows_of(pa.concat_tables(pieces)) == rows_of(sql(query(keys, measures), t=table))
        assert len(pieces) > 1 or "row" not in keys


def test_float_sums_are_the_exact_sum_rounded_once(dice):
    spread = dice.choice([1, 20, 300])
    values = [dice.uniform(-1, 1) * 10.0 ** dice.randint(-spread, spread) for _ in range(200)]
    values += [-value for value in dice.sample(values, dice.choice([0, 195, 200]))] + [5e-324, 0.0]
    rows = [{"k": dice.randrange(dice.choice([1, 40])), "x": value} for value in values]
    results = []
    for pieces in (1, 7):
        dice.shuffle(rows)
        results.append(aggregate(dice.cut(pa.Table.from_pylist(rows), pieces), ["k"], [("sum", "x"), ("mean", "x")]))
    assert results[0] == results[1]
    for group in results[0].to_pylist():
        members = [row["x"] for row in rows if row["k"] == group["k"]]
        assert group["m0"] == math.fsum(members)
        assert group["m1"] == pytest.approx(math.fsum(members) / len(members), rel=1e-15, abs=5e-324)


def test_means_of_integers_and_decimals_are_floats_that_no_chunking_changes(dice):
    table = dice.table(100)
    for column in ("small", "wide", "money", "huge", "flag"):
        values = [Fraction(value) for value in table[column].to_pylist() if value is not None]
        one, many = (aggregate(dice.cut(table, pieces), [], [("mean", column)])["m0"] for pieces in (1, 9))
        assert one == many
        assert one.type == pa.float64()
        assert one[0].as_py() == (pytest.approx(float(sum(values) / len(values)), rel=1e-15) if values else None)


def test_float_sums_survive_the_edges_of_the_range():
    assert total("sum", [1.7e308, 1.7e308], [-1.7e308]) == 1.7e308
    assert total("sum", [1.7e308], [1.7e308]) == math.inf
    assert total("mean", [1.7e308], [1.7e308]) == 1.7e308
    assert total("sum", [2.0**53, 1.0], [2.0**-200]) == 2.0**53 + 2
    assert total("sum", [2.0**53, 1.0]) == 2.0**53
    assert total("sum", [1.0, None], [-math.inf]) == -math.inf
    assert total("sum", [0.0, -0.0]) == 0.0
    assert math.isnan(total("sum", [math.inf], [-math.inf]))
    assert math.isnan(total("mean", [1.0], [math.nan]))


def test_an_integer_sum_may_overflow_on_the_way_but_not_at_the_end():
    assert total("sum", [2**63 - 1, 2**63 - 1], [-(2**63), -(2**63)], [5]) == 3
    assert total("sum", [-(2**62)], [-(2**62)]) == -(2**63)
    with pytest.raises(DataError, match=r'"m0".*too large'):
        total("sum", [2**62], [2**62])


@pytest.mark.parametrize("copies", [2, 4, 40])
def test_a_decimal_sum_past_38_digits_is_refused(copies):
    with pytest.raises(DataError, match="38 digits"):
        total("sum", [Decimal("9e37")] * copies, kind=pa.decimal128(38, 0))


def test_sums_have_the_same_type_with_and_without_values():
    table = pa.table({"i": [1], "d": pa.array([Decimal("1.5")], pa.decimal128(18, 2)), "f": [1.0]})
    for rows in (table, table.slice(0, 0)):
        sums = aggregate([rows], [], [("sum", column) for column in "idf"])
        assert sums.schema.types == [pa.int64(), pa.decimal128(38, 2), pa.float64()]
    assert sums.to_pylist() == [{"m0": None, "m1": None, "m2": None}]


def test_a_chunk_of_untyped_nulls_merges_with_typed_ones():
    assert total("sum", [None], [1.5]) == 1.5
    assert total("max", [None], ["a"]) == "a"


def test_no_states_merge_into_a_total_row_or_no_groups():
    measures = (("n", "count"), ("d", "count_distinct"), ("s", "sum"))
    for keys, expected in (((), [{"n": 0, "d": 0, "s": None}]), (("k",), [])):
        grouping = Grouping(keys, measures)
        (piece,) = merged(grouping, [])
        assert finish(grouping, *counted([piece])).to_pylist() == expected


@pytest.mark.parametrize("function", ["sum", "mean"])
def test_text_cannot_be_added(function):
    with pytest.raises(FormulaError, match=f"{function} needs numbers, but is given text"):
        total(function, ["1"])


def test_many_groups_of_text_and_floats_agree_with_duckdb(sql):
    random = np.random.default_rng(1)
    ids = [f"{number:x}" for number in random.integers(0, 2**40, 30_000)]
    # Eighths add without rounding, so DuckDB's float sums are exact too.
    table = pa.table({"id": ids + ids[:9000], "x": random.integers(-9999, 9999, 39_000) / 8})
    for keys in (["id"], []):
        measures = [("sum", "x"), ("mean", "x"), ("count_distinct", "id"), ("max", "id")]
        ours = aggregate([table.slice(start, 13_000) for start in (0, 13_000, 26_000)], keys, measures)
        assert ours.columns == sql(query(keys, measures), t=table).columns


def test_grouping_and_its_neighbours_do_not_import_pandas():
    script = """
import sys, numpy as np, pyarrow as pa
from tradex.columnar import arrays, grouping, hashing, joining, matching, ranking
numbers = arrays.to_arrow(np.arange(9000))
table = pa.table({"k": numbers.cast(pa.string()), "x": numbers})
plan = grouping.Grouping(("k",), (("x", "mean"), ("d", "count_distinct")))
state = grouping.partial(plan, 9000, {"k": table["k"]}, {"x": numbers, "d": numbers})
(state,) = grouping.merge(plan, [state, state])
best = ranking.top(grouping.finish(plan, next(grouping.counted([state]))), 3, "x", [], ["k"])
hashing.hash_rows(joining.left_join(best, table, {"k": "k"}, "t"), ["k", "x"])
matching.rows_equal(table, table)
print(sorted({"pandas", "pyarrow.acero", "pyarrow.dataset"} & set(sys.modules)))
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "[]"
