"""`tradex init` writes a project file that runs, and that reads the files as they are meant."""

import csv
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from collections import Counter

import jsonschema
import pytest
import yaml

from tradex.clock import utc_now

YEAR = utc_now().year


@pytest.fixture(autouse=True)
def _without_verify(site):
    """These tests are about the project file, and not the store."""
    site.verifies = False


def init(site, files, *named):
    """The datasets that init proposes for these files."""
    for path, content in files.items():
        site.put(path, content)
    site.cli("init", *named)
    project = yaml.safe_load((site.folder / "tradex.yaml").read_text())
    return project["datasets"]


def series(header, values, month="2024-01"):
    return f"{header}\n" + "".join(f"{month}-{day:02},{value}\n" for day, value in enumerate(values, 1))


def sales(ids, day="2024-01-05", header="order_id,placed_at,shop,amount"):
    return f"{header}\n" + "".join(f"{number},{day} 10:00,north,{number}.5\n" for number in ids)


def test_each_table_gets_a_load_that_keeps_its_rows_when_a_file_is_written_over(site):
    files = {
        "orders_2024-01-05.csv": sales([1, 2]),
        "visits.csv": sales([1, 2], header="visit_id,seen_at,page,seconds"),
        "products.csv": "product_id,name\n1,tea\n2,milk\n",
        "reach.csv": "channel,people\nmail,1\nweb,2\n",
    }
    datasets = init(site, files)
    assert {name: keys["load"] for name, keys in datasets.items()} == {
        "orders": "replace_file",
        "visits": "append",
        "products": "upsert",
        "reach": "replace_file",
    }
    assert len(re.findall(r"load: \w+  # ", (site.folder / "tradex.yaml").read_text())) == 4
    site.cli("run")
    site.put("visits.csv", sales([3], header="visit_id,seen_at,page,seconds"))
    site.put("products.csv", "product_id,name\n2,oat milk\n")
    site.put("reach.csv", "channel,people\nmail,3\nweb,4\n")
    site.cli("run")
    assert sorted(site.rows("reach")) == [("mail", "3"), ("web", "4")]
    assert (len(site.rows("visits")), sorted(site.rows("products"))) == (3, [("1", "tea"), ("2", "oat milk")])


@pytest.mark.parametrize("folder", ["argentina", "feeds", "fred", "gcoffee", "intl", "market", "sales", "vintages"])
def test_each_folder_of_samples_runs_unedited_and_gives_the_known_counts(site, samples, folder):
    shutil.copytree(samples / folder, site.folder, dirs_exist_ok=True, copy_function=shutil.copyfile)
    site.folder.chmod(0o755)
    started = site.cli("init")
    assert all("encoding was guessed" in line for line in started.err.splitlines())
    run, look = (shlex.split(line)[3:] for line in started.out.splitlines()[-2:])
    printed = site.cli(*run).out
    assert site.cli(*look).out
    with (samples / "SOURCES.tsv").open() as file:
        known = {row["file"]: int(row["observation_count"]) for row in csv.DictReader(file, delimiter="\t")}
    project = yaml.safe_load((site.folder / "tradex.yaml").read_text())
    jsonschema.validate(project, json.loads((site.folder / ".tradex.schema.json").read_text()))
    seen, status = Counter(), site.status()["datasets"]
    for name, dataset in project["datasets"].items():
        files = [f"{folder}/{path.name}" for path in site.folder.glob(*dataset["source"].values())]
        seen.update(files)
        expected = sum(known[file] for file in files)
        assert re.search(rf"^{name}: {expected:,} rows read", printed, re.MULTILINE)
        if folder not in ("fred", "vintages"):
            assert status[name]["rows"] == expected
    assert seen == Counter(file for file in known if file.startswith(f"{folder}/"))


def test_files_of_one_shape_are_one_table_whose_glob_finds_next_months_file_and_no_other(site):
    files = {"orders_2024-01.csv": sales([1, 2]), "orders_2024-02.csv": sales([2, 3]), "orders_help.csv": "a,b\nx,y\n"}
    assert init(site, files)["orders"] == {
        "source": {"files": "orders_[0-9]*.csv"},
        "event_time": "placed_at",
        "key": ["order_id"],
        "load": "replace_file",
        "columns": {"amount": "decimal(2)"},
    }
    site.put("orders_2025-03.csv", sales([4], "2025-03-01"))
    site.cli("run")
    assert site.rows("orders_by_day") == [("2024-01-05", "3", "7.50"), ("2025-03-01", "1", "4.50")]


