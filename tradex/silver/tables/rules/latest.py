"""`revisions: latest`: a row replaces the stored one with its key."""

import pyarrow as pa

from tradex.columnar.times import Flags
from tradex.silver.tables.rules.base import LoadRule


class Latest(LoadRule, frozen=True):
    def applies(self) -> bool:
        return self.files.snapshot.revisions == "latest"

    def wins(self, stored: pa.Table, incoming: pa.Table, is_own: Flags) -> bool:
        return True
