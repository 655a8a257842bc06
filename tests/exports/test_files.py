"""Exports to folders, S3 and workbooks, and how exports take part in jobs."""

import io
from datetime import datetime
from decimal import Decimal

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tradex.config.loader import load
from tradex.errors import DataError, ExportError, LeaseLostError
from tradex.exports.contents import open_contents
from tradex.exports.due import pins_of
from tradex.exports.targets.base import Turn
from tradex.exports.targets.registry import target_of
from tradex.gold.published import Published
from tradex.store.urls import open_store
from tradex.writers.rows import Rows
from tradex.writers.workbooks import write_workbook

CSV = "to: out/, of: [daily], format: csv"
LATE = "sold,amount\n2025-02-01 00:10:00,10.00\n"


def said(answer):
    return " ".join((answer.out + answer.err).split())


@pytest.mark.both_runners
def test_a_file_follows_its_result_at_one_path(site, sales):
    sales(CSV)
    site.cli("run")
    site.put("in/b.csv", LATE)
    site.cli("run", "daily")
    lines = (site.folder / "out/daily.csv").read_text().split()
    assert lines == ["day,total", "2025-01-31,1.10", "2025-02-01,12.25", "2025-03-05,4.00"]
    assert [file.name for file in (site.folder / "out").glob("[!.]*")] == ["daily.csv"]
    assert site.status()["exports"]["bi"]["status"] == "succeeded"


def test_a_lost_file_comes_back_and_an_edited_one_stays(site, sales):
    sales(CSV)
    file = site.put("out/daily.csv", "mine\n")
    assert "was not made by TradeX" in said(site.cli("backfill", "sales", status=1))
    assert file.read_text() == "mine\n"
    for _ in range(2):
        file.unlink()
        site.cli("run", "bi")
    written = file.read_text()
    file.write_text(written + "my note\n")
    assert "has changed since" in said(site.cli("run", status=1))
    assert "has changed since" in said(site.cli("verify", "--deep", status=1))
    site.cli("backfill", "bi")
    assert file.read_text() == written
    site.cli("verify", "--deep")


def test_plans_export_nothing(site, sales):
    sales(CSV)
    site.cli("run")
    sales("to: other/, of: [daily]", ", 1 AS one")
    site.cli("plan")
    assert "bi" in site.cli("run", "--dry-run").out.split()
    assert not (site.folder / "other").exists()
    assert site.status()["exports"]["bi"]["state"] == "due"


def test_text_like_a_formula_is_escaped_on_request(site, sales):
    for guard, header, cells in (("false", "=b", "=1+1,@x"), ("true", "'=b", "'=1+1,'@x")):
        sales(f"{CSV}, escape_formulas: {guard}", r""", -1 AS a, '=1+1' AS \"=b\", '@x' AS c""")
        site.cli("run")
        lines = (site.folder / "out/daily.csv").read_text().split()
        assert lines[:2] == [f"day,total,a,{header},c", f"2025-01-31,1.10,-1,{cells}"]


def test_a_workbook_has_a_sheet_for_each(site, sales):
    long = "a_name_that_is_too_long_for_any_sheet"
    sales("to: out/month.xlsx, of: [daily, 'a_*']", ", '=1+1' AS note")
    more = "".join(f"  {long}_{n}: {{sql: SELECT {n} AS n FROM sales}}\n" for n in (1, 2))
    site.configure((site.folder / "tradex.yaml").read_text().replace("reports:\n", f"reports:\n{more}"))
    site.cli("run")
    book = openpyxl.load_workbook(site.folder / "out/month.xlsx")
    assert book.sheetnames == ["daily", long[:31], f"{long[:29]}~2"]
    assert list(book["daily"].values)[:2] == [("day", "total", "note"), (datetime(2025, 1, 31), 1.1, "=1+1")]
    assert (book["daily"]["C2"].data_type, book.worksheets[2]["A2"].value) == ("s", 2)


