"""What the repairs of one rebuild share."""

from functools import cached_property
from pathlib import Path

from msgspec import Struct, field
from sqlalchemy import select

from tradex.backend import Backend
from tradex.config.definition import Definition
from tradex.jobs.request import load_definition
from tradex.maintenance.donors import Donors
from tradex.maintenance.inventory import File
from tradex.models.job_tables import definitions


class Workshop(Struct, dict=True):
    backend: Backend
    definition: Definition
    # The project's folder, whose files may stand in for Bronze's.
    folder: Path | None
    donors: Donors
    intact: set[File]
    # The keys that verify found fault with, though they may have their hashes.
    suspects: set[str]
    notes: list[str] = field(default_factory=list)

    @cached_property
    def definitions(self) -> list[Definition]:
        """Today's, then the earlier ones that the ledger remembers."""
        with self.backend.ledger.read() as db:
            digests = db.scalars(select(definitions.c.hash).order_by(definitions.c.used_at.desc())).all()
        return [self.definition, *(load_definition(self.backend.ledger, digest) for digest in digests)]
