"""The process that runs a project's function: python -m tradex.usercode.child FOLDER."""

import faulthandler
import os
import resource
import signal
import sys
import sysconfig
import threading
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from pkgutil import resolve_name
from types import ModuleType
from typing import Any

import msgspec

from tradex.errors import ConfigError, TradexError, suggest
from tradex.usercode import protocol
from tradex.usercode.protocol import CodeLine, Invocation, Reply

# The project's folder as a package, which gives relative imports something to start from.
_PACKAGE = "tradex_project"
_WATCH_SECONDS = 0.1


def main(folder: Path) -> None:
    call = msgspec.json.decode((folder / protocol.CALL).read_bytes(), type=Invocation)
    code = folder / protocol.CODE
    _prepare_for_the_worst(folder, call.parent)
    try:
        adapter = resolve_name(call.adapter)
        (folder / protocol.STARTED).touch()
        outcome = msgspec.json.encode(Reply(adapter(_load(code, call.path, call.name), **call.arguments)))
    except BaseException as error:
        traceback.print_exc()
        outcome = msgspec.json.encode(Reply(problem=_describe(error), places=_places(error, code)))
    (folder / protocol.OUTCOME).write_bytes(outcome)


def _prepare_for_the_worst(folder: Path, parent: int) -> None:
    """Leave word of where the code is, be the first that the kernel ends, and never outlive the parent."""
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    with suppress(OSError):
        Path("/proc/self/oom_score_adj").write_text("1000")
    faulthandler.enable((folder / protocol.CRASH).open("w"))
    last_seen = os.open(folder / protocol.LAST_SEEN, os.O_WRONLY | os.O_CREAT)

    def watch() -> None:
        while os.getppid() == parent:
            os.lseek(last_seen, 0, os.SEEK_SET)
            faulthandler.dump_traceback(last_seen)
            os.ftruncate(last_seen, os.lseek(last_seen, 0, os.SEEK_CUR))
            time.sleep(_WATCH_SECONDS)
        os.killpg(0, signal.SIGKILL)

    threading.Thread(target=watch, daemon=True).start()


def _load(code: Path, path: str, name: str) -> Callable[..., Any]:
    file = code / path
    # The standard library stays first, or a model called calendar.py would break pandas.
    sys.path[:0] = [sysconfig.get_path("stdlib"), str(file.parent), str(code)]
    sys.modules[_PACKAGE] = ModuleType(_PACKAGE)
    sys.modules[_PACKAGE].__path__ = [str(code)]
    spec = spec_from_file_location(".".join([_PACKAGE, *Path(path).with_suffix("").parts]), file)
    assert spec and spec.loader
    module = sys.modules[spec.name] = module_from_spec(spec)
    # From the text, since the file is UTF-8 whatever its first line says.
    exec(compile(file.read_text("utf-8"), file, "exec"), vars(module))
    if not callable(function := getattr(module, name, None)):
        own = [key for key, value in vars(module).items() if getattr(value, "__module__", None) == spec.name]
        raise ConfigError(f'There is no function "{name}".{suggest(name, own)}')
    return function


def _describe(error: BaseException) -> str:
    if isinstance(error, TradexError):
        return str(error)
    if isinstance(error, SystemExit):
        return f"It called sys.exit({'' if error.code is None else repr(error.code)}). Return a result instead."
    if isinstance(error, MemoryError):
        return "It ran out of memory. Give it fewer rows or columns, with a report before it."
    if isinstance(error, ModuleNotFoundError) and error.name:
        return (
            f'The package "{error.name}" is missing where this ran. Install it there (in a cluster, on every worker): '
            f"{sys.executable} -m pip install … If it is the project's own, name it in an import statement."
        )
    words = error.msg if isinstance(error, SyntaxError) else str(error)
    return f"{type(error).__name__}: {words}" if words else type(error).__name__


def _places(error: BaseException, code: Path) -> tuple[CodeLine, ...]:
    seen = [(frame.f_code.co_filename, line) for frame, line in traceback.walk_tb(error.__traceback__)]
    if isinstance(error, SyntaxError):
        seen.append((error.filename or "", error.lineno or 1))
    own = ((Path(file), line) for file, line in reversed(seen) if Path(file).is_relative_to(code))
    return tuple(dict.fromkeys(CodeLine(file.relative_to(code).as_posix(), line) for file, line in own))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
    sys.stdout.flush()
    # A thread that the code left running must not keep the process.
    os._exit(0)
