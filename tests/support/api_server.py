"""A scripted HTTP server on loopback, and APIs for it that behave as FRED's and X's documentation says.

with ApiServer() as server:
    server.route("/rates", Answer(status=429, headers={"Retry-After": "1"}), {"items": []})
    server.route("/fred/series/observations", Fred(key="secret"))
    fetch_from(server.url + "/rates")
    assert server.requests[0].query == {}
"""

import json
import threading
from dataclasses import dataclass, field
from datetime import UTC, date, datetime, timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit


@dataclass(frozen=True)
class Request:
    """What the server was asked. Header names are in lower case."""

    target: str
    path: str
    query: dict
    headers: dict
    method: str = "GET"
    body: bytes = b""

    @property
    def json(self):
        return json.loads(self.body)

    @property
    def form(self):
        return dict(parse_qsl(self.body.decode()))


@dataclass(frozen=True)
class Answer:
    """A body that is not bytes or text goes as JSON. `cut_after` drops the connection mid-body.

    `trickles` is the part, "headers" or "body", that comes a byte at a time and never ends.
    """

    body: object = b""
    status: int = 200
    headers: dict = field(default_factory=dict)
    cut_after: int | None = None
    hangs: bool = False
    trickles: str | None = None


class ApiServer:
    """Answers each path from its script, and records every request."""

    def __init__(self):
        self.requests = []
        self.closing = threading.Event()
        self._scripts = {}
        self._lock = threading.Lock()
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.api = self
        self.url = f"http://127.0.0.1:{self._server.server_port}"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.closing.set()
        self._server.shutdown()
        self._server.server_close()

    def route(self, path, *script):
        """Answer `path` with each step in turn, then the last for good, and return its URL.

        A step is an Answer, a body, or a function from a Request to either.
        """
        with self._lock:
            self._scripts[path] = list(script)
        return self.url + path

    def answer(self, request):
        with self._lock:
            self.requests.append(request)
            script = self._scripts.get(request.path, [Answer("no such path", 404)])
            step = script.pop(0) if len(script) > 1 else script[0]
        answer = step(request) if callable(step) else step
        return answer if isinstance(answer, Answer) else Answer(answer)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        parts = urlsplit(self.path)
        headers = {name.lower(): value for name, value in self.headers.items()}
        query = dict(parse_qsl(parts.query, keep_blank_values=True))
        sent = self.rfile.read(int(headers.get("content-length", 0)))
        answer = self.server.api.answer(Request(self.path, parts.path, query, headers, self.command, sent))
        self.close_connection = answer.hangs or answer.trickles or answer.cut_after is not None
        if answer.trickles:
            self.wfile.write(b"HTTP/1.1 200 OK\r\n" + (b"\r\nn\n" if answer.trickles == "body" else b"X-Slow: "))
            while not self.server.api.closing.wait(0.02):
                self.wfile.write(b"1")
            return
        if answer.hangs:
            self.server.api.closing.wait()
            return
        body, content_type = _encoded(answer.body)
        self.send_response_only(answer.status)
        for name, value in {
            "Content-Type": content_type,
            "Content-Length": len(body),
            **answer.headers,
        }.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body[: answer.cut_after])

    do_POST = do_GET

    def handle(self):
        try:
            super().handle()
        except ConnectionError:
            self.close_connection = True


def _encoded(body):
    if isinstance(body, bytes):
        return body, "application/octet-stream"
    if isinstance(body, str):
        return body.encode(), "text/plain; charset=utf-8"
    return json.dumps(body).encode(), "application/json"


def paged(records, size, since_field=None):
    """An API that answers {"data": {"items": […]}, "next": token} to ?since=…&page=token.

    It reads `records` at each request, so a test can add to them. `since` is inclusive.
    """

    def answer(request):
        since = request.query.get("since", "")
        matching = [record for record in records if not since_field or record[since_field] >= since]
        start = int(request.query.get("page", 0))
        following = str(start + size) if start + size < len(matching) else None
        return {"data": {"items": matching[start : start + size]}, "next": following}

    return answer


