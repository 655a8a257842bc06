"""Exports that hold more than one plain table: totals, neighbours, archives, and values that could change."""

import datetime as dt
import io
import json
import random
import zipfile
from decimal import Decimal
from zoneinfo import ZoneInfo

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xlsxwriter

from tradex import limits
from tradex.errors import DataError


def workbook(text):
    book = openpyxl.Workbook()
    for line in text.splitlines():
        book.active.append(
            [float(cell) if cell.replace(".", "", 1).isdecimal() else cell or None for cell in line.split(",")]
        )
    book.save(file := io.BytesIO())
    return file.getvalue()


def parquet(options=None, **columns):
    pq.write_table(pa.table(columns), file := io.BytesIO(), **options or {})
    return file.getvalue()


def zipped(members):
    with zipfile.ZipFile(file := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return file.getvalue()


# Each holds the amounts 10, 25 and 7, and rows that are not data.
WITH_TOTALS = {
    "labelled": "state,ad,amount\non,A,10\non,B,25\noff,C,7\nTotal: Search, --,35\nTotal: All,,90\n",
    "subtotals": "area,shop,amount\nN,a,10\nN,b,25\nN Total,,35\nS,c,7\nS Total,,7\nGrand Total,,42\n",
    "subtotals in full rows": "area,shop,amount\nN,a,10\nN,b,25\nN,Subtotal,35\nS,c,7\nS,Subtotal,7\n",
    "total for": "day,what,amount\n2024-01-01,a,10\n2024-01-02,b,25\nTotal for January,,35\n2024-02-01,c,7\n",
    "on top": "page,clicks,amount\nTotal,6,42\na,1,10\nb,2,25\nc,3,7\n",
    "with no label": "ad,reach,amount\n,6,42\na,1,10\nb,2,25\nc,3,7\n",
    "with no name": "day,ad,n,amount\n2024-01-31,,9,42\n2024-01-31,a,2,10\n2024-01-31,b,3,25\n2024-01-31,c,4,7\n",
    "after a row with a blank": "ad,note,amount\na,,10\nb,x,25\nc,y,7\nTotal,z,42\n",
    "notes and pages": "Till\nday,amount\n2024-01-02,10\nNote: closed\n2024-01-03,25\nTill\nday,amount\n2024-01-04,7\n",
    "small print": "day,amount\n2024-01-02,10\n2024-01-03,25\n2024-01-04,7\nFor your own use only\nand no more\n",
    "beside a rate": "ad,rate,amount\na,0.5,10\nb,0.25,25\nc,0.1,7\nTotal,0.3,42\n",
    "balances": (
        "day,text,amount,balance\n2024-01-01,Opening balance,,100\n2024-01-02,a,10,110\n2024-01-03,b,25,135\n"
        "2024-01-04,c,7,142\n2024-01-31,Closing balance,,142\n"
    ),
    "balance in the amounts": "day,text,amount\n2024-01-02,a,10\n2024-01-03,b,25\n2024-01-04,c,7\n,Saldo final,542\n",
    "a sentence": "day,text,amount\n2024-01-02,a,10\n2024-01-03,b,25\n2024-01-04,c,7\nIt may all change in an audit\n",
    "of each day": (
        "day,ad,unit,amount\n2024-01-01,a,EUR,10\n2024-01-01,b,EUR,25\n2024-01-01,Total,EUR,35\n"
        "2024-01-02,a,EUR,7\n2024-01-02,Total,EUR,7\n"
    ),
    "on top, of more than is listed": (
        "id,title,at,mean,amount\nTotal,,,0:02:48,50\na,x,9,0:01:00,10\nb,Total Recall,8,0:03:00,25\nc,y,7,0:02:00,7\n"
    ),
    "on top of rows with blanks": (
        "day,ad,won,views,amount\n2024-01-31,,,901,42\n2024-01-31,a,1,200,10\n2024-01-31,b,2,300,25\n2024-01-31,c,,401,7\n"
    ),
    "balances in full rows": (
        "day,text,amount\n2024-01-01,Saldo anterior,100\n2024-01-02,a,10\n2024-01-02,b,25\n"
        "2024-01-02,Saldo do dia,135\n2024-01-03,c,7\n2024-01-03,Saldo do dia,142\n"
    ),
    "margins of a pivot table": "area,shop,amount\nN,a,10\nN,b,25\nN,All,35\nS,c,7\nS,All,7\nAll,,42\n",
    "marked with stars": "no,day,amount\n91,2024-01-02,10\n92,2024-01-03,25\n*,,35\n93,2024-01-04,7\n*,,7\n**,,42\n",
    "balances in columns of their own": (
        "day,who,amount,start,end\n,,,$7.94,\n2024-01-02,a,10,,\n2024-01-03,b,25,,\n2024-01-04,c,7,,\n,,,,$49.94\n"
    ),
    "above statistics": "rep,amount\nAnn,10\nMax,25\nCy,7\nTotal,42\nAverage,14\nMaximum,25\nMin,7\n",
    "above a tax": (
        "day,units,amount\n2024-01-02,1,10\n2024-01-03,2,25\n2024-01-04,1,7\n,Subtotal,42\n,VAT,8\n,Total due,50\n"
    ),
    "above totals by day": (
        "day,ad,amount\n2024-01-01,a,10\n2024-01-02,a,25\n2024-01-02,b,7\n,Total: Ads,42\n"
        "2024-01-01,Total: Account,10\n2024-01-02,Total: Account,32\n"
    ),
    "above its parts": "ad,views,amount\nResults from 3 ads,600,42\na,100,10\nb,200,25\nc,300,7\n",
    "under headings": (
        "account,amount\nIncome,\nSales,10\nFees,25\nTotal Income,35\nCosts,\nRent,7\nTotal Costs,7\nNet Profit,28\n"
    ),
    "of a ledger": (
        ",day,who,amount,balance\nChecking,,,,500\n,2024-01-02,a,10,510\n,2024-01-03,b,25,535\n"
        "Total Checking,,,35,535\nSavings,,,,\n,2024-01-04,c,7,7\nTotal Savings,,,7,7\nTOTAL,,,42,542\n"
    ),
    "in the headings": "area,shop,amount\nNorth,,35\n,a,10\n,b,25\nSouth,,7\n,c,7\nGrand Total,,42\n",
    "a balance that repeats the last": (
        "day,text,amount,balance\n2024-01-02,a,10,110\n2024-01-03,b,25,135\n2024-01-04,c,7,142\n"
        "2024-01-31,Closing balance,142,142\n"
    ),
    "of all pages": "page,views,amount\n/,120,10\n/shop,80,25\n/cart,33,7\nAll pages,233,30\n",
    "by any name": "shop,visits,spend,amount\na,1204,10.25,10\nb,980,20.5,25\nc,2143,1,7\nChain,4327,31.75,42\n",
    "inside a label": "team,who,amount\nx,a,10\nx,b,25\nDept. Total x,,35\ny,c,7\nDept. Total y,,7\nFirm Totals,,42\n",
    "in Czech": "item,amount\na,10\nb,25\nc,7\nCelkem,42\n",
    "beside a product": "item,units,amount\nSoap,1,10\nTotal Care,9,25\nBrush,2,7\nTotal,12,42\n",
}


@pytest.mark.parametrize("save_as", [str, workbook])
@pytest.mark.parametrize("kind", WITH_TOTALS)
def test_totals_and_balances_are_left_out_with_a_warning(table, kind, save_as):
    data, reading = table(save_as(WITH_TOTALS[kind]))
    assert data["amount"].to_pylist() == [10, 25, 7]
    assert "left out" in reading.warnings[0]


@pytest.mark.parametrize(
    "text",
    [
        "item,amount\nSoap,1\nBrush,2\nTotal Care,3\nFloss,4\n",
        "item,units,price\nSoap,1,2.5\nBrush,2,1.5\nFloss,1,2\nTotal Care,4,9.5\n",
        "item,note,amount\nSoap,x,1\nBrush,y,2\nFloss,z,5\nTotal Care,,4\n",
        "brand,litres\nEsso,2\nTotal,2\nTotal,9\nTotal,5\n",
        "day,text,amount\n2024-01-01,Opening balance,100\n2024-01-02,a,5\n2024-01-03,b,6\n2024-01-04,c,7\n",
        "id,note,amount\n1,a,2\n2,b,3\n3,c,4\n6,,9\n",
        "id,item,note,amount\n1,a,x,2\n2,b,x,3\n3,c,x,4\n6,Total Care,,5\n",
        "day,note,amount\n2024-01-01,a,2\n2024-01-02,b,3\n2024-01-03,c,4\n2024-01-04,,9\n",
        "what,units,price,amount\nTiles,2,5,10\nGlue,1,3,3\nDeposit,1,500,500\nFinal balance,1,500,500\n",
        "line,amount\nSales,100.50\nRent,-40.25\nNet Income,60.25\nStaff,4\n",
        "metric,value\nNew users,1204\nOld users,3310\nTotal users,4514\nTotal orders,357\n",
        "answer,votes\nNever,1\nMondays,12\nFridays,18\nAll days,31\n",
        "item,units,price\nColgate,,\nCrest,4,3.5\nSensodyne,6,5.25\nColgate Total,10,4.1\n",
        "page,views\n/,100\n/shop,31\n/cart,10\nAll others,141\n",
        "area,shop,amount\nNorth,,10\n,a,10\nSouth,,7\n,c,7\nGrand Total,,34\n",
        "area,shop,amount\nNorth,,12\n,a,10\nNorth Total,,22\nSouth,b,1\n,c,7\nSouth Total,,8\nTotal,,30\n",
        "rep,amount\nAnn,1\nTotal,5\nMin,8\nMax,3\n",
        "shop,amount\na,1\nb,2\nc,8\nNULL,3\n",
        "shop,amount\na,1\nb,2\nc,8\n,3\n",
        "soap,amount\nTide,1\nOmo,2\nSurf,8\nAll,3\n",
        "day,item,units,amount\n2024-01-01,Tea,1,3\n2024-01-01,Rice,1,4\n2024-01-01,Bun,1,2\n2024-01-01,Dim Sum,3,9\n",
        "brand,litres\nEsso,2\nTotal,2\nShell,9\nAgip,5\n",
        "day,shop,amount\n2024-01-01,Esso,20\n2024-01-02,Shell,30\n2024-01-03,Total,50\n2024-01-04,Agip,9\n",
        "day,shop,tag,note,amount\n2024-01-01,a,x,y,2\n2024-01-02,b,x,y,3\n2024-01-03,c,x,y,4\n2024-01-04,Total,,,7\n",
        "day,who,text,ref,amount\n2024-01-01,a,x,r,2\n2024-01-02,b,Final balance,,9\n2024-01-03,c,x,s,4\n"
        "2024-01-04,d,Final balance payment,,8\n",
        "who,day,units,amount\na,2024-01-01,1,2\nb,2024-01-02,1,3\nc,2024-01-03,1,4\n,2024-01-04,3,31\n",
        # The later lines of an order leave its own columns blank.
        "order,state,paid,at,units,item,price\n#1,paid,30,2024-01-01,1,Mug,9\n#1,,,2024-01-01,1,Total Gym,9\n"
        "#2,paid,12,2024-01-02,1,Mug,9\n#2,,,2024-01-02,1,Dim Sum,9\n",
    ],
)
def test_a_row_that_only_resembles_a_total_is_data(table, text):
    assert table(text)[1].rows == 4


def test_a_last_row_that_adds_up_to_the_cent_is_a_total_by_any_name(table):
    text = "account,type,amount\nRent,fixed,1200.50\nPower,other,310.25\nWater,other,45.10\nNet Amount,,1555.85\n"
    data, reading = table(text)
    assert (data.num_rows, '"Net Amount"' in reading.warnings[0]) == (3, True)
    assert table(text.replace("1555.85", "1555.95"))[0].num_rows == 4


@pytest.mark.parametrize("titles", ["", "Acme\nProfit and Loss\n\n", "Acme,\nProfit and Loss,\n,\n"])
def test_a_statement_gives_its_accounts_without_what_follows_from_them(table, titles):
    text = (
        ",Total\nSales,10200.50\nFees,120.25\nTotal Income,10320.75\nGoods,3100\nTotal Cost of Sales,3100\n"
        "Gross Profit,7220.75\nRent,1500\nWages,2400.40\nTotal Expenses,3900.40\nProfit before tax,3320.35\n"
        "Tax,20.35\nNet Income,3300\n"
    )
    assert table(titles + text)[0].column(0).to_pylist() == ["Sales", "Fees", "Goods", "Rent", "Wages", "Tax"]


@pytest.mark.parametrize(
    ("text", "doubt"),
    [
        ("day,text,amount\n2024-01-02,a,10\n2024-01-03,b,25\n2024-01-31,Closing balance,135\n", "may be a balance"),
        ("item,amount\nSoap,10.25\nBrush,2.50\nTotal Care,12.75\nFloss,4\n", "may be a total"),
        ("kind,day,amount\nD,2024-03-01,120.5\nD,2024-03-02,80.25\nD,2024-03-02,19\nT,2024-03-02,219.75\n", "a total"),
        ("Ann,Sales,52000\nBo,Support,41000\nCy,IT,60500\n", "was taken for its header"),
        ("day,n,Month,Sum\n2024-01-15,1,Jan,3\n2024-01-16,2,Feb,7\n2024-02-15,3,,\n2024-02-16,4,,\n", "table 2"),
        ("id,coins\na,1.00000000000000001\nb,1.5\n", "more digits than a float keeps"),
        (json.dumps({"sales": [{"n": n} for n in range(5)], "refunds": [{"n": 9}]}), 'Left out: "refunds"'),
    ],
)
def test_what_is_read_on_a_guess_says_so(table, text, doubt):
    [warning] = table(text)[1].warnings
    assert doubt in warning


@pytest.mark.parametrize(
    "text",
    [
        "id,share\na,0.10000000000000001\nb,0.30000000000000004\nc,2.5000000000000000\n",
        "page,host,port,zone,200,404\n/,a,x,y,19,2\n/shop,b,v,w,34,1\n",
        "id,plan,Month,Year,price\n1,gold,3,2024,10\n2,gold,4,2024,9\n" + "3,free,,,0\n" * 4,
        "ticker,line,value\n"
        + "".join(f"{t},Goods,101\n{t},Fees,22\n{t},Total Revenue,123\n{t},Net Income,123\n{t},EPS,2\n" for t in "AB"),
        json.dumps({"sales": [{"n": n} for n in range(5)], "links": [{"rel": "next"}]}),
        "country,code,2023\nChile,CL,19\nPeru,PE,34\n",
        json.dumps({"data": [{"n": 1}], "links": [{"rel": "next"}]}),
    ],
)
def test_what_only_resembles_a_guess_is_quiet(table, text):
    assert table(text)[1].warnings == []


@pytest.mark.parametrize(
    "text", ["Ann,Sales,2000\nBo,IT,410\nCy,Sales,650\n", "SKU-1,Mug,10\nSKU-2,Cup,13\nSKU-3,Pot,16\n"]
)
def test_a_first_row_with_a_word_such_as_the_others_have_is_no_header(table, series, text):
    for read in (table, series):
        with pytest.raises(DataError, match="no header"):
            read(text)


@pytest.mark.parametrize(("titles", "warnings"), [(("AAPL", "MSFT"), 1), (("Prices, March", "Prices, April"), 0)])
def test_series_that_go_on_under_another_title_are_warned_of(series, titles, warnings):
    text = '"{}"\nDate,Close\n2024-03-02,1.5\n2024-03-03,2.5\n\n"{}"\nDate,Close\n2024-04-05,3.5\n2024-04-08,4.5\n'
    reading = series(text.format(*titles))
    assert (reading.table.num_rows, len(reading.warnings)) == (4, warnings)


def test_a_zip_is_read_past_a_file_that_is_seldom_data(table):
    assert table(zipped({"a.csv": "n,m\n1,2\n", "checksum.dat": "abc\n"}))[0].num_rows == 1
    assert table(zipped({"a.dat": "n,m\n1,2\n", "logo.png": "abc\n"}))[0].num_rows == 1


def test_a_nameless_last_row_that_exceeds_the_sum_is_kept_with_a_warning(table):
    data, reading = table("page,views\n/,120\n/about,31\n/shop,9\n,190\n")
    assert (data.num_rows, "not the sum of the others" in reading.warnings[0]) == (4, True)


@pytest.mark.parametrize("label", ["Grand Total", "NULL", ""])
def test_subtotals_that_no_word_marks_are_warned_of(table, label):
    text = f"item,amount\nEast,300.75\nFigs,100.50\nPears,200.25\nWest,70.10\nFigs,70.10\n{label},370.85\n"
    assert "add up to 2 times as much" in table(text)[1].warnings[-1]


def test_decimal_commas_do_not_outvote_the_separator_of_a_short_statement(table):
    text = (
        "Konto 123\nAlter Saldo;;1.000,00\n\nTag;Text;Soll;Haben\n04.03.2024;Strom;-80,00;\n"
        "15.03.2024;Lohn;;2.500,00\n20.03.2024;Brot;-4,35;\nKontostand;;3.415,65\n"
    )
    assert table(text)[0]["Soll"].to_pylist() == [-80, None, -4.35]


def test_a_row_with_cells_only_beyond_the_header_is_bad_and_not_empty(table):
    data, reading = table("item,amount\na,1\n,,b,2\nc,3\n,,,\n", quarantine=True)
    assert (data.num_rows, [row.where for row in reading.bad]) == (2, ["line 3"])


def test_a_header_is_found_above_the_title_of_a_section(table):
    text = "Acme\nDetail\n\n,day,text,amount\nChecking\n,2024-01-02,a,10\n,2024-01-03,b,25\n"
    assert table(text, quarantine=True)[0]["amount"].to_pylist() == [10, 25]


def test_a_hint_keeps_rows_that_add_up(table):
    data, reading = table(WITH_TOTALS["on top"], read={"totals": "keep"})
    assert (data["amount"].to_pylist(), reading.warnings) == ([42, 10, 25, 7], [])


ROWS = "a,2024-01-02,x,10\nb,2024-01-03,y,25\nc,2024-01-04,z,7\n"
FRAMED = {
    "more titles than rows": f'"Report: Ads"\n"Zone: UTC"\n"Rows: 3"\n\nad,day,tag,amount\n{ROWS}\n"© 2024 Ads"\n',
    "a footer with a title": f'ad,day,tag,amount\n{ROWS}\n\n"My report"\n"Copyright 2024"\n"Acme"\n',
    "a count of records": f"ad,day,tag,amount\n{ROWS}\n3,record(s) downloaded,\nSeller : ann\n",
    "a footer of details": f"ad,day,tag,amount\n{ROWS},,,42\n\nReport time:,2024/02/01\nGroup by:,Ad\nTotal_Rows,3\n",
    "an end mark": f"ad,day,tag,amount\n{ROWS}***END OF FILE***\n",
    "two columns": "Prices\nIndex\nAll towns\nad,amount\na,10\nb,25\nc,7\nSource: us\nNotes: none\n",
    "ruled lines": " ad | tag | amount\n----+-----+------\n a | x | 10\n b | y | 25\n c | z | 7\n(3 rows)\n",
    "lines of stars": f"Bank,,,\n***,***,***,***\nad,day,tag,amount\n***,***,***,***\n{ROWS}***,***,***,***\n",
    "a label after the last column": f"ad,day,tag,amount\n,,,50,Grand total\n{ROWS}",
    "as many commas as semicolons": (
        '"Konto";"Giro";\n"Neuer Kontostand";"97,93 EUR";\n\n"day";"text";"tag";"amount";\n'
        + "".join(f'"0{n}.01.2024";"a";"b";"{amount},00";\n' for n, amount in enumerate((10, 25, 7), 1))
        + '\n"Alter Kontostand";"55,93 EUR";\n'
    ),
}


@pytest.mark.parametrize("kind", FRAMED)
def test_a_short_table_is_found_between_its_titles_and_its_footer(table, kind):
    assert table(FRAMED[kind])[0]["amount"].to_pylist() == [10, 25, 7]


def test_a_four_byte_character_does_not_spoil_the_guess_of_an_encoding(table):
    text = "交易类型,交易对方,商品,金额\n商户消费,便利店,早餐,¥12.34\n商户消费,另一商户,午餐,¥20.00\n"
    assert table(text.encode("gb18030"))[0]["金额"].to_pylist() == [12.34, 20]


def test_a_dash_beside_a_currency_is_zero(table):
    assert table("id,n\n1, $2.50 \n2, $-   \n3,- €\n4,-\n")[0]["n"].to_pylist() == [2.5, 0, 0, None]


def test_a_time_may_end_in_the_name_of_its_zone(table):
    [time] = table("at,n\nSat Mar 01 2025 21:15:00 GMT-0500 (Eastern Standard Time),1\n")[0]["at"].to_pylist()
    assert time == dt.datetime(2025, 3, 2, 2, 15, tzinfo=dt.UTC)


@pytest.mark.parametrize("seed", range(4))
def test_subtotals_are_found_in_any_block(table, small_blocks, seed):
    chance, lines, amounts = random.Random(seed), ["area;shop;amount"], []
    for area in "NSEW":
        own = [Decimal(chance.randrange(1, 500_000)) / 100 for _ in range(chance.randrange(2, 70))]
        lines += [*(f"{area};s{n};{value:.2f}" for n, value in enumerate(own)), f"{area};Total {area};{sum(own):.2f}"]
        amounts += own
    data, _ = table("\n".join(lines).replace(".", ","), declared={"amount": "decimal(2)"})
    assert data["amount"].to_pylist() == amounts


FIRST, SECOND = {"shop": ["a", "b", "c"], "sold": [1, 2, 3]}, {"item": ["x", "y"], "stock": [7, 8]}
SEVERAL = {
    "a gap": "shop,sold\na,1\nb,2\nc,3\n\nitem,stock\nx,7\ny,8\n",
    "titles": "Sales 2024\nshop,sold\na,1\nb,2\nc,3\n,\nStock at 31 March\n\nitem,stock\nx,7\ny,8\n",
    "side by side": "shop,sold,,item,stock\na,1,,x,7\nb,2,,y,8\nc,3\nTotal,6\n",
    "side by side, lower": "Sales,,,,\nshop,sold,,,\na,1,,,\nb,2,,item,stock\nc,3,,x,7\n,,,y,8\n",
}


@pytest.mark.parametrize("save_as", [str, workbook])
@pytest.mark.parametrize("kind", SEVERAL)
def test_of_several_tables_a_hint_or_the_named_columns_pick_one(table, kind, save_as):
    content = save_as(SEVERAL[kind])
    with pytest.raises(DataError, match=r'several tables.*"shop, sold".*"item, stock".*table: 1'):
        table(content)
    assert [table(content, read={"table": number})[0].to_pydict() for number in (1, 2)] == [FIRST, SECOND]
    data, reading = table(content, required=("item",))
    assert (data.to_pydict(), "Left out: table 1" in reading.warnings[0]) == (SECOND, True)
    with pytest.raises(DataError, match="no table 3"):
        table(content, read={"table": 3})


@pytest.mark.parametrize("between", ["\n", "", "\nLast year\n"])
def test_a_second_table_far_down_is_found(table, between):
    header = "id,units" if "year" in between else "code,stock"
    text = (
        "id,units\n"
        + "".join(f"{n},{n % 7}\n" for n in range(60_000 if between else 600))
        + f"{between}{header}\n1,2\n3,4\n"
    )
    with pytest.raises(DataError, match="several tables"):
        table(text)
    data, reading = table(text, read={"table": 2})
    assert (data.num_rows, reading.locate(1)) == (2, f"line {text.count(chr(10))}")


def test_a_short_table_of_another_width_needs_no_gap_above_it(table):
    text = "shop,town,sold\na,x,1\nb,y,2\nc,z,3\nitem,stock\nx,7\ny,8\n"
    assert table(text, read={"table": 2})[0].to_pydict() == SECOND


def test_a_summary_above_the_main_table_is_named(table):
    data, reading = table("kind,count\nIn,1\nOut,1\n\nday,text,amount\n2024-01-01,a,5\n2024-01-02,b,-4\n")
    assert data.num_rows == 2
    assert "Left out: table 1 at line 1" in reading.warnings[0]


def test_a_table_of_words_is_not_taken_for_a_title(table):
    assert "Left out: table 1" in table("name,town\nAnn,Oslo\nBo,Rome\n\ncode,kind,size\nA,x,y\nB,z,w\n")[1].warnings[0]


def test_gaps_and_empty_columns_do_not_part_one_table(table):
    assert table('id,note,n\n1,"a\n\nb,c\n1,2",2\n\n2,x,3\n\nid,note,n\n3,y,4\n')[0]["id"].to_pylist() == [1, 2, 3]
    assert table("name,age,zip\nAnn,1,2\nBo,old,unknown\nCy,3,4\nDi,5,6\n")[1].rows == 4
    data, reading = table("shop,sold,,tax,fee\na,1,,2,3\nb,2,,4,5\n")
    assert (data.column_names, reading.warnings) == (["shop", "sold", "tax", "fee"], [])


@pytest.mark.parametrize("save_as", [str, workbook])
def test_a_file_with_no_header_is_refused_until_its_columns_are_named(table, save_as):
    content = save_as("2024-01-05,Mill,tea,card,2.5\n2024-01-06,Dock,bun,cash,1.5\n")
    with pytest.raises(DataError, match="names:"):
        table(content)
    assert table(content, read={"names": list("abcde")})[0]["e"].to_pylist() == [2.5, 1.5]


def test_archives_are_read_as_their_data_files(table):
    one, other = "id,n\n1,2\n", "N,ID\n4,3\n"
    extras = {"README.txt": "Hello", "__MACOSX/._a.csv": "x", "logo.png": "x"}
    assert table(zipped({"../a.csv": one, **extras}))[0].to_pydict() == {"id": [1], "n": [2]}
    assert table(pa.compress(one.encode(), "zstd", asbytes=True))[0].to_pydict() == {"id": [1], "n": [2]}
    both = zipped({"in/d1.csv": one, "in/d2.csv": other, "shops.tsv": "x\ty\n1\t2\n"})
    with pytest.raises(DataError, match="member:"):
        table(both)
    data, reading = table(both, read={"member": "d*.csv"})
    assert (data.to_pydict(), reading.locate(1)) == ({"id": [1, 3], "n": [2, 4]}, 'line 2 of "in/d2.csv"')
    with pytest.raises(DataError, match="other columns"):
        table(both, read={"member": "*"})


def test_the_limit_on_unpacked_size_holds_for_all_members_together(table, monkeypatch):
    monkeypatch.setattr(limits, "DECOMPRESSED_BYTES", 5000)
    text = "a,b\n" + "1,2\n" * 900
    for content in (zipped({"1.csv": text, "2.csv": text}), pa.compress(text.encode() * 2, "zstd", asbytes=True)):
        with pytest.raises(DataError, match="decompresses to more"):
            table(content, read={"member": "*"})


@pytest.mark.parametrize("last", ["3,x\n", '3,"two\nlines"\n'])
def test_escaped_quotes_are_refused_until_the_hint_says_so(table, last):
    text = 'id,item\n1,"a 2\\" nail"\n2,"b, \\"c\\""\n4,\\N\n' + last
    with pytest.raises(DataError, match="escape:"):
        table(text)
    assert table(text, read={"escape": "\\"})[0]["item"].to_pylist()[:3] == ['a 2" nail', 'b, "c"', None]
    assert table('id,path\n1,"C:\\in\\"\n')[0]["path"].to_pylist() == ["C:\\in\\"]


def test_marks_for_no_value_can_be_added(table):
    hint = {"missing": [-99.9, "n.v."]}
    assert table("id;t\n1;-99,90\n2;N.V.\n3;-9,9\n", read=hint)[0]["t"].to_pylist() == [None, None, -9.9]
    assert table(parquet(t=[-99.9, 1.5]), read=hint)[0]["t"].to_pylist() == [None, 1.5]


def test_a_sign_may_stand_apart_from_its_amount(table):
    assert table("id,n\n1,+ $2.50\n2,- €1.25\n3,- 4\n")[0]["n"].to_pylist() == [2.5, -1.25, -4]


def test_parquet_values_stay_as_they_are(table):
    ends, wide = [dt.datetime(9999, 12, 31), dt.datetime(1, 1, 1)], [Decimal("98765432109876543210.75"), Decimal(1)]
    content = parquet(
        {"use_deprecated_int96_timestamps": True, "store_schema": False},
        ends=ends,
        wide=pa.array(wide, pa.decimal128(38, 2)),
        id=pa.array([2**64 - 1, 1], pa.uint64()),
        ratio=[float("inf"), 0.5],
    )
    data, reading = table(content)
    assert data.to_pydict() == {
        "ends": [end.replace(tzinfo=dt.UTC) for end in ends],
        "wide": wide,
        "id": [Decimal(2**64 - 1), Decimal(1)],
        "ratio": [None, 0.5],
    }
    assert "infinity" in reading.warnings[0]


@pytest.mark.parametrize("form", ["csv", "json", "lines"])
@pytest.mark.parametrize("long", ["9007199254740993", "123456789012345678.25"])
def test_a_long_number_never_becomes_another(table, small_blocks, form, long):
    cells = ["1.5"] * 60 + [long]
    records = [f'{{"n": {cell}}}' for cell in cells]
    content = {"csv": "\n".join(["n", *cells]), "json": f"[{','.join(records)}]", "lines": "\n".join(records)}[form]
    assert table(content)[0]["n"].to_pylist() == cells


def test_digits_that_a_float_cuts_are_warned_of(table):
    assert "more digits" in table("id,n\n1,1.234567890123456789\n")[1].warnings[0]
    assert not table(f"id,n\n1,{0.1 + 0.2}\n2,{1 / 3000:.18e}\n")[1].warnings


def test_keys_that_differ_by_nanoseconds_are_not_merged(table):
    text = "at,n\n2024-01-01 10:00:00.000000100,1\n2024-01-01 10:00:00.000000200,2\n"
    for content in (text, parquet(at=pa.array([100, 200], pa.timestamp("ns")))):
        with pytest.raises(DataError, match="finer than"):
            table(content, required=("at",))
        assert len(table(content, required=("at",), declared={"at": "text"})[0]["at"].unique()) == 2


def test_quoted_texts_that_would_be_one_number_stay_text(table):
    records = [{"version": "3.1", "price": "10.00"}, {"version": "3.10", "price": "2.50"}]
    assert table(json.dumps(records))[0].to_pydict() == {"version": ["3.1", "3.10"], "price": [10, 2.5]}
    assert table(json.dumps(records[1:]), required=("version",))[0]["version"].to_pylist() == ["3.10"]


def test_json_keys_that_would_share_a_column_keep_their_own(table):
    known = table('[{"t": 1, "T": 2}]')[0].schema
    assert table('[{"T": 4, "t": 3}]', known=known)[0].to_pylist() == [{"t": 3, "T_2": 4}]
    assert table('[{"T": 4}]', known=known)[0].to_pylist() == [{"T_2": 4}]
    text = '{"a.b": 5}\n{"a": {"b": 1}, "a.b": 2}\n{"a.b": 4, "a": {"b": 3}}\n'
    assert table(text)[0].to_pydict() == {"a.b": [None, 1, 3], "a.b_2": [5, 2, 4]}


def test_errors_and_formulas_with_no_result_are_bad_cells(table, series):
    def sheet(*result):
        with xlsxwriter.Workbook(file := io.BytesIO()) as book:
            page = book.add_worksheet()
            for row, cells in enumerate([("year", "n"), (2020, 4), (2021,)]):
                page.write_row(row, 0, cells)
            page.write_formula(2, 1, "=B2*2", None, *result)
        return file.getvalue()

    assert table(sheet(8))[0]["n"].to_pylist() == [4, 8]
    assert table(sheet("#REF!"), read={"missing": ["#REF!"]})[0]["n"].to_pylist() == [4, None]
    for content, words in [
        (sheet("#REF!"), "#REF!"),
        (sheet(), "=B2"),
        (workbook("year,n\n2020,4\n2021,=B2*2"), "=B2"),
    ]:
        for read in (table, series):
            with pytest.raises(DataError, match=f"row 3.*{words}"):
                read(content)


@pytest.mark.parametrize("meters", [1, 2])
@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("minutes", [60, 30, 15, 7])
def test_the_order_of_rows_tells_the_two_turns_of_an_autumn_hour(table, minutes, order, meters):
    zone, start = ZoneInfo("America/Chicago"), dt.datetime(2023, 11, 5, 3, tzinfo=dt.UTC)
    times = [start + dt.timedelta(minutes=m) for m in range(0, 420, minutes) for _ in range(meters)][::order]
    text = "at,kwh\n" + "".join(f"{time.astimezone(zone):%Y-%m-%d %H:%M},1\n" for time in times)
    assert [t.timestamp() for t in table(text, timezone=zone.key)[0]["at"].to_pylist()] == [
        t.timestamp() for t in times
    ]


@pytest.mark.parametrize(
    "clocks", ["00:00 00:00 01:00 01:00 02:00 02:00", "00:47 01:15 01:15 02:10", "04:00 01:50 01:10 03:00"]
)
def test_rows_that_show_no_second_turn_are_all_in_the_first(table, clocks):
    text = "at,n\n" + "".join(f"2023-11-05 {clock},1\n" for clock in clocks.split())
    assert not any(time.fold for time in table(text, timezone="America/Chicago")[0]["at"].to_pylist())


@pytest.mark.parametrize("text", ["2024041623", "202404162300", "20240416230000", "20240416230000000"])
def test_digits_that_spell_a_date_and_hour_are_no_count_of_seconds(table, text):
    assert table(f"at,n\n{text},1\n", event_time=("at",))[0]["at"][0].as_py() == dt.datetime(
        2024, 4, 16, 23, tzinfo=dt.UTC
    )


@pytest.mark.parametrize(
    ("encoding", "words"),
    [
        *(("cp1252", words) for words in ("José", "Bogotá", "£5 off", "Köln", "Peña y Ñandú")),
        *[("cp1251", "Москва"), ("cp1253", "Θεσσαλονίκη"), ("cp932", "日付 売上 店舗"), ("gb18030", "北京市")],
    ],
)
def test_a_guessed_encoding_is_shown_wherever_its_first_letter_is(table, small_blocks, encoding, words):
    data, reading = table(("id,name\n" + "1,plain\n" * 3000 + f"2,{words}\n").encode(encoding))
    assert (data["name"][-1].as_py(), data.num_rows, reading.guess.name) == (words, 3001, encoding)
    assert f'"2,{words}"' in reading.warnings[0]


def test_a_recorded_guess_is_repeated_and_a_hint_comes_before_it(table):
    content = "id,town\n1,Kraków Łódź\n".encode("cp1250")
    assert table(content, guessed_encoding="cp1250")[0]["town"][0].as_py() == "Kraków Łódź"
    data, reading = table(content, guessed_encoding="cp1252", read={"encoding": "cp1250"})
    assert (data["town"][0].as_py(), reading.warnings) == ("Kraków Łódź", [])


def test_no_row_of_an_ordinary_table_is_taken_for_a_total_or_a_header(table):
    for seed in range(150):
        chance = random.Random(seed)
        rows = [
            f"{n},2024-01-0{chance.randrange(1, 4)},{chance.choice([1, 2, 3, 50, ''])},{chance.choice(['a', 'b', ''])}"
            for n in chance.sample(range(1, 9), chance.randrange(2, 7))
        ]
        assert table("\n".join(["id,placed,amount,note", *rows]))[1].rows == len(rows), rows
