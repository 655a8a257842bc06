"""Each export is read back, and compared with what it holds."""

from collections.abc import Collection, Iterator

from tradex.config.definition import Definition
from tradex.errors import TradexError
from tradex.exports.contents import open_contents
from tradex.exports.due import pins_of, why_due
from tradex.exports.targets.registry import target_of
from tradex.gold.published import Published
from tradex.maintenance.findings import Finding, note, problem
from tradex.store.base import Store


def export_findings(store: Store, definition: Definition, damaged: Collection[str]) -> Iterator[Finding]:
    spoilt = definition.exports_of(damaged)
    for name in definition.exports:
        if name in spoilt:
            continue
        published = Published(store, definition)
        if reason := why_due(published, name):
            yield note(name, f"It was not compared, since {reason}.")
        elif pins := pins_of(published, name):
            try:
                with target_of(definition, name).opened() as target:
                    found = [part.difference() for part in target.parts([open_contents(store, pin) for pin in pins])]
            except TradexError as error:
                yield problem(name, str(error), "Then verify again.")
                continue
            # A run that came meanwhile has written a later version.
            if pins == pins_of(Published(store, definition), name):
                yield from (problem(name, what, f"Run `tradex backfill {name}`.") for what in found if what)
