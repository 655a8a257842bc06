"""Posting a text to a webhook, in the body that its service takes."""

import json
import re
from base64 import b64encode
from http.client import HTTPException
from urllib.error import HTTPError
from urllib.parse import unquote, urlsplit
from urllib.request import HTTPRedirectHandler, Request, build_opener

from tradex.errors import ConfigError, TransientError

_TIMEOUT_SECONDS = 5
# Services are known by their paths, since their hosts are many and a proxy may stand in front.
_DISCORD = re.compile(r"/api(/v[0-9]+)?/webhooks/[0-9]+/[^/]+/?$")
_TEAMS = re.compile(r"/workflows/[^/]+/triggers/[^/]+/paths/invoke/?$")
# Discord takes 2,000 UTF-16 units.
_DISCORD_BYTES = 2 * 2_000
_CHARACTERS = 400


def shortened(reason: str) -> str:
    return " ".join(reason.split())[:_CHARACTERS]


def body(path: str, text: str) -> dict[str, object]:
    """Others get `text` alone, as some refuse a field that they do not know."""
    if _DISCORD.search(path):
        content = text.encode("utf-16-le")[:_DISCORD_BYTES].decode("utf-16-le", "ignore")
        return {"text": text, "content": content, "allowed_mentions": {"parse": []}}
    if _TEAMS.search(path):
        # A TextRun, unlike a TextBlock, reads no Markdown in the data that an alert quotes.
        lines = [{"type": "RichTextBlock", "inlines": [{"type": "TextRun", "text": line}]} for line in text.split("\n")]
        card = {"type": "AdaptiveCard", "version": "1.2", "body": lines}
        attachment = {"contentType": "application/vnd.microsoft.card.adaptive", "contentUrl": None, "content": card}
        return {"text": text, "type": "message", "attachments": [attachment]}
    return {"text": text}


class _NoRedirects(HTTPRedirectHandler):
    """Refuses a redirect, which would turn the POST into a GET, and lose the alert behind a success."""

    def redirect_request(self, *arguments: object) -> None:
        return None


def post(url: str, text: str) -> None:
    """Post with urllib, since httpx logs each URL and this one is a secret. No error here repeats it."""
    # A chat would read <!channel> or <link|text> in a bad row as markup.
    text = text.replace("<!", "< !").replace("<@", "< @").replace("<http", "< http")
    headers = {"Content-Type": "application/json", "User-Agent": "tradex"}
    try:
        parts = urlsplit(url)
        if parts.scheme not in ("http", "https"):
            raise ValueError
        credentials, _, host = parts.netloc.rpartition("@")
        if credentials:
            headers["Authorization"] = f"Basic {b64encode(unquote(credentials).encode()).decode()}"
        request = Request(parts._replace(netloc=host).geturl(), json.dumps(body(parts.path, text)).encode(), headers)
        build_opener(_NoRedirects).open(request, timeout=_TIMEOUT_SECONDS).close()
    except HTTPError as error:
        error.close()
        raise TransientError(f"the webhook at TRADEX_ALERT_URL answered {error.code}.") from None
    except (OSError, HTTPException):
        raise TransientError("the webhook at TRADEX_ALERT_URL did not answer.") from None
    except ValueError:
        raise ConfigError("TRADEX_ALERT_URL is not an http:// or https:// URL.") from None
