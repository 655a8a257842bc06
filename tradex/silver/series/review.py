"""What the user should hear of the changes that runs make to series, over all partitions."""

from collections.abc import Collection, Mapping, Sequence
from functools import cached_property

import numpy as np
import pyarrow as pa
from msgspec import Struct

from tradex.clock import EARLIEST, LATEST, from_micros
from tradex.columnar.arrays import keep
from tradex.columnar.ranking import sort_rows
from tradex.columnar.times import integers
from tradex.expressions.moments import zone
from tradex.plurals import counted
from tradex.publish.attention import Notice
from tradex.publish.datasets import Snapshot
from tradex.silver import attention
from tradex.silver.draft import Draft
from tradex.silver.replay import NeedsReplay, Outcome, Replay
from tradex.silver.series import observations, splits, withdrawals
from tradex.silver.series.claims import LATE, SOURCE, STORED, Sources, tagged
from tradex.silver.series.observations import CODE, RETRACTED, TIME, VINTAGE, are_blank, codes_in
from tradex.silver.series.withdrawals import LargeWithdrawal

LOSS, SPLIT = "loss", "split"


class Review(Struct, frozen=True, dict=True):
    """Finds what to warn of in a run's changes. The draft's parts must still be those that were stored."""

    replay: Replay
    draft: Draft
    sources: Sources
    # By partition.
    incoming: Mapping[str, pa.Table]
    outcome: Outcome
    # The state before these runs, or before their replay.
    previous: Snapshot

    def require_order(self, last_vintage: int) -> None:
        """A stored snapshot has no blank for a time that an older one of its series brings only now."""
        older = (keep(one, (integers(one[VINTAGE]) < last_vintage) & ~are_blank(one)) for one in self.incoming.values())
        for claims in self._claims_of({code for one in older for code in codes_in(one)}).values():
            times, vintages, sources = (integers(claims[name]) for name in (TIME, VINTAGE, SOURCE))
            is_older = (vintages < vintages[sources == STORED].max(initial=EARLIEST)) & ~are_blank(claims)
            if not np.isin(times[is_older], times[sources == STORED]).all():
                raise NeedsReplay

    def large_losses(self, changes: pa.Table) -> list[LargeWithdrawal]:
        """The withdrawals that must wait for --accept. Each series' last needs attention."""
        share, unaccepted = self.replay.dataset.loss_share, self._unaccepted
        claims = self._claims_of(withdrawals.suspects(keep(changes, are_blank(changes)), unaccepted))
        losses = [loss for code in claims for loss in withdrawals.too_large(code, claims[code], unaccepted, share)]
        for loss in {loss.code: loss for loss in losses if not loss.is_retracted}.values():
            file = self.sources[loss.source][1]
            is_snapshot = self.replay.dataset.load == "snapshot"
            otherwise = "remove load: snapshot" if is_snapshot else "set blanks: keep"
            message = (
                f"{file.path} would withdraw {loss.lost:,} of the {loss.size:,} values of {loss.code} from "
                f"{self._day(loss.vintage)} on. They stand. To withdraw them: tradex run --accept. If files hold only "
                f"new and revised values, {otherwise}."
            )
            self._tell(Notice(kind=LOSS, subject=loss.code, message=message, cause=file.hash))
        return losses

    def note_withdrawals(self, changes: pa.Table) -> None:
        """Count those of the fresh run, or all of them where an upgrade or --accept brings earlier ones in."""
        withdrawn = keep(changes, are_blank(changes))
        is_news = self.previous.lacks_withdrawals or self.replay.runs[-1].accepted
        told = withdrawn if is_news else keep(withdrawn, integers(withdrawn[SOURCE]) > STORED)
        if told.num_rows:
            code, time, vintage = told[CODE][0].as_py(), *(int(integers(told[name])[0]) for name in (TIME, VINTAGE))
            self.outcome.notes.append(
                f"{counted(told.num_rows, 'value')} withdrawn, such as {code} of {self._day(time)}, from "
                f"{self._day(vintage)} on"
            )

    def note_splits(self, changes: pa.Table) -> None:
        changes = keep(changes, integers(changes[RETRACTED]) == LATEST)
        for notice in [one for one in self.draft.snapshot.notices if one.kind == SPLIT]:
            if splits.is_mended(notice.subject, int(notice.cause.split()[0]), EARLIEST, changes):
                attention.clear(self.draft, notice.subject, SPLIT)
        found = sorted(splits.rescalings(keep(changes, ~are_blank(changes))), key=lambda split: split.vintage)
        found = [split for split in found if not splits.is_mended(split.code, split.start, split.vintage, changes)]
        claims = self._claims_of({split.code for split in found})
        for split in found:
            if splits.leaves_older(split, claims[split.code]):
                message = (
                    f"{self.sources[split.source][1].path} revises {split.count:,} values of {split.code} by one "
                    f"factor, {split.factor:.4g}, as after a share split, and leaves those before "
                    f"{self._day(split.start)} on the old scale. Load its whole history again."
                )
                self._tell(Notice(kind=SPLIT, subject=split.code, message=message, cause=f"{split.start} {split.code}"))

    @cached_property
    def _unaccepted(self) -> set[int]:
        """--accept covers its own run, and all that waited before it."""
        accepted = max((run.sequence for run in self.replay.runs if run.accepted), default=0)
        return {source for source, (run, _) in self.sources.items() if run.sequence > accepted}

    def _claims_of(self, codes: Collection[str]) -> dict[str, pa.Table]:
        """Of each of these series: what is stored, and then what has come, in order of arrival."""
        if not codes:
            return {}
        histories = (observations.read_history(self.draft, name, codes) for name in self.draft.names())
        stored = [tagged(history, STORED) for history in histories if history]
        come = [observations.of_series(claims, codes) for claims in self.incoming.values()]
        return _by_series([*stored, *(keep(claims, integers(claims[LATE]) == 0) for claims in come)])

    def _tell(self, notice: Notice) -> None:
        attention.add(self.draft, notice)
        if notice not in self.previous.notices:
            self.outcome.warnings.append(notice.message)

    def _day(self, micros: int) -> str:
        moment = from_micros(micros).astimezone(zone(self.replay.timezone))
        return f"{moment:%Y-%m-%d %H:%M}".removesuffix(" 00:00")


def _by_series(tables: Sequence[pa.Table]) -> dict[str, pa.Table]:
    table = sort_rows(pa.concat_tables(tables), [(CODE, False)])
    ranks, codes = observations.code_ranks(table)
    edges = ranks.searchsorted(np.arange(len(codes) + 1)).tolist()
    return {code: table[start:end] for code, start, end in zip(codes, edges, edges[1:], strict=False) if start < end}
