"""The load modes, by the value of `load`."""

from tradex.registry import Registry
from tradex.silver.tables.loads.base import Load

UNSET = ""

LOADS = Registry[type[Load]](
    **{UNSET: "tradex.silver.tables.loads.ruled:Ruled"},
    append="tradex.silver.tables.loads.append:Append",
    upsert="tradex.silver.tables.loads.upsert:Upsert",
    replace_file="tradex.silver.tables.loads.replace_file:ReplaceFile",
    snapshot="tradex.silver.tables.loads.snapshot:WholeTable",
)
