"""Filters, aggregators and reports against DuckDB, and how little of them a change recomputes."""

import duckdb
import pytest
import yaml

from tests.support.sales import project_text, sorted_rows
from tests.support.shop import export, load, open_shop
from tradex.demo.sales import NEXT_DAY, write_day, write_sales
from tradex.gold.graph import Graph
from tradex.gold.published import Published
from tradex.jobs.request import JobRequest
from tradex.jobs.survey import survey

pytestmark = pytest.mark.both_runners

MORE = """
aggregators:
  categories:
    from: transaction_items
    join: {menu_items: item_id}
    by: [category]
    measures: {revenue: sum(subtotal), receipts: count_distinct(transaction_id), most: max(quantity * unit_price)}
  quarters:
    from: transactions
    filters: [hour]
    by: {quarter: year_quarter(created_at), weekend: weekday(created_at) >= 5}
    measures: {sales: count(), known: count(user_id), people: count_distinct(user_id), first: min(final_amount)}
  everything: {from: transactions, measures: {average: mean(final_amount)}}
reports:
  by_category: {from: categories, order_by: [-revenue]}
  by_quarter: {from: quarters, order_by: [quarter, weekend]}
  average: {from: everything, derive: {rounded: "round(average, 4)"}, select: [rounded]}
  best_halves:
    from: store_tpv
    derive: {doubled: tpv * 2}
    where: year_half != "2024-H1"
    top: {n: 2, by: doubled, per: [year_half]}
    select: [year_half, store_name, doubled]
    order_by: [year_half, doubled desc]
  largest:
    from: transactions
    top: {n: 5, by: final_amount}
    join: {stores: store_id}
    select: [transaction_id, store_name, final_amount]
    order_by: [-final_amount, transaction_id]
  of_largest: {from: largest, filters: [amount], select: [transaction_id], order_by: [transaction_id]}
"""
LARGEST = "FROM sales LEFT JOIN stores USING (store_id) ORDER BY final_amount DESC, transaction_id LIMIT 5"
ANSWERS = {
    "by_category": """
        SELECT category, sum(subtotal), count(DISTINCT transaction_id), max(quantity * unit_price)
        FROM items LEFT JOIN menu USING (item_id) GROUP BY 1 ORDER BY 2 DESC""",
    "by_quarter": """
        SELECT year(created_at) || '-Q' || quarter(created_at), isodow(created_at) >= 6,
               count(*), count(user_id), count(DISTINCT user_id), min(final_amount)
        FROM sales WHERE created_at::TIME BETWEEN '06:00' AND '23:00' GROUP BY ALL ORDER BY 1, 2""",
    "average": "SELECT round(avg(final_amount), 4) FROM sales",
    "best_halves": """
        SELECT year(created_at) || if(month(created_at) <= 6, '-H1', '-H2') AS half, store_name,
               sum(final_amount) * 2 AS doubled
        FROM sales LEFT JOIN stores USING (store_id)
        WHERE year(created_at) IN (2024, 2025) AND created_at::TIME BETWEEN '06:00' AND '23:00' AND half != '2024-H1'
        GROUP BY 1, 2 QUALIFY row_number() OVER (PARTITION BY half ORDER BY doubled DESC) <= 2 ORDER BY 1, 3 DESC""",
    "largest": f"SELECT transaction_id, store_name, final_amount {LARGEST}",
    "of_largest": f"SELECT transaction_id FROM (SELECT * {LARGEST}) WHERE final_amount >= 75 ORDER BY 1",
}


def duckdb_over(folder):
    database, data, money = duckdb.connect(), folder / "data", "DECIMAL(18, 2)"
    tables = {
        "sales": f"read_csv('{data}/transactions/*.csv', types = {{final_amount: '{money}', user_id: 'DOUBLE'}})",
        "items": f"read_csv('{data}/transaction_items/*', types = {{subtotal: '{money}', unit_price: '{money}'}})",
        "menu": f"'{data}/menu_items.csv'",
        "stores": f"'{data}/stores.csv'",
    }
    for name, source in tables.items():
        database.execute(f"CREATE TABLE {name} AS FROM {source}")
    return database


