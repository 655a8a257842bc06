"""`max_loss`: a delivery that would take away much of a table, or of a day or group, waits to be accepted."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice

import pyarrow as pa
import pyarrow.compute as pc
from msgspec import Struct

from tradex.columnar.arrays import keep, scalar
from tradex.config.datasets import SMALL_LOSS
from tradex.errors import DataError
from tradex.expressions.rows.parser import parse_row
from tradex.expressions.rows.values import evaluate
from tradex.expressions.syntax import spell_name
from tradex.parallel import cpu_stream
from tradex.plurals import counted
from tradex.publish.attention import Notice
from tradex.silver import attention
from tradex.silver.draft import Draft
from tradex.silver.parts import Parts
from tradex.silver.replay import Outcome, Replay
from tradex.silver.tables.deliveries import Delivery
from tradex.silver.tables.difference import Difference, PartRows, count

FROZEN = "frozen"


class Loss(Struct, frozen=True):
    lost: int
    # The rows that there were, and of what.
    had: int
    place: str


def guard(
    replay: Replay, draft: Draft, delivery: Delivery, table: Loss, parts: Iterable[Loss], outcome: Outcome
) -> None:
    """Refuse a delivery that lost too much of the `table` or of its `parts`. If nothing is declared, only warn."""
    dataset, run = replay.dataset, delivery.run
    refuses = dataset.load is not None or dataset.max_loss is not None
    if run.accepted or not table.had or (refuses and not replay.is_fresh(run)):
        return

    def is_large(loss: Loss) -> bool:
        return loss.lost > max(SMALL_LOSS, dataset.loss_share * loss.had)

    is_empty = not draft.rows
    large = [table] * (is_empty or is_large(table)) + list(islice(filter(is_large, parts), 1))
    if not large:
        return
    what = ", and ".join(f"{loss.lost:,} of the {loss.had:,} rows of {loss.place}" for loss in large)
    what = f"every row of {table.place} ({table.had:,})" if is_empty else what
    if refuses:
        beyond = "" if is_empty else f", which is more than max_loss ({dataset.loss_share * 100:g}%)"
        is_written = not (delivery.file.signature or run.holds_records)
        how = "write it with accept=True" if is_written else f"tradex run {replay.name} --accept"
        raise DataError(
            f"{delivery.label} would delete {what}{beyond}. Nothing was published. "
            f"If it is incomplete, send it whole. If it is right: {how}"
        )
    message = (
        f"{delivery.label} took away {what}. If that is wrong, correct or retract it. "
        "To have such a loss refused, set max_loss: 50%."
    )
    attention.add(draft, Notice(kind="loss", subject=delivery.file.origin, message=message, cause=delivery.file.hash))
    if not delivery.file.is_empty:
        outcome.warnings.append(message)


def note_withheld(replay: Replay, draft: Draft, delivery: Delivery, withheld: int) -> list[str]:
    """Warn of old rows that a delivery may not replace. Those with no held row in their place show nowhere else."""
    if not withheld:
        return []
    origin = delivery.file.origin
    until = f"older than the reprocess_window. They stay until: tradex backfill {replay.name}"
    held = sum(rows for part in draft.between(roles=("held",)) for name, rows in part.origins if name == origin)
    if (deleted := withheld - held) > 0:
        message = f"{delivery.label} would delete {counted(deleted, 'row')} {until}"
        attention.add(draft, Notice(kind=FROZEN, subject=origin, message=message, cause=str(deleted)))
    return [f"{delivery.label} would replace {counted(withheld, 'row')} {until}"]


def lost_rows(files: Parts, difference: Difference, deleted: Sequence[PartRows]) -> int:
    """The keys that go or, with no key, the net number of rows."""
    return count(deleted) - (0 if files.snapshot.key else count(difference.came))


def of_groups(
    files: Parts, difference: Difference, deleted: Sequence[PartRows], formulas: Sequence[str]
) -> Iterator[tuple[Loss, int]]:
    """The loss of each group that lost more than a few rows, largest first, with the rows that it has left."""
    if count(deleted) <= SMALL_LOSS:
        return
    came, gone = _tally(files, difference.came, formulas), _tally(files, difference.gone, formulas)
    lost = _tally(files, deleted, formulas) if files.snapshot.key else gone - came
    if large := [(group, rows) for group, rows in lost.most_common() if rows > SMALL_LOSS]:
        has_days = files.snapshot.event_time and day_of(files) in formulas
        names = {some.part.partition for some in deleted} if has_days else files.names()
        left = _tally(
            files, [PartRows.all_of(p) for name in names for p in files.of(name) if p.role == "rows"], formulas
        )
        for group, rows in large:
            yield Loss(rows, left[group] - came[group] + gone[group], group), left[group]


def day_of(files: Parts) -> str:
    return f"date({spell_name(files.snapshot.event_time[0])})"


def _tally(files: Parts, rows: Sequence[PartRows], formulas: Sequence[str]) -> Counter[str]:
    parsed = [parse_row(text) for text in formulas]
    columns = sorted({column for formula in parsed for column in formula.columns})

    def of_part(some: PartRows) -> dict[str, int]:
        table = keep(files.read(some.part, columns), some.chosen)
        values = [evaluate(formula, table, files.snapshot.timezone).cast(pa.string()) for formula in parsed]
        names = pc.binary_join_element_wise(*values, scalar(", "), null_handling="replace", null_replacement="blank")
        return {entry["values"]: entry["counts"] for entry in pc.value_counts(names).to_pylist()}

    return sum(map(Counter, cpu_stream(of_part, rows)), Counter())
