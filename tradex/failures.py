"""Any exception as an error that a user can act on."""

import errno
import logging
from collections.abc import Iterator
from contextlib import contextmanager

from tradex.config.settings import mask_passwords
from tradex.errors import LeaseLostError, StoreError, TradexError, TransientError

log = logging.getLogger(__name__)


def explain(error: BaseException) -> TradexError:
    if isinstance(error, TradexError):
        return error
    if isinstance(error, MemoryError):
        return TradexError("The machine ran out of memory. Nothing was published.")
    if isinstance(error, OSError):
        place = f" ({error.filename})" if error.filename else ""
        if error.errno in (errno.ENOSPC, errno.EDQUOT) or "No space left" in str(error):
            return StoreError(f"The disk is full: no space left on device{place}. Free some space and run again.")
        # A replaced attempt may clear the staging folder under this one, and a shared folder may blink.
        if error.errno in (errno.ENOENT, errno.ESTALE):
            return TransientError(f"A file went missing{place}.")
        if error.errno:
            return StoreError(f"{error.strerror}{place}.")
    cause = mask_passwords(f"{type(error).__name__}: {error}")
    return TradexError(f"TradeX met an error that it did not expect ({cause}). --debug shows where.")


@contextmanager
def explained() -> Iterator[None]:
    """For work outside a step: a failure of the disk reaches its caller as a TradexError."""
    try:
        yield
    except OSError as error:
        raise explain(error) from error


def own_fault(raw: Exception) -> TradexError:
    """The error of one result alone. One that concerns its whole step is raised instead."""
    error = explain(raw)
    if isinstance(error, TransientError | LeaseLostError):
        raise error from raw
    log.debug("a result failed", exc_info=raw)
    return error
