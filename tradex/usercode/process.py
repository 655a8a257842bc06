"""Calling a project's function in a child process, so that nothing it does can take the caller down."""

import logging
import os
import re
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from datetime import timedelta
from pathlib import Path
from typing import Any

import msgspec

from tradex.config.code import Function
from tradex.config.settings import mask_passwords
from tradex.durations import format_duration
from tradex.errors import CodeError
from tradex.usercode import memory, protocol
from tradex.usercode.protocol import CodeLine, Invocation, Reply

log = logging.getLogger(__name__)

_TICK_SECONDS = 0.2
_START_SECONDS = 60
_ABORT_SECONDS = 2
_LONGEST_PROBLEM = 2000
_CALLERS_SHOWN = 3
_OUTPUT_LOGGED_BYTES = 64 * 1024
_FRAME = re.compile(r'^  File "(.*)", line ([0-9]+) in ', re.MULTILINE)


def call(
    function: Function,
    adapter: str,
    arguments: Mapping[str, Any],
    timezone: str,
    timeout: timedelta,
    tick: Callable[[], None] = lambda: None,
) -> Any:
    """Have a child process do `adapter(function, **arguments)`, and give what that returns.

    `adapter` is "module:attribute". Arguments and answer travel as JSON, so rows go through files that they name.
    `tick` is called while it waits, and may raise to stop the child. Any failure of the child is a CodeError.
    """
    with tempfile.TemporaryDirectory(prefix="tradex-", ignore_cleanup_errors=True) as scratch:
        folder = Path(scratch).resolve()
        for path, text in function.files.items():
            (file := folder / protocol.CODE / path).parent.mkdir(parents=True, exist_ok=True)
            file.write_bytes(text.encode())
        asked = Invocation(function.path, function.name, adapter, dict(arguments), os.getpid())
        (folder / protocol.CALL).write_bytes(msgspec.json.encode(asked))
        status = _run(folder, timezone, timeout, tick)
        _log_output(function, folder / protocol.OUTPUT)
        if status == 0 and (answer := folder / protocol.OUTCOME).exists():
            outcome = msgspec.json.decode(answer.read_bytes(), type=Reply)
        else:
            outcome = Reply(problem=_why_ended(status, timeout), places=_last_places(function, folder))
    if outcome.problem is not None:
        raise CodeError(mask_passwords(_located(function, outcome.problem[:_LONGEST_PROBLEM], outcome.places)))
    return outcome.value


def _run(folder: Path, timezone: str, timeout: timedelta, tick: Callable[[], None]) -> int | None:
    """The child's exit status, or None if its time ran out."""
    # Not multiprocessing: the children of Celery's pool may start none, and a process with threads must not fork.
    with (folder / protocol.OUTPUT).open("wb") as output:
        child = subprocess.Popen(
            [sys.executable, "-P", "-m", "tradex.usercode.child", str(folder)],
            cwd=folder / protocol.CODE,
            # Times with no zone are read on this clock, so the code must make them on it, on any worker.
            env=_environment() | {"TZ": timezone},
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
    launched = started = time.monotonic()
    try:
        while (now := time.monotonic()) < started + timeout.total_seconds():
            if now < launched + _START_SECONDS and not (folder / protocol.STARTED).exists():
                started = now + _TICK_SECONDS
            with suppress(subprocess.TimeoutExpired):
                return child.wait(_TICK_SECONDS)
            tick()
            if memory.takes_too_much(child.pid):
                return -signal.SIGKILL
        # At this signal it writes down where it is.
        child.send_signal(signal.SIGABRT)
        with suppress(subprocess.TimeoutExpired):
            child.wait(_ABORT_SECONDS)
        return None
    finally:
        # The whole group, with whatever the code has started.
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(child.pid, signal.SIGKILL)
        child.wait()


def _environment() -> dict[str, str]:
    """The caller's, less the addresses of the ledger and the store. The child must find this very TradeX."""
    own = {name: value for name, value in os.environ.items() if not name.startswith("TRADEX_")}
    paths = [*filter(None, own.get("PYTHONPATH", "").split(os.pathsep)), str(Path(__file__).parents[2])]
    # With a fixed seed, the order of a set is the same in every run.
    return own | {"PYTHONPATH": os.pathsep.join(str(Path(path).absolute()) for path in paths), "PYTHONHASHSEED": "0"}


def _log_output(function: Function, output: Path) -> None:
    if log.isEnabledFor(logging.DEBUG) and (size := output.stat().st_size):
        with output.open("rb") as file:
            file.seek(max(size - _OUTPUT_LOGGED_BYTES, 0))
            log.debug("%s printed:\n%s", function, mask_passwords(file.read().decode(errors="replace")))


def _why_ended(status: int | None, timeout: timedelta) -> str:
    if status is None:
        return (
            f"It was still running after its timeout of {format_duration(timeout)}. Speed it up, or set a longer one."
        )
    if status == -signal.SIGKILL:
        return "It was killed, most likely for running out of memory. Give it fewer rows or columns."
    if status < 0:
        return f"Its process crashed ({signal.strsignal(-status)})."
    return f"Its process ended with status {status} before the function returned. --debug shows what it printed."


def _last_places(function: Function, folder: Path) -> tuple[CodeLine, ...]:
    """Where a child that could not answer was."""
    # faulthandler writes only ASCII.
    paths = {str(folder / protocol.CODE / p).encode("ascii", "backslashreplace").decode(): p for p in function.files}
    for dump in filter(Path.exists, (folder / protocol.CRASH, folder / protocol.LAST_SEEN)):
        frames = _FRAME.findall(dump.read_text(errors="replace"))
        if places := [CodeLine(paths[file], int(line)) for file, line in frames if file in paths]:
            return tuple(dict.fromkeys(places))
    return ()


def _located(function: Function, problem: str, places: Sequence[CodeLine]) -> str:
    if not places:
        return f"{function}: {problem}"
    place, *callers = places
    source = "".join(function.files.get(place.path, "").split("\n")[place.line - 1 : place.line]).strip()
    called = "".join(f"\n  called from {caller.path}, line {caller.line}" for caller in callers[:_CALLERS_SHOWN])
    return f"{place.path}, line {place.line}: {problem}\n    {source[:200]}{called}"
