"""Settings for the whole process, which the command may make and a library may not."""

import ctypes
import gc
import os
import sys

_M_TRIM_THRESHOLD, _M_TOP_PAD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -2, -3, -8


def tune_process() -> None:
    # Looking for plugins reads the metadata of every installed package.
    os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "1")
    # Nothing here multiplies matrices, and starting their threads delays the import of NumPy.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Imports make many objects and no garbage.
    gc.set_threshold(500_000)
    # A thread that comes back from Arrow waits this long for one that runs Python, with its core idle.
    sys.setswitchinterval(0.0005)
    # A huge page is cleared whole for its first byte, which costs more than it saves.
    os.environ.setdefault("MIMALLOC_ALLOW_THP", "0")
    os.environ.setdefault("NUMPY_MADVISE_HUGEPAGE", "0")
    # By default each freed block goes back to the kernel, and the next chunk pays for its pages again.
    os.environ.setdefault("MIMALLOC_PURGE_DELAY", "5000")
    # This heap is NumPy's. Arrow keeps its own: on a shared one, a long merge fragments it to twice the size.
    if sys.platform == "linux" and (mallopt := getattr(ctypes.CDLL(None), "mallopt", None)):
        mallopt(_M_MMAP_THRESHOLD, 32 << 20)
        mallopt(_M_TRIM_THRESHOLD, 64 << 20)
        mallopt(_M_TOP_PAD, 16 << 20)
        # With a heap for each thread, every one would keep its own largest chunk.
        mallopt(_M_ARENA_MAX, 1)
