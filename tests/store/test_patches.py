import json
import random

import pytest

from tradex.errors import StoreError
from tradex.store import patches
from tradex.store.local import LocalStore
from tradex.store.records import hash_bytes


def put(store, document, previous):
    data = json.dumps(document, ensure_ascii=False, separators=(",", ":")).encode()
    patches.put(store, key := f"parts-{hash_bytes(data)}.json", data, previous)
    return key, data


def entry(chance):
    return {"key": f"année, {chance.random()}", "role": "rows", "origins": [['a,"b', chance.randrange(3)]]}


def test_any_edits_read_back_exactly_from_short_chains_of_json(tmp_path):
    store, chance, parts, key, states, texts = LocalStore(tmp_path), random.Random(0), [], None, [[]], {}
    for _ in range(300):
        place, action = chance.randrange(len(parts) + 1), chance.random()
        if action < 0.05:
            parts = chance.choice(states[-5:])
        else:
            parts = parts[:place] + [entry(chance)] * (action < 0.9) + parts[place + (action > 0.8) :]
        states.append(parts)
        key, texts[key] = put(store, {"parts": parts}, key)

    read = patches.reader(store.get)
    assert {key: read(key).data for key in texts} == texts
    assert max(len(list(read(key).chain())) for key in texts) < 20
    assert all(json.loads(store.get(key)) for key in texts)
    assert sum(entry.size for entry in store.entries("")) < sum(map(len, texts.values())) / 10


@pytest.mark.parametrize("place", [0, 1])
def test_an_altered_patch_or_base_is_never_read_and_writing_again_mends_it(tmp_path, place):
    store, parts = LocalStore(tmp_path), [entry(random.Random(seed)) for seed in range(40)]
    first, _ = put(store, parts[:-1], None)
    second, data = put(store, parts, first)
    key = (first, second)[place]
    store.put(key, store.get(key).replace(b"0.", b"1."))
    with pytest.raises(StoreError, match="damaged"):
        patches.read(store, second)

    put(store, parts, first)

    assert patches.read(store, second).data == data
