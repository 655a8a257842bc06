"""From the URL in the project file to one that SQLAlchemy can open, and from its errors to words with no secret."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

from sqlalchemy import URL, make_url
from sqlalchemy.exc import ArgumentError, NoSuchModuleError, SQLAlchemyError

from tradex.config.environment import VARIABLE, expand
from tradex.config.settings import mask_passwords
from tradex.errors import ConfigError, SourceError

# The drivers that are installed with TradeX.
_DRIVERS = {
    "postgres": "postgresql+psycopg2",
    "postgresql": "postgresql+psycopg2",
    "mysql": "mysql+pymysql",
    "mariadb": "mariadb+pymysql",
}
_VARIABLE_PASSWORD = re.compile(rf"(://[^:/@]*):({VARIABLE.pattern})@")
SECRET_OPTION = re.compile(r"pass|pwd|secret|token|key$|odbc_connect", re.IGNORECASE)


def database_url(written: str) -> URL:
    """A variable that stands for the password alone may hold any character, unescaped."""
    password = _VARIABLE_PASSWORD.search(written)
    try:
        url = make_url(expand(_VARIABLE_PASSWORD.sub(r"\1@", written)).strip())
    except (ArgumentError, ValueError):
        url = None
    if url is None or "@" in (url.host or ""):
        raise ConfigError(
            "The database's url cannot be read. Write it as postgresql://user:password@host/name, with %40 for an @ "
            "in the password, or as sqlite:///file.db."
        )
    url = url.set(drivername=_DRIVERS.get(url.drivername, url.drivername))
    return url.set(password=expand(password[2])) if password else url


def place_of(written: str) -> str:
    """What a URL leads to, with its variables read and no secret."""
    url = database_url(written)
    return url.difference_update_query(list(filter(SECRET_OPTION.search, url.query))).render_as_string()


def driver_errors(url: URL) -> tuple[type[Exception], ...]:
    """What SQLAlchemy and the URL's driver raise. The driver must be installed."""
    try:
        dialect = url.get_dialect()
        if dialect.is_async:
            raise SourceError(f"{url.drivername} is a driver for asyncio. Write {url.get_backend_name()}:// instead.")
        return SQLAlchemyError, dialect.import_dbapi().Error
    except NoSuchModuleError:
        missing = "SQLAlchemy dialect"
    except ImportError as error:
        missing = f"driver ({error.name})"
    raise SourceError(f"{url.drivername}:// needs a {missing} that is not installed. Install it, or check the url.")


def cause_of(error: Exception, url: URL) -> str:
    """The database's own words, on one line."""
    cause = getattr(error, "orig", None) or error
    words = mask_passwords(" ".join(re.sub(r"\nLINE \d+:.*\n *\^", "", str(cause)).split()))
    options = (text for name, texts in url.normalized_query.items() if SECRET_OPTION.search(name) for text in texts)
    for secret in filter(None, (url.password, *options)):
        words = re.sub(rf"(?<![A-Za-z0-9]){re.escape(secret)}(?![A-Za-z0-9])", "***", words)
    return words[:500].rstrip(".") or type(cause).__name__


@contextmanager
def explained(url: URL, what: str, fix: str) -> Iterator[None]:
    errors = driver_errors(url)
    try:
        yield
    except errors as error:
        raise SourceError(f"{what}: {cause_of(error, url)}. {fix}") from None