@pytest.mark.parametrize(
    "files",
    [
        {"orders.csv": sales([1, 1, 2])},
        {"orders_1.csv": sales([1, 2]), "orders_2.csv": sales([1, 2]).replace("north", "south")},
        {"order_lines.csv": sales([1, 2])},
        {"orders.csv": sales([1, 2], header="customer_id,placed_at,shop,amount")},
    ],
    ids=["repeats", "restarts in each file", "belongs to the parent", "refers to something else"],
)
def test_an_id_that_is_not_the_rows_own_is_no_key(site, files):
    (dataset,) = init(site, files).values()
    assert "key" not in dataset


def test_lists_of_things_are_separate_lookup_tables(site):
    customers = "customer_id,name,created_at\n1,Ann,2024-01-01\n2,Bo,2024-01-02\n"
    datasets = init(
        site, {"shops.csv": "id,name\n1,Mill\n", "teas.csv": "id,name\n2,Green\n", "customers.csv": customers}
    )
    assert {name: (d["key"], d.get("event_time")) for name, d in datasets.items()} == {
        "customers": (["customer_id"], None),
        "shops": (["id"], None),
        "teas": (["id"], None),
    }


@pytest.mark.parametrize(
    ("files", "counts"),
    [
        ({"base.csv": series("fecha,valor", [1, 2, 3]), "usd.csv": series("fecha,valor", [1.01, 2.01, 3.01])}, [3, 3]),
        ({"A.csv": series("Date,Close", [1, 2]), "B.csv": series("Date,Close", [1, 2], "2024-02")}, [2, 2]),
        ({"get.csv": series("Date,Close", [10, 11]), "get (1).csv": series("Date,Close", [12, 13])}, [2, 2]),
        ({"sgs.11.csv": series("data,valor", [1, 2]), "sgs.12.csv": series("data,valor", [7, 8])}, [2, 2]),
        ({"a/2024.csv": series("date,temp", [1, 2]), "b/2024.csv": series("date,temp", [7, 8])}, [2, 2]),
        ({f"T{n}.csv": series("Date,Close", [n + 1, n + 2]) for n in range(14)}, [2] * 14),
        ({"usd_2024-01.csv": series("d,value", [1, 2]), "usd_2024-02.csv": series("d,value", [3], "2024-02")}, [3]),
        ({"usd_jan.csv": series("d,value", [1, 2]), "usd_feb.csv": series("d,value", [3], "2024-02")}, [3]),
        ({"mine.csv": series("date,value", [1, 2, 3]), "yours.csv": series("date,value", [1, 2, 3, 4])}, [4]),
        ({"GDP_2024.csv": series("date,GDP", [1, 2]), "GDP_2025.csv": series("date,GDP", [10, 20, 30])}, [3]),
    ],
    ids=lambda value: next(iter(value)) if isinstance(value, dict) else "",
)
def test_downloads_of_one_series_are_merged_and_different_series_are_not(site, files, counts):
    datasets = init(site, files)
    site.cli("run")
    assert list(Counter(code for name in datasets for _, code, _ in site.rows(name)).values()) == counts
    assert all(dataset["revisions"] == "latest" for dataset in datasets.values())


def test_an_older_download_that_would_win_is_pointed_out(site):
    site.put("GDP.csv", series("date,GDP", [1, 2]))
    site.put("GDP (1).csv", series("date,GDP", [1, 2.1, 3]))
    assert "GDP.csv looks older than GDP (1).csv" in site.cli("init").err


def test_a_long_file_gets_the_template_that_tells_its_series_apart(site):
    rows = [
        f"2024-0{month},{region},{code},{month + ord(region)}" for month in (1, 2) for region in "NS" for code in "ab"
    ]
    init(site, {"prices.csv": "\n".join(["period,region,code,value", *rows])})
    site.cli("run")
    assert {code for _, code, _ in site.rows("prices")} == {"a.N", "a.S", "b.N", "b.S"}


def test_an_ambiguous_file_is_not_guessed_and_the_comment_settles_it(site):
    site.put("orders.csv", sales([1, 2], "03/04/2024"))
    assert "two ways" in site.cli("init").err
    assert "dayfirst" in site.cli("run", status=1).err
    text = (site.folder / "tradex.yaml").read_text()
    site.configure(text.replace("# read: {dayfirst: false}", "read: {dayfirst: false}"))
    site.cli("run")
    assert site.rows("orders_by_day")[0][0] == "2024-03-04"


