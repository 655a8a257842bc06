"""The bridge to AWS: projection updates in from an SQS queue, and metric events out to an SNS topic."""

import json
import logging
import re
import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from hashlib import sha256
from typing import Any
from urllib.parse import urlsplit

import boto3
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError
from kombu import Connection, Message, Queue, binding

from tradex.backend import Backend
from tradex.errors import ConfigError
from tradex.failures import explain
from tradex.jobs.runner import Runner
from tradex.models import event_log
from tradex.sources.external import parse_event
from tradex.tasks import events, topology

log = logging.getLogger(__name__)

_METRIC_EVENTS = ("metric_run_requested", "metric_run_started", "metric_run_heartbeat", "metric_run_completed")
# It outlives the bridge, so the events of a stop are sent at the next start.
OUTBOUND = Queue("tradex.events.sns", bindings=[binding(topology.EVENTS, name) for name in _METRIC_EVENTS])

_TOPIC = re.compile(r"arn:[^:]+:sns:([^:]+):[^:]*:[^:]+")
_SNS_BYTES = 250 * 1024
_WAIT_SECONDS = 5
_KEPT_CHARACTERS = 2000
_CONFIG = Config(connect_timeout=5, read_timeout=30, retries={"mode": "standard", "total_max_attempts": 3})


class Inbound:
    def __init__(self, backend: Backend, runner: Runner, queue_url: str) -> None:
        self.backend, self.runner, self.queue_url = backend, runner, queue_url
        address = urlsplit(queue_url)
        if address.scheme not in ("http", "https") or not address.netloc:
            raise ConfigError("--queue-url is a queue's URL, such as https://sqs.REGION.amazonaws.com/ACCOUNT/NAME.")
        session, named = boto3.session.Session(), re.match(r"sqs\.([a-z0-9-]+)\.", address.netloc)
        region = named[1] if named else session.region_name or "us-east-1"
        # The queue's own address, since AWS_ENDPOINT_URL may be that of the store.
        self._sqs = session.client("sqs", region, endpoint_url=f"{address.scheme}://{address.netloc}", config=_CONFIG)

    def take(self, wait_seconds: int = _WAIT_SECONDS) -> None:
        """Take in one batch of messages. A message that an error leaves undeleted comes again."""
        try:
            answer = self._sqs.receive_message(
                QueueUrl=self.queue_url, MaxNumberOfMessages=10, WaitTimeSeconds=wait_seconds
            )
        except self._sqs.exceptions.QueueDoesNotExist:
            raise ConfigError(f"There is no queue at {self.queue_url}. Create it, or correct --queue-url.") from None
        for message in answer.get("Messages", ()):
            self._record(message)
            self._sqs.delete_message(QueueUrl=self.queue_url, ReceiptHandle=message["ReceiptHandle"])

    def _record(self, message: Mapping[str, Any]) -> None:
        try:
            job_id = events.take(self.backend, parse_event(message["Body"]))
        except ConfigError as error:
            self._reject(message, error)
            return
        if job_id:
            log.info("event taken", extra={"job": job_id})
            self.runner.start(job_id)

    def _reject(self, message: Mapping[str, Any], error: ConfigError) -> None:
        """Keep a bad message in the ledger, since in a FIFO queue it would hold up those behind it."""
        key = f"sqs:{message['MessageId']}"
        payload = {"body": ascii(message["Body"][:_KEPT_CHARACTERS]), "error": ascii(str(error))}
        with self.backend.ledger.write(names=()) as db:
            event_log.add_rejected(db, key, payload)
        log.warning("event rejected, and kept in event_log as %s: %s", key, error)

    def serve(self, stop: threading.Event) -> None:
        while not stop.is_set():
            self.take()
            self.runner.reconcile_all()


class Outbound:
    def __init__(self, backend: Backend, topic_arn: str) -> None:
        if not (found := _TOPIC.fullmatch(topic_arn)):
            raise ConfigError("--topic-arn is a topic's ARN, such as arn:aws:sns:REGION:ACCOUNT:NAME.")
        if not backend.settings.broker_url:
            raise ConfigError("Events go out only in a cluster. Set TRADEX_BROKER_URL, or leave out --topic-arn.")
        self.broker_url, self.topic_arn = backend.settings.broker_url, topic_arn
        self._sns = boto3.session.Session().client("sns", found[1], config=_CONFIG)

    def serve(self, stop: threading.Event) -> None:
        with Connection(self.broker_url, connect_timeout=10, heartbeat=120) as connection:
            connection.connect()
            with connection.Consumer([OUTBOUND], on_message=self._forward, prefetch_count=20):
                log.info("forwarding metric events")
                while not stop.is_set():
                    with suppress(TimeoutError):
                        connection.drain_events(timeout=0.5)
                    connection.heartbeat_check()

    def _forward(self, message: Message) -> None:
        """Send one event to SNS. An error leaves it unacknowledged, and the broker gives it again in its place."""
        body = message.body if isinstance(message.body, bytes) else message.body.encode()
        if len(body) <= _SNS_BYTES and (run_id := _run_of(body)):
            name = message.delivery_info["routing_key"]
            # A run's events stay in order, and one that is sent twice arrives once.
            ordered = {"MessageGroupId": run_id, "MessageDeduplicationId": sha256(body).hexdigest()}
            self._sns.publish(
                TopicArn=self.topic_arn,
                Message=body.decode(),
                MessageAttributes={"type": {"DataType": "String", "StringValue": name}},
                **(ordered if self.topic_arn.endswith(".fifo") else {}),
            )
        else:
            log.warning("event dropped: it names no run, or is too large for SNS")
        message.ack()


def _run_of(body: bytes) -> str | None:
    try:
        run_id = json.loads(body.decode())["runId"]
    except (ValueError, KeyError, TypeError, RecursionError):
        return None
    return run_id if isinstance(run_id, str) and re.fullmatch(r"[!-~]{1,128}", run_id) else None


def run_bridge(sides: Sequence[Inbound | Outbound], stop: threading.Event) -> None:
    """Serve each side in a thread, until `stop` is set or one raises a ConfigError. Other errors are retried."""
    wrong: list[ConfigError] = []

    def keep(serve: Callable[[threading.Event], None]) -> None:
        while not stop.is_set():
            try:
                serve(stop)
            except ConfigError as error:
                wrong.append(error)
                stop.set()
            except Exception as error:
                said = error if isinstance(error, BotoCoreError | ClientError | OSError) else explain(error)
                log.warning("trying again: %s", said, exc_info=log.isEnabledFor(logging.DEBUG))
                stop.wait(_WAIT_SECONDS)

    threads = [threading.Thread(target=keep, args=(side.serve,), name="tradex-bridge") for side in sides]
    for thread in threads:
        thread.start()
    log.info("bridge ready.")
    for thread in threads:
        thread.join()
    if wrong:
        raise wrong[0]
