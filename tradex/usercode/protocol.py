"""The files through which a call goes to the child process, and its outcome comes back."""

from typing import Any

from msgspec import Struct

CALL = "call.json"
OUTCOME = "outcome.json"
# The project's modules, under their own paths.
CODE = "code"
# Made once the child has imported its own libraries, which is when the timeout starts.
STARTED = "started"
# All that the child prints.
OUTPUT = "output.txt"
# In faulthandler's form: where the child was at a fatal signal, and where it was last seen.
CRASH = "crash.txt"
LAST_SEEN = "last-seen.txt"


class Invocation(Struct, frozen=True):
    path: str
    name: str
    adapter: str
    arguments: dict[str, Any]
    parent: int


class CodeLine(Struct, frozen=True):
    """A line of the project's code."""

    path: str
    line: int


class Reply(Struct, frozen=True):
    value: Any = None
    problem: str | None = None
    # The project's lines that led to the problem, innermost first.
    places: tuple[CodeLine, ...] = ()