def test_reports_of_every_shape_equal_duckdbs_in_order_before_and_after_a_further_day(site):
    write_sales(site.folder, 600)
    project_file = yaml.safe_load(project_text(3))
    for section, more in yaml.safe_load(MORE).items():
        project_file[section] |= more
    site.configure(yaml.safe_dump(project_file, sort_keys=False))
    project = site.project()
    for _ in range(2):
        project.run(*ANSWERS)
        with duckdb_over(site.folder) as database:
            for name, query in ANSWERS.items():
                rows = [tuple(row.values()) for row in project.read_arrow(name).to_pylist()]
                assert rows == database.sql(query).fetchall(), name
        write_day(site.folder, NEXT_DAY, 100)


SHOP = {
    "datasets": {"shops": {"source": {"files": "shops.csv"}, "key": ["shop"]}},
    "filters": {"paid": "amount > 0", "small": "amount < 100"},
    "aggregators": {
        "by_shop": {"from": "sales", "filters": ["paid"], "by": ["shop"], "measures": {"total": "sum(amount)"}},
        "counts": {"from": "sales", "filters": ["paid", "small"], "by": ["shop"], "measures": {"n": "count()"}},
    },
    "reports": {
        "takings": {"from": "by_shop", "join": {"shops": "shop"}, "select": ["name", "total"], "order_by": ["total"]},
        "busiest": {"from": "counts", "top": {"n": 1, "by": "n"}},
    },
}
HEADER = "id,at,amount,shop"


def work_of_a_run(site):
    """The chunks that each sharded stage got, and the reports that were redone."""
    job = site.project().run().id
    sharded = "(queue LIKE 'to_filter%' OR queue LIKE 'to_agg%') AND chunks_sent > 0"
    sent = site.ledger(f"SELECT queue, chunks_sent FROM barriers WHERE job_id = :job AND {sharded}", job=job)
    chunks = {}
    for queue, count in sent:
        stage = queue.split("_", 2)[2].rpartition("_shard_")[0]
        chunks[stage] = chunks.get(stage, 0) + count
    return chunks, {
        name for (name,) in site.ledger("SELECT name FROM runs WHERE job_id = :j AND kind = 'report'", j=job)
    }


@pytest.fixture
def shop(site):
    open_shop(site, SHOP, key=["id"])
    site.put("shops.csv", "shop,name\n1,North\n2,South\n")
    export(site, "a", "1,2024-01-05,10,2", "2,2024-02-05,200,2", "3,2024-03-05,30,1", header=HEADER)
    assert work_of_a_run(site) == ({"paid": 3, "small": 3, "by_shop": 3, "counts": 3}, {"takings", "busiest"})
    return site


def test_new_or_corrected_data_recomputes_only_its_own_chunks(shop):
    one_chunk = ({"paid": 1, "small": 1, "by_shop": 1, "counts": 1}, {"takings", "busiest"})
    export(shop, "b", "4,2024-03-06,5,1", header=HEADER)
    assert work_of_a_run(shop) == one_chunk
    export(shop, "a", "1,2024-01-05,11,2", "2,2024-02-05,200,2", "3,2024-03-05,30,1", header=HEADER)
    assert work_of_a_run(shop) == one_chunk
    assert shop.rows("takings") == [("North", "35"), ("South", "211")]


@pytest.mark.local_runner("it asks the planner itself")
def test_a_report_does_not_start_beside_another_that_is_filtering_the_same_chunks(shop):
    export(shop, "b", "4,2024-03-06,5,1", header=HEADER)
    shop.cli("run", "busiest")
    workspace = shop.project()._workspace

    def due_beside(*running):
        graph = Graph(Published(workspace.backend.store, workspace.definition))
        return [task.name for task in survey(graph, JobRequest(), (), dict.fromkeys(running, 1), (), None, running).due]

    assert (due_beside("busiest"), due_beside()) == ([], ["takings"])


