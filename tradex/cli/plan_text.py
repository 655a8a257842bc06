"""Printing what `tradex plan` found."""

from collections import Counter
from collections.abc import Sequence

from tradex.cli.app import OutputFormat
from tradex.cli.tables import print_aligned, print_csv, print_table, tell
from tradex.queries.changes import ADDED, REMOVED
from tradex.queries.documents import as_json
from tradex.queries.effects import Effect, Pair
from tradex.writers.rows import Rows

_WORDS = {
    "new": "would be new",
    "changed": "would change",
    "failed": "would fail",
    "unknown": "cannot be tried",
    "removed": "would no longer be updated",
    "unchanged": "would stay the same",
}


def print_effects(effects: Sequence[Effect], style: OutputFormat) -> None:
    if style == OutputFormat.JSON:
        print(as_json(effects))
    elif style == OutputFormat.CSV:
        names = ("name", "kind", "effect", "old_rows", "new_rows", "added", "revised", "removed", "reason")
        print_csv(names, map(_record, effects))
    else:
        # Every table of a database has the same note, and a paragraph for each would bury what changes.
        alike: dict[tuple[str, ...], list[str]] = {}
        for effect in effects:
            if effect.effect != "unchanged" or effect.reason:
                _print_effect(effect)
            elif effect.notes:
                alike.setdefault(tuple(effect.notes), []).append(effect.name)
        for notes, unchanged in alike.items():
            tell(f"{', '.join(unchanged)} {_WORDS['unchanged']}")
            for note in notes:
                tell(f"Note: {note}")
            tell()
        counts = Counter[str](effect.effect for effect in effects)
        summary = ", ".join(f"{counts[kind]:,} {words}" for kind, words in _WORDS.items() if counts[kind])
        tell(f"{summary or 'The project is empty'}. Nothing was published.")


def _record(effect: Effect) -> dict[str, object]:
    rows = effect.rows or Pair(None, None)
    named = {"name": effect.name, "kind": effect.kind, "effect": effect.effect, "reason": effect.reason}
    return {**named, "old_rows": rows.old, "new_rows": rows.new, **effect.changes}


def _print_effect(effect: Effect) -> None:
    tell(f"{effect.name} {_WORDS[effect.effect]}" + (f": {effect.reason}" if effect.reason else ""))
    for note in effect.notes:
        tell(f"Note: {note}")
    if effect.rows and effect.sample and effect.effect != "unchanged":
        pairs = {
            "rows": effect.rows,
            **{f"column {name}": pair for name, pair in effect.columns.items()},
            **{f"sum of {name}": pair for name, pair in effect.totals.items() if _cell(pair.old) != _cell(pair.new)},
        }
        tell()
        lines = [(label, _cell(pair.old), _cell(pair.new)) for label, pair in pairs.items()]
        print_aligned(("", "now", "planned"), lines, (False, True, True))
        if any(effect.changes.values()):
            tell()
            is_only_revised = not (effect.changes[ADDED] or effect.changes[REMOVED])
            print_table(_narrowed(effect.sample) if is_only_revised else effect.sample, None)
            tell("Rows: " + ", ".join(f"{count:,} {change}" for change, count in effect.changes.items()))
    tell()


def _narrowed(sample: Rows) -> Rows:
    """Revised rows, without the columns in which old and new agree."""
    table = sample.table()
    pairs = [(name, f"new_{name[4:]}") for name in table.column_names if name.startswith("old_")]
    same = [name for old, new in pairs if new in table.column_names and table[old] == table[new] for name in (old, new)]
    return Rows.of(table.drop_columns(same), is_series=sample.is_series)


def _cell(value: float | str | None) -> str:
    # Past 14 digits, a sum of floats shows the order in which they were added.
    return f"{value:,.14g}" if isinstance(value, float) else f"{value:,}" if isinstance(value, int) else value or ""
