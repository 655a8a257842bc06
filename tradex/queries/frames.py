"""Arrow tables as pandas frames."""

from tradex.columnar.frames import to_frame

__all__ = ["to_frame"]
