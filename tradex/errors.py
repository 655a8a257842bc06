"""The exception tree. A message says what went wrong, where, and what to do next."""

from collections.abc import Iterable


class TradexError(Exception):
    """The root of every error that TradeX raises on purpose."""


class ConfigError(TradexError):
    """The call, the settings or the project file is wrong."""


class FormulaError(ConfigError):
    """A formula cannot be parsed, or does not fit the columns it is given."""


class DataError(TradexError):
    """The input cannot be read, or breaks a rule of its dataset."""


class MissingColumnError(DataError):
    """A file lacks a column that the project file names."""

    def __init__(self, message: str, column: str, *, may_be_blank: bool = False) -> None:
        super().__init__(message)
        # With no header, a file shows only the fields that some record fills.
        self.column, self.may_be_blank = column, may_be_blank


class SourceError(TradexError):
    """A source cannot be reached, or answers with something other than data."""


class ExportError(TradexError):
    """An export's target cannot be reached, or refuses what is written."""


class CodeError(TradexError):
    """A Python function of the project failed."""


class StoreError(TradexError):
    """The store cannot be read or written, and trying again will not help."""


class MissingObjectError(StoreError):
    """The store has nothing under a key."""


class TransientError(TradexError):
    """A server failed in a way that may pass, so the step is tried again."""


class ConflictError(TransientError):
    """Another writer moved the pointer first."""


class LeaseLostError(TradexError):
    """This attempt was canceled or replaced, and must not publish."""


class IllegalTransitionError(TradexError):
    """A run was asked to move to a state that cannot follow its own."""


class JobFailedError(TradexError):
    """A job ended with part of its work undone."""


class WaitTimeoutError(TradexError, TimeoutError):
    """A job was still under way when the wait for it ended."""


def damaged(key: str) -> StoreError:
    """The error for a stored file that does not have the bytes that it should."""
    return StoreError(f"{key} is damaged. Run `tradex verify` to see how to repair it.")


def suggest(name: str, valid: Iterable[str]) -> str:
    """A sentence, with a leading space, that offers the valid name nearest to `name`."""
    from difflib import get_close_matches

    by_folded = {candidate.casefold(): candidate for candidate in valid}
    if nearest := get_close_matches(name.casefold(), by_folded, n=1, cutoff=0.5):
        return f' Did you mean "{by_folded[nearest[0]]}"?'
    if not by_folded:
        return ""
    names = sorted(by_folded.values())
    return f" Choose from: {', '.join(names[:12])}{', …' if len(names) > 12 else '.'}"
