"""The operations, by the name that a stored request gives."""

from tradex.registry import Registry
from tradex.silver.operations.base import Operation

OPERATIONS = Registry[type[Operation]](
    ingest="tradex.silver.operations.ingest:Ingest",
    backfill="tradex.silver.operations.backfill:Backfill",
    retract="tradex.silver.operations.retract:Retract",
    project="tradex.silver.operations.project:ProjectVersion",
    rebuild="tradex.silver.operations.rebuild:Rebuild",
    compact="tradex.silver.operations.compact:Compact",
    advance="tradex.silver.operations.advance:Advance",
)