def test_an_edited_definition_recomputes_only_what_depends_on_it(shop):
    def edit(old, new):
        shop.configure((shop.folder / "tradex.yaml").read_text().replace(old, new))
        return work_of_a_run(shop)

    assert shop.rows("busiest") == [("1", "1")]
    assert edit("amount < 100", "amount < 1000") == ({"small": 3, "counts": 3}, {"busiest"})
    assert shop.rows("busiest") == [("2", "2")]
    assert edit("sum(amount)", "max(amount)") == ({"by_shop": 3}, {"takings"})
    assert edit("n: 1", "n: 2") == ({}, {"busiest"})
    assert edit("amount > 0", "amount>0") == ({}, set()), "spacing means nothing"


def test_a_lookup_row_that_is_removed_leaves_its_sales_with_a_blank_name(shop):
    shop.put("shops.csv", "shop,name\n2,Harbour\n")
    assert work_of_a_run(shop) == ({}, {"takings"})
    assert shop.rows("takings") == [("", "30"), ("Harbour", "210")]


def test_a_lookup_with_a_join_key_twice_is_refused_and_does_not_double_the_sales(shop):
    open_shop(shop, SHOP | {"datasets": {"shops": {"source": {"files": "shops.csv"}}}}, key=["id"])
    shop.put("shops.csv", "shop,name\n1,North\n2,South\n2,Harbour\n")
    assert "shops" in shop.cli("run", status=1).err
    assert shop.rows("takings") == [("North", "30"), ("South", "210")]


def test_a_new_column_that_takes_the_name_of_a_joined_one_is_warned_of(site):
    site.configure("""
datasets: {sales: {source: {files: "sales_*.csv"}, event_time: day}, shops: {source: {files: shops.csv}}}
aggregators: {by_region: {from: sales, join: {shops: shop}, by: [region], measures: {n: count()}}}
reports:
  counts: {from: by_region}
  lines: {from: sales, join: {shops: shop}, select: [region]}
  names: {from: sales, join: {shops: shop}, select: [name]}
""")
    site.put("sales_1.csv", "day,shop,name\n2025-01-05,1,tea\n")
    site.put("shops.csv", "shop,region\n1,North\n")
    assert "warning" not in site.cli("run").err
    site.put("shops.csv", "shop,region,name\n1,North,Harbour\n")
    assert "in the join" not in site.cli("run").err
    site.put("sales_2.csv", "day,shop,name,region\n2025-01-06,1,tea,EU\n")
    said = " ".join(site.cli("run").err.split())
    warned = [f'{name}: in the join to shops, "region" was its column' in said for name in ("counts", "lines", "names")]
    assert warned == [True, True, False] and "shops.region" in said


@pytest.mark.parametrize(("sold_in", "listed", "warns"), [("8", "08", True), ("08", "8", True), ("8", "A8", False)])
def test_a_join_of_numbers_to_texts_warns_where_leading_zeros_could_spoil_it(site, sold_in, listed, warns):
    site.configure("""
datasets: {sales: {source: {files: sales.csv}, event_time: day}, shops: {source: {files: shops.csv}}}
aggregators: {by_name: {from: sales, join: {shops: shop}, by: [name], measures: {n: count()}}}
reports: {counts: {from: by_name}, named: {from: sales, join: {shops: shop}}}
""")
    site.put("sales.csv", f"day,shop\n2025-01-05,{sold_in}\n")
    site.put("shops.csv", f"shop,name\n{listed},North\n")
    said = site.cli("run").err
    assert [f"{name}: in the join to shops" in said for name in ("counts", "named")] == [warns, warns]


def test_nulls_behave_as_in_sql(site):
    measures = {"rows": "count()", "n": "count(amount)", "total": "sum(amount)", "kinds": "count_distinct(amount)"}
    sections = {
        "aggregators": {"by_shop": {"from": "sales", "by": ["shop"], "measures": measures}},
        "reports": {
            "shops": {"from": "by_shop"},
            "others": {"from": "sales", "where": "not (amount == 10)", "select": ["id"]},
        },
    }
    open_shop(site, sections)
    load(site, "a", "1,2024-01-05,10,", "2,2024-02-05,,", "3,2024-02-05,,1", "4,2024-02-05,5,", header=HEADER)
    assert sorted_rows(site.project().read_arrow("shops")) == [(1, 1, 0, None, 0), (None, 3, 2, 15, 2)]
    assert site.rows("others") == [("4",)]
