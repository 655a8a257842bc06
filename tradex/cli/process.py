"""Settings for the whole process, which the command may make and a library may not."""

import ctypes
import gc
import os
import sys

_M_TRIM_THRESHOLD, _M_TOP_PAD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -2, -3, -8
# Arrow loads these if they are there: pandas when it first meets a Python value, the others with Parquet.
_UNUSED = frozenset({"pandas", "pyarrow._azurefs", "pyarrow._gcsfs", "pyarrow._hdfs", "pyarrow._s3fs"})


class _WithoutUnused:
    """Loading them takes longer than most commands do."""

    def find_spec(self, name: str, path: object = None, target: object = None) -> None:
        if name in _UNUSED:
            raise ModuleNotFoundError(f"The tradex command does not use {name}.", name=name)


def tune_process() -> None:
    sys.meta_path.insert(0, _WithoutUnused())
    # Looking for plugins reads the metadata of every installed package.
    os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "1")
    # Nothing here multiplies matrices, and starting their threads delays the import of NumPy.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Imports make many objects and no garbage.
    gc.set_threshold(500_000)
    # By default each freed block goes back to the kernel, and the next chunk pays for its pages again.
    os.environ.setdefault("MIMALLOC_PURGE_DELAY", "500")
    # This heap is NumPy's. Arrow keeps its own: on a shared one, a long merge fragments it to twice the size.
    if sys.platform == "linux" and (mallopt := getattr(ctypes.CDLL(None), "mallopt", None)):
        mallopt(_M_MMAP_THRESHOLD, 32 << 20)
        mallopt(_M_TRIM_THRESHOLD, 64 << 20)
        mallopt(_M_TOP_PAD, 16 << 20)
        # With a heap for each thread, every one would keep its own largest chunk.
        mallopt(_M_ARENA_MAX, 1)
