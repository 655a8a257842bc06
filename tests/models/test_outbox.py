"""Events leave in order and at least once, and a slow broker holds up no writer."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from types import SimpleNamespace

import pytest

from tradex.errors import TransientError
from tradex.models import outbox
from tradex.models.ledger import Ledger
from tradex.tasks.events import are_waiting, relay


@pytest.fixture
def ledger(url):
    with closing(Ledger(url, announces=True)) as opened:
        yield opened


def announce(ledger, numbers):
    with ledger.write() as db:
        outbox.add(db, "counted", [{"n": number} for number in numbers])


def test_while_the_broker_is_slow_others_write_and_no_second_relay_overtakes(ledger):
    sent = []

    def meanwhile():
        announce(ledger, [150])
        relay(ledger, broker)

    def publish(events):
        if not sent:
            pool.submit(meanwhile).result(timeout=30)
        sent.extend(payload["n"] for _, payload in events)

    broker = SimpleNamespace(publish=publish)
    announce(ledger, range(150))
    with ThreadPoolExecutor(1) as pool:
        relay(ledger, broker)
    assert sent == list(range(151))
    assert not are_waiting(ledger)


def test_events_that_the_broker_did_not_take_are_sent_by_the_next_relay(ledger):
    def refuse(events):
        raise TransientError("The broker is down.")

    announce(ledger, [1, 2])
    with pytest.raises(TransientError):
        relay(ledger, SimpleNamespace(publish=refuse))
    sent = []
    relay(ledger, SimpleNamespace(publish=sent.extend))
    assert sent == [("counted", {"n": 1}), ("counted", {"n": 2})]
