"""The ledger has a row for each date of a report."""

from collections import Counter

PROJECT = """
    timezone: Europe/Madrid
    datasets: {sales: {source: {files: "in/*.csv"}, event_time: at}}
    aggregators: {months: {from: sales, by: {month: year_month(at)}, measures: {total: sum(amount)}}}
    reports:
      every: {from: sales}
      monthly: {from: months}
      undated: {from: sales, select: [amount], order_by: [amount]}
    """


def test_the_rows_of_each_date_follow_additions_corrections_and_retractions(any_store):
    site, files = any_store, {}
    site.configure(PROJECT)

    def listed(name):
        return dict(site.ledger("SELECT partition, row_count FROM gold_partitions WHERE result_key = :n", n=name))

    def check():
        days = [day for own in files.values() for day in own]
        assert listed("every") == Counter(f"date=2024-{day}" for day in days)
        assert listed("monthly") == {f"date=2024-{day[:2]}-01": 1 for day in days}
        assert listed("undated") == {"": len(days)}
        stamps = "SELECT count(DISTINCT version_ts), count(DISTINCT cutoff) FROM gold_partitions GROUP BY result_key"
        assert site.ledger(stamps) == [(1, 1)] * 3

    def deliver(name, *days):
        files[name] = days
        site.put(f"in/{name}.csv", "at,amount\n" + "".join(f"2024-{d} 00:{n:02}:00,{n}\n" for n, d in enumerate(days)))
        site.cli("run")
        check()

    deliver("a", "01-05", "01-05", "02-01", "03-31", "04-02", "05-01")
    deliver("b", "05-02", "05-03")
    deliver("b", "05-02", "05-02", "05-04")
    site.cli("retract", "sales", "in/b.csv")
    del files["b"]
    check()
