import json
import os
import signal

import boto3
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from moto.server import ThreadedMotoServer

from tests.support.cluster import TRADEX, Cluster, wait_until
from tradex.errors import TransientError
from tradex.jobs.local import LocalRunner
from tradex.tasks import bridge

PROJECT = "datasets: {theirs: {kind: series, source: {external: true}}}\nmetrics: {twice: FX * 2}"
EVENT = {
    "event": "projection_update",
    "dataset_id": "theirs",
    "version_manifest_path": "datasets/theirs/versions/v1/manifest.json",
    "projections_path": "datasets/theirs/projections/",
}


@pytest.fixture(scope="module")
def moto():
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    yield f"http://127.0.0.1:{server.get_host_and_port()[1]}"
    server.stop()


@pytest.fixture
def aws(moto, monkeypatch):
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
        monkeypatch.setenv(name, os.environ.get(name, "testing"))
    monkeypatch.setenv("AWS_ENDPOINT_URL_SNS", moto)
    return [boto3.session.Session().client(name, "us-east-1", endpoint_url=moto) for name in ("sqs", "sns")]


def publish_theirs(site):
    site.configure(PROJECT)
    table = pa.table({"obs_time": ["2025-02-28"], "internal_series_code": ["FX"], "value": [3.0]})
    pq.write_table(table, sink := pa.BufferOutputStream())
    site.store.put("datasets/theirs/projections/FX/data.parquet", sink.getvalue().to_pybytes())
    site.cli("run")


def left_in(sqs, url):
    counts = sqs.get_queue_attributes(QueueUrl=url, AttributeNames=["All"])["Attributes"]
    return int(counts["ApproximateNumberOfMessages"]) + int(counts["ApproximateNumberOfMessagesNotVisible"])


def test_a_message_goes_only_once_recorded_and_a_bad_one_holds_up_none(site, aws, monkeypatch):
    def unreachable(*arguments):
        raise TransientError("The ledger cannot be reached.")

    sqs, _ = aws
    url = sqs.create_queue(QueueName="updates", Attributes={"VisibilityTimeout": "0"})["QueueUrl"]
    publish_theirs(site)
    for body in ("not JSON", json.dumps({"Type": "Notification", "Message": json.dumps(EVENT)}), json.dumps(EVENT)):
        sqs.send_message(QueueUrl=url, MessageBody=body)
    backend = site.project()._workspace.backend
    inbound = bridge.Inbound(backend, runner := LocalRunner(backend), url)
    with monkeypatch.context() as patch, pytest.raises(TransientError):
        patch.setattr(bridge.events, "take", unreachable)
        inbound.take(0)
    assert left_in(sqs, url) == 2

    inbound.take(0)
    runner.finish(120)

    assert left_in(sqs, url) == 0
    assert site.rows("twice") == [("2025-02-28", "twice", "6")]
    assert site.ledger("SELECT event_type FROM event_log WHERE event_key LIKE 'sqs:%'") == [("rejected",)]
    theirs = site.store.get("datasets/theirs/projections/FX/data.parquet")
    site.cli("vacuum", "--older-than", "0s")
    assert site.store.get("datasets/theirs/projections/FX/data.parquet") == theirs


@pytest.mark.parametrize("any_runner", ["celery"], indirect=True)
def test_an_update_in_brings_a_metrics_events_out_of_a_fifo_topic_in_order(any_runner, aws, tmp_path):
    sqs, sns = aws
    inbox = sqs.create_queue(QueueName="in")["QueueUrl"]
    outbox = sqs.create_queue(QueueName="out.fifo", Attributes={"FifoQueue": "true"})["QueueUrl"]
    topic = sns.create_topic(Name="metrics.fifo", Attributes={"FifoTopic": "true"})["TopicArn"]
    arn = sqs.get_queue_attributes(QueueUrl=outbox, AttributeNames=["QueueArn"])["Attributes"]["QueueArn"]
    sns.subscribe(TopicArn=topic, Protocol="sqs", Endpoint=arn, Attributes={"RawMessageDelivery": "true"})
    publish_theirs(any_runner)
    heard = []

    def has_completed():
        for message in sqs.receive_message(QueueUrl=outbox, AttributeNames=["All"]).get("Messages", ()):
            heard.append(json.loads(message["Body"]) | {"group": message["Attributes"]["MessageGroupId"]})
            sqs.delete_message(QueueUrl=outbox, ReceiptHandle=message["ReceiptHandle"])
        return heard and heard[-1]["type"] == "metric_run_completed"

    with Cluster(tmp_path / "bridge") as cluster:
        process = cluster.start(*TRADEX, "bridge", "--queue-url", inbox, "--topic-arn", topic)
        process.wait_for("forwarding metric events")
        sqs.send_message(QueueUrl=inbox, MessageBody=json.dumps(EVENT))
        wait_until(has_completed, "the metric's events have come")
        process.popen.send_signal(signal.SIGTERM)
        assert process.popen.wait() == 0

    types = [event["type"].removeprefix("metric_run_") for event in heard]
    assert list(dict.fromkeys(types)) == ["requested", "started", "heartbeat", "completed"]
    assert {event["group"] for event in heard} == {heard[0]["runId"]}
    assert (heard[-1]["status"], heard[-1]["rowCount"]) == ("SUCCESS", 1)


def test_the_bridge_says_what_it_needs(site):
    assert "--queue-url" in site.cli("bridge", status=2).err
