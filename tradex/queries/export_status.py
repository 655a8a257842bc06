"""Where each export stands, by its receipt and the ledger. No target is opened."""

from collections.abc import Mapping

from msgspec.structs import replace

from tradex.errors import StoreError
from tradex.exports.due import receipt_of, why_due
from tradex.gold.published import Published
from tradex.models.nodes import NodeRow
from tradex.models.states import WRITING, RunState
from tradex.queries.result_status import FAILURES, NOT_RUN, ResultStatus, with_ledger


def export_status(
    published: Published, name: str, node: NodeRow | None, live: str | None, states: Mapping[str, str]
) -> ResultStatus:
    """`states` has the state of each dataset and result."""
    held = published.definition.exported(name)
    status = ResultStatus(name, "export", published.definition.exports[name].description, inputs=tuple(held))
    status = with_ledger(status, node)
    try:
        trigger, absent = why_due(published, name), [one for one in held if published.get(one) is None]
    except StoreError as error:
        return replace(status, state="failing", reason=str(error), error=str(error))
    status = replace(status, due=trigger is not None)
    if receipt := receipt_of(published.store, name).value:
        shown = RunState.SUCCEEDED if status.status == NOT_RUN else status.status
        status = replace(status, status=shown, rows=receipt.rows, published_at=receipt.exported_at)
    if live in WRITING:
        return replace(status, status=live, state="running", reason=trigger)
    if status.status in FAILURES:
        return replace(status, state="failing", reason=status.error)
    if trigger:
        return replace(status, state="due", reason=f"due, since {trigger}")
    if absent:
        why = f"waits for the first data of {', '.join(absent)}"
        return replace(status, state="waiting", reason=why, waits_for=why)
    if behind := [one for one in held if states[one] in ("failing", "waiting", "due", "running")]:
        return replace(status, state="due", reason=f"follows {', '.join(behind)}, not yet up to date")
    return status
