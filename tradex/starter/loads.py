"""The `load` that a new table gets. Its first files cannot show what later ones mean, so it loses nothing."""

from collections.abc import Sequence

from tradex.starter import file_names
from tradex.starter.proposals import Setting


def propose_load(paths: Sequence[str], *, is_lookup: bool, has_key: bool) -> Setting:
    are_dated = all(map(file_names.is_dated, paths))
    if are_dated and not is_lookup:
        return Setting("load", "replace_file", "a file for each date, so a changed file replaces its own rows")
    if is_lookup and has_key and len(paths) == 1 and not are_dated:
        return Setting("load", "upsert", "a changed row replaces its key's; snapshot also deletes what the file lacks")
    if are_dated:
        return Setting("load", "append", "removes nothing; for whole lists: snapshot, with newest_by: filename")
    return Setting("load", "append", "removes nothing; if you correct files in place: replace_file")
