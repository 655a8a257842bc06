"""A large load is parsed by several steps. It must come to what one step makes of it."""

import re
from datetime import date, timedelta
from random import Random

import pytest
import yaml

from tests.support.sites import Site
from tradex.readers.formats import delimited
from tradex.sharding import pieces
from tradex.silver import step
from tradex.silver.tables.staging import Stager

HEADER = "id,placed,amount,note\n"


def lines(ids, amount=1):
    return "".join(f'{n},{date(2024, 1, 1) + timedelta(n // 4)},{amount}.25,"line\n{n}"\n' for n in ids)


def configure(site, **keys):
    dataset = {"source": {"files": "*.csv"}, "event_time": "placed", "max_loss": "100%", **keys}
    site.configure(yaml.safe_dump({"shards": 2, "datasets": {"orders": dataset}}))


@pytest.fixture
def share(monkeypatch):
    """Call it to make small files count as large. Gives the files that commits have then had to read themselves."""
    reread, committing, stage_piece, change = [], [], Stager.stage_piece, step._change

    def reading(stager, delivery, known):
        if committing and not (delivery.span and delivery.span.searches):
            reread.append(delivery.label)
        return stage_piece(stager, delivery, known)

    def commit(*given):
        committing.append(True)
        try:
            return change(*given)
        finally:
            committing.clear()

    def start():
        monkeypatch.setattr(delimited, "BLOCK_BYTES", 500)
        monkeypatch.setattr(pieces, "RANGE_BYTES", 1000)
        monkeypatch.setattr(pieces, "SHARED_FROM_BYTES", 1000)
        monkeypatch.setattr(Stager, "stage_piece", reading)
        monkeypatch.setattr(step, "_change", commit)
        return reread

    return start


def said(site, *command, status=0):
    answer = site.cli(*command, status=status)
    return re.sub(r"(?m)in \d+\.\d s|^\d+ s: .*\n", "", answer.out + answer.err)


def parse_shards(site):
    return {shard for [shard] in site.ledger("SELECT shard FROM barriers WHERE queue LIKE 'to_parse%'")}


@pytest.mark.parametrize(
    "keys",
    [
        {"key": "id", "revisions": "latest"},
        {"load": "append"},
        {"load": "replace_file", "key": "id"},
        {"load": "upsert", "key": "id", "delete_when": "amount > 8"},
        {"load": "snapshot"},
        {"load": "snapshot", "delete_when": "id < 5"},
    ],
    ids=lambda keys: keys.get("load", "unset"),
)
def test_parse_steps_give_the_rows_counts_and_warnings_of_one_step(site, share, tmp_path, keys):
    def story(site):
        configure(site, bad_rows="quarantine", **keys)
        # Under upsert, a key has several states in one file, and in different ranges.
        again = lines([3, 50], 9) + lines([4], 7) if keys.get("load") == "upsert" else ""
        site.put("a.csv", HEADER + lines(range(70)) + "70,soon,1.25,x\n" + lines(range(71, 100)) + again)
        told = [said(site, "run")]
        site.put("b.csv", HEADER + lines(range(60, 100)) + lines(range(100, 130), 2))
        site.put("c.csv", HEADER + lines(range(90, 140), 3))
        told += [said(site, "run"), sorted(site.rows("orders"))]
        configure(site, bad_rows="quarantine", derive={"twice": "amount * 2"}, **keys)
        return [*told, said(site, "run"), sorted(site.rows("orders"))]

    expected = story(Site(tmp_path / "alone"))
    reread = share()
    assert story(site) == expected
    assert "1 quarantined" in expected[0] and ("139", "2024-02-04", "3.25", "line\n139") in expected[2]
    assert parse_shards(site) == {1, 2} and not reread
    assert not list(site.store.entries("datasets/orders/staging/"))


