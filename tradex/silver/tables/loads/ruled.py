"""Loading by rules, which say what each delivery replaces: with no `load`, and under `append` and `replace_file`."""

from collections.abc import Iterator, Sequence

from tradex.config.datasets import FILENAME, SMALL_LOSS
from tradex.publish.datasets import LOG, LogEntry
from tradex.silver.replay import NeedsReplay, Outcome
from tradex.silver.tables import difference, log, losses, overlaps
from tradex.silver.tables.admission import Admission
from tradex.silver.tables.deliveries import Delivery, Staged
from tradex.silver.tables.difference import Difference, PartRows
from tradex.silver.tables.loads.base import Load
from tradex.silver.tables.repeats import drop_repeated_keys
from tradex.silver.tables.replacement import plan_replacement
from tradex.silver.tables.rules.base import LoadRule
from tradex.silver.tables.rules.registry import LOAD_RULES
from tradex.silver.tables.withdrawn_groups import note_replaced


class Ruled(Load):
    replaces_copies = True

    def rule_types(self) -> Sequence[type[LoadRule]]:
        return list(LOAD_RULES.values())

    def arrange(self, staged: Sequence[Staged]) -> Sequence[Staged]:
        """Under `newest_by: filename`, files apply in the order of their dates."""
        if self.dataset.orders_by == FILENAME and staged:
            staged = sorted(staged, key=lambda one: self.since(one.delivery))
            newest = self.draft.snapshot.newest_dump
            if isinstance(newest, int) and self.since(staged[0].delivery) < newest:
                raise NeedsReplay
            self.draft.snapshot = self.draft.snapshot.replace(newest_dump=self.since(staged[-1].delivery))
        return super().arrange(staged)

    def apply(self, staged: Staged, outcome: Outcome) -> None:
        delivery, replay, draft, stager = staged.delivery, self.replay, self.draft, self.stager
        label, file, counts = delivery.label, delivery.file, outcome.counts
        parts = drop_repeated_keys(stager, staged, outcome)
        may_count_twice = not (replay.dataset.key or replay.dataset.replace_by or delivery.run.holds_records)
        is_changed = file.corrects or file.has_grown
        if may_count_twice and not is_changed:
            overlaps.look_for(replay, draft, delivery, parts, outcome)
        asked = (rule(replay, draft, delivery, parts) for rule in self.rule_types())
        rules = [rule for rule in asked if rule.applies()]
        replacement = plan_replacement(replay, draft, delivery, parts, rules)
        note_replaced(draft, delivery.file.origin, replacement.removed)
        gained, freed = replacement.apply(draft, delivery, counts)
        if may_count_twice and is_changed:
            overlaps.note_merge(replay, draft, delivery, gained)
        Admission(stager, delivery, rules, outcome).admit_all(gained, freed)
        outcome.doubts += [text for rule in rules for text in rule.doubts(counts.duplicate)]

        if delivery.file.corrects and not delivery.run.holds_records:
            outcome.notes.append(f"{label} changed: {counts.replaced:,} of its rows replaced, {counts.stayed:,} stayed")
            if counts.stayed > counts.duplicate and not replay.dataset.load:
                outcome.notes[-1] += (
                    ". If it rolls on, say so with load: append; if those should go, set load: replace_file"
                )
            if counts.replaced and (replay.dataset.replaces_files or not counts.stayed):
                outcome.emptied.add(delivery.file.origin)
        if delivery.file.is_empty and counts.replaced:
            outcome.warnings.append(f"{label} answered with no records, so all {counts.replaced:,} rows are gone.")
        outcome.warnings += losses.note_withheld(replay, draft, delivery, replacement.withheld)
        self._account(staged, outcome)

    def _account(self, staged: Staged, outcome: Outcome) -> None:
        """Log what the rules did, and see that they did not take too much away."""
        draft, delivery, counts = self.draft, staged.delivery, outcome.counts
        removed, added, draft.removed, draft.added = draft.removed, draft.added, [], []
        may_lose = counts.replaced > SMALL_LOSS + counts.revised or (counts.replaced and not draft.rows)
        if not (may_lose or draft.snapshot.log):
            return
        change = Difference.between(draft, removed, added)
        deleted = change.deleted(draft)
        if may_lose:
            had = draft.rows - difference.count(change.came) + difference.count(change.gone)
            of_table = losses.Loss(losses.lost_rows(draft, change, deleted), had, self.replay.name)
            parts = self._losses(delivery, change, deleted, of_table.lost, counts.replaced + counts.stayed)
            losses.guard(self.replay, draft, delivery, of_table, parts, outcome)
        if draft.snapshot.log:
            if staged.shown_before is not None:
                change = Difference.between(draft, staged.shown_before, draft.between())
                deleted = change.deleted(draft)
            difference.record(draft, change.came, deleted, self.since(delivery), delivery.rank)
            if counts.outdated:
                self._log_outdated(staged)

    def _losses(
        self, delivery: Delivery, change: Difference, deleted: Sequence[PartRows], lost: int, own: int
    ) -> Iterator[losses.Loss]:
        """What the groups, the days and the file that a delivery replaces have lost. The file had `own` rows."""
        draft, dataset = self.draft, self.dataset
        if dataset.replace_by:
            yield from (loss for loss, _ in losses.of_groups(draft, change, deleted, dataset.replace_by))
        if dataset.replaces_files:
            yield losses.Loss(lost, own, "its earlier copy")
        # Rows that only move to another day are no loss, and under replace_file a day may leave a file.
        if dataset.event_time and delivery.file.corrects and lost > SMALL_LOSS:
            days = losses.of_groups(draft, change, deleted, [losses.day_of(draft)])
            yield from (loss for loss, left in days if left or not dataset.replaces_files)

    def _log_outdated(self, staged: Staged) -> None:
        """States that lost to a newer one never show, and are part of the history all the same."""
        draft, delivery = self.draft, staged.delivery
        names = {part.partition for part in staged.parts}
        logged = [part.replace(partition=name) for name in names for part in draft.of(LOG + name)]
        for some in Difference.between(draft, logged, staged.parts).came:
            log.add(draft, some.part, LogEntry(since=self.since(delivery)), delivery.rank, some.chosen)
