"""A source from outside the package: `source: {counter: {step: 3}}` brings the next three numbers on each run."""

from pydantic import Field

from tradex.config.base import Section
from tradex.config.sources import SOURCES, Source
from tradex.sources.fetches import Fetched, FetchedPage, Position


class CounterSettings(Section):
    """How many numbers a run brings."""

    step: int = Field(ge=1)


class Counter(Source):
    counter: CounterSettings

    holds_records = True

    @property
    def is_polled(self):
        return True

    def fetch(self, fetch):
        first = int(fetch.position.cursor or 0) + 1
        numbers = range(first, first + self.counter.step)
        path = fetch.folder / "numbers.csv"
        path.write_text("n,square\n" + "".join(f"{n},{n * n}\n" for n in numbers))
        page = FetchedPage(path, f"numbers from {first}", len(numbers))
        return Fetched(pages=[page], position=Position(str(numbers[-1])), cursor_type="offset")


SOURCES.register("counter", Counter)
