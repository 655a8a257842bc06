"""Workers whose settings are not the submitter's."""

SALES = "datasets: {sales: {source: {files: day.csv}}}\n"


def test_a_worker_with_a_store_of_its_own_fails_its_step_and_loses_nothing(cluster, site):
    site.configure(SALES)
    site.put("day.csv", "shop,amount\nNorth,5\n")
    astray = cluster.worker("--concurrency", 1, TRADEX_STORE_URL="").ready()
    refusal = site.cli("run", status=None)
    assert refusal.status and "has the wrong store" in refusal.err and site.store.url in refusal.err
    assert not list(cluster.folder.rglob("datasets"))

    astray.kill()
    other = cluster.worker("--concurrency", 1, TRADEX_DATABASE_URL="").ready()
    assert "goes by another ledger" in site.cli("run", status=2).err

    other.kill()
    cluster.worker("--concurrency", 1).ready()
    site.cli("run")
    assert site.rows("sales") == [("North", "5")]


def test_no_job_is_recorded_if_the_servers_addresses_cannot_be_used(site, monkeypatch):
    site.configure(SALES)
    site.put("day.csv", "shop,amount\nNorth,5\n")
    with monkeypatch.context() as wrong:
        wrong.setenv("TRADEX_RESULT_BACKEND", "redis://127.0.0.1:port/0")
        assert "TRADEX_RESULT_BACKEND" in site.cli("run", status=2).err
    assert site.ledger("SELECT count(*) FROM jobs") == [(0,)]
