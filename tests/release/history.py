"""A small project, and the days of its life. It uses only the public surface, so any release can follow it."""

from datetime import datetime

import pyarrow as pa

from tests.support.api_server import paged

PROJECT = """
project: bakery
timezone: Europe/Madrid
datasets:
  sales:
    source: {files: in/sales/*.csv}
    event_time: at
    key: [id]
    columns: {amount: decimal(2)}
    bad_rows: quarantine
    reprocess_window: 30d
  visits: {source: {files: in/visits.csv}, event_time: at}
  shops: {source: {files: in/shops.csv}, key: [shop]}
  stock: {source: {files: in/stock/*.csv}, event_time: day, replace_by: [day, shop]}
  orders: {source: {files: in/orders/*.jsonl}, event_time: at, key: [id], revisions: latest}
  prices: {kind: series, source: {files: in/prices/*.csv}, vintage: filename}
  rates: {kind: series}
  reviews:
    source:
      http:
        url: ${BAKERY_API}/reviews
        params: {since: "{cursor}"}
        records: data.items
        cursor: {type: date, field: day, start: 2025-01-01}
        paginate: {type: page_token, param: page, path: next}
    event_time: day
    key: [id]
  news: {source: {feed: "${BAKERY_API}/news"}}
filters:
  paid: amount > 0
aggregators:
  daily:
    from: sales
    filters: [paid]
    by: {day: date(at)}
    measures: {total: sum(amount), sales: count(), shops: count_distinct(shop)}
  by_shop: {from: sales, filters: [paid], by: [shop], measures: {total: sum(amount), usual: mean(amount)}}
reports:
  takings: {from: daily, order_by: [day], series: {time: day, code: TAKINGS, value: total}}
  best_shops: {from: by_shop, top: {n: 2, by: total}, join: {shops: shop}, order_by: [-total]}
  large_sales: {from: sales, where: amount >= 20, select: [id, amount]}
  shelves:
    sql: SELECT name, sum(loaves) AS loaves FROM stock JOIN shops USING (shop) GROUP BY name ORDER BY name
metrics:
  spread: FLOUR - SUGAR
  smooth_spread: sma(spread, 2)
  in_dollars: TAKINGS * ffill(USD)
"""
DATASETS = ("sales", "visits", "shops", "stock", "orders", "prices", "rates", "reviews", "news")
RESULTS = ("takings", "best_shops", "large_sales", "shelves", "spread", "smooth_spread", "in_dollars")
NAMES = (*DATASETS, *RESULTS)
RECORDED_DAYS = ("2025-03-01", "2025-03-02", "2025-03-03", "2025-03-04")
NEXT_DAY = "2025-03-05"

_SALES, _STOCK, _PRICES = "id,at,shop,amount\n", "day,shop,loaves\n", "date,FLOUR,SUGAR\n"
_VISITS = "at,door\n" + "2025-03-01 09:00,front\n" * 2
_SHOPS = "shop;name;rent\n1;Cañada;1.200,50 €\n2;Peñón;950,00 €\n"
_FEBRUARY = _SALES + "1,2025-02-27 10:00,1,10.10\n2,2025-02-28 23:30,2,{}\n3,2025-02-28 12:00,1,-4.00\n"
_ORDER = '{{"id": {}, "at": "2025-03-01T08:00:00", "state": "{}"}}\n'
_FILES = {
    "2025-03-01": {
        "sales/february.csv": _FEBRUARY.format("200.00"),
        "sales/01.csv": _SALES + "4,2025-03-01 00:30,1,5.25\n5,2025-03-01 11:00,2,30.00\n6,2025-03-01 12:00,1,lots\n",
        "visits.csv": _VISITS,
        "shops.csv": _SHOPS,
        "stock/01.csv": _STOCK + "2025-03-01,1,40\n2025-03-01,2,25\n",
        "orders/01.jsonl": _ORDER.format(1, "open") + _ORDER.format(2, "open"),
        "prices/2025-03-01.csv": _PRICES + "2024-12-01,100,80\n2025-01-01,101.5,81\n",
    },
    "2025-03-02": {
        # A repeat, a revision that is ignored, a new row, and one so old that it is held.
        "sales/02.csv": _SALES
        + "4,2025-03-01 00:30,1,5.25\n5,2025-03-01 11:00,2,31.00\n"
        + "7,2025-03-02 10:00,2,7.75\n8,2024-11-05 10:00,1,3.00\n",
        "sales/trial.csv": _SALES + "99,2025-03-02 09:00,1,999.00\n",
        "visits.csv": _VISITS + "2025-03-02 09:30,back\n",
        "stock/01 again.csv": _STOCK + "2025-03-01,1,38\n",
        "orders/02.jsonl": _ORDER.format(1, "sent"),
        "prices/2025-03-02.csv": _PRICES + "2025-01-01,102,81\n2025-02-01,103,82.5\n",
    },
    "2025-03-03": {
        "sales/february.csv": _FEBRUARY.format("20.00"),
        "shops.csv": _SHOPS + "3;Móstoles;700,25 €\n",
    },
    "2025-03-04": {},
    NEXT_DAY: {
        "sales/05.csv": _SALES + "1,2025-02-27 10:00,1,10.10\n9,2025-03-05 10:00,3,45.50\n10,2025-03-02 16:00,1,2.00\n",
        "sales/february.csv": _FEBRUARY.format("21.00"),
        "visits.csv": _VISITS + "2025-03-02 09:30,back\n2025-03-05 09:00,front\n",
        "stock/05.csv": _STOCK + "2025-03-01,2,20\n2025-03-05,3,12\n",
        # This order is found again only if the stored key index is still understood.
        "orders/05.jsonl": _ORDER.format(2, "sent"),
        "prices/2025-03-05.csv": _PRICES + "2025-02-01,104,82.5\n2025-03-01,105,83\n",
    },
}
_DOLLAR = {"2025-03-01": ("2025-02-01", 1.25), "2025-03-03": ("2025-03-02", 1.5), NEXT_DAY: ("2025-03-05", 2.0)}


def serve(server, today):
    """Have the API and the feed answer as they do on a day."""
    days = [day for day in _FILES if day <= today and day != "2025-03-04"]
    reviews = [{"id": f"{day}/{stars}", "day": day, "stars": stars} for day in days for stars in (3, 5)]
    item = "<item><guid>{0}</guid><title>Bread of {0}</title><pubDate>{0}T06:00:00Z</pubDate></item>"
    server.route("/reviews", paged(reviews, 3, "day"))
    server.route("/news", f'<rss version="2.0"><channel>{"".join(map(item.format, days))}</channel></rss>')


def live(site, server, day):
    """Deliver a day's data, and run that evening."""
    serve(server, day)
    for path, text in _FILES[day].items():
        site.put(f"in/{path}", text.encode("cp1252"))
    project = site.project(clock=evening_of(day))
    if day in _DOLLAR:
        date, rate = _DOLLAR[day]
        project.write("rates", pa.table({"date": [date], "USD": [rate]}))
    return project.run()


def evening_of(day):
    return lambda: datetime.fromisoformat(f"{day}T20:00:00Z")


def rows(site, days=RECORDED_DAYS):
    """What `show` prints of everything, now and as of each day, by its arguments."""
    questions = [*NAMES, "sales --held", "sales --quarantined", "FLOUR --from 2025-01-01"]
    questions += [f"{name} --as-of {day}" for name in NAMES for day in days]
    return {asked: site.cli("show", *asked.split(), "--format", "csv").out.splitlines() for asked in questions}


def versions(site):
    return {name: site.cli("versions", name, "--format", "json").json() for name in NAMES}
