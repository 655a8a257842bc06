"""What S3 and its imitations do wrong. The faults are put between the client and a real server."""

import shutil
import tempfile

import pytest
from botocore.awsrequest import AWSResponse

from tradex.errors import StoreError
from tradex.store import s3


def on(store, event, handler):
    store._client.meta.events.register(event, handler)


@pytest.mark.parametrize(("condition", "header"), [("IfMatch", "If-Match"), ("IfNoneMatch", "If-None-Match")])
def test_a_store_that_ignores_a_condition_is_refused_each_time(site, s3_url, monkeypatch, condition, header):
    def ignore(params, **_):
        params.pop(condition, None)

    monkeypatch.setenv("TRADEX_STORE_URL", s3_url)
    site.configure("datasets: {shops: {source: {files: shops.csv}}}")
    site.put("shops.csv", "shop,city\nNorth,Oslo\n")
    project = site.project()
    on(project._workspace.backend.store, "provide-client-params.s3.PutObject", ignore)
    for _ in range(2):
        with pytest.raises(StoreError, match=f"ignores {header} "):
            project.run()
    assert not list(site.store.entries(""))


def test_a_store_that_refuses_a_condition_is_told_from_one_that_is_down(s3_url):
    def refuse(params, **_):
        answer = {"Error": {"Code": "NotImplemented"}, "ResponseMetadata": {"HTTPStatusCode": 501}}
        return (AWSResponse("", 501, {}, None), answer) if "If-Match" in params["headers"] else None

    on(store := s3.S3Store(s3_url), "before-call.s3.PutObject", refuse)
    with pytest.raises(StoreError, match=r"refuses If-Match .* honours conditional writes"):
        store.probe()
    assert not list(store.entries(""))


def test_a_process_goes_on_after_its_local_copies_were_deleted(s3_url, tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    (store := s3.S3Store(s3_url)).put("a", b"1")
    shutil.rmtree(store.path("a").parent)
    shutil.rmtree(store.path("a").parent)
    store.outdate_copies()
    assert store.path("a").read_bytes() == b"1"


def test_a_large_upload_that_is_forbidden_says_so(s3_url, monkeypatch, tmp_path):
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "not the secret")
    monkeypatch.setattr(s3, "_ONE_REQUEST_BYTES", 10)
    (tmp_path / "large").write_bytes(bytes(100))
    with pytest.raises(StoreError, match="answered SignatureDoesNotMatch"):
        s3.S3Store(s3_url).put_file("large", tmp_path / "large")
    monkeypatch.undo()


def test_a_key_that_fails_in_a_delete_is_tried_again(s3_url):
    store, asked = s3.S3Store(s3_url), []
    store.put("a", b"1")

    def fail_once(**_):
        asked.append(True)
        error = {"Key": store._at("a")["Key"], "Code": "InternalError"}
        return (AWSResponse("", 200, {}, None), {"Errors": [error]}) if len(asked) == 1 else None

    on(store, "before-call.s3.DeleteObjects", fail_once)
    store.delete(["a"])
    assert len(asked) == 2 and not store.exists("a")


def test_a_write_carries_no_checksum_that_is_not_required(s3_url):
    store, headers = s3.S3Store(s3_url), []
    on(store, "before-send.s3.PutObject", lambda request, **_: headers.extend(request.headers))
    store.put("a", b"1")
    assert headers and not [name for name in headers if "checksum" in name.lower()]
