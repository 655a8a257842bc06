"""The campaign's short form, and proof that it can fail."""

import pytest

from tests.chaos.campaign import Campaign, main
from tests.chaos.workload import Violation


@pytest.fixture
def on_shared_servers(cluster_settings, monkeypatch):
    for name, value in cluster_settings.items():
        monkeypatch.setenv(name, value)


@pytest.mark.timeout(600)
def test_a_short_campaign_breaks_no_promise(servers):
    servers.url("TRADEX_BROKER_URL")
    # The S3 client's timeout alone would take half a minute.
    assert main(["--faults", "15", "--seed", "1", "--skip", "s3_times_out_after_writing"]) == 0


def test_the_campaign_catches_a_removed_fence(on_shared_servers, tmp_path):
    # This seed first freezes a metric's step. A frozen ingest does no harm even without the fence.
    weights = {"freeze_worker_in_a_step": 1}
    campaign = Campaign(tmp_path, 12, seed=1, weights=weights, removes="fence", lease_seconds=3)
    with pytest.raises(Violation, match=r"was read as of round \d+, after round"):
        campaign.run()


def test_the_campaign_catches_a_removed_reconciler(on_shared_servers, tmp_path):
    weights = {"kill_worker_in_a_step": 1}
    campaign = Campaign(tmp_path, 1, weights=weights, removes="reconciler", lease_seconds=3, patience=15)
    with pytest.raises(Violation, match="did not end"):
        campaign.run()
    assert campaign.struck == weights
