"""Patterns of names, and series side by side."""

import pandas as pd
import pytest

from tests.support.series import days, wide
from tradex.queries.series import find_series


@pytest.fixture
def prices(site):
    site.configure("""
datasets:
  px: {kind: series, source: {files: px.csv}, prefix: PX.}
  fx: {kind: series, source: {files: fx.csv}}
  shops: {source: {files: shops.csv}}
metrics:
  PX.twice: PX.A * 2
""")
    site.put("px.csv", wide(A=days("2025-01-01", 1, 2), B=days("2025-01-02", 5, 6)))
    site.put("fx.csv", wide(**{"EUR [a]": days("2025-01-01", 9), "E*": days("2025-01-01", 8)}))
    site.put("shops.csv", "id,name\n1,North\n")
    site.cli("run")
    return site


def test_a_pattern_names_series_and_metrics_and_wide_pivots_them(prices):
    project = prices.project()
    pivot = project.read("PX.*").pivot(index="obs_time", columns="series", values="value").rename_axis(columns=None)
    assert list(pivot) == ["PX.A", "PX.B", "PX.twice"]
    pd.testing.assert_frame_equal(project.read("PX.*", wide=True).set_index("obs_time"), pivot, check_column_type=False)
    assert prices.cli("show", "PX.B", "px:*A", "--wide", "--to", "2025-01-02", "--format", "csv").out.split() == [
        "obs_time,PX.B,PX.A",
        "2025-01-01,,1",
        "2025-01-02,5,2",
    ]
    assert project.read("PX.*", wide=True, as_of="2001-01-01").empty
    assert "PX.twice" in prices.cli("plot", "PX.*").out


def test_a_real_code_is_no_pattern_and_what_cannot_be_read_so_is_refused(prices):
    assert [code for _, code, _ in prices.rows("E*")] == ["E*"]
    assert [code for _, code, _ in prices.rows("* [a]")] == ["EUR [a]"]
    assert "matches" in prices.cli("show", "QX.*", status=2).err
    assert "wide" in prices.cli("show", "shops", "--wide", status=2).err


@pytest.mark.parametrize(
    ("header", "settings", "name"),
    [
        ("Land Name,Land Code,date,value", "", "Peru"),
        ("name,ticker,date,value", "", "Peru"),
        ("who,ticker,date,value", "names: who", "Peru"),
        ("who,ticker,date,value", "series: {PER: {name: Lima}}, names: who", "Lima"),
        ("who,ticker,date,value", "", None),
    ],
)
def test_a_column_gives_each_series_the_name_that_search_finds(site, header, settings, name):
    site.configure(f"datasets:\n  lands: {{kind: series, source: {{files: x.csv}}, {settings}}}")
    site.put("x.csv", f"{header}\nChile,CHL,2024-01-01,1\nPeru,PER,2024-01-01,2\n")
    site.cli("run")
    [found] = find_series(site.project()._workspace.reader(), name or "PER", None, 1).entries
    assert (found.code, found.name) == ("PER", name)