def test_a_sibling_file_settles_the_order_of_day_and_month(site):
    init(site, {"orders_1.csv": sales([1], "03/04/2024"), "orders_2.csv": sales([2], "13/04/2024")})
    site.cli("run")
    assert [day for day, *_ in site.rows("orders_by_day")] == ["2024-04-03", "2024-04-13"]


def test_any_file_name_survives_yaml_and_globbing(site):
    names = [
        "a[1]",
        "*",
        "x: #y",
        "${HOME}",
        "~",
        "{a}",
        'it\'s "q"',
        "año 2024",
        "日本",
        "a\nb",
        "no",
        "-1",
        "x" * 240,
    ]
    files = {f"{name}.csv": f"c{n},label\n1,x\n" for n, name in enumerate([*names, os.fsdecode(b"caf\xe9")])}
    files["[old] 2024/*2024.csv"] = "d,label\n1,x\n"
    datasets = init(site, files)
    site.cli("run")
    assert [len(site.project().read_arrow(name)) for name in datasets] == [1] * len(files)


def test_odd_column_names_and_a_few_bad_rows_still_run(site):
    rows = [f"{n},north,2024010{n % 2 + 1},{n}.25" for n in range(30)] + ["30,north,20240101,oops"]
    init(site, {"pay.csv": "\n".join(["Payment No.,null,Date,Amount: {€}", *rows, ""])})
    site.cli("run")
    assert site.rows("pay_by_day") == [("2024-01-01", "15", "213.75"), ("2024-01-02", "15", "228.75")]


def test_only_the_named_files_are_taken_and_they_may_be_elsewhere(site, tmp_path):
    for month in (1, 2):
        (tmp_path / f"orders_2024-0{month}.csv").write_text(sales([month]))
    init(site, {"other.csv": sales([9])}, tmp_path / "orders_2024-01.csv")
    site.cli("run")
    assert [row[0] for row in site.rows("orders")] == ["1"]


def test_nothing_is_overwritten_and_bad_input_writes_nothing(site):
    site.put("page.csv", "<html><body>Sign in</body></html>")
    assert "no file or folder" in site.cli("init", "absent.csv", status=2).err
    assert "HTML page" in site.cli("init", "page.csv", status=1).err
    assert not (site.folder / "tradex.yaml").exists()
    assert "left out: page.csv" in site.cli("init").err
    site.cli("run")
    site.configure("project: mine")
    assert "left as it is" in site.cli("init", status=2).err
    assert (site.folder / "tradex.yaml").read_text() == "project: mine"


def test_the_schema_line_names_a_copy_of_what_tradex_schema_prints(site):
    init(site, {"a.csv": sales([1])})
    line = (site.folder / "tradex.yaml").read_text().splitlines()[0]
    assert (site.folder / line.removeprefix("# yaml-language-server: $schema=")).read_text() == site.cli("schema").out


def test_the_shell_completes_the_projects_names(site):
    init(site, {"orders.csv": sales([1, 2])})
    asked = {"_TRADEX_COMPLETE": "complete_bash", "COMP_WORDS": f"tradex -C {site.folder} plot or", "COMP_CWORD": "4"}
    offered = subprocess.check_output([sys.executable, "-m", "tradex"], env=os.environ | asked, text=True)
    assert offered.split() == ["orders", "orders_by_day"]


def test_each_table_of_a_file_becomes_a_dataset(site):
    datasets = init(site, {"report.csv": "shop,sold,left\na,1,2\nb,2,3\n\nitem,stock,cost\nx,7,1\ny,8,2\nz,9,3\n"})
    site.cli("run")
    assert [(dataset["read"], len(site.rows(name))) for name, dataset in datasets.items()] == [
        ({"table": 1}, 2),
        ({"table": 2}, 3),
    ]


def test_the_hints_that_a_file_needs_are_written_down(site):
    (dataset,) = init(
        site, {"bank.csv": '2024-01-05,"Café 2\\" cup",2.5\n2024-01-06,Thé,3.5\n'.encode("cp1252")}
    ).values()
    assert dataset["read"] == {"names": ["column_1", "column_2", "column_3"], "escape": "\\", "encoding": "cp1252"}
    assert "Warning" not in site.cli("run").err
    assert site.rows("bank") == [("2024-01-05", 'Café 2" cup', "2.5"), ("2024-01-06", "Thé", "3.5")]


def test_a_guessed_encoding_is_not_forced_on_files_in_utf_8(site):
    init(site, {"shops_1.csv": "id,name\n1,Café\n".encode("cp1252"), "shops_2.csv": "id,name\n2,Thé\n"})
    site.cli("run")
    assert site.rows("shops") == [("1", "Café"), ("2", "Thé")]


