"""From a line of a query as DuckDB saw it, to the line of the .sql file that it was rendered from."""

import re
from difflib import SequenceMatcher

_QUOTED_LINE = re.compile(r"(?<=\n)LINE ([0-9]+):")


def located_in(path: str, template: str, query: str, problem: str) -> str:
    """A problem with a file's query, led by the file and, if DuckDB quotes one, the line."""
    if not (quoted := _QUOTED_LINE.search(problem)):
        return f"{path}: {problem}"
    line = _source_line(template, query, int(quoted[1]) - 1) + 1
    # DuckDB's caret stays under its word only if the label keeps its width.
    label = f"LINE {line}:" if len(str(line)) == len(quoted[1]) else " " * len(quoted[0])
    return f"{path}, line {line}: {problem[: quoted.start()]}{label}{problem[quoted.end() :]}"


def _source_line(template: str, query: str, place: int) -> int:
    """Jinja keeps no map of its output, so lines are paired by their text."""
    written, rendered = ([line.strip() for line in text.split("\n")] for text in (template, query))
    place = min(place, len(rendered) - 1)
    for tag, first, _, start, end in SequenceMatcher(None, written, rendered, autojunk=False).get_opcodes():
        if tag == "equal" and start <= place < end:
            return first + place - start
    return max(range(len(written)), key=lambda line: SequenceMatcher(None, written[line], rendered[place]).ratio())
