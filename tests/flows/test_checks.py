"""Checks across rows and tables, and a report's key."""

import random
from collections import Counter

import pyarrow as pa
import pytest

LIBRARY = """
datasets:
  loans:
    source: {files: "loans_*.csv"}
    event_time: lent
    checks: [%s]
  books: {source: {files: "books_*.csv"}, key: [id]}
reports:
  lent: {sql: "SELECT loan, book, lent FROM loans", checks: [%s]}
"""
KNOWN_BOOK = "{references: {books: {book: id}}%s}"
WARN = ", severity: warn"


def open_library(site, on_dataset="", on_report=""):
    site.configure(LIBRARY % (on_dataset, on_report))
    site.put("books_1.csv", "id\n1\n2\n")
    site.put("loans_1.csv", "loan,book,lent\n1,1,2025-01-05\n2,,2025-01-06\n")


def lend(site, *lines):
    site.put("loans_2.csv", "loan,book,lent\n" + "".join(f"{line}\n" for line in lines))


def checked(level, check):
    return {f"on_{level}": check.replace("OWN", "loans" if level == "dataset" else "lent")}


def is_calm(site):
    return site.cli("status", "--check", status=None).status == 0


@pytest.mark.parametrize("level", ["dataset", "report"])
@pytest.mark.parametrize(
    ("check", "words"),
    [
        ("{unique: loan%s}", "loan must be unique, and several rows share 1 value, such as loan=1"),
        (KNOWN_BOOK, "book references books, which has no match for 1 row, such as book=9"),
        ('{sql: "SELECT book FROM OWN WHERE book > (SELECT max(id) FROM books)"%s}', "1 offending row, such as book=9"),
        ('{rule: "coalesce(book, 0) < 9"%s}', 'the check "coalesce(book, 0) < 9" does not hold'),
    ],
)
def test_a_check_refuses_rows_and_one_that_warns_needs_attention_until_it_holds(site, level, check, words):
    open_library(site, **checked(level, check % ""))
    site.cli("run")
    # In another month, so that only a check of all the rows can see the repeat.
    lend(site, "1,9,2025-03-01")
    assert words in site.cli("run", status=1).err
    assert len(site.rows("lent")) == 2

    open_library(site, **checked(level, check % WARN))
    assert words in site.cli("run").err
    assert len(site.rows("lent")) == 3
    site.cli("run")
    assert not is_calm(site) and words in site.cli("status").out
    lend(site, "3,2,2025-03-01")
    site.cli("run")
    assert is_calm(site)


@pytest.mark.parametrize("level", ["dataset", "report"])
def test_a_reference_sees_the_rows_that_the_same_run_brings_or_removes(any_runner, level):
    site = any_runner
    open_library(site, **checked(level, KNOWN_BOOK % ""))
    lend(site, "3,7,2025-02-01")
    site.put("books_2.csv", "id\n7\n")
    site.cli("run", "lent")
    assert len(site.rows("lent")) == 3
    site.put("books_2.csv", "id\n8\n")
    assert "book=7" in site.cli("run", status=1).err
    assert "book=7" in site.cli("run", status=1).err
    site.put("books_3.csv", "id\n7\n")
    site.cli("run")
    assert is_calm(site)


@pytest.mark.parametrize("level", ["dataset", "report"])
def test_a_warning_ends_when_the_other_table_catches_up_or_the_check_goes(site, level):
    open_library(site, **checked(level, KNOWN_BOOK % WARN))
    lend(site, "3,7,2025-02-01")
    site.cli("run")
    versions = site.cli("versions", "loans", "--format", "json").json()
    site.put("books_2.csv", "id\n7\n")
    site.cli("run")
    assert is_calm(site)
    site.put("books_2.csv", "id\n8\n")
    site.cli("run")
    assert not is_calm(site)
    open_library(site)
    site.cli("run")
    assert is_calm(site) and site.cli("versions", "loans", "--format", "json").json() == versions


