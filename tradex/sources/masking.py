"""Keep secrets out of errors, logs, manifests and stored pages."""

import base64
import logging
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from urllib.parse import parse_qsl, quote, quote_plus, unquote, urlsplit

from tradex.config.environment import expand, variables_in
from tradex.sources.http_settings import HttpSource

MASK = "***"
_CREDENTIAL = re.compile(
    r"key$|key[_-]|token|secret|passw|pwd|pass$|auth($|[_-]|orization)|signature|^sig$|credential|cookie|app_?id",
    re.IGNORECASE,
)
_NOT_CREDENTIAL = re.compile(r"page|next|pagination|sort|order|series|cursor|continuation", re.IGNORECASE)
_OPAQUE = re.compile(r"(?=.*[0-9])(?=.*[a-z])[A-Za-z0-9_+=-]{16,}")
# Shorter values are masked only as whole words, because they occur inside others by chance.
_DISTINCT_LENGTH = 8
_HTML_ESCAPES = {"&": "&amp;", "<": "&lt;", ">": "&gt;", '"': "&quot;", "'": "&#(?:39|x27);", " ": r"\+"}
_LOGGERS = ("httpx", *(f"httpcore.{part}" for part in ("connection", "http11", "http2", "proxy", "socks")))
_fetching = ContextVar("fetching", default=False)


def is_credential(name: str) -> bool:
    return bool(_CREDENTIAL.search(name)) and not _NOT_CREDENTIAL.search(name)


class Secrets:
    """The values of a source's variables, and whatever else in it looks like a credential."""

    def __init__(self, source: HttpSource) -> None:
        pairs = list(source.named_texts())
        logins = {key: text for key, text in source.auth or () if text}
        names = variables_in(" ".join([source.url, *(text for _, text in pairs), *logins.values()]))
        variables = {name: expand(f"${{{name}}}").strip() for name in names}
        credentials = {v for name, v in variables.items() if is_credential(name) or _OPAQUE.fullmatch(v)}
        credentials |= _login_credentials({key: expand(text) for key, text in logins.items()})
        url = expand(source.url)
        doubtful: set[str] = set()
        for name, text in [*parse_qsl(url.partition("?")[2]), *pairs]:
            if is_credential(name) and "{cursor}" not in text:
                # The last word alone, for "Bearer …".
                value = "".join(expand(text).split()[-1:])
                # Written out, a bare "key" or "token" may as well name a series or a coin.
                is_bare = name.lower() in ("key", "token") and value not in variables.values()
                (doubtful if is_bare else credentials).add(value)
        credentials |= _user_credentials(url)
        labels = dict.fromkeys(credentials | doubtful, MASK)
        labels |= {value: f"${{{name}}}" for name, value in variables.items()}
        self._credentials = credentials
        # The values of the variables that say which records are asked for, and not by whom.
        asked = variables_in(f"{source.url} {source.params} {source.body}")
        self.choices = [value for name, value in variables.items() if name in asked and value not in credentials]
        self._masks = [
            (value, _spellings(value), labels[value]) for value in sorted(labels, key=lambda v: (-len(v), v)) if value
        ]
        self._forms = [form for value, *_ in self._masks for form in (value, quote(value, safe=""), quote_plus(value))]

    def add(self, *credentials: str) -> None:
        """Mask these too, which a server has handed out."""
        new = set(filter(None, credentials)) - self._credentials
        self._credentials |= new
        self._masks[:0] = [(value, _spellings(value), MASK) for value in new]

    def hidden(self, text: str) -> str:
        """A link or token with a number in place of each of the source's own secrets, for `revealed` to undo."""
        pattern = "|".join(map(re.escape, self._forms))
        return re.sub(pattern, lambda form: f"\0{self._forms.index(form[0])}\0", text) if pattern else text

    def revealed(self, text: str) -> str:
        return re.sub(r"\0([0-9]+)\0", lambda number: self._forms[int(number[1])], text)

    def mask(self, text: str) -> str:
        """Hide the secrets in a URL or in a server's words, for a message."""
        content = text.encode(errors="replace")
        for _, spellings, label in self._masks:
            content = re.sub(spellings, label.encode(), content, flags=re.IGNORECASE)
        return content.decode(errors="replace")

    def mask_page(self, content: bytes, records: bytes) -> bytes:
        """Hide the secrets in a page. A variable that is no credential and occurs in `records` is data, and stays."""
        for value, spellings, _ in self._masks:
            # To mask a short or numeric value would alter figures that happen to spell it.
            is_distinct = len(value) >= _DISTINCT_LENGTH and not value.replace(".", "").isdecimal()
            if value not in self._credentials:
                if is_distinct and not re.search(spellings, records):
                    content = re.sub(spellings, MASK.encode(), content)
            elif is_distinct:
                content = re.sub(spellings, MASK.encode(), content)
            elif not re.search(spellings, records):
                content = re.sub(rb'(?<=[="])' + spellings + rb'(?=[&"\s]|$)(?!":)', MASK.encode(), content)
        return content

    def holds_credential(self, text: str) -> bool:
        content = text.encode(errors="replace")
        return any(re.search(spelt, content) for value, spelt, _ in self._masks if value in self._credentials)