def test_s3_gets_parquet_and_keeps_what_is_not_ours(site, sales, s3_url):
    bucket = open_store(s3_url)
    bucket.put("sales.parquet", b"mine")
    sales(f"to: '{s3_url}', of: [sales, daily]")
    assert "was not made by TradeX" in said(site.cli("run", status=1))
    assert bucket.get("sales.parquet") == b"mine"
    bucket.delete(["sales.parquet"])
    site.put("in/b.csv", LATE)
    site.cli("run")
    assert sum(pq.read_table(io.BytesIO(bucket.get("daily.parquet")))["total"].to_pylist()) == Decimal("17.35")
    assert "Nothing new" in site.cli("run").out
    site.cli("verify", "--deep")


def attempt_now(site, name="bi", is_backfill=True):
    """An export of what is published now, to be made later with a fence of the test's own."""
    definition = load(site.folder)
    contents = [open_contents(site.store, pin) for pin in pins_of(Published(site.store, definition), name)]

    def write(fence):
        with target_of(definition, name).opened() as target:
            target.parts(contents)[0].update(Turn(fence, lambda: None, is_backfill))

    return write


@pytest.mark.parametrize("where", ["folder", "s3"])
def test_an_attempt_that_stalls_after_its_fence_replaces_nothing(site, sales, where, request):
    place = request.getfixturevalue("s3_url") if where == "s3" else str(site.folder / "out")
    sales(f"to: '{place}', of: [daily], format: csv")
    site.cli("run")
    write = attempt_now(site)
    site.put("in/b.csv", LATE)
    with pytest.raises(ExportError):
        write(lambda: site.cli("run"))
    assert b"12.25" in open_store(place).get("daily.csv")
    site.cli("verify", "--deep")


@pytest.mark.parametrize("where", ["folder", "s3"])
def test_two_exports_may_write_one_file_at_once(site, sales, where, request):
    place = request.getfixturevalue("s3_url") if where == "s3" else str(site.folder / "out")
    sales("to: elsewhere/, of: [daily]")
    site.cli("run")
    sales(f"to: '{place}', of: [daily]}}\n              more: {{to: '{place}', of: [daily, sales]")
    first, second = (attempt_now(site, name, is_backfill=False) for name in ("bi", "more"))
    first(lambda: second(lambda: None))
    assert "daily.parquet" not in said(site.cli("run"))


def test_a_replaced_attempt_changes_no_table(site, sales, mart):
    def lost():
        raise LeaseLostError

    site.cli("run")
    write = attempt_now(site)
    site.put("in/b.csv", LATE)
    site.cli("run")
    with pytest.raises(LeaseLostError):
        write(lost)
    assert mart.rows("SELECT count(*) FROM daily WHERE total = 12.25") == [(1,)]


def test_a_worker_without_the_projects_folder_says_so(site, sales, tmp_path):
    sales(CSV)
    site.cli("run")
    definition = load(site.folder).model_copy(update={"folder": str(tmp_path / "laptop")})
    contents = [open_contents(site.store, pin) for pin in pins_of(Published(site.store, definition), "bi")]
    with pytest.raises(ExportError, match="Mount that folder"):
        target_of(definition, "bi").parts(contents)
    assert not (tmp_path / "laptop").exists()


def test_what_is_no_longer_exported_is_named_once(site, sales):
    sales("to: out/, of: [daily, sales]")
    site.cli("run")
    sales("to: out/, of: [sales]")
    assert "daily is no longer exported" in said(site.cli("run"))
    site.put("in/b.csv", LATE)
    assert "no longer" not in said(site.cli("run"))


def test_a_long_decimal_keeps_its_digits_in_a_sheet(tmp_path):
    numbers = [Decimal(2**64 - 1), Decimal(5)]
    write_workbook({"ids": Rows.of(pa.table({"id": numbers}))}, tmp_path / "a.xlsx")
    assert list(openpyxl.load_workbook(tmp_path / "a.xlsx")["ids"].values)[1:] == [(str(2**64 - 1),), (5,)]


