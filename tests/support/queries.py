"""Random queries over sales, visits and shops, and random deliveries for them."""

from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

ZONE = "Europe/Madrid"
DATASETS = f"""
timezone: {ZONE}
shards: 2
datasets:
  sales:
    source: {{files: sales_*.csv}}
    event_time: ts
    load: replace_file
    allowed_lateness: 5h
    columns: {{amount: decimal(2), shop: integer, customer: integer}}
  visits: {{source: {{files: visits_*.csv}}, event_time: ts, load: replace_file, columns: {{shop: integer}}}}
  shops: {{source: {{files: shops.csv}}}}
"""

PERIODS = (
    "{0}",
    "{0}::DATE",
    "{0}::DATE",
    "date_trunc('hour', {0})",
    "date_trunc('week', {0})",
    "date_trunc('week', {0}::DATE + 1)::DATE",
    "date_trunc('month', {0})::DATE",
    "date_trunc('month', {0}::DATE - 3)",
    "date_trunc('quarter', {0})",
    "({0} - INTERVAL 7 HOUR)::DATE",
    "({0}::TIMESTAMP + INTERVAL '2 days')::DATE",
    "({0} AT TIME ZONE 'UTC')::DATE",
    "strftime({0}, '%Y-%m')",
    "strftime({0}, '%d')",
    "year({0})",
    "month({0})",
    "dayofweek({0})",
)
FILTERS = (
    "true",
    "amount > 20",
    "shop IS NOT NULL",
    "shop IN (SELECT shop FROM shops WHERE size > 1)",
    "hour(ts) < 12",
)
EXACT = (
    "count(*)",
    "sum(amount)",
    "avg(amount)",
    "avg(customer)",
    "min(ts)",
    "count_if(shop = 1)",
    "max(amount) - min(amount)",
    "count(shop) FILTER (amount > 50)",
    "round(sum(amount) / count(*), 1)",
)
OTHER = ("count(DISTINCT customer)", "median(amount)", "arg_max(customer, id)")
ORDERS = ("", "", "ORDER BY 1 DESC, 2, 3", "ORDER BY 3 DESC NULLS FIRST, 1, 2")

# Each has three columns, and no ties that DuckDB is free to break.
SHAPES = (
    "SELECT {p} AS p, shop, {exact} AS v FROM sales WHERE {where} GROUP BY 1, 2 {order}",
    "SELECT shop, {p} AS p, {any} AS v FROM sales WHERE {where} GROUP BY ALL {order}",
    "SELECT {p} AS p, {exact} AS u, {any} AS v FROM sales GROUP BY p HAVING count(*) > 1 {order}",
    "SELECT year(ts) AS y, month(ts) AS m, {any} AS v FROM sales GROUP BY ALL {order}",
    "SELECT shop, {exact} AS u, {any} AS v FROM sales WHERE {where} GROUP BY shop HAVING u IS NOT NULL {order}",
    "SELECT count(*) AS n, {exact} AS u, {exact2} AS v FROM sales WHERE {where}",
    "SELECT name, customer % 2 AS odd, {exact} AS v FROM sales {join} JOIN shops USING (shop) GROUP BY 1, 2 {order}",
    "SELECT {p} AS p, name, {any} AS v FROM shops {join} JOIN sales USING (shop) GROUP BY 1, 2 {order}",
    "SELECT {p} AS p, id, name FROM sales {join} JOIN shops USING (shop) {order}",
    "SELECT customer, {exact} AS v, count(*) AS n FROM sales GROUP BY 1 ORDER BY v DESC, 1 LIMIT 3",
    "SELECT {p} AS p, id, amount FROM sales ORDER BY 1, 2 LIMIT 7",
    "WITH t AS (SELECT shop, {exact} AS v FROM sales GROUP BY 1)"
    " SELECT name, size, v FROM shops LEFT JOIN t USING (shop)",
    "SELECT DISTINCT {p} AS p, shop, customer % 2 AS odd FROM sales WHERE {where} {order}",
    "SELECT {p} AS p, id, sum(amount) OVER (PARTITION BY {q}, shop ORDER BY id) AS v FROM sales {order}",
    "SELECT ts, id, amount FROM sales QUALIFY row_number() OVER (PARTITION BY {p} ORDER BY amount, id) <= 2 {order}",
    "SELECT {p} AS p, count(*) AS n, sum(sum(amount)) OVER (ORDER BY {p}) AS v FROM sales GROUP BY 1 {order}",
    "SELECT ts, id, lag(amount) OVER (PARTITION BY customer ORDER BY ts, id) AS v FROM sales {order}",
    "SELECT {p} AS p, id, amount FROM sales WHERE amount > (SELECT avg(amount) FROM sales) {order}",
    "SELECT ts, id, shop FROM sales WHERE {no} EXISTS (FROM visits WHERE {v} = {s}) {order}",
    "SELECT ts, id, customer FROM sales WHERE shop {no} IN (SELECT shop FROM visits WHERE id % 9 = 0) {order}",
    "SELECT {s} AS p, count(*) AS n, sum(visits.id) AS v FROM sales {join} JOIN visits ON {s} = {v} GROUP BY 1 {order}",
    "SELECT {v} AS p, count(*) AS n, sum(amount) AS v FROM sales {join} JOIN visits USING (shop) GROUP BY 1 {order}",
    "WITH a AS (SELECT {p} AS p, {any} AS u FROM sales GROUP BY 1), b AS (SELECT {p} AS p, count(*) AS v FROM visits"
    " GROUP BY 1) SELECT p, u, v FROM a {join} JOIN b USING (p) {order}",
    "SELECT {p} AS p, shop, 1 AS n FROM sales {combine} SELECT {p}, shop, 1 FROM visits {order}",
    "SELECT {d} AS p, max(n) AS u, count(*) AS v FROM (SELECT ts::DATE AS day, shop, count(*) AS n FROM sales"
    " GROUP BY ALL) GROUP BY 1 {order}",
    "SELECT {p} AS p, shop, count(*) AS v FROM sales GROUP BY ROLLUP (1, 2) {order}",
    # These read the reports below.
    "SELECT {d} AS p, shop, sum(total) AS v FROM daily GROUP BY ALL {order}",
    "SELECT day, shop, sum(total) OVER (PARTITION BY shop ORDER BY day) AS v FROM daily {order}",
    "SELECT {d} AS p, shop, {any} AS v FROM large GROUP BY ALL {order}",
    "SELECT {p} AS p, shop, {any} AS v FROM large GROUP BY ALL {order}",
)


