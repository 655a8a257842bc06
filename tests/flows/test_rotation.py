"""Logs that are rotated, and files that are compressed, after they were loaded."""

import gzip
import json
import os
import random
import shlex

import pytest

from tests.flows.test_loads import ask, configure, deliver


def lines(form, numbers):
    if form == "csv":
        return "".join(f"2024-01-05,{n}\n" for n in numbers)
    return "".join(json.dumps({"at": "2024-01-05", "n": n}) + "\n" for n in numbers)


class Rotator:
    """A writer and logrotate, in any of its usual settings. A run may come between any two of their steps."""

    def __init__(self, site, chance):
        self.site, self.chance, self.count, self.logs = site, chance, 0, [None]
        self.form, self.packed_from = chance.choice(["csv", "jsonl"]), chance.choice([1, 2, 9])
        self.creates, self.is_dated = chance.random() < 0.5, chance.random() < 0.3
        self.files = {}

    def write(self, place=0):
        more = self.chance.choice([1, 3, 300])
        text = self.logs[place] or ("at,n\n" if self.form == "csv" else "")
        self.logs[place] = text + lines(self.form, range(self.count, self.count + more))
        self.count += more

    def step(self):
        kind = self.chance.choice(["write", "write", "rotate", "late"])
        if kind == "rotate" and self.logs[0]:
            self.logs.insert(0, "" if self.creates else None)
        else:
            self.write(1 if kind == "late" and len(self.logs) > 1 and self.packed_from > 1 else 0)

    def save(self):
        wanted = {}
        for place, text in enumerate(self.logs):
            ending = f"-2024{len(self.logs) - place:04}" if self.is_dated else f".{place}"
            name = f"app.{self.form}{ending if place else ''}"
            if place >= self.packed_from:
                wanted[f"{name}.gz"] = gzip.compress(text.encode(), mtime=0)
            elif text is not None:
                wanted[name] = text.encode()
        for name in self.files.keys() - wanted.keys():
            (self.site.folder / name).unlink()
        for name, data in wanted.items() - self.files.items():
            self.site.put(name, data)
        self.files = wanted


LINEAGE = {"derive": {"source": "_file"}}


@pytest.mark.parametrize(("seed", "keys"), [(0, {}), (4, {}), (10, {}), (21, {}), (4, LINEAGE), (21, LINEAGE)])
def test_a_log_gives_each_line_once_however_it_is_rotated(site, seed, keys):
    configure(site, source="app*", event_time="at", load="append", **keys)
    rotator = Rotator(site, chance := random.Random(seed))
    rotator.write()
    for _ in range(8):
        rotator.save()
        site.cli("run")
        assert sorted(int(n) for _, n, *_ in site.rows("orders")) == list(range(rotator.count))
        for _ in range(chance.choice([1, 1, 2, 3])):
            rotator.step()
    before = sorted(site.rows("orders"))
    site.cli("backfill", "orders")
    assert sorted(site.rows("orders")) == before


def test_retracting_a_log_takes_out_the_lines_that_came_after_its_rotation(site):
    configure(site, source="app*", event_time="at", load="append")
    deliver(site, "app.csv", "at,n\n" + lines("csv", [1]))
    site.put("app.1.csv", "at,n\n" + lines("csv", [1]))
    deliver(site, "app.csv", "at,n\n" + lines("csv", [3]))
    deliver(site, "app.1.csv", "at,n\n" + lines("csv", [1, 2]))
    assert ask(site, "SELECT n FROM orders ORDER BY n") == [(1,), (2,), (3,)]
    site.cli("retract", "orders", "app.csv")
    assert site.rows("orders") == []


