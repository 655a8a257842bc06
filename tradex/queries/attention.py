"""What needs attention in a dataset or a result, and dismissing it."""

from collections.abc import Iterator, Sequence
from datetime import datetime

from tradex.clock import from_micros, local_time, utc_now
from tradex.config.datasets import Dataset
from tradex.config.definition import Definition
from tradex.errors import ConfigError, suggest
from tradex.gold.published import Published
from tradex.plurals import counted
from tradex.publish import attention
from tradex.publish.attention import Notice
from tradex.publish.datasets import Head
from tradex.publish.pointers import read_pointer
from tradex.queries.gaps import working_time
from tradex.silver import watermarks
from tradex.silver.readership import matters
from tradex.store.base import Store

QUARANTINED = "quarantined"
INCOMPLETE = "incomplete"


def of_head(definition: Definition, name: str, head: Head, now: datetime) -> Iterator[Notice]:
    yield from (one for one in head.notices if matters(definition, name, one))
    for bad in head.bad_rows:
        message = f"{counted(bad.rows, 'bad row')} of {bad.file} set aside"
        yield Notice(kind=QUARANTINED, subject=bad.file, message=message, cause=f"{bad.key}:{bad.file}")
    yield from _left_out(definition.datasets[name], head, definition.timezone, now)


def _left_out(dataset: Dataset, head: Head, timezone: str, now: datetime) -> Iterator[Notice]:
    """Each group that results go on without, for longer than `expect_every`. It may have closed for good."""
    if dataset.kind != "table" or not (every := dataset.expect_every):
        return
    # Where all have fallen silent together, the dataset is stale, and no group is left out.
    until = head.last_new_at if working_time(head.last_new_at, now, dataset.business_days, timezone) > every else now
    for group in watermarks.silent_groups(dataset, head):
        if working_time(group.heard_at, until, dataset.business_days, timezone) > every:
            last = local_time(from_micros(group.newest), timezone)
            message = f"results go on without {'/'.join(dataset.complete.per)} {group.name} (last row {last})."
            yield Notice(kind=INCOMPLETE, subject=group.name, message=message, cause=f"{group.name}:{group.newest}")


def undismissed(store: Store, name: str, notices: Sequence[Notice]) -> tuple[Notice, ...]:
    dismissed = attention.dismissed(store, name) if notices else ()
    return tuple(notice for notice in notices if notice.id not in dismissed)


def dismiss(published: Published, name: str) -> tuple[Notice, ...]:
    """Dismiss all that needs attention in a dataset or a result now, and return it."""
    store, definition = published.store, published.definition
    if name in definition.datasets:
        head = read_pointer(store, published.layout(name).head, Head).value
        notices = list(of_head(definition, name, head, utc_now())) if head else []
    elif definition.is_result(name):
        notices = list(result.notices) if (result := published.result(name)) else []
    else:
        known = [*definition.datasets, *definition.reports, *definition.metrics]
        raise ConfigError(f'There is no dataset, report or metric "{name}".{suggest(name, known)}')
    if found := undismissed(store, name, notices):
        attention.dismiss(store, name, notices)
    return found
