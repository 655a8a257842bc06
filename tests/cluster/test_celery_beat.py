"""Plain `celery beat`."""

import sys

from tests.support.cluster import wait_until


def test_plain_celery_beat_runs_local_files_in_their_folder_and_names_them_elsewhere(cluster, site):
    beat = (sys.executable, "-m", "celery", "-A", "tradex.tasks")
    site.configure("datasets: {sales: {source: {files: day.csv}, schedule: 1h}}")
    site.put("day.csv", "shop,amount\nNorth,5\n")
    inside = cluster.start(*beat, "--workdir", site.folder, "beat")
    inside.wait_for("beat ready")
    wait_until(lambda: site.ledger("SELECT id FROM steps"), "beat has submitted the file")
    inside.kill()
    cluster.start(*beat, "beat").wait_for("sales reads local files")
    assert site.ledger("SELECT name, status FROM runs") == [("sales", "dispatched")]
    site.verifies = False