@pytest.mark.parametrize("seed", range(4))
def test_files_whose_columns_differ_give_the_same_in_any_order_of_their_parse_steps(
    site, share, tmp_path, monkeypatch, seed
):
    spellings = [("code", "{}"), ("code", "{}"), ("Code", "{}.50"), ("CODE", "0{}"), ("other", "x{}"), ("code", "")]
    Random(seed).shuffle(spellings)

    def story(site):
        configure(site, key="id")
        for file, (header, cell) in enumerate(spellings):
            rows = (f"{file * 100 + n},2024-01-01,{cell.format(n)}\n" for n in range(1, 90 if file % 2 else 30))
            site.put(f"{file}.csv", f"id,placed,{header}\n" + "".join(rows))
        return said(site, "run"), site.project().read_arrow("orders").sort_by("id")

    expected, deal = story(Site(tmp_path / "alone")), pieces.deal
    share()
    monkeypatch.setattr(pieces, "deal", lambda *given: sorted(deal(*given), key=lambda step: hash((seed, *step))))
    assert story(site) == expected and expected[1].num_rows == 354
    assert parse_shards(site) == {1, 2}


def test_a_column_that_later_files_bring_has_no_file_read_twice_by_the_commit(site, share, monkeypatch):
    reread, deal = share(), pieces.deal
    monkeypatch.setattr(pieces, "deal", lambda *given: sorted(deal(*given), reverse=True))
    configure(site, key="id")
    for file in range(8):
        header, more = ("id,placed,more", ",x") if file >= 4 else ("id,placed", "")
        site.put(f"{file}.csv", f"{header}\n" + "".join(f"{file * 100 + n},2024-01-01{more}\n" for n in range(40)))
    assert "320 new" in said(site, "run")
    assert [reread.count(f"{file}.csv") for file in range(4)] == [1] * 4


def test_an_edit_of_the_pattern_alone_parses_no_file_again(site, share):
    configure(site)
    site.put("a.csv", HEADER + lines(range(100)))
    said(site, "run")
    share()
    configure(site, source={"files": "a*.csv"})
    said(site, "run")
    assert not parse_shards(site)


def test_a_file_that_fails_only_beside_the_files_before_it_fails_with_its_line(site, share):
    share()
    configure(site)
    for number in range(6):
        site.put(f"{number}.csv", "id,placed,paid\n" + f"{number},2024-01-01,2024-01-02\n" * 30)
    site.put("6.csv", "id,placed,paid\n" + "6,2024-01-01,soon\n" * 200)
    assert '6.csv, line 2, column "paid": "soon" is not a date' in said(site, "run", status=1)
    assert parse_shards(site) == {1, 2}


def test_the_commit_reads_again_what_a_parse_step_left_damaged(any_store, share, monkeypatch):
    reread, change, store = share(), step._change, any_store.store

    def damaged(write, operation):
        keys = [entry.key for entry in store.entries(write.layout.parsed) if "/files/" in entry.key]
        store.delete(keys[:1])
        if store.copies_are_free:
            store.put(keys[-1], b"\0" * 100)
        return change(write, operation)

    monkeypatch.setattr(step, "_change", damaged)
    configure(any_store, key="id")
    any_store.put("a.csv", HEADER + lines(range(130)))
    any_store.cli("run")
    assert [int(row[0]) for row in any_store.rows("orders")] == list(range(130))
    assert 1 <= len(reread) <= 2


@pytest.mark.parametrize("sizes", [[36] * 24, [32] * 26 + [41], [1] * 5000, [0, 40, 0, 40], [9, 70, 9, 9, 30, 9, 9]])
@pytest.mark.parametrize("shards", [1, 2, 4, 100])
def test_each_piece_is_dealt_once_and_no_shard_gets_much_more_than_its_share(sizes, shards):
    steps = pieces.deal([size << 20 for size in sizes], shards)
    assert sorted(place for step in steps for place in step) == list(range(len(sizes)))
    loads = [sum(sizes[place] for step in steps[shard::shards] for place in step) for shard in range(shards)]
    assert max(loads) <= sum(sizes) / shards + max(sizes)