@pytest.mark.parametrize(
    "odd_line", ["99,,a,1.5", "99,2024-01-05,a,XL", "99,2024-01-05,a"], ids=["no time", "a word", "a short line"]
)
def test_no_setting_is_written_that_would_drop_a_good_row(site, odd_line):
    lines = ["order_id,placed_at,shop,size", *(f"{n},2024-01-05,a,{n}.5" for n in range(40)), odd_line, ""]
    assert "bad_rows" not in init(site, {"orders.csv": "\n".join(lines)})["orders"]


def test_a_value_in_an_unknown_spelling_is_not_set_aside_and_trades_are_no_series(site):
    trades = (
        "Symbol,Type,Quantity,Price,Date\nBTC,Buy,1,9,2024-01-01\nETH,Buy,2,3,2024-01-02\nETH,Sell,1,4,2024-01-02\n"
    )
    datasets = init(
        site, {"orders.csv": sales(range(40)) + "40,2024-01-05 10:00,north,12.00 CR\n", "trades.csv": trades}
    )
    assert "bad_rows" not in datasets["orders"]
    assert datasets["trades"]["event_time"] == "Date"


@pytest.mark.parametrize("count", [1, 20])
def test_files_that_a_label_tells_apart_are_series_named_by_it(site, count):
    files = {f"T{n}X.csv": series("day,open,close,Name", [f"{n},{n + 1},T{n}X"] * 3) for n in range(count)}
    ((name, dataset),) = init(site, files).items()
    site.cli("run")
    assert dataset["code"] == "{Name}.{column}"
    assert {(code, float(value)) for _, code, value in site.rows(name) if "close" in code} == {
        (f"T{n}X.close", n + 1) for n in range(count)
    }


@pytest.mark.parametrize(("summer", "zone"), [("-0600", "Etc/GMT+6"), ("-0500", "America/Chicago")])
def test_the_zone_that_the_times_show_keeps_an_evening_in_its_day(site, summer, zone):
    init(
        site,
        {"orders.csv": f"order_id,placed_at,shop\n1,2024-01-05 22:00:00 -0600,a\n2,2024-07-05 22:00:00 {summer},b\n"},
    )
    site.cli("run")
    assert yaml.safe_load((site.folder / "tradex.yaml").read_text())["timezone"] == zone
    assert [day for day, *_ in site.rows("orders_by_day")] == ["2024-01-05", "2024-07-05"]


def test_a_zone_is_found_in_padded_cells(site):
    init(site, {"q.txt": " id | placed_at              | shop\n  1 | 2024-01-05 22:00:00-06 | a\n"})
    assert yaml.safe_load((site.folder / "tradex.yaml").read_text())["timezone"] == "Etc/GMT+6"


def test_a_mark_for_no_value_that_the_file_states_is_written_down(site):
    datasets = init(site, {"air.csv": "# Missing: -99\n" + series("Date,Value", [4.5, "-99.00", 6.5])})
    site.cli("run")
    assert (datasets["air"]["read"], len(site.rows("air"))) == ({"missing": ["-99"]}, 2)


def test_named_zones_dotted_ids_and_like_headers_in_one_file_are_kept_apart(site):
    files = {
        "orders.csv": "order_id,placed_at,shop\n1.01,2024-01-05 22:00 PST,a\n1.10,2024-07-05 22:00 PDT,b\n",
        "visits.csv": "date,hour,memo\n2024-01-05,23:00,a\n2024-01-05,24:00,b\n",
        "side.csv": "Date,Sales,,Month,Sales\n2024-01-30,10,,2024-01,22\n2024-01-31,12,,2024-02,4\n2024-02-01,4,,,\n",
    }
    datasets = init(site, files)
    assert yaml.safe_load((site.folder / "tradex.yaml").read_text())["timezone"] == "America/Los_Angeles"
    assert (datasets["orders"]["columns"], datasets["visits"]["event_time"]) == ({"order_id": "text"}, "date")
    assert [datasets[name]["series"] for name in ("side", "side_2")] == [{"Sales": "side"}, {"Sales": "side_2"}]


def test_the_store_is_added_to_what_git_ignores(site):
    init(site, {"a.csv": sales([1]), ".gitignore": "*.log"})
    assert (site.folder / ".gitignore").read_text().split() == ["*.log", ".tradex/", ".tradex.schema.json"]