def test_a_late_line_counts_though_an_older_log_has_its_like(site):
    configure(site, source="app*", event_time="at", load="append")
    for day, number in enumerate([1, 2, 3]):
        if day:
            (site.folder / "app.csv").rename(site.folder / f"app-{day}.csv")
        deliver(site, "app.csv", "at,n\n" + lines("csv", [number]))
    late = "at,n\n" + lines("csv", [2, 1])
    site.put("app-2.csv.gz", gzip.compress(late.encode()))
    deliver(site, "app-2.csv", late)
    assert ask(site, "SELECT n FROM orders ORDER BY n") == [(1,), (1,), (2,), (3,)]
    site.cli("retract", "orders", "app-2.csv.gz")
    assert site.rows("orders") == []


def test_a_file_of_another_name_does_not_continue_one_that_has_gone(site):
    configure(site, source="*.csv", event_time="at", load="append")
    deliver(site, "till_north.csv", "at,n\n" + lines("csv", [1]))
    (site.folder / "till_north.csv").unlink()
    deliver(site, "till_south.csv", "at,n\n" + lines("csv", [1, 2]))
    assert ask(site, "SELECT n FROM orders ORDER BY n") == [(1,), (1,), (2,)]


def test_a_file_that_comes_with_its_compressed_copy_counts_once(site):
    configure(site, source="*.csv*", event_time="at")
    text = "at,n\n" + lines("csv", [1, 2])
    for packed_at in (0, 1):
        site.put("a.csv.gz", gzip.compress(text.encode(), mtime=packed_at))
        deliver(site, "a.csv", text)
        assert ask(site, "SELECT n FROM orders ORDER BY n") == [(1,), (2,)]


def test_two_files_that_begin_alike_keep_their_own_rows(site):
    configure(site, source="*.csv", event_time="at", load="append")
    site.put("north.csv", "at,n\n" + lines("csv", [1]))
    deliver(site, "south.csv", "at,n\n" + lines("csv", [1]))
    deliver(site, "north.csv", "at,n\n" + lines("csv", [1, 2]))
    deliver(site, "south.csv", "at,n\n" + lines("csv", [1, 3]))
    assert ask(site, "SELECT n FROM orders ORDER BY n") == [(1,), (1,), (2,), (3,)]


@pytest.mark.parametrize("keys", [{}, {"load": "replace_file"}, {"load": "upsert", "key": ["id"]}])
def test_a_file_that_is_compressed_after_it_was_loaded_is_not_loaded_again(site, keys):
    configure(site, source="**/*.csv*", event_time="at", **keys)
    deliver(site, "1.csv", first := "at,id,state\n2024-01-05,1,sold\n")
    deliver(site, "2.csv", "at,id,state\n2024-01-06,1,refunded\n")
    before = site.rows("orders")
    (site.folder / "1.csv").unlink()
    assert "the same bytes as 1.csv" in deliver(site, "old/1.csv.gz", gzip.compress(first.encode())).err
    assert site.rows("orders") == before


@pytest.mark.parametrize("runs_between", [False, True])
def test_under_replace_file_a_compressed_copy_keeps_the_rows_of_a_file_that_is_written_anew(site, runs_between):
    configure(site, source="*.csv*", event_time="at", load="replace_file")
    deliver(site, "today.csv", first := "at,n\n2024-01-05,1\n")
    site.put("today.csv.gz", gzip.compress(first.encode()))
    if runs_between:
        site.cli("run")
    deliver(site, "today.csv", "at,n\n2024-01-06,2\n")
    assert ask(site, "SELECT n FROM orders ORDER BY n") == [(1,), (2,)]


@pytest.mark.parametrize("keys", [{}, {"load": "append"}, {"load": "replace_file"}])
def test_files_that_are_put_away_count_once_though_their_rows_name_them(site, keys):
    configure(site, source="**/*.csv*", event_time="at", **LINEAGE, **keys)
    files = [site.put(f"in/day_{n}.csv", "at,n\n" + lines("csv", [n])) for n in range(60)]
    site.cli("run")
    before = site.rows("orders")
    site.put("in/day_0.csv.gz", gzip.compress(files[0].read_bytes()))
    files[1].rename(files[1].with_stem("day_1_done"))
    for file in files[2:]:
        site.put(f"in/archive/{file.name}", file.read_bytes())
        file.unlink()
    for command in (["run"], ["backfill", "orders"]):
        site.cli(*command)
        os.utime(files[1].with_stem("day_1_done"))
        assert sorted(site.rows("orders")) == sorted(before)


