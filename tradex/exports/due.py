"""Whether an export is behind. Its receipt in the store says what it last wrote, and only its target what is there."""

from datetime import datetime

from tradex.errors import StoreError
from tradex.gold.published import Published
from tradex.publish.pointers import Pointer, read_pointer
from tradex.publish.results import Pin
from tradex.store.base import Store
from tradex.store.records import Manifest, fingerprint


class Receipt(Manifest, frozen=True, kw_only=True):
    definition: str
    # The digest of each dataset and result that it holds.
    digests: dict[str, str]
    rows: int
    exported_at: datetime


def receipt_of(store: Store, name: str) -> Pointer[Receipt]:
    """A damaged one counts as none, so the next run checks the target and writes another."""
    key = f"exports/{name}/receipt.json"
    try:
        return read_pointer(store, key, Receipt)
    except StoreError:
        return Pointer(store, key, None, store.find(key))


def pins_of(published: Published, name: str) -> list[Pin]:
    """The current version of each dataset and result that an export holds. Those with no data are left out."""
    return [pin for held in published.definition.exported(name) if (pin := published.pin(held))]


def export_fingerprint(published: Published, name: str) -> str:
    definition = published.definition
    return fingerprint(definition.exports[name].model_dump(mode="json", exclude={"description"}), definition.timezone)


def why_due(published: Published, name: str) -> str | None:
    if not (pins := pins_of(published, name)):
        return None
    if (receipt := receipt_of(published.store, name).value) is None:
        return "it was not exported yet"
    if receipt.definition != export_fingerprint(published, name):
        return "its definition changed"
    changed = [pin for pin in pins if receipt.digests.get(pin.name) != pin.digest]
    return ", ".join(f"{pin.name} was updated to {pin.version}" for pin in changed) or None