@pytest.mark.parametrize(("ids", "holds"), [("1\nA2", True), ("01\n02", True), ("A1\n2", False)])
def test_a_reference_matches_integers_with_texts_of_which_some_are_no_numbers(site, ids, holds):
    open_library(site, KNOWN_BOOK % WARN)
    site.put("books_1.csv", f"id\n{ids}\n")
    assert ("such as book=1" not in site.cli("run").err) == holds


def test_a_dataset_is_checked_again_in_another_timezone(site):
    check = "{sql: \"FROM loans WHERE lent::TIMESTAMPTZ < TIMESTAMPTZ '2025-01-05 00:00Z'\"}"
    project = f"datasets: {{loans: {{source: {{files: loans.csv}}, checks: [{check}]}}}}"
    site.put("loans.csv", "lent\n2025-01-05\n")
    site.configure(project)
    site.cli("run")
    site.configure(f"timezone: Asia/Tokyo\n{project}")
    assert "1 offending row" in site.cli("run", status=1).err


def test_no_check_stops_a_retraction(site):
    open_library(site, '{sql: "SELECT count(*) FROM loans HAVING count(*) < 3"}')
    lend(site, "3,1,2025-02-01")
    site.cli("run")
    site.cli("retract", "loans", "loans_2.csv")
    assert len(site.rows("loans")) == 2 and not is_calm(site)
    assert "offending row" in site.cli("run", status=1).err


def test_a_table_that_only_a_check_reads_does_not_move_the_cutoff(site):
    site.configure("""
        datasets:
          loans: {source: {files: loans.csv}, event_time: lent}
          books: {source: {files: books.csv}, event_time: bought}
        reports:
          lent: {sql: SELECT * FROM loans, checks: [{references: {books: book}}]}
    """)
    site.put("loans.csv", "book,lent\n1,2025-03-01\n")
    site.put("books.csv", "book,bought\n1,2020-01-01\n")
    site.cli("run")
    assert site.rows("lent") == [("1", "2025-03-01")]


def test_series_and_metrics_take_checks_too(site):
    project = """
        datasets:
          rates: {kind: series, source: {files: rates.csv}, checks: [{rule: value < 3, severity: warn}]}
        metrics:
          twice: {expression: A * 2, checks: [{sql: "FROM twice WHERE value > %d"}]}
    """
    site.configure(project % 9)
    site.put("rates.csv", "date,A\n2025-01-01,1\n2025-01-02,4\n")
    assert "value=4" in site.cli("run").err
    site.configure(project % 7)
    assert "value=8" in site.cli("run", status=1).err


def test_a_check_cannot_read_what_reads_its_result(site):
    site.configure("reports: {a: {sql: SELECT 1 AS n, checks: [{references: {b: n}}]}, b: {sql: FROM a}}")
    assert "A check cannot read what reads its own result" in site.cli("run", status=2).err


def test_diff_pairs_rows_by_the_key_which_must_be_unique(site):
    site.configure("""
        datasets:
          raw: {source: {files: orders.csv}}
        reports:
          orders: {sql: FROM raw, key: id}
    """)
    for rows in ("1,open,5\n2,open,6\n", "1,paid,5\n2,open,6\n"):
        site.put("orders.csv", f"id,status,total\n{rows}")
        site.cli("run")
    [change] = site.cli("diff", "orders", "--format", "json").json()
    assert (change["id"], change["change"], change["old_status"], change["new_status"]) == (
        1,
        "revised",
        "open",
        "paid",
    )
    site.put("orders.csv", "id,status,total\n1,paid,5\n,open,6\n,paid,7\n")
    assert "id must be unique" in site.cli("run", status=1).err


@pytest.mark.parametrize("seed", range(2))
def test_the_counts_equal_a_plain_models(site, seed):
    chance = random.Random(seed)
    rows = [tuple(chance.choice(["", 1, 2, 3, 4]) for _ in "ab") for _ in range(40)]
    open_library(site, f"{{unique: [loan, book]{WARN}}}, {KNOWN_BOOK % WARN}")
    site.put("loans_1.csv", "loan,book,lent\n" + "".join(f"{a},{b},2025-0{chance.randint(1, 9)}-01\n" for a, b in rows))
    said = site.cli("run").err
    assert f"share {sum(n > 1 for row, n in Counter(rows).items() if row != ('', ''))} values" in said
    assert f"no match for {sum(book in (3, 4) for _, book in rows)} rows" in said


