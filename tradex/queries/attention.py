"""What needs attention in a dataset or a result, and dismissing it."""

from collections.abc import Iterator, Sequence

from tradex.config.definition import Definition
from tradex.errors import ConfigError, suggest
from tradex.gold.published import Published
from tradex.plurals import counted
from tradex.publish import attention
from tradex.publish.attention import Notice
from tradex.publish.datasets import Head
from tradex.publish.pointers import read_pointer
from tradex.silver.readership import is_read
from tradex.store.base import Store

QUARANTINED = "quarantined"


def of_head(definition: Definition, name: str, head: Head) -> Iterator[Notice]:
    yield from (one for one in head.notices if one.column is None or is_read(definition, name, one.column))
    for bad in head.bad_rows:
        message = f"{counted(bad.rows, 'bad row')} of {bad.file} set aside"
        yield Notice(kind=QUARANTINED, subject=bad.file, message=message, cause=f"{bad.key}:{bad.file}")


def undismissed(store: Store, name: str, notices: Sequence[Notice]) -> tuple[Notice, ...]:
    dismissed = attention.dismissed(store, name) if notices else ()
    return tuple(notice for notice in notices if notice.id not in dismissed)


def dismiss(published: Published, name: str) -> tuple[Notice, ...]:
    """Dismiss all that needs attention in a dataset or a result now, and return it."""
    store, definition = published.store, published.definition
    if name in definition.datasets:
        head = read_pointer(store, published.layout(name).head, Head).value
        notices = list(of_head(definition, name, head)) if head else []
    elif definition.is_result(name):
        notices = list(result.notices) if (result := published.result(name)) else []
    else:
        known = [*definition.datasets, *definition.reports, *definition.metrics]
        raise ConfigError(f'There is no dataset, report or metric "{name}".{suggest(name, known)}')
    if found := undismissed(store, name, notices):
        attention.dismiss(store, name, notices)
    return found
