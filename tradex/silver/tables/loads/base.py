"""The interface of a load mode."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import ClassVar

import pyarrow as pa

from tradex.bronze.paths import date_in_name
from tradex.clock import to_micros
from tradex.config.datasets import FILENAME
from tradex.publish.datasets import LogOrder
from tradex.publish.layout import DatasetLayout
from tradex.silver import quarantine
from tradex.silver.draft import Draft
from tradex.silver.replay import Outcome, Replay
from tradex.silver.tables import log
from tradex.silver.tables.deliveries import Delivery, Staged, deliveries_of
from tradex.silver.tables.key_index import KeyIndex
from tradex.silver.tables.staging import Stager


class Load(ABC):
    """Applies the deliveries of one replay to a draft, in the way that the dataset's `load` says."""

    # Whether a changed file may take the place of its earlier copy, whose slips then no longer count.
    replaces_copies: ClassVar[bool] = False
    # Whether a delivery says nothing of the rows that share no key, group or file with it.
    is_local: ClassVar[bool] = True

    def __init__(self, replay: Replay, draft: Draft) -> None:
        self.replay, self.draft, self.dataset = replay, draft, replay.dataset
        self.index = KeyIndex(draft, DatasetLayout.of(replay.name, replay.dataset).merged)
        self.stager = self.stager_type()(replay, draft, self.index)

    def stager_type(self) -> type[Stager]:
        return Stager

    def log_order(self) -> LogOrder:
        newest_by = self.dataset.orders_by
        if newest_by == FILENAME:
            return LogOrder(sorts_by=log.SINCE)
        return LogOrder(sorts_by=self.dataset.ranks_by, dated_by=newest_by)

    def deliveries(self) -> list[Delivery]:
        """What is to be read."""
        only = self.replay.only
        return [one for one in deliveries_of(self.replay) if only is None or one.rank in only]

    def arrange(self, staged: Sequence[Staged]) -> Sequence[Staged]:
        """What was read, in the pieces and the order in which it is applied."""
        self.index.extend([part for one in staged for part in one.parts])
        return staged

    @abstractmethod
    def apply(self, staged: Staged, outcome: Outcome) -> None:
        """Change the draft by one delivery, and count its good rows."""

    def check_shown(self, rows: pa.Table, where: str, outcome: Outcome) -> None:
        """Make the checks on rows that the deliveries have come to."""
        quarantine.require_checks(rows, self.dataset.rules, self.replay.timezone, where)

    def indexes_records(self, delivery: Delivery) -> bool:
        """Whether Bronze's index names each new record of a delivery."""
        return delivery.run.holds_records and not self.dataset.effective_source.is_bulk

    def since(self, delivery: Delivery) -> int:
        """The time of a delivery: the date in its name under `newest_by: filename`, and else its run's."""
        if self.dataset.orders_by == FILENAME and delivery.file.signature:
            return date_in_name(self.dataset, delivery.label, self.replay.timezone)
        return to_micros(delivery.run.created_at)
