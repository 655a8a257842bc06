"""Who may ask, and what a browser may do with the answer."""

from collections.abc import Collection
from ipaddress import ip_address
from urllib.parse import urlsplit

from starlette.datastructures import Headers, MutableHeaders
from starlette.requests import Request
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

HEADERS = {
    "Content-Security-Policy": "default-src 'none'; style-src 'self'; script-src 'self'; img-src 'self'; "
    "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Cache-Control": "no-cache",
}
_REFUSAL = "This page does not answer to that name. Open it at localhost, or start it with --allow-host NAME.\n"


def is_from_elsewhere(request: Request) -> bool:
    """Whether the visitor is on another machine. Behind a proxy on this one, that is the address which it forwards."""
    try:
        address = ip_address(request.client.host if request.client else "")
    except ValueError:
        return False
    return not (getattr(address, "ipv4_mapped", None) or address).is_loopback


class Guard:
    """Adds the security headers, and refuses unknown host names, which another site could point at this machine."""

    def __init__(self, app: ASGIApp, hosts: Collection[str] | None) -> None:
        self.app = app
        self.hosts = None if hosts is None else {"localhost", *(host.lower() for host in hosts)}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_guarded(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(HEADERS)
            await send(message)

        is_refused = scope["type"] == "http" and not self._answers_to(Headers(scope=scope).get("host", ""))
        await (PlainTextResponse(_REFUSAL, 400) if is_refused else self.app)(scope, receive, send_guarded)

    def _answers_to(self, header: str) -> bool:
        if self.hosts is None:
            return True
        try:
            name = urlsplit(f"//{header}").hostname or ""
            # An IP address is safe: only a name can be pointed elsewhere.
            return "@" not in header and (name in self.hosts or ip_address(name) is not None)
        except ValueError:
            return False