@pytest.mark.parametrize(
    ("file", "rows", "row"),
    [
        ("french_factors.csv", 4388, ("1927-01-01", "Mkt-RF", "-0.06")),
        ("ons_rpi.csv", 944, ("2024-01-01", "CDKO", "1491.2")),
        ("ecb_hist.zip", 180_568, ("2021-07-12", "USD", "1.1852")),
        ("binance_klines.csv", 744, ("1640995200000", "3676.22", "3730")),
    ],
)
def test_awkward_downloads_run_unedited_and_give_the_publishers_figures(site, samples, file, rows, row):
    (name,) = init(site, {file: (samples / "awkward" / file).read_bytes()})
    site.cli("run")
    assert site.status()["datasets"][name]["rows"] == rows
    assert row in [found[:3] for found in site.rows(name, *(("--from", row[0]) if "zip" in file else ()))]


def test_a_pattern_finds_the_next_months_file_by_name(site):
    init(site, {"2024MarMonthlyOrders.csv": sales([1, 2])})
    site.put("2024AprMonthlyOrders.csv", sales([3], day="2024-04-05"))
    assert "3 in all" in site.cli("run").out


def test_what_a_file_states_of_its_zone_and_its_marks_becomes_a_hint(site):
    hours = {"time": ["2024-07-01T00:00", "2024-07-01T01:00"], "heat": [1.5, 2.5]}
    files = {
        "charges.csv": sales([1, 2], header="id,Created (UTC),shop,amount"),
        "weather.json": json.dumps({"timezone": "Europe/Berlin", "hourly": hours}),
        "rain.dat": "The value for missing source data: -999\n\n" + series("date,rain", [1.5, -999, 2.5]),
    }
    assert {name: keys["read"] for name, keys in init(site, files).items()} == {
        "charges": {"timezone": "UTC"},
        "weather": {"timezone": "Europe/Berlin"},
        "rain": {"missing": ["-999"]},
    }
    site.cli("run")
    assert site.rows("weather")[0][0] == "2024-06-30T22:00:00Z"


@pytest.mark.parametrize(
    "text",
    [
        "product,brand,price\nMouse,Logi,25\nLaptop,Apple,1999\nMonitor,Dell,349\n",
        "sku,name,qty,price\nT100,Tee,4,5.50\nT101,Polo,1,10.00\nT102,Cap,3,2.25\n",
    ],
)
def test_a_price_or_an_id_that_could_be_a_period_leaves_a_list_a_table(site, text):
    assert "kind" not in init(site, {"things.csv": text})["things"]
    assert "3 in all" in site.cli("run").out


def test_a_devices_error_is_set_aside_and_leaves_its_column_numbers(site):
    rows = "".join(f"2024-03-05 10:00,fridge {n},{'ERR' if n == 2 else n + 0.5}\n" for n in range(9))
    dataset = init(site, {"log.csv": f"at,where,degrees\n{rows}"})["log"]
    assert (dataset["bad_rows"], "columns" in dataset) == ("quarantine", False)


def test_a_count_of_missing_things_is_no_mark_for_a_missing_value(site):
    stock = "Items missing from shelves: 99\n\nat,item,n\n2024-03-05,a,99\n2024-03-05,b,2\n2024-03-06,b,3\n"
    assert "read" not in init(site, {"stock.csv": stock})["stock"]


def test_each_list_of_a_document_becomes_a_dataset_of_its_name(site):
    prices = {
        ticker: [{"date": f"2024-01-{day}", "close": first + day} for day in (11, 12, 13)]
        for ticker, first in (("AAPL", 170.5), ("MSFT", 360.5))
    }
    datasets = init(site, {"prices.json": json.dumps(prices)})
    assert [keys["series"] for keys in datasets.values()] == [{"close": "AAPL"}, {"close": "MSFT"}]
    assert "3 in all" in site.cli("run").out


def test_no_decimal_is_declared_that_a_long_amount_would_not_fit(site):
    init(site, {"coins.csv": "tx,time,amount\na,2024-01-15 10:00,123456789012.345678\nb,2024-01-16 10:00,2.25\n"})
    assert "2 in all" in site.cli("run").out


def test_amounts_on_scattered_days_are_a_table_whose_next_file_may_share_a_day(site):
    init(site, {"paid_2024-03.csv": "Date,Amount\n2024-03-01,120.50\n2024-03-04,80.00\n2024-03-20,300.00\n"})
    site.put("paid_2024-04.csv", "Date,Amount\n2024-03-20,15.00\n")
    assert "4 in all" in site.cli("run").out


