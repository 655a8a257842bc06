"""What makes a result: its inputs, its fingerprint, its steps and its rows.

Every run asks for inputs and fingerprints, so a producer imports Arrow and its engine only in its other methods.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from msgspec import Struct, field
from pydantic import BaseModel

from tradex.config.definition import Definition
from tradex.config.producers import PRODUCERS
from tradex.errors import ConfigError
from tradex.gold.fingerprints import report_fingerprint
from tradex.gold.published import Published
from tradex.publish.attempt import Attempt
from tradex.publish.results import Task
from tradex.store.base import Store

if TYPE_CHECKING:
    from tradex.gold.inputs import Inputs, Providers
    from tradex.gold.plans import Plan
    from tradex.gold.rows import ResultRows


class Needs(Struct):
    """What a result reads."""

    inputs: list[str] = field(default_factory=list)
    # Series as the formula spells it -> (input, code).
    providers: dict[str, tuple[str, str]] = field(default_factory=dict)
    # Series that no input has yet, and those inputs that may bring each.
    missing: dict[str, list[str]] = field(default_factory=dict)
    # The inputs whose vintages it reads, so that a change to their past alone makes it due.
    vintages_of: set[str] = field(default_factory=set)
    # Whether it is due only once every input has changed.
    waits_for_all: bool = False
    # The other tables that its checks read. They are brought up to date first, but decide neither rows nor cutoff.
    checked_against: list[str] = field(default_factory=list)
    # A table and the first stage on it. Results that have the same one keep their chunks for each other.
    first_stage: tuple[str, str] | None = None
    error: ConfigError | None = None

    @property
    def after(self) -> list[str]:
        """All that must run before it."""
        return [*self.inputs, *self.checked_against]


class Producer(ABC):
    """One way to make results. With only `needs` and `rows`, each is a report computed whole in one step."""

    # The keys that it adds to a report's definition, the one it is registered under among them.
    keys: type[BaseModel] | None = None
    # Whether it cuts all its inputs at one time, so that the exact watermark of each matters.
    cuts_inputs = False
    # Whether it runs the project's own code, which only its owner may set off.
    runs_code = False

    @abstractmethod
    def needs(self, published: Published, name: str) -> Needs:
        """The inputs of a result. May raise ConfigError."""

    @abstractmethod
    def rows(self, inputs: "Inputs", name: str, providers: "Providers") -> "ResultRows":
        """A result as these inputs give it, whether they are pinned versions or views as of a time."""

    def fingerprint(self, definition: Definition, name: str) -> str:
        """Stands for all in the definition that decides the rows. It is stored, so it may never change."""
        return report_fingerprint(definition, name)

    def follows_watermarks(self, definition: Definition, name: str) -> bool:
        """Whether the rows can change when a watermark moves past the last row of the inputs."""
        return False

    def formula(self, definition: Definition, name: str) -> str | None:
        """The text that defines a result, for `why` and the page."""
        return None

    def row_key(
        self, definition: Definition, name: str, columns: Sequence[str], labels: list[str]
    ) -> Sequence[str] | None:
        """The columns by which `diff` pairs a report's rows. By default `labels`, those that hold no numbers."""
        return labels or None

    def plan(self, published: Published, client_id: str) -> "Plan":
        """An empty plan, to which one wave's due results are added."""
        from tradex.gold.plans import Plan

        return Plan(published, client_id, self.rows)

    def prepare(self, attempt: Attempt, payload: Mapping[str, Any]) -> None:
        """Do a step that its plan put before the publishing, and whose payload names it as "producer"."""
        raise NotImplementedError

    def batch(self, store: Store, definition: Definition, tasks: Sequence[Task]) -> Callable[[Task], "ResultRows"]:
        """Gives the rows of each task of one step. Override it to share work between them."""
        from tradex.gold.inputs import Inputs

        return lambda task: self.rows(Inputs.of_task(store, definition, task), task.name, task.providers)


def producer_of(definition: Definition, name: str) -> Producer:
    return PRODUCERS[definition.result(name).producer]


def result_fingerprint(definition: Definition, name: str) -> str:
    return producer_of(definition, name).fingerprint(definition, name)
