"""The page's password: a form and a cookie for people, and HTTP Basic for programs."""

import hmac
import secrets
import time
from base64 import b64decode
from collections import deque
from contextlib import suppress
from urllib.parse import parse_qs, quote

from starlette.requests import Request
from starlette.responses import JSONResponse, RedirectResponse, Response
from starlette.types import ASGIApp, Receive, Scope, Send

from tradex.web.rendering import login_form

_STAYS_SECONDS = 30 * 86_400
# From one address, in a minute.
_MOST_WRONG = 10
_LONGEST_FORM = 4096


class Login:
    """Lets only the page's styles and script pass without the password."""

    def __init__(self, app: ASGIApp, password: str) -> None:
        self.app, self.password = app, password.encode(errors="surrogateescape")
        # Made at each start, so a cookie says nothing of the password, and a new password signs everyone out.
        self.key = secrets.token_bytes(32)
        self.wrong: deque[tuple[float, str]] = deque(maxlen=10_000)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        is_open = scope["type"] != "http" or scope["path"].startswith("/static/")
        answer = None if is_open else await self._answer(Request(scope, receive))
        await (answer or self.app)(scope, receive, send)

    async def _answer(self, request: Request) -> Response | None:
        """None lets the request through."""
        # Cookies ignore ports, and one machine may serve several projects.
        cookie = f"tradex_{(request.scope.get('server') or ('', 0))[1]}"
        is_form = request.method == "POST"
        if not is_form and self._is_signed_in(request.cookies.get(cookie, "")):
            return None
        given = await _from_form(request) if is_form else _from_header(request.headers.get("authorization", ""))
        if given is None:
            return _refusal(request, 401, None)
        client, now = request.client.host if request.client else "", time.monotonic()
        if sum(who == client and now - when < 60 for when, who in self.wrong) >= _MOST_WRONG:
            return _refusal(request, 429, "Too many wrong passwords. Try again in a minute.")
        if not hmac.compare_digest(given, self.password):
            self.wrong.append((now, client))
            return _refusal(request, 401, "That is not the password.")
        if not is_form:
            return None
        # With one slash at its start, the address cannot lead to another site.
        query = request.scope["query_string"].decode("latin-1")
        answer = RedirectResponse(f"/{quote(request.scope['path'].lstrip('/'))}{'?' * bool(query)}{query}", 303)
        ticket = self._ticket(str(int(time.time()) + _STAYS_SECONDS))
        answer.set_cookie(cookie, ticket, _STAYS_SECONDS, httponly=True, secure=request.scope["scheme"] == "https")
        return answer

    def _ticket(self, until: str) -> str:
        return f"{until}.{hmac.digest(self.key, until.encode(), 'sha256').hex()}"

    def _is_signed_in(self, ticket: str) -> bool:
        until = ticket.partition(".")[0]
        return hmac.compare_digest(ticket.encode(), self._ticket(until).encode()) and int(until) > time.time()


async def _from_form(request: Request) -> bytes | None:
    body = b""
    async for piece in request.stream():
        if len(body := body + piece) > _LONGEST_FORM:
            return b""
    found = parse_qs(body.decode("latin-1"), encoding="latin-1").get("password")
    return found[0].encode("latin-1") if found else None


def _from_header(header: str) -> bytes | None:
    scheme, _, token = header.partition(" ")
    if scheme.lower() == "basic":
        with suppress(ValueError):
            return b64decode(token).partition(b":")[2]
    return None


def _refusal(request: Request, status: int, problem: str | None) -> Response:
    if "text/html" in request.headers.get("accept", ""):
        return login_form(status, problem)
    message = problem or "This page has a password. Send it by HTTP Basic, with any user name."
    return JSONResponse({"error": message}, status, {"WWW-Authenticate": 'Basic realm="TradeX", charset="UTF-8"'})
