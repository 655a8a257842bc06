"""What only the broker can tell. A broker that is down is an answer, not an error."""

from typing import TYPE_CHECKING

from msgspec.structs import replace

from tradex.backend import Backend
from tradex.errors import TradexError
from tradex.queries.status import ProjectStatus

if TYPE_CHECKING:
    from tradex.tasks.broker import Depth


def with_broker_warnings(status: ProjectStatus, backend: Backend) -> ProjectStatus:
    if not backend.on_celery:
        return status
    from tradex.tasks.runner import CeleryRunner

    try:
        warnings = tuple(CeleryRunner(backend).unserved())
    except TradexError as error:
        warnings = (f"{error} No job can go on until it is back.",)
    return replace(status, warnings=warnings)


def queue_depths(backend: Backend) -> dict[str, "Depth"]:
    if not backend.on_celery:
        return {}
    from tradex.tasks.runner import CeleryRunner

    try:
        return CeleryRunner(backend).queue_depths()
    except TradexError:
        return {}