class Fred:
    """fred/series/observations: one row for each value and the real-time period in which it stood."""

    END_OF_TIME = "9999-12-31"
    MOST_VINTAGES = 2000

    def __init__(self, key, today=None, most_rows=100_000):
        self.key = key
        self.today = today or date.today().isoformat()
        self.most_rows = most_rows
        self._series = {}

    def publish(self, series_id, vintage, values):
        """On the day `vintage`, release or revise {date: value}. FRED writes a missing value as "."."""
        for day, value in values.items():
            self._series.setdefault(series_id, {}).setdefault(day, {})[vintage] = str(value)

    def __call__(self, request):
        query = request.query
        start, end = query.get("realtime_start", self.today), query.get("realtime_end", self.today)
        if query.get("api_key") != self.key:
            return self._refusal("The value for variable api_key is not registered.")
        if query.get("series_id") not in self._series:
            return self._refusal("The series does not exist.")
        if start > self.today and start != self.END_OF_TIME:
            return self._refusal(f"Variable realtime_start can not be after today's date ({self.today}).")
        history = self._series[query["series_id"]]
        if len({v for values in history.values() for v in values if start <= v <= end}) > self.MOST_VINTAGES:
            return self._refusal("This exceeds the maximum number of vintage dates allowed (2000).")
        first, last = query.get("observation_start", ""), query.get("observation_end", self.END_OF_TIME)
        rows = [row for row in self._rows(history, start, end) if first <= row["date"] <= last]
        if query.get("file_type") != "json":
            xml = f'<?xml version="1.0" encoding="utf-8" ?>\n<observations count="{len(rows)}"/>'
            return Answer(xml, headers={"Content-Type": "text/xml"})
        offset, limit = int(query.get("offset", 0)), min(int(query.get("limit", 100_000)), self.most_rows)
        envelope = {"realtime_start": start, "realtime_end": end, "units": "lin", "output_type": 1}
        paging = {"count": len(rows), "offset": offset, "limit": limit}
        return {**envelope, **paging, "observations": rows[offset : offset + limit]}

    def _rows(self, history, start, end):
        for day, values in sorted(history.items()):
            vintages = sorted(values)
            eves = [str(date.fromisoformat(vintage) - timedelta(days=1)) for vintage in vintages[1:]]
            for since, until in zip(vintages, [*eves, self.END_OF_TIME], strict=True):
                if since <= end and until >= start:
                    period = {"realtime_start": max(since, start), "realtime_end": min(until, end)}
                    yield {**period, "date": day, "value": values[since]}

    def _refusal(self, reason):
        return Answer({"error_code": 400, "error_message": f"Bad Request.  {reason}"}, 400)


class XRecentSearch:
    """2/tweets/search/recent: the last seven days, newest first, with no `data` when nothing matches."""

    def __init__(self, token, now=None):
        self.token = token
        self.now = now or datetime.now(UTC)
        self._posts = []

    def post(self, text, created_at):
        post_id = str(1_800_000_000_000_000_000 + len(self._posts))
        self._posts.append((created_at.replace(microsecond=0), post_id, text))
        return post_id

    def __call__(self, request):
        query, oldest = request.query, self.now - timedelta(days=7)
        if request.headers.get("authorization") != f"Bearer {self.token}":
            return Answer({"title": "Unauthorized", "status": 401, "detail": "Unauthorized"}, 401)
        start = datetime.fromisoformat(query["start_time"]) if "start_time" in query else oldest
        end = datetime.fromisoformat(query["end_time"]) if "end_time" in query else self.now
        size = int(query.get("max_results", 10))
        if not query.get("query") or not 10 <= size <= 100:
            return self._refusal("query is required, and max_results is between 10 and 100")
        if start < oldest:
            return self._refusal(f"'start_time' must be on or after {oldest:%Y-%m-%dT%H:%MZ}")
        if "end_time" in query and end > self.now - timedelta(seconds=10):
            return self._refusal("'end_time' must be a minimum of 10 seconds prior to the request time.")
        since_id = int(query.get("since_id", 0))
        posts = sorted((p for p in self._posts if start <= p[0] < end and int(p[1]) > since_id), reverse=True)
        if token := query.get("next_token"):
            posts = posts[[f"b26v{post[1]}" for post in posts].index(token) :]
        return self._page(posts, size, query.get("tweet.fields", "").split(","))

    def _page(self, posts, size, fields):
        if not posts:
            return {"meta": {"result_count": 0}}
        data = []
        for created_at, post_id, text in posts[:size]:
            extra = {"created_at": f"{created_at.astimezone(UTC):%Y-%m-%dT%H:%M:%S}.000Z", "author_id": "12"}
            asked = {name: value for name, value in extra.items() if name in fields}
            data.append({"id": post_id, "edit_history_tweet_ids": [post_id], "text": text, **asked})
        meta = {"newest_id": data[0]["id"], "oldest_id": data[-1]["id"], "result_count": len(data)}
        if len(posts) > size:
            meta["next_token"] = f"b26v{posts[size][1]}"
        return {"data": data, "meta": meta}

    def _refusal(self, reason):
        return Answer({"errors": [{"message": reason}], "title": "Invalid Request"}, 400)
