"""The load rules. Each is asked whether it applies to a delivery."""

from tradex.registry import Registry
from tradex.silver.tables.rules.base import LoadRule

LOAD_RULES = Registry[type[LoadRule]](
    correction="tradex.silver.tables.rules.correction:Correction",
    reread="tradex.silver.tables.rules.reread:Reread",
    replace_by="tradex.silver.tables.rules.replace_by:ReplaceBy",
    records="tradex.silver.tables.rules.records:Records",
    latest="tradex.silver.tables.rules.latest:Latest",
)
