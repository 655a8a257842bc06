"""The `load` that a new table gets. Its first files cannot show what later ones mean, so it loses nothing."""

from collections.abc import Sequence

from tradex.starter import file_names
from tradex.starter.proposals import Setting


def propose_load(paths: Sequence[str], *, is_lookup: bool, has_key: bool) -> Setting:
    are_dated = all(map(file_names.is_dated, paths))
    if not is_lookup:
        if all(map(file_names.names_a_period, paths)):
            return Setting("load", "replace_file", "a file for each date, so a changed file replaces its own rows")
        return Setting("load", "append", "removes nothing; if you correct files in place: replace_file")
    if has_key:
        is_unordered = are_dated and not all(map(file_names.has_sure_date, paths))
        whole = "snapshot, with newest_by: filename," if is_unordered else "snapshot"
        return Setting("load", "upsert", f"a changed row replaces its key's; {whole} also deletes what a file lacks")
    # Under append, a summary that is downloaded again with other figures would count twice.
    other = "for whole lists: snapshot, with newest_by: filename" if are_dated else "to keep its earlier rows: append"
    return Setting("load", "replace_file", f"a changed file replaces its own rows; {other}")