def test_a_copy_that_counts_since_its_rows_name_it_gets_a_warning(site):
    configure(site, event_time="at", load="append", **LINEAGE)
    deliver(site, "north.csv", text := "at,n\n" + lines("csv", [1]))
    assert "Warning" not in deliver(site, "south.csv", text).err
    assert "the rows of both count" in deliver(site, "north (1).csv", text).err
    assert len(site.rows("orders")) == 3


@pytest.mark.parametrize("keys", [{}, {"load": "append"}, {"load": "upsert", "key": ["at", "n"]}])
def test_a_file_that_is_renamed_to_another_day_gets_a_warning_and_the_next_days_file_does_not(site, keys):
    configure(site, event_time="at", derive={"at": 'extract(_file, "[0-9-]{10}")'}, **keys)
    first = site.put("stock_2024-01-05.csv", "n\n1\n")
    os.utime(first, (1, 1))
    site.cli("run")
    first.unlink()
    assert "Warning" not in deliver(site, "stock_2024-01-06.csv", "n\n1\n").err
    (site.folder / "stock_2024-01-06.csv").rename(site.folder / "stock_2024-01-07.csv")
    assert "bytes and time of stock_2024-01-06.csv" in site.cli("run").err


def test_a_file_that_is_renamed_to_another_shop_needs_attention_and_another_shops_file_does_not(site):
    configure(site, event_time="at", load="append", derive={"shop": 'extract(_file, "[a-z_]+")'})
    first = site.put("york.csv", text := "at,n\n" + lines("csv", [1]))
    os.utime(first, (1, 1))
    site.cli("run")
    first.unlink()
    deliver(site, "new_york.csv", text)
    site.cli("status", "--check")
    (site.folder / "new_york.csv").rename(site.folder / "newark.csv")
    assert "tradex retract orders new_york.csv" in site.cli("run").err
    site.cli("status", "--check", status=1)
    site.cli("retract", "orders", "new_york.csv")
    site.cli("status", "--check")
    assert sorted(shop for *_, shop in site.rows("orders")) == ["newark", "york"]


@pytest.mark.parametrize(
    ("name", "day", "warning"),
    [
        ("plan v2.csv", "05", "tradex retract orders plan.csv"),
        ("plan v2.csv", "06", None),
        ("plan 2.csv", "05", None),
        ("plan.csv", "05", "other rows for the same times"),
        ("plan.csv", "06", None),
    ],
)
def test_other_figures_for_the_same_times_get_a_warning_if_the_name_is_that_of_an_edition(site, name, day, warning):
    configure(site, event_time="at", load="append")
    deliver(site, "plan.csv", "at,n\n" + lines("csv", [1, 2]))
    said = deliver(site, name, "at,n\n" + lines("csv", [3, 4]).replace("-05", f"-{day}")).err
    assert warning in said if warning else "Warning" not in said


def test_a_compressed_file_counts_once_whatever_derive_takes_from_its_name(site):
    configure(site, source="*.csv*", event_time="at", derive={"source": 'extract(_file, "(.+)[.][a-z]+$")'})
    deliver(site, "shop.csv", text := "at,n\n" + lines("csv", [1]))
    (site.folder / "shop.csv").unlink()
    deliver(site, "shop.csv.gz", gzip.compress(text.encode()))
    assert site.rows("orders") == [("2024-01-05", "1", "shop")]


