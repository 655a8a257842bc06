"""What a run remembers of how it read a file, and values at the ends of the calendar."""

import datetime as dt

import chardet
import openpyxl
import pytest

TICKERS = 'datasets: {prices: {kind: series, source: {files: "*.csv"}, revisions: latest%s}}'


def prices(name, close):
    return f"date,close,Name\n2025-01-06,{close},{name}\n"


@pytest.mark.parametrize("together", [True, False])
def test_a_file_for_another_ticker_is_refused_until_the_code_names_it(site, together):
    site.configure(TICKERS % "")
    site.put("a.csv", prices("ACME", 5))
    if not together:
        site.cli("run")
    site.put("b.csv", prices("BOLT", 70))
    assert 'code: "{Name}.{column}"' in site.cli("run", status=1).err
    site.configure(TICKERS % ', code: "{Name}.{column}"')
    site.cli("run")
    assert site.rows("prices") == [("2025-01-06", "ACME.close", "5"), ("2025-01-06", "BOLT.close", "70")]


@pytest.mark.parametrize(("name", "more"), [("ACME", ""), ("Acme Inc", ', code: "{column}"')])
def test_a_file_for_the_same_ticker_revises_it(site, name, more):
    site.configure(TICKERS % more)
    for path, text in {"a.csv": prices("ACME", 5), "b.csv": prices(name, 6)}.items():
        site.put(path, text)
        site.cli("run")
    assert site.rows("prices") == [("2025-01-06", "close", "6")]


@pytest.mark.parametrize("kind", ["table", "series"])
def test_a_replay_reads_a_file_in_the_encoding_that_was_first_guessed(site, monkeypatch, kind):
    site.configure(f"datasets: {{towns: {{kind: {kind}, source: {{files: t.csv}}}}}}")
    site.put("t.csv", "date,code,value\n2025-01-06,Москва,1\n".encode("cp1251"))
    assert "guessed to be cp1251" in site.cli("run").err
    monkeypatch.setattr(chardet, "detect", lambda *_, **__: {"encoding": "cp1253", "confidence": 1})
    site.configure(f"timezone: Europe/Oslo\ndatasets: {{towns: {{kind: {kind}, source: {{files: t.csv}}}}}}")
    assert "replayed" in site.cli("run").err
    assert site.rows("towns") == [("2025-01-06", "Москва", "1")]


def test_keys_that_differ_by_case_keep_their_columns_from_file_to_file(site):
    site.configure('datasets: {ticks: {source: {files: "*.jsonl"}, key: [id]}}')
    site.put("1.jsonl", '{"id": 1, "q": 1, "Q": 2}\n')
    site.put("2.jsonl", '{"Q": 4, "id": 2, "q": 3}\n')
    site.cli("run")
    site.put("3.jsonl", '{"id": 3, "Q": 6, "q": 5}\n')
    site.cli("run")
    assert sorted(site.rows("ticks")) == [("1", "1", "2"), ("2", "3", "4"), ("3", "5", "6")]


@pytest.mark.parametrize("zone", ["Asia/Tokyo", "America/Lima"])
def test_the_first_and_last_years_can_be_printed_and_exported(site, zone):
    site.configure(f"timezone: {zone}\ndatasets: {{terms: {{source: {{files: t.csv}}}}}}")
    ends = [f"{time}{offset}" for time in ("0001-01-01T00:00:00", "9999-12-31T23:59:59") for offset in ("", "Z")]
    site.put("t.csv", "id,ends\n" + "".join(f"{n},{end}\n" for n, end in enumerate(ends)))
    site.cli("run")
    printed = str(site.project().read("terms"))
    assert (printed.count("1-01-01"), printed.count("9999-12-31")) == (2, 2)
    site.cli("show", "terms", "--output", str(site.folder / "t.xlsx"))
    cells = [row[1].value for row in openpyxl.load_workbook(site.folder / "t.xlsx").active]
    assert (cells[1], cells[3]) == ("0001-01-01 00:00:00", dt.datetime(9999, 12, 31, 23, 59, 59))
