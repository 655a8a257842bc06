"""The producers of results, each under the key that selects it in a result's definition."""

from typing import TYPE_CHECKING

from tradex.registry import Registry

if TYPE_CHECKING:
    from tradex.gold.producer import Producer

PRODUCERS: "Registry[Producer]" = Registry(
    **{
        "from": "tradex.gold.reports.producer:PRODUCER",
        "sql": "tradex.gold.sql.producer:PRODUCER",
        "python": "tradex.gold.python.producer:PRODUCER",
        "expression": "tradex.gold.metrics.producer:PRODUCER",
    }
)
