"""The top of many groups is kept, and a further day ranks only the groups that it touches."""

import random
from datetime import date, timedelta

import duckdb
import pytest

from tradex.gold.reports import aggregation

PROJECT = """
datasets:
  sales: {source: {files: "*.csv"}, event_time: day, columns: {amount: integer, user: integer}}
aggregators:
  spent: {from: sales, by: [shop, user], measures: {total: sum(amount), visits: count(), least: min(amount)}}
  variety: {from: sales, by: [user], measures: {amounts: count_distinct(amount), shops: count_distinct(shop)}}
reports:
  varied: {from: variety, top: {n: 4, by: amounts}}
  best: {from: spent, top: {n: 3, by: total, per: [shop]}, select: [shop, user, total, visits]}
  rare:
    from: spent
    derive: {is_large: total > 20}
    where: visits < 4
    top: {n: 2, by: least, per: [is_large]}
    select: [shop, user, least]
"""
SALES = """read_csv('{folder}/*.csv', columns = {{day: DATE, shop: VARCHAR, "user": BIGINT, amount: BIGINT}})"""
SPENT = f"""(SELECT shop, "user", sum(amount) AS total, count(*) AS visits, min(amount) AS least
    FROM {SALES} GROUP BY ALL)"""
ANSWERS = {
    "varied": f"""SELECT "user", count(DISTINCT amount) AS amounts, count(DISTINCT shop) FROM {SALES}
        GROUP BY 1 ORDER BY amounts DESC, "user" LIMIT 4""",
    "best": f"""SELECT shop, "user", total, visits FROM {SPENT}
        QUALIFY row_number() OVER (PARTITION BY shop ORDER BY total DESC, "user") <= 3
        ORDER BY shop, total DESC, "user" """,
    "rare": f"""SELECT shop, "user", least FROM {SPENT} WHERE visits < 4
        QUALIFY row_number() OVER (PARTITION BY total > 20 ORDER BY least DESC, shop, "user") <= 2
        ORDER BY total > 20, least DESC, shop, "user" """,
}


@pytest.fixture
def full_passes(monkeypatch):
    """The aggregators of which every group was looked at."""
    monkeypatch.setattr("tradex.gold.reports.leaders._MANY_GROUPS", 10)
    names = []
    for method in ("tables", "of"):

        def listening(self, *arguments, original=getattr(aggregation.Aggregation, method)):  # noqa: B008
            names.append(self.name)
            yield from original(self, *arguments)

        monkeypatch.setattr(aggregation.Aggregation, method, listening)
    return names


def add_day(site, number, sales):
    day = date(2024, 1, 1) + timedelta(number)
    lines = [f"{day},{shop},{user},{amount}\n" for shop, user, amount in sales]
    site.put(f"{day}.csv", "".join(["day,shop,user,amount\n", *lines]))
    site.cli("run")
    for name, query in ANSWERS.items():
        found = [tuple(row.values()) for row in site.project().read_arrow(name).to_pylist()]
        assert found == duckdb.sql(query.format(folder=site.folder)).fetchall(), (name, number)


def test_only_a_leader_that_falls_makes_every_group_be_ranked_again(any_store, full_passes):
    any_store.configure(PROJECT)
    add_day(any_store, 0, [("north", user, user) for user in range(40)])
    any_store.cli("vacuum", "--older-than", "0s")
    full_passes.clear()
    add_day(any_store, 1, [("north", 5, 100), ("north", 39, 50), ("south", 1, 1)])
    assert not full_passes
    add_day(any_store, 2, [("north", 39, -500), ("north", 38, -500)])
    assert full_passes


@pytest.mark.parametrize("seed", range(2))
def test_the_leaders_are_duckdbs_through_refunds_ties_and_blanks(site, full_passes, monkeypatch, seed):
    monkeypatch.setattr(aggregation, "_FOLD_CHUNKS", 4)
    chance = random.Random(seed)
    site.configure(PROJECT)
    for number, count in enumerate([150, *[chance.randint(1, 25) for _ in range(8)]]):
        shops, users = ["north", "south", "Ávila", ""], ["", *range(-5, 25)]
        sales = [(chance.choice(shops), chance.choice(users), chance.randint(-8, 15)) for _ in range(count)]
        add_day(site, number, sales)


def test_a_reversal_mends_a_report_that_a_wrong_amount_had_broken(site, full_passes):
    site.configure("""
        datasets:
          sales: {source: {files: "*.csv"}, event_time: day}
        aggregators:
          spent: {from: sales, by: [user], measures: {total: sum(amount)}}
        reports:
          best: {from: spent, derive: {square: total * total}, top: {n: 1, by: square}, select: [user, square]}
    """)
    site.put(
        "1.csv", "day,user,amount\n2024-01-01,0,5000000000\n" + "".join(f"2024-01-01,{n},{n}\n" for n in range(20))
    )
    assert "too large" in site.cli("run", status=1).err
    site.put("2.csv", "day,user,amount\n2024-01-02,0,-5000000000\n")
    site.cli("run")
    assert site.rows("best") == [("19", "361")]
