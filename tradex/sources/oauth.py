"""OAuth 2 access tokens, from a client's credentials or from a refresh token."""

import json
from collections.abc import Callable, Mapping
from time import monotonic
from urllib.parse import parse_qsl

import httpx

from tradex.config.environment import expand
from tradex.errors import SourceError
from tradex.sources.addresses import web_url
from tradex.sources.decoding import RefusedError
from tradex.sources.http_settings import Auth
from tradex.sources.masking import Secrets, basic_token

# Sends a form with these headers, and gives the answer's bytes.
Post = Callable[[httpx.URL, Mapping[str, str], Mapping[str, str]], bytes]
# A token is renewed when this share of its life has passed.
_USABLE_LIFE = 0.9


class Grant:
    """The token of one fetch. It lives in memory only."""

    def __init__(self, auth: Auth, secrets: Secrets, post: Post) -> None:
        self._secrets, self._post = secrets, post
        self._url = web_url(expand(auth.token_url or ""), "token_url")
        self._id, self._secret, self._scope, self._refresh = (
            expand(text or "").strip() for text in (auth.client_id, auth.client_secret, auth.scope, auth.refresh_token)
        )
        self._uses_basic = bool(self._secret)
        self._token, self._expires = "", 0.0
        self.warnings: list[str] = []

    @property
    def is_held(self) -> bool:
        return bool(self._token)

    def drop(self) -> None:
        self._token = ""

    def header(self) -> dict[str, str]:
        if not self._token or monotonic() >= self._expires:
            self.drop()
            self._renew()
        return {"Authorization": f"Bearer {self._token}"}

    def _renew(self) -> None:
        asked_at, content = monotonic(), self._ask()
        try:
            granted = dict(json.loads(content))
        except (ValueError, TypeError):
            granted = dict(parse_qsl(content.decode(errors="replace")))
        token, refresh, life = (str(granted.get(key) or "") for key in ("access_token", "refresh_token", "expires_in"))
        self._secrets.add(token, refresh)
        if not (token and token.isascii() and token.isprintable()):
            said = granted.get("error_description") or granted.get("error")
            raise SourceError(
                self._secrets.mask(f"{self._url} gave no access_token{f' ({said})' if said else ''}. Check auth.")
            )
        seconds = float(life) if life.replace(".", "", 1).isdecimal() else float("inf")
        self._token, self._expires = token, asked_at + seconds * _USABLE_LIFE
        if self._refresh and refresh not in ("", self._refresh):
            self._refresh = refresh
            self.warnings = [
                "The server gave a new refresh token, and TradeX stores no secret. If it has revoked the old one, "
                "the next run will be refused: use a token that does not rotate."
            ]

    def _ask(self) -> bytes:
        form = {"grant_type": "refresh_token" if self._refresh else "client_credentials"}
        form |= {"refresh_token": self._refresh, "scope": self._scope}
        # The standard has servers take the client's credentials in a header, but many want them in the form.
        if self._uses_basic:
            try:
                return self._post(self._url, form, {"Authorization": f"Basic {basic_token(self._id, self._secret)}"})
            except RefusedError as refusal:
                if refusal.may_pass:
                    raise
                self._uses_basic = False
        return self._post(self._url, form | {"client_id": self._id, "client_secret": self._secret}, {})