def test_of_dated_lists_the_newest_wins_in_whatever_order_they_come(site):
    init(site, {"products_2025-03-02.csv": "product_id,name,price\n1,tea,2\n2,milk,5\n"})
    site.cli("run")
    site.put("products_2025-03-01.csv", "product_id,name,price\n1,tea,1\n")
    site.cli("run")
    assert sorted(site.rows("products")) == [("1", "tea", "2.00"), ("2", "milk", "5.00")]
    site.put("products_2025-03-02.csv", "product_id,name,price\n1,tea,3\n2,milk,5\n")
    site.cli("run")
    assert sorted(site.rows("products")) == [("1", "tea", "3.00"), ("2", "milk", "5.00")]


@pytest.mark.parametrize(
    ("files", "question"),
    [
        ({"orders_1.csv": sales([1, 2]), "orders_2.csv": sales([2, 3], "2024-01-06")}, "set key: [order_id]"),
        ({"orders_1.csv": sales([1, 2]), "orders_2.csv": sales([2, 3])}, None),
        ({"shops.csv": "id,name\n1,a\n2,b\n", "shops_old.csv": "id,name\n1,c\n2,b\n"}, "set key: [id]"),
        ({"sales.csv": sales([1, 2]), "refunds.csv": sales([3, 4])}, "refunds.csv, sales.csv"),
        ({"shop_sales.csv": sales([1, 2]), "shop_refunds.csv": sales([3, 4])}, "shop_refunds.csv, shop_sales.csv"),
        ({"sales_actual.csv": sales([1, 2]), "sales_budget.csv": sales([3, 4])}, "sales_actual.csv, sales_budget.csv"),
        ({"bank_in.csv": sales([1, 2]), "bank_out.csv": sales([3, 4])}, "bank_in.csv, bank_out.csv"),
        ({"sales/2024.csv": sales([1, 2]), "refunds/2024.csv": sales([3, 4])}, "refunds/2024.csv, sales/2024.csv"),
        ({"north/sales.csv": sales([1, 2]), "south/sales.csv": sales([3, 4])}, None),
        ({"till_1.csv": sales([1, 2]), "till_2.csv": sales([3, 4])}, None),
        ({"till_2024-01-05.csv": sales([1, 2])}, "set key: [order_id, placed_at]"),
        ({"till.csv": sales([1, 2]) + "3,2024-01-07 10:00,north,1.5\n"}, None),
        ({"till_2024-01-05.csv": sales([8041, 8042])}, None),
        ({"sales_north.csv": sales([1, 2]), "sales_south.csv": sales([3, 4])}, None),
        ({"sales_2025-03-01.csv": "product_id,name,sold\n1,tea,2\n2,tea,5\n"}, "its own date's figures"),
        ({"products_2025-03-01.csv": "product_id,name\n1,tea\n2,milk\n"}, None),
        ({"products_28-02-2025.csv": "product_id,name\n1,tea\n2,milk\n"}, "set newest_by: filename"),
        ({"products_202503010930.csv": "product_id,name\n1,tea\n2,milk\n"}, "the last file to load wins"),
        ({"order_1.json": '{"order_id": 1, "total": 9, "lines": [{"sku": "a", "qty": 2}]}'}, 'records: "."'),
        ({"orders.json": '{"request_id": "a1", "orders": [{"order_id": 7, "shop": "north"}]}'}, None),
        ({"orders.json": '{"id": "a1", "orders": [{"order_id": 7, "shop": "north"}]}'}, None),
        ({"reach_2025-03-01.csv": "channel,people\nmail,1\nweb,2\n"}, "are added together"),
    ],
)
def test_a_guess_that_would_double_or_replace_rows_unnoticed_is_put_as_a_question(site, files, question):
    for path, content in files.items():
        site.put(path, content)
    asked = " ".join(site.cli("init").err.split())
    assert (question in asked and asked.count("choose in") == 1) if question else not asked


def test_amounts_at_scattered_times_are_a_table_in_which_two_equal_sales_count(site):
    def till(day, *times):
        return "sold_at,amount,tip\n" + "".join(f"2025-03-0{day} {time},2.50,1\n" for time in times)

    hourly = "time,amount,level\n" + "".join(f"2025-03-01 {hour}:00,1,2\n" for hour in (10, 11, 12, 14, 15))
    datasets = init(site, {"till_2025-03-01.csv": till(1, "10:01", "10:07", "10:09"), "rain.csv": hourly})
    assert datasets["rain"]["kind"] == "series"
    site.put("till_2025-03-02.csv", till(2, "10:01", "10:01"))
    site.cli("run")
    assert site.rows("till_by_day") == [("2025-03-01", "3", "7.50"), ("2025-03-02", "2", "5.00")]


