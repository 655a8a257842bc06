"""What the ledger says of one dataset or result, at one moment."""

from msgspec import Struct
from sqlalchemy import Connection, select

from tradex.models.job_tables import runs
from tradex.models.state_tables import nodes
from tradex.models.states import WRITING


class Standing(Struct, frozen=True):
    """Equal before and after a look at the store, with no writer, means that no run came between."""

    is_known: bool
    has_writer: bool
    settled: str | None = None
    settled_projection: str | None = None
    last_run_id: str | None = None
    status: str | None = None


def standing(db: Connection, name: str) -> Standing:
    writer = select(runs.c.id).where(runs.c.name == name, runs.c.status.in_(WRITING)).exists()
    columns = select(writer, nodes.c.settled, nodes.c.settled_projection, nodes.c.last_run_id, nodes.c.status)
    row = db.execute(columns.where(nodes.c.name == name)).first()
    return Standing(True, *row) if row else Standing(is_known=False, has_writer=False)


def knows_run(db: Connection, run_id: str) -> bool:
    return db.scalar(select(runs.c.id).where(runs.c.id == run_id)) is not None
