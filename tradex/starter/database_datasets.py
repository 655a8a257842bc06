"""A dataset for each table of a database."""

import re
from pathlib import Path

from tradex.sources.database.catalog import TableOutline, outline_tables, without_secrets
from tradex.sources.database.settings import anchored_url
from tradex.starter.proposals import Proposal, Setting, Value

_CHANGED = re.compile(r"updat|modif|chang|edit", re.IGNORECASE)


def propose_from_database(url: str, folder: Path) -> list[Proposal]:
    written = without_secrets(url)
    return [_proposal(written, table) for table in outline_tables(anchored_url(url, folder))]


def _proposal(url: str, table: TableOutline) -> Proposal:
    """Read whole, which is always right. Only the user knows whether every change moves a column."""
    keyed = f"keyed by {', '.join(table.key)}" if table.key else "with no primary key"
    origin: dict[str, Value] = {"url": url, "table": table.name}
    name = re.sub(r"[^\w-]+", "_", table.name).strip("_")[:60] or "table"
    proposal = Proposal(name, [], f"the table {table.name}, {keyed}", source="database", origin=origin)
    if table.key and (changed := next(filter(_CHANGED.search, table.times), None)):
        proposal.remark = (
            f" If each change sets {changed}, read only changes: "
            f"add cursor: {{field: {changed}, lookback: 10m}}, check_deletes: 1d"
        )
    if dated := [name for name, may_be_blank in table.times.items() if not (may_be_blank or _CHANGED.search(name))]:
        proposal.settings.append(Setting("event_time", dated[0], "if its rows are events", is_offer=True))
    return proposal