def test_each_next_file_shows_its_own_decimal_mark_or_is_doubted(site):
    header = "order_id,placed_at,shop,amount\n"
    init(site, {"orders_2024-01-05.csv": f'{header}1,2024-01-05 10:00,a,"1.200,50"\n'})
    site.cli("run")
    site.put("orders_2024-01-06.csv", f"{header}2,2024-01-06 10:00,a,1.500\n")
    assert 'set read: {decimal: ","}' in " ".join(site.cli("run").err.split())
    site.put("orders_2024-01-07.csv", f"{header}3,2024-01-07 10:00,a,12.50\n")
    site.cli("run")
    assert site.rows("orders_by_day")[-1] == ("2024-01-07", "1", "12.50")


@pytest.mark.parametrize(
    ("first", "later", "stray"),
    [
        (["orders_01.csv"], "orders_02.csv", "orders_old.csv"),
        (["sales_2024-01-01_2024-01-31.csv"], "sales_2024-02-01_2024-02-29.csv", "sales_all.csv"),
        (["sales_05-01-24_v2.csv"], "sales_06-02-24_v2.csv", "sales_05-01-24_v3.csv"),
        (["sales_Q1_2024_3f2a9c1e.csv"], "sales_Q2_2024_b07d44e2.csv", "sales_Q1_2024_totals.csv"),
        (["account_4411_2024-01.csv"], "account_4411_2024-02.csv", "account_5522_2024-02.csv"),
        (["sales_01_2024.csv"], "sales_02_2024.csv", "sales_all_2024.csv"),
        (["orders_3f2a9c1e.csv"], "orders_b07d44e2.csv", "orders_daily.csv"),
        (["sales_2024-01_last_30_days.csv"], "sales_2024-02_last_30_days.csv", "sales_2024-02_last_90_days.csv"),
        (["2024-01_shop1.csv"], "2024-02_shop1.csv", "2024-02_shop2.csv"),
        (["north/s_2024-01.csv", "south/s_2024-01.csv"], "north/s_2024-02.csv", "archive/s_2023-12.csv"),
        (["2024-01/north_sales.csv", "2024-02/south_sales.csv"], "2024-03/north_sales.csv", "2024-03/all_sales.csv"),
        (["2024-01-03/s_north.csv", "2024-01-03/s_south.csv"], "2024-01-04/s_north.csv", "2024-01-04/r_north.csv"),
        (["sales/2024/jan.csv", "sales/2024/feb.csv"], "sales/2025/jan.csv", "sales/old/jan.csv"),
        (["SALES_JAN_2024.csv"], "SALES_FEB_2024.csv", "SALES_ALL_2024.csv"),
        (["MAR_2024-01.csv"], "MAR_2024-02.csv", "DEC_2024-02.csv"),
        ([f"Sales {YEAR}/s_2024-12.csv"], f"Sales {YEAR + 1}/s_2025-01.csv", f"Sales {YEAR} old/s_2024-11.csv"),
        ([f"Sales {YEAR}/jan.csv", f"Sales {YEAR}/feb.csv"], f"Sales {YEAR + 1}/jan.csv", f"Refunds {YEAR}/jan.csv"),
        (["shop 2091/s_2024-12.csv"], "shop 2091/s_2025-01.csv", "shop 2092/s_2025-01.csv"),
        (["shop 2001/s_2024-12.csv"], "shop 2001/s_2025-01.csv", "shop 2002/s_2025-01.csv"),
        (["2024/11/s_north.csv", "2024/11/s_south.csv"], "2025/01/s_north.csv", "2024/old/s_north.csv"),
        (["2024/November/s_2024-11-03.csv"], "2025/January/s_2025-01-01.csv", "old/May/s_2024-05-01.csv"),
        ([f"May {YEAR}/s_2024-05-03.csv"], f"June {YEAR + 1}/s_2025-06-01.csv", "May/s_2024-05-01.csv"),
        (["s_11-18-24.csv", "s_11-19-24.csv"], "s_01-01-25.csv", "s_all.csv"),
        (["GL_Oct24.csv", "GL_Nov24.csv"], "GL_Jan25.csv", "GL_all.csv"),
        ([f"FY{YEAR % 100}/GL_09.csv"], f"FY{YEAR % 100 + 1}/GL_01.csv", "FY/GL_01.csv"),
        (["4411/jan.csv", "4411/feb.csv"], "4411/mar.csv", "5522/jan.csv"),
        (["north_2024-01.csv", "south_2024-01.csv"], "north_2024-02.csv", "refunds_2024-02.csv"),
    ],
)
def test_a_pattern_finds_the_next_number_and_no_other_kind(site, first, later, stray):
    (name,) = init(site, {path: sales([number]) for number, path in enumerate(first, 11)})
    site.put(later, sales([20]))
    site.put(stray, sales([30]))
    site.cli("run")
    assert sorted(int(row[0]) for row in site.rows(name)) == [*range(11, 11 + len(first)), 20]


