"""A loopback relay that counts the HTTP requests and the bytes that pass through it, and may delay them."""

import contextlib
import re
import socket
import socketserver
import threading
import time
from collections import Counter
from collections.abc import Iterator
from urllib.parse import urlsplit

from benchmarks.harness import BenchmarkError

# A client waits for an answer before its next request, so each request starts a fresh read.
_REQUEST = re.compile(rb"(GET|HEAD|PUT|POST|DELETE) /\S* HTTP/1\.1\r\n")


class CountingProxy(socketserver.ThreadingTCPServer):
    daemon_threads = True
    request_queue_size = 128

    def __init__(self, upstream: tuple[str, int], delay: float) -> None:
        super().__init__(("127.0.0.1", 0), _Relay)
        self.upstream, self.delay = upstream, delay
        self.url = f"http://127.0.0.1:{self.server_address[1]}"
        self._counts: Counter[str] = Counter()
        self._lock = threading.Lock()

    def count(self, **amounts: int) -> None:
        with self._lock:
            self._counts.update(amounts)

    def take_counts(self) -> Counter[str]:
        """The connections, requests, and bytes sent and received, since the last call."""
        with self._lock:
            counts, self._counts = self._counts, Counter()
        return counts


class _Relay(socketserver.BaseRequestHandler):
    server: CountingProxy

    def handle(self) -> None:
        self.server.count(connections=1)
        with socket.create_connection(self.server.upstream) as upstream:
            answers = threading.Thread(target=self._pump, args=(upstream, self.request, "received"))
            answers.start()
            self._pump(self.request, upstream, "sent")
            answers.join()

    def _pump(self, source: socket.socket, sink: socket.socket, direction: str) -> None:
        with contextlib.suppress(OSError):
            sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while data := source.recv(1 << 20):
                starts_request = direction == "sent" and _REQUEST.match(data) is not None
                self.server.count(requests=starts_request, **{direction: len(data)})
                if direction == "sent" and self.server.delay:
                    time.sleep(self.server.delay)
                sink.sendall(data)
        with contextlib.suppress(OSError):
            sink.shutdown(socket.SHUT_RDWR)


@contextlib.contextmanager
def counting_proxy(endpoint: str, delay: float = 0) -> Iterator[CountingProxy]:
    """`delay` is the seconds that it adds to each round trip."""
    url = urlsplit(endpoint)
    if url.scheme == "https" or url.hostname not in ("127.0.0.1", "localhost") or not url.port:
        raise BenchmarkError("The server must be on loopback, without TLS, as scripts/services starts it.")
    with CountingProxy((url.hostname, url.port), delay) as proxy:
        threading.Thread(target=proxy.serve_forever, daemon=True).start()
        try:
            yield proxy
        finally:
            proxy.shutdown()