@pytest.mark.parametrize(
    ("level", "check", "words"),
    [
        ("report", "{severity: warn}", "line 8, reports.lent.checks: A check needs one of"),
        ("report", "{unique: loan, rule: loan > 0}", "A check is rule or unique, not both"),
        ("report", "{uniqe: loan}", 'Did you mean "unique"?'),
        ("report", "{unique: laon, severity: warn}", 'line 8: lent has no column "laon". Did you mean "loan"?'),
        ("report", "{rule: laon > 0, severity: warn}", '"laon"'),
        ("report", "{references: {boks: book}}", 'Did you mean "books"?'),
        ("report", "{sql: FROM lent WHERE lent > now()}", "cannot use now"),
        ("dataset", "{references: {lent: loan}}", "line 5, datasets.loans.checks.references.lent: A dataset's check"),
        ("report", "{sql: FROM history.loans}", "line 8: a check cannot read history.loans"),
        ("dataset", "{sql: FROM history.loans}", "line 5: a check cannot read history.loans"),
        ("dataset", "{sql: FROM lent}", "line 5: this check can read only datasets"),
    ],
)
def test_a_wrong_check_is_an_error_even_if_it_only_warns(site, level, check, words):
    open_library(site, **checked(level, check))
    answer = site.cli("run", status=None)
    assert answer.status and words in answer.err


@pytest.mark.local_runner("only the message is at stake")
def test_a_row_that_fails_a_check_may_end_in_the_year_9999(site):
    site.configure("timezone: America/New_York\ndatasets: {leases: {source: {files: a.csv}, checks: [n >= 0]}}")
    site.put("a.csv", "id,until,n\n1,9999-12-31 23:59:59,-1\n")
    assert "n=-1" in site.cli("run", status=1).err


@pytest.mark.parametrize(
    ("check", "words"),
    [
        ("key: [Shop]", "several rows share 1 value, such as Shop=A"),
        ("checks: [{unique: [shop]}, {references: {shops: {Shop: code}}}]", None),
        ("checks: [{references: {shops: {shop: code}}}]", "no match for 1 row, such as shop=a"),
    ],
)
def test_a_check_tells_apart_columns_that_differ_only_in_case(site, check, words):
    site.configure(f"""
        datasets: {{sales: {{source: {{files: sales.csv}}}}, shops: {{source: {{files: shops.csv}}}}}}
        reports: {{tidy: {{from: sales, derive: {{Shop: upper(shop)}}, {check}}}}}
    """)
    site.put("sales.csv", "shop,n\na,1\nA,2\n")
    site.put("shops.csv", "code,n\nA,1\n")
    assert (words or "") in site.cli("run", status=1 if words else 0).err


@pytest.mark.parametrize(
    ("kind", "listed", "matched", "unmatched"),
    [
        ("integer", "8 10 16 1000", "8 08 8.0 +8", "7.6 8.4 1_0 0x10 1e3 none"),
        ("float", "8.0 2.5", "8 2.50", "2.4 none"),
        ("decimal(2)", "8 2.5", "8 2.500", "2.501 none"),
        ("date", "2025-01-05", "2025-01-05", "2025-01-06 none"),
    ],
)
def test_a_text_references_only_the_value_that_it_spells(site, kind, listed, matched, unmatched):
    site.configure(f"""
        datasets:
          uses: {{source: {{files: uses.csv}}, columns: {{id: text}}, checks: [{{references: {{ids: id}}{WARN}}}]}}
          ids: {{source: {{files: ids.csv}}, columns: {{id: {kind}}}}}
    """)
    for name, ids in (("uses", f"{matched} {unmatched}"), ("ids", listed)):
        site.put(f"{name}.csv", "id,n\n" + "".join(f"{one},1\n" for one in ids.split()))
    assert f"no match for {len(unmatched.split())} rows" in site.cli("run").err