def test_a_workbook_has_its_first_day_and_the_last(site):
    site.configure("""
        reports: {ends: {sql: "SELECT TIMESTAMP '1900-01-01 06:00' AS first, DATE '9999-12-31' + 1 AS last FROM one"}}
        datasets: {one: {source: {files: in.csv}}}
        exports: {book: {to: out.xlsx, of: [ends]}}
    """)
    site.put("in.csv", "n\n1\n")
    site.cli("run")
    _, row = openpyxl.load_workbook(site.folder / "out.xlsx").active.values
    assert row == (datetime(1900, 1, 1, 6), datetime(9999, 12, 31))


def test_more_columns_than_a_sheet_holds_are_refused(tmp_path):
    wide = pa.table([pa.array([1])] * 16_385, [f"S{n}" for n in range(16_385)])
    with pytest.raises(DataError, match="16,384 columns"):
        write_workbook({"wide": Rows.of(wide)}, tmp_path / "a.xlsx")


@pytest.mark.parametrize("export", ["to: in/clean.csv, of: [daily]", "to: ./in/, of: [sales], format: csv"])
def test_a_file_that_would_be_loaded_into_its_own_source_is_refused(site, sales, export):
    sales(export)
    for _ in range(2):
        assert 'matches "in/*.csv", so each run would load it into sales' in said(site.cli("run", status=1))
    assert [file.name for file in (site.folder / "in").iterdir()] == ["a.csv"] and len(site.rows("sales")) == 3
    sales("to: in/, of: [daily]")
    site.cli("run")


@pytest.mark.parametrize(
    ("files", "to"),
    [
        ("in/*.csv", "../{here}/in/x.csv"),
        ("../{here}/in", "in/x.csv"),
        ("../*/in/*.csv", "in/x.csv"),
        ("in/*.csv", "link/x.csv"),
        ("link/*.csv", "in/x.csv"),
    ],
)
def test_a_source_is_known_by_any_path_that_leads_to_it(site, files, to):
    project = f"datasets: {{a: {{source: {{files: '{files}'}}}}}}\nexports: {{bi: {{to: '{to}', of: [a]}}}}"
    site.configure(project.replace("{here}", site.folder.name))
    site.put("in/a.csv", "shop,staff\nnorth,2\n")
    (site.folder / "link").symlink_to("in")
    assert "so each run would load it into a" in said(site.cli("run", status=1))
    assert not (site.folder / "in/x.csv").exists()


@pytest.mark.parametrize("to", ["../out/a.csv", "{outside}/a.csv", ".out/a.csv", "out/.old/a.csv", ".a.csv"])
def test_a_file_that_a_wide_pattern_does_not_reach_is_exported(site, to):
    to = to.format(outside=site.folder.parent)
    site.configure(f"datasets: {{a: {{source: {{files: '**/*.csv'}}}}}}\nexports: {{bi: {{to: '{to}', of: [a]}}}}")
    site.put("a.csv", "shop,staff\nnorth,2\n")
    site.cli("run")
    assert (site.folder / to).read_text() == "shop,staff\nnorth,2\n"


def test_an_exported_file_may_be_the_source_of_another_dataset(site):
    site.configure("""
        datasets: {a: {source: {files: a.csv}}, copy: {source: {files: "out/*.csv"}}}
        exports: {bi: {to: out/, of: [a], format: csv}}
    """)
    site.put("a.csv", "shop,staff\nnorth,2\n")
    site.cli("run", "bi")
    site.cli("run")
    assert site.rows("copy") == [("north", "2")]


def test_two_exports_may_share_a_folder_and_not_a_workbook(site, sales):
    sales("to: out/a.xlsx, of: [daily]}\n              more: {to: ./out/a.xlsx, of: [sales]")
    assert "is also written by the export more" in said(site.cli("run", status=1))
    sales("to: out/, of: [daily]}\n              more: {to: out/, of: [sales]")
    site.cli("run")


def test_an_export_to_an_unknown_home_stops_no_other(site, sales):
    sales("to: out/a.csv, of: [daily]}\n              more: {to: ~nobody_here/a.csv, of: [sales]")
    site.cli("run", status=1)
    assert (site.folder / "out/a.csv").exists()