def test_another_year_s_folder_that_was_not_named_leaves_the_next_number_open(site):
    site.put(f"Sales {YEAR - 1}/sales_part1.csv", sales([30]))
    site.put(f"Sales {YEAR}/sales_part1.csv", sales([11]))
    site.cli("init", f"Sales {YEAR}")
    site.put(f"Sales {YEAR}/sales_part2.csv", sales([20]))
    site.cli("run")
    assert sorted(int(row[0]) for row in site.rows("sales_part1")) == [11, 20]


def test_init_says_which_names_it_will_find_where_a_new_shop_has_another(site):
    for number, path in enumerate(["north_2024-01.csv", "south_2024-01.csv"], 11):
        site.put(path, sales([number]))
    assert "It reads only north_[0-9]*.csv, south_[0-9]*.csv" in site.cli("init").out


@pytest.mark.parametrize("path", ["2024/Jan.csv", "2024-01-05/sales.csv", "2024/01/05/sales.csv"])
def test_the_file_of_a_month_or_of_a_dated_folder_is_corrected_in_place(site, path):
    (name,) = init(site, {path: sales([11, 12, 13])})
    site.cli("run")
    site.put(path, sales([11, 13]))
    site.cli("run")
    assert [row[0] for row in site.rows(name)] == ["11", "13"]


def test_a_log_with_unix_times_keeps_the_lines_from_just_before_its_rotation(site):
    def lines(*numbers):
        return "".join(
            json.dumps({"level": "info", "time": 1_704_448_800_000 + n, "msg": f"hit {n}"}) + "\n" for n in numbers
        )

    (name,) = init(site, {"app.jsonl": lines(1, 2)})
    site.cli("run")
    site.put("app.jsonl.1", lines(1, 2, 3))
    site.put("app.jsonl", lines(4))
    site.cli("run")
    assert site.rows(f"{name}_by_day") == [("2024-01-05", "4")]


def test_a_lone_dated_download_is_a_vintage_so_an_older_one_does_not_win(site):
    (name,) = init(site, {"cpi_2024-03-01.csv": series("date,CPI", [1, 2, 3])})
    site.cli("run")
    site.put("cpi_2024-02-01.csv", series("date,CPI", [1, 2, 9]))
    site.cli("run")
    assert [value for *_, value in site.rows(name)] == ["1", "2", "3"]


def test_a_seed_keeps_its_codes_as_text_and_its_row_called_total(site):
    seeds = (
        "name: shop\nseeds: {shop: {+column_types: {zip: text}, gl: {accounts: {+column_types: {code: varchar(9)}}}}}\n"
    )
    rows = [("Rent", "4000.1", "5"), ("Pay", "4000.10", "7"), ("Total", "9", "12")]
    site.put("models/one.sql", "SELECT 1 AS n")
    init(site, {"dbt_project.yml": seeds, "seeds/gl/accounts.csv": "name,code,n\n" + "\n".join(map(",".join, rows))})
    site.cli("run")
    assert site.rows("accounts") == rows


@pytest.mark.parametrize("path", ["2024-01/today.csv", "2024/01/today.csv", "2024-01-05/app.log"])
def test_a_file_that_may_start_afresh_within_its_folders_period_loses_no_rows(site, path):
    (name,) = init(site, {path: sales([11, 12])}, path)
    site.cli("run")
    site.put(path, sales([13, 14], "2024-01-06"))
    site.cli("run")
    assert len(site.rows(name)) == 4


def test_the_pattern_of_a_log_takes_in_no_other_file_that_lies_beside_it(site):
    site.put("app.jsonl.pos", "17\n")
    (dataset,) = init(site, {"app.jsonl": '{"at": "2024-01-05T10:00:00Z", "path": "/"}\n'}).values()
    assert dataset["source"] == {"files": "app.jsonl"}