@pytest.mark.parametrize(("own", "other", "example"), [("ids", "floats", "9007199254740993"), ("floats", "ids", "7.5")])
def test_a_whole_number_references_only_the_float_that_equals_it(site, own, other, example):
    site.configure(f"datasets: {{{other}: {{}}, {own}: {{checks: [{{references: {{{other}: id}}{WARN}}}]}}}}")
    tables = {"ids": pa.table({"id": [8, 2**53, 2**53 + 1]}), "floats": pa.table({"id": [7.5, 8.0, 2.0**53]})}
    for name in (other, own):
        site.project().write(name, tables[name])
    [notice] = site.status()["datasets"][own]["notices"]
    assert f"no match for 1 row, such as id={example}" in notice["message"]


def test_datasets_that_check_each_other_load_before_their_readers_and_the_one_that_warns_first(site):
    site.configure("""
        datasets:
          payments: {source: {files: payments.csv}, checks: [{references: {orders: id}}]}
          lines: {source: {files: lines.csv}, checks: [{references: {orders: id}}]}
          orders: {source: {files: orders.csv}, checks: [{references: {lines: id}, severity: warn}]}
    """)
    for name in ("payments", "lines", "orders"):
        site.put(f"{name}.csv", "id,n\n1,1\n2,1\n")
    site.cli("run")
    for name, rows in (("payments", "1,5\n2,5"), ("lines", "2,1"), ("orders", "2,1")):
        site.put(f"{name}.csv", f"id,n\n{rows}\n")
    assert "no match for 1 row, such as id=1" in site.cli("run", status=1).err
    assert site.rows("payments") == [("1", "1"), ("2", "1")]


@pytest.mark.parametrize("level", ["dataset", "report"])
def test_a_dismissed_warning_comes_back_with_more_rows_and_after_it_was_mended(site, level):
    def is_calm_with(*lines):
        lend(site, *lines)
        site.cli("run")
        return is_calm(site)

    open_library(site, **checked(level, f"{{unique: loan{WARN}}}"))
    once, other = "1,1,2025-02-01", "3,1,2025-02-01"
    for lines, calm in (([once], False), ([once, other], True), ([other], True), ([once], False)):
        assert is_calm_with(*lines) == calm
        if not calm:
            site.cli("dismiss", "loans" if level == "dataset" else "lent")
    assert not is_calm_with(once, "1,2,2025-02-01")


def test_to_dismiss_one_query_is_not_to_dismiss_another_that_finds_the_same_row(site):
    first, second = (f"{{sql: FROM loans WHERE {where}{WARN}}}" for where in ("loan = 2", "book IS NULL"))
    open_library(site, first)
    site.cli("run")
    site.cli("dismiss", "loans")
    open_library(site, f"{KNOWN_BOOK % WARN}, {first}")
    site.cli("run")
    assert is_calm(site)
    open_library(site, f"{first}, {second}")
    site.cli("run")
    assert not is_calm(site)


@pytest.mark.parametrize(
    ("keys", "winner", "loser"), [("", "a", "b"), (", load: replace_file", "a", "b"), (", revisions: latest", "b", "a")]
)
def test_a_correction_brings_back_no_row_that_fails_a_check_added_since(site, keys, winner, loser):
    project = f"datasets: {{stock: {{source: {{files: '*.csv'}}, key: id{keys}, checks: [%s]}}}}"
    site.configure(project % "")
    site.put(f"{winner}.csv", "id,n\n1,1\n2,1\n")
    site.put(f"{loser}.csv", "id,n\n1,-1\n3,1\n")
    site.cli("run")
    site.configure(project % "n > 0")
    site.cli("run")
    site.put(f"{winner}.csv", "id,n\n2,1\n")
    assert "such as id=1, n=-1" in site.cli("run", status=1).err
    site.put(f"{loser}.csv", "id,n\n1,4\n3,1\n")
    site.cli("run")
    assert sorted(site.rows("stock")) == [("1", "4"), ("2", "1"), ("3", "1")]
