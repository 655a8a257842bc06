import random
from datetime import UTC, datetime, timedelta

import pytest

from tradex.config.schedule import next_after
from tradex.durations import format_duration, parse_duration
from tradex.errors import ConfigError


@pytest.mark.parametrize(
    ("text", "seconds"), [("30s", 30), ("15m", 900), ("1h30m", 5400), ("1.5d", 129_600), ("2w", 1_209_600)]
)
def test_a_duration_is_read(text, seconds):
    assert parse_duration(text) == timedelta(seconds=seconds)


@pytest.mark.parametrize("text", ["", "5", "-1d", "1mo", "1y", "1M", "d", "9" * 400 + "w"])
def test_what_is_not_a_duration_is_refused(text):
    with pytest.raises(ConfigError):
        parse_duration(text)


def test_a_formatted_duration_reads_back_the_same():
    chance = random.Random(1)
    for unit in ("milliseconds", "seconds", "minutes", "days") * 50:
        duration = timedelta(**{unit: chance.randrange(1000)})
        assert parse_duration(format_duration(duration)) == duration


def test_a_cron_line_follows_local_clocks_and_a_duration_does_not():
    before_the_change = datetime(2024, 3, 9, 11, tzinfo=UTC)
    assert next_after("0 6 * * *", before_the_change, "America/New_York") == datetime(2024, 3, 10, 10, tzinfo=UTC)
    assert next_after("1d", before_the_change, "America/New_York") == datetime(2024, 3, 10, 11, tzinfo=UTC)
