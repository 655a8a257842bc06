import pytest

from tradex.registry import Registry
from tradex.silver import step
from tradex.silver.parts import rows_from
from tradex.silver.tables.loads import ruled
from tradex.silver.tables.rules.correction import Correction

PROJECT = "datasets:\n  sales: {source: {files: sales/*.csv}, event_time: day}\n"


@pytest.fixture
def shop(site):
    site.configure(PROJECT)
    site.put("sales/a.csv", "id,day\n1,2024-01-01\n2,2024-01-02\n")
    return site


def test_a_load_rule_from_outside_decides_which_stored_rows_go(shop, monkeypatch):
    class WholeFile(Correction, frozen=True):
        def removes(self, stored):
            return rows_from(stored, self.delivery.file.origin)

    monkeypatch.setattr(ruled, "LOAD_RULES", Registry(**ruled.LOAD_RULES, whole_file=WholeFile))
    shop.cli("run")
    shop.put("sales/a.csv", "id,day\n2,2024-01-02\n30,2024-01-03\n")

    shop.cli("run")

    assert [row[0] for row in shop.rows("sales")] == ["2", "30"]


def test_a_request_that_succeeded_long_ago_and_comes_again_keeps_its_bronze_files(shop, monkeypatch):
    """As after the ledger is restored from a backup in which that run was still waiting."""
    requests, write_dataset = [], step.write_dataset

    def repeat_the_first(attempt, run_id, name, request, review):
        requests.append(request)
        write_dataset(attempt, run_id, name, requests[0] if len(requests) == 3 else request, review)

    monkeypatch.setattr(step, "write_dataset", repeat_the_first)
    shop.cli("run")
    shop.put("sales/b.csv", "id,day\n3,2024-01-03\n")
    shop.cli("run")

    shop.cli("backfill", "sales")

    assert len(requests) == 3
    assert [row[0] for row in shop.rows("sales")] == ["1", "2", "3"]
    shop.cli("verify")
