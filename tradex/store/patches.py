"""Manifests that are stored as their difference from an earlier one.

Such a manifest is named by the hash of its whole text, so nothing that names it depends on how it is stored.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import lru_cache, partial
from itertools import accumulate, pairwise

import msgspec
import xxhash

from tradex.errors import StoreError, damaged
from tradex.store.base import Store

_START = b'{"base":'
# Every 8th patch stands on the 8th before it, every 64th on the 64th, and so on, which keeps each chain short.
_FAN = 8
_SMALLEST_BYTES = 1024
# A shorter stretch costs less to spell than to point at.
_SHORTEST_COPY = 16
_BLOCK = 1024
_TOKEN = re.compile(rb"[^,]*,|[^,]+")

Edit = str | tuple[int, int]


class _Patch(msgspec.Struct, frozen=True):
    base: str
    # How many manifests have come since the last whole one.
    number: int
    # The text, as pieces of its own and spans of the base's bytes.
    edits: list[Edit]
    format_version: int = 2


class ManifestText(msgspec.Struct, frozen=True):
    """A manifest's whole text, and the stored manifests that it is made from."""

    key: str
    data: bytes
    number: int = 0
    base: "ManifestText | None" = None

    def chain(self) -> Iterator["ManifestText"]:
        """Itself, its base, and so on to one that is stored whole."""
        text: ManifestText | None = self
        while text:
            yield text
            text = text.base


def _text(key: str, stored: bytes, text_of: Callable[[str], ManifestText]) -> ManifestText:
    if not stored.startswith(_START):
        return ManifestText(key, stored)
    try:
        patch = msgspec.json.decode(stored, type=_Patch)
        base = text_of(patch.base)
        data = b"".join(e.encode() if isinstance(e, str) else base.data[e[0] : e[1]] for e in patch.edits)
        if not _has_name(data, key):
            raise ValueError("Its text does not have the hash in its name.")
    except (ValueError, RecursionError) as error:
        raise damaged(key) from error
    return ManifestText(key, data, patch.number, base)


def reader(fetch: Callable[[str], bytes]) -> Callable[[str], ManifestText]:
    """A function from a key to its text as it is stored now. Neighbours share bases, so it remembers a few."""

    @lru_cache(maxsize=64)
    def text_of(key: str) -> ManifestText:
        return _text(key, fetch(key), text_of)

    return text_of


def read(store: Store, key: str) -> ManifestText:
    """A manifest's whole text, from this machine's copies and the bases that this process has read."""
    stored = store.path(key).read_bytes()
    with suppress(StoreError):
        return _text(key, stored, partial(_base, store))
    # A copy may stand on a base that is gone, while the store has the manifest in another form.
    return reader(store.get)(key)


@lru_cache(maxsize=32)
def _base(store: Store, key: str) -> ManifestText:
    return read(store, key)


def put(store: Store, key: str, data: bytes, previous: str | None) -> None:
    """Store a manifest, as a patch if it is much like the `previous` one."""
    patch = None
    if previous and len(data) >= _SMALLEST_BYTES:
        as_stored = reader(store.get)
        # One that came before must stay as it is: `previous` may stand on it.
        with suppress(StoreError):
            if _has_name(as_stored(key).data, key):
                return
        with suppress(StoreError):
            text = following(read(store, previous), key, data)
            if text.base and text.base.key != previous:
                text = ManifestText(key, data, text.number, as_stored(text.base.key))
            patch = encode(text)
    store.put(key, patch or data)


def following(previous: ManifestText, key: str, data: bytes) -> ManifestText:
    """The manifest after `previous`, with the base that it would stand on."""
    number, step = previous.number + 1, 1
    while number % (step * _FAN) == 0:
        step *= _FAN
    return ManifestText(key, data, number, next(text for text in previous.chain() if text.number <= number - step))


def encode(text: ManifestText) -> bytes | None:
    """A manifest as a patch on its base. None if that would not halve it."""
    key, data, base = text.key, text.data, text.base
    if base is None or len(data) < _SMALLEST_BYTES or not _has_name(base.data, base.key):
        return None
    if any(earlier.key == key for earlier in base.chain()):
        return None
    patch = msgspec.json.encode(_Patch(base.key, text.number, _difference(base.data, data)))
    return patch if 2 * len(patch) < len(data) else None


def _has_name(data: bytes, key: str) -> bool:
    return key.endswith(f"-{xxhash.xxh3_128_hexdigest(data)}.json")


def _difference(old: bytes, new: bytes) -> list[Edit]:
    """Both are cut only after commas, so never inside a character."""
    same = 0
    while same < len(old) and old[same : same + _BLOCK] == new[same : same + _BLOCK]:
        same += _BLOCK
    same = old.rfind(b",", 0, same) + 1
    olds, news = _TOKEN.findall(old, same), _TOKEN.findall(new, same)
    old_at, new_at = (list(accumulate(map(len, tokens), initial=same)) for tokens in (olds, news))
    edits: list[Edit] = [(0, same)]
    done = same
    for theirs, ours, count in _matches(olds, news):
        if new_at[ours + count] - new_at[ours] >= _SHORTEST_COPY:
            edits += [new[done : new_at[ours]].decode(), (old_at[theirs], old_at[theirs + count])]
            done = new_at[ours + count]
    return [edit for edit in (*edits, new[done:].decode()) if edit]


def _matches(old: Sequence[bytes], new: Sequence[bytes]) -> Iterator[tuple[int, int, int]]:
    """Stretches that both have, in the order of `new`: the start in each, and the length."""
    places = {pair: place for place, pair in reversed(list(enumerate(pairwise(old))))}
    ours = 0
    while ours < len(new) - 1:
        count = 0
        if (theirs := places.get((new[ours], new[ours + 1]))) is not None:
            most = min(len(old) - theirs, len(new) - ours)
            count = next((n for n in range(most) if old[theirs + n] != new[ours + n]), most)
            yield theirs, ours, count
        ours += count or 1