@dataclass(frozen=True)
class Query:
    text: str
    # Whether DuckDB's own order of the rows is the one that TradeX promises.
    is_ordered: bool


STAGING = {
    "daily": Query("SELECT ts::DATE AS day, shop, sum(amount) AS total FROM sales GROUP BY ALL", False),
    "large": Query("SELECT *, ts::DATE AS day FROM sales WHERE amount > 10", True),
}


def draw_query(draw, shape):
    period = draw.choice(PERIODS)
    text = shape.format(
        p=period.format("ts"),
        s=period.format("sales.ts"),
        v=period.format("visits.ts"),
        q=draw.choice(PERIODS).format("ts"),
        d=draw.choice([period for period in PERIODS if "UTC" not in period]).format("day"),
        where=draw.choice(FILTERS),
        exact=draw.choice(EXACT),
        exact2=draw.choice(EXACT),
        any=draw.choice([*EXACT[:3], *OTHER]),
        join=draw.choice(["INNER", "LEFT", "RIGHT", "FULL"]),
        no=draw.choice(["", "NOT"]),
        combine=draw.choice(["UNION", "UNION ALL", "EXCEPT", "INTERSECT ALL"]),
        order=(order := draw.choice(ORDERS)),
    )
    return Query(text, "LIMIT" in shape or bool(order and "{order}" in shape))


class Deliveries:
    """Files whose rows crowd round the ends of months and the changes of the clock."""

    _EDGES = ("2023-10-29T01", "2023-10-31T23", "2023-12-31T23", "2024-01-31T23", "2024-03-31T01", "2024-03-31T22")

    def __init__(self, draw, site):
        self.draw, self.site, self.files, self._ids = draw, site, {}, iter(range(1, 10**6))
        self._edges = [datetime.fromisoformat(edge).replace(tzinfo=UTC) for edge in self._EDGES]
        self._known = 3
        self.change_shops()
        for table in ("sales", "visits"):
            self._add(table, self._edges[: self._known], 60)

    def _add(self, table, edges, count):
        draw, rows = self.draw, []
        for _ in range(count):
            time = draw.choice(edges) + timedelta(minutes=30 * draw.randint(-6, 6) * draw.choice([1, 1, 5, 40]))
            amount, customer = draw.randrange(10_000) / 100, draw.randrange(5)
            rows.append(f"{time.isoformat()},{next(self._ids)},{draw.choice(['', 1, 2, 3])},{customer},{amount}\n")
        self._write(f"{table}_{len(self.files)}.csv", rows)

    def _write(self, name, rows):
        self.files[name] = rows
        header = "ts,id,shop,customer,amount\n" if name.startswith("sales") else "ts,id,shop,visitor,minutes\n"
        self.site.put(name, header + "".join(rows))

    def append(self):
        self._known = min(self._known + 2, len(self._edges))
        for table in self.draw.sample(["sales", "visits"], 2):
            self._add(table, self._edges[self._known - 2 : self._known], 30)

    def add_late_rows(self):
        self._add(self.draw.choice(["sales", "sales", "visits"]), self._edges[:3], 2)

    def correct(self):
        name = self.draw.choice([name for name in self.files if name.startswith("sales")])
        first, *others = self.files[name]
        self._write(name, [f"{first.rpartition(',')[0]},{self.draw.randrange(99)}.5\n", *others])

    def delete(self):
        """All the rows of one file in one month."""
        name = self.draw.choice([name for name, rows in self.files.items() if len(rows) > 9])
        month = self.draw.choice(self.files[name])[:7]
        self._write(name, [row for row in self.files[name] if not row.startswith(month)] or self.files[name][:1])

    def change_shops(self):
        sizes = (self.draw.randrange(4) for _ in range(3))
        self.site.put("shops.csv", "shop,name,size\n1,Mill,{}\n2,Harbour,{}\n4,Hill,{}\n".format(*sizes))