def mask_environment(text: str, environment: Mapping[str, str]) -> str:
    """Hide what the project's own code may have read from the environment, for a message."""
    content = text.encode(errors="replace")
    for name, value in environment.items():
        if is_credential(name) and len(value.strip()) >= _DISTINCT_LENGTH and not value.startswith("/"):
            content = re.sub(_spellings(value.strip()), f"${{{name}}}".encode(), content)
    return content.decode(errors="replace")


def basic_token(user: str, password: str) -> str:
    return base64.b64encode(f"{user}:{password}".encode()).decode()


def _user_credentials(url: str) -> set[str]:
    try:
        parts = urlsplit(url)
    except ValueError:
        return set()
    return _login_credentials({"user": unquote(parts.username or ""), "password": unquote(parts.password or "")})


def _login_credentials(login: Mapping[str, str]) -> set[str]:
    """A user with no password is itself the key."""
    user, password = login.get("user", ""), login.get("password", "")
    found = {password or user, *(login.get(key, "").strip() for key in ("token", "client_secret", "refresh_token"))}
    for name, word in ((user, password), (login.get("client_id", "").strip(), login.get("client_secret", "").strip())):
        found.add(basic_token(name, word) if name or word else "")
    return found - {""}


def _spellings(value: str) -> bytes:
    """A pattern for `value` as it is, and escaped for a URL, for JSON or for HTML, in any mix."""

    def spelt(character: str) -> str:
        if character.isascii() and character.isalnum():
            return character
        percent = "".join(f"%(?:25)?{byte:02x}" for byte in character.encode(errors="replace"))
        escapes = [rf"\\?{re.escape(character)}", rf"(?i:{percent}|\\u{ord(character):04x})"]
        if character in _HTML_ESCAPES:
            escapes.insert(0, _HTML_ESCAPES[character])
        return f"(?:{'|'.join(escapes)})"

    pattern = "".join(map(spelt, value))
    if len(value) < _DISTINCT_LENGTH:
        pattern = f"(?<![A-Za-z0-9]){pattern}(?![A-Za-z0-9])"
    return pattern.encode(errors="replace")


def _is_not_ours(_: logging.LogRecord) -> bool:
    return not _fetching.get()


@contextmanager
def quiet_http_logs() -> Iterator[None]:
    """Drop this thread's httpx and httpcore logs, which hold whole URLs and headers."""
    for name in _LOGGERS:
        logging.getLogger(name).addFilter(_is_not_ours)
    token = _fetching.set(True)
    try:
        yield
    finally:
        _fetching.reset(token)
