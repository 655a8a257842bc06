"""Whether a child is about to use up the memory. In some containers the kernel would then end the worker too."""

import re
from contextlib import suppress
from pathlib import Path

PROC, GROUP = Path("/proc"), Path("/sys/fs/cgroup")
# It may take this many times what is left, which is four fifths of what it could have.
_MOST_TIMES = 4


def takes_too_much(pid: int) -> bool:
    """False where Linux's files are not there to tell."""
    try:
        left = 1024 * (_number(PROC / "meminfo", "MemAvailable") + _number(PROC / "meminfo", "SwapFree"))
        with suppress(OSError, ValueError):
            left = min(left, int((GROUP / "memory.max").read_text()) - _number(GROUP / "memory.stat", "anon"))
        return 1024 * _number(PROC / f"{pid}/status", "RssAnon") > _MOST_TIMES * left
    except (OSError, ValueError):
        return False


def _number(file: Path, name: str) -> int:
    found = re.search(rf"^{name}:?\s+([0-9]+)", file.read_text(), re.MULTILINE)
    return int(found[1] if found else "")
