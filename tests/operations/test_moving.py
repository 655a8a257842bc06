"""From a laptop to PostgreSQL and S3, as the manual has it."""

from urllib.parse import urlsplit

import boto3

from tests.cluster.stall import assert_right, open_stall, write_day
from tradex.clock import utc_now


def test_a_copied_store_keeps_its_versions_and_nothing_is_done_again(database_url, s3_url, site, monkeypatch):
    open_stall(site)
    site.cli("run")
    then, first = utc_now().isoformat(), site.cli("show", "converted").out
    write_day(site.folder, 1, seed=1)
    site.cli("run")

    store, target, s3 = site.folder / ".tradex" / "store", urlsplit(s3_url), boto3.client("s3")
    for file in filter(lambda path: path.is_file(), store.rglob("*")):
        s3.put_object(Bucket=target.netloc, Key=f"{target.path[1:]}/{file.relative_to(store)}", Body=file.read_bytes())
    monkeypatch.setenv("TRADEX_DATABASE_URL", database_url)
    monkeypatch.setenv("TRADEX_STORE_URL", s3_url)
    said = [site.cli(command) for command in ("migrate", "adopt", "rebuild", "run")]
    assert said[-1].out.startswith("Nothing new") and not any("Warning" in one.err for one in said)
    assert site.cli("show", "converted", "--as-of", then).out == first != site.cli("show", "converted").out
    write_day(site.folder, 3)
    site.cli("run")
    assert_right(site)
    site.cli("verify")
