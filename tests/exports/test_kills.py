"""From a busy table to an exported report, while runs are killed and a reader polls."""

import random
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from threading import Event

import pytest

from tests.support.databases import new_shop

QUERY = "SELECT day, account, sum(amount) AS total FROM entries GROUP BY 1, 2"
ACCOUNTS, DAYS = 20, 100
KILLS = 2


@pytest.mark.parametrize("mart", ["postgres", "mariadb"], indirect=True)
def test_a_reader_never_sees_half_and_the_export_ends_equal_to_the_source(site, mart, servers, tmp_path, monkeypatch):
    chance, done, cells = random.Random(17), Event(), ACCOUNTS * DAYS
    with new_shop("postgres", servers, tmp_path) as shop, ThreadPoolExecutor() as pool:
        monkeypatch.setenv("SHOP", shop.url)
        shop.run(
            "CREATE TABLE entries (id serial PRIMARY KEY, day date, account int, amount numeric(12, 2))",
            f"INSERT INTO entries (day, account, amount) SELECT date '2024-01-01' + mod(n, {DAYS}), n / {DAYS}, 0 "
            f"FROM generate_series(0, {cells - 1}) n",
        )
        site.configure(f"""
            datasets:
              entries: {{source: {{database: {{url: "${{SHOP}}", table: entries}}}}, event_time: day}}
            reports:
              balances: {{sql: "{QUERY}"}}
            exports:
              bi: {{to: "${{MART}}", of: balances}}
        """)

        def write(chance):
            """Each transaction moves money between days, so every whole state sums to nothing."""
            while not done.wait(0.1):
                (giver, taker), amount = chance.sample(range(1, cells + 1), 2), chance.randrange(1, 9999) / 100
                shop.run(
                    f"UPDATE entries SET amount = amount - {amount} WHERE id = {giver}",
                    f"INSERT INTO entries (day, account, amount) SELECT day, account, {amount} FROM entries "
                    f"WHERE id = {taker}",
                    f"WITH gone AS (DELETE FROM entries WHERE id = {cells + chance.randrange(1, 200)} "
                    "RETURNING amount) "
                    "UPDATE entries SET amount = amount + coalesce((SELECT amount FROM gone), 0) WHERE id = 1",
                )

        def poll():
            seen = set()
            with mart.engine.connect().execution_options(isolation_level="AUTOCOMMIT") as db:
                while not done.wait(0.01):
                    seen.update(db.exec_driver_sql("SELECT count(*), sum(total), sum(abs(total)) FROM balances"))
            return seen

        site.cli("run")
        writer, reader = pool.submit(write, random.Random(71)), pool.submit(poll)
        try:
            for _ in range(KILLS):
                begun = exports_begun(site)
                with site.spawn("run") as run:
                    while run.poll() is None and exports_begun(site) == begun:
                        time.sleep(0.02)
                    time.sleep(chance.uniform(0, 0.15))
                    run.send_signal(signal.SIGKILL)
                site.cli("run")
        finally:
            done.set()
        writer.result()
        assert {state[:2] for state in reader.result()} == {(cells, 0)}
        assert len(reader.result()) > 1
        site.cli("run")
        assert sorted(mart.rows("SELECT * FROM balances")) == sorted(shop.rows(QUERY))


def exports_begun(site):
    return site.ledger("SELECT count(*) FROM runs WHERE kind = 'export' AND started_at IS NOT NULL")
