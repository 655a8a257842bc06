"""`revisions: latest`: a row replaces the stored one with its key, unless `newest_by` says that it is older."""

import pyarrow as pa
import pyarrow.compute as pc

from tradex.columnar.arrays import Mask, is_true
from tradex.silver.tables.rules.base import LoadRule


class Latest(LoadRule, frozen=True):
    def applies(self) -> bool:
        return self.files.snapshot.revisions == "latest"

    def wins(self, stored: pa.Table, incoming: pa.Table, is_own: Mask) -> Mask | bool:
        column = self.replay.dataset.ranks_by
        if column not in stored.column_names or stored[column].type == pa.null():
            return True
        return ~is_true(pc.less(incoming[column], stored[column]))
