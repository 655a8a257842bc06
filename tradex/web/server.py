"""Serving the page."""

import socket
from collections.abc import Callable, Sequence
from ipaddress import ip_address

import uvicorn

from tradex.errors import TradexError
from tradex.web.app import create_app
from tradex.workspace import Workspace


def serve(
    workspace: Workspace,
    host: str,
    port: int,
    allowed: Sequence[str],
    say: Callable[[str], None],
    *,
    runs_code: bool = False,
) -> None:
    with _listen(host, port) as listener:
        address, port = listener.getsockname()[:2]
        is_private = ip_address(address).is_loopback
        app = create_app(workspace, [host, *allowed] if is_private or allowed else None, runs_code=runs_code)
        if not (is_private or workspace.page_password):
            say(
                "Warning: the page has no password. Whoever can reach this address can read all the project's data. "
                "Set TRADEX_PAGE_PASSWORD."
            )
        if mistake := workspace.last_good()[1]:
            say(f"Warning: {mistake} Until that is mended, the page shows the project as it was last run.")
        shown = "localhost" if ip_address(address).is_unspecified else f"[{host}]" if ":" in host else host
        say(f"The page is at http://{shown}:{port}/ (Ctrl-C stops it).")
        settings = uvicorn.Config(app, log_level="warning", server_header=False, ws="none", timeout_graceful_shutdown=3)
        uvicorn.Server(settings).run([listener])


def _listen(host: str, port: int) -> socket.socket:
    try:
        return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        cause = (error.strerror or str(error)).partition(" (while")[0]
        raise TradexError(f"Cannot listen on {host}, port {port}: {cause}. Choose another --port or --host.") from None
