"""show --output, read back by other programs."""

import csv
import json
import zipfile
from datetime import date

import pandas as pd
import pytest
from python_calamine import CalamineWorkbook

NOTES = ["=1+1", "+SUM(A1:A2)", "-2+3", "@cmd", "{=A1}", "https://example.org", 'a "b",\nc', "007", "año"]


@pytest.fixture
def filled(site):
    site.configure("""
        datasets:
          rates: {kind: series, source: {files: rates.csv}}
          notes: {key: [id]}
        metrics:
          twice: "`=A1` * 2"
        """)
    site.put("rates.csv", "date,=A1\n2024-01-31,1.25\n2024-02-01,-3\n")
    site.project().write("notes", pd.DataFrame({"id": range(len(NOTES)), "=note": NOTES}))
    site.cli("run")
    return site


def exported(site, ending, *arguments):
    path = site.folder / f"out.{ending}"
    assert site.cli("show", *arguments, "--output", path).out == ""
    if ending == "csv":
        with path.open(newline="", encoding="utf-8") as file:
            return list(csv.DictReader(file))
    if ending == "xlsx":
        with zipfile.ZipFile(path) as book:
            sheet = book.read("xl/worksheets/sheet1.xml")
        assert b"<f" not in sheet and b"hyperlink" not in sheet
        header, *rows = CalamineWorkbook.from_path(path).get_sheet_by_index(0, load_merged_cells=False).to_python()
        return [dict(zip(header, row, strict=True)) for row in rows]
    return json.loads(path.read_text("utf-8")) if ending == "json" else pd.read_parquet(path).to_dict("records")


@pytest.mark.parametrize(
    ("ending", "time", "value"),
    [
        ("csv", "2024-01-31", "1.25"),
        ("json", "2024-01-31", 1.25),
        ("parquet", pd.Timestamp("2024-01-31", tz="UTC"), 1.25),
        ("xlsx", date(2024, 1, 31), 1.25),
    ],
)
def test_each_format_holds_the_rows_with_their_types_and_text_stays_text(filled, ending, time, value):
    assert exported(filled, ending, "rates", "--to", "2024-01-31") == [
        {"obs_time": time, "series": "=A1", "value": value}
    ]
    assert [float(row["value"]) for row in exported(filled, ending, "twice")] == [2.5, -6]
    assert exported(filled, ending, "twice", "--from", "2030-01-01") == []
    assert [row["=note"] for row in exported(filled, ending, "notes")] == NOTES


def test_a_path_that_cannot_be_written_is_a_wrong_call_and_leaves_no_file(filled):
    (filled.folder / "taken.csv").mkdir()
    before = sorted(filled.folder.iterdir())
    for path, said in [("out.txt", ".xlsx"), ("nowhere/out.csv", "no folder"), ("taken.csv", "is a folder")]:
        assert said in filled.cli("show", "rates", "--output", filled.folder / path, status=2).err
    assert sorted(filled.folder.iterdir()) == before


def test_what_show_exports_can_be_loaded_again_as_the_same_series(filled):
    endings = ("csv", "json", "parquet", "xlsx")
    expected = filled.rows("rates")
    for ending in endings:
        exported(filled, ending, "rates")
    filled.configure("datasets:\n" + "".join(f"  {e}: {{kind: series, source: {{files: out.{e}}}}}\n" for e in endings))
    filled.cli("run")
    assert [filled.rows(ending) for ending in endings] == [expected] * 4