@pytest.mark.parametrize("formula", ["lower(_file)", 'extract(_file, "([^/]+)[.]csv$")'])
def test_a_rotated_log_counts_once_whatever_derive_takes_from_its_name(site, formula):
    configure(site, source="*.csv*", event_time="at", load="append", derive={"source": formula})
    deliver(site, "App.csv", "at,n\n" + lines("csv", [1, 2]))
    (site.folder / "App.csv").rename(site.folder / "App.csv.1")
    deliver(site, "App.csv", "at,n\n" + lines("csv", [3]))
    assert ask(site, "SELECT n FROM orders ORDER BY n") == [(1,), (2,), (3,)]


def test_equal_files_whose_ending_is_a_shops_number_both_count(site):
    configure(site, source="stock.*", event_time="at", load="append", derive={"shop": 'extract(_file, "[0-9]+")'})
    for name in ("stock.101", "stock.102"):
        deliver(site, name, "at,n\n" + lines("csv", [1]))
    assert len(site.rows("orders")) == 2


def test_a_renamed_file_whose_rows_keep_their_keys_gets_no_warning(site):
    configure(site, load="upsert", key=["n"], derive={"day": 'extract(_file, "[0-9-]{10}")'})
    deliver(site, "stock_2024-01-05.csv", "n\n1\n")
    (site.folder / "stock_2024-01-05.csv").rename(site.folder / "stock_2024-01-06.csv")
    assert "Warning" not in site.cli("run").err
    assert site.rows("orders") == [("1", "2024-01-06")]


def test_two_shops_with_few_kinds_of_row_are_not_said_to_repeat_each_other(site):
    configure(site, event_time="at")
    chance = random.Random(1)
    for shop in ("north", "south"):
        assert (
            "Warning" not in deliver(site, f"{shop}.csv", "at,n\n" + lines("csv", chance.choices(range(8), k=200))).err
        )


def test_a_browsers_later_download_wins_in_one_run(site):
    configure(site, load="upsert", key=["id"])
    for name, state in [("pay.csv", "sent"), ("pay (2).csv", "held"), ("pay (10) fixed.csv", "failed")]:
        site.put(name, f"id,state\n1,{state}\n")
    site.cli("run")
    assert site.rows("orders") == [("1", "failed")]


@pytest.mark.parametrize(
    ("name", "numbers", "retracted"),
    [("b.csv", [1, 2, 3, 4], "a.csv"), ("b c.csv", [2, 1, 3], "b c.csv"), ("a (1).csv", [7, 8], "a.csv")],
)
def test_the_command_that_is_offered_for_a_repeated_file_leaves_the_newer_rows(site, name, numbers, retracted):
    configure(site, event_time="at", load="append")
    deliver(site, "a.csv", "at,n\n" + lines("csv", [1, 2, 3]))
    assert (
        f"tradex retract orders {shlex.quote(retracted)}" in deliver(site, name, "at,n\n" + lines("csv", numbers)).err
    )
    site.cli("retract", "orders", retracted)
    assert ask(site, "SELECT n FROM orders ORDER BY n") == [(n,) for n in sorted(numbers)]


@pytest.mark.parametrize("footer", ["Total,,0.00", "No transactions found"])
def test_a_closed_days_export_has_no_rows(site, footer):
    configure(site, event_time="day", read={"totals": "drop"})
    first = "receipt,day,amount\n1,2024-01-05,2.50\n2,2024-01-05,1.25\nTotal,,3.75\n"
    assert "Warning" not in deliver(site, "1.csv", first).err
    deliver(site, "2.csv", f"receipt,day,amount\n{footer}\n")
    assert ask(site, "SELECT receipt FROM orders") == [(1,), (2,)]


def test_next_weeks_download_is_no_second_edition(site):
    configure(site, event_time="at", load="append")
    deliver(site, "export.csv", "at,n\n2024-01-01,1\n2024-01-08,2\n")
    assert "Warning" not in deliver(site, "export (1).csv", "at,n\n2024-01-08,3\n2024-01-15,4\n").err


def test_a_lone_measure_that_is_called_total_may_be_zero(site):
    configure(site)
    deliver(site, "counts.csv", "metric,n\nTotal,0\n")
    assert site.rows("orders") == [("Total", "0")]
