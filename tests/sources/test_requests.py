"""POST, the three kinds of login, and a first load that goes on where it was cut off."""

import base64
import itertools
import json

import pytest

from tests.sources.fetching import records_in
from tests.support.api_server import Answer, ApiServer
from tradex.config.definition import Definition
from tradex.config.loader import parse_project
from tradex.errors import ConfigError, SourceError

QUOTA = Answer(status=429, headers={"Retry-After": "86400"})


def dataset(http):
    return parse_project(f"datasets:\n  d:\n    source:\n      http: {http}", "p").datasets["d"]


def test_a_body_keeps_its_types_and_carries_the_cursor_and_the_token(server, poller):
    url = server.route("/", Answer([{"on": "2024-06-01"}], headers={"X-Next": "b"}), [{"on": "2024-06-02"}])
    posted = dataset(
        f"{{url: '{url}', cursor: {{type: date, field: on}}, "
        "body: {size: 10, zip: '10', code: 007, open: true, since: '{cursor}', "
        "all: [{from: '{cursor}'}], v: {a: 1.5}}, "
        "paginate: {type: page_token, header: x-next, param: v.after, in: body}}"
    )
    assert len(records_in(poller.fetch(posted))) == 2
    poller.fetch(posted)
    fixed = {"size": 10, "zip": "10", "code": "007", "open": True}
    assert [(request.method, request.json) for request in server.requests] == [
        ("POST", {**fixed, "all": [], "v": {"a": 1.5}}),
        ("POST", {**fixed, "all": [], "v": {"a": 1.5, "after": "b"}}),
        ("POST", {**fixed, "since": "2024-06-02", "all": [{"from": "2024-06-02"}], "v": {"a": 1.5}}),
    ]


def test_offsets_in_the_body_are_numbers(server, poller):
    url = server.route("/", lambda request: [{"id": n} for n in range(5)][request.json["skip"] :][:2])
    paginate = {"type": "offset", "param": "skip", "in": "body"}
    assert len(records_in(poller.fetch(url=url, method="post", paginate=paginate))) == 5


def test_a_body_goes_to_no_other_origin(server, poller):
    with ApiServer() as other, pytest.raises(SourceError, match="another origin"):
        poller.fetch(url=server.route("/", Answer(status=307, headers={"Location": other.url})), body={"key": "k"})
    assert other.requests == []


@pytest.mark.parametrize(
    ("auth", "header"),
    [
        ({"type": "bearer", "token": "${WORD}"}, "Bearer sesame%41:open"),
        (
            {"type": "basic", "user": "ann", "password": "${WORD}"},
            "Basic " + base64.b64encode(b"ann:sesame%41:open").decode(),
        ),
    ],
)
def test_a_login_is_sent_and_not_kept(server, poller, monkeypatch, auth, header):
    monkeypatch.setenv("WORD", "sesame%41:open")
    url = server.route("/", lambda request: {"items": [{"id": 1}], "you": request.headers["authorization"]})
    [page] = poller.fetch(url=url, auth=auth).pages
    assert server.requests[0].headers["authorization"] == header
    assert json.loads(page.path.read_text())["you"].endswith(" ***")


class Provider:
    """Gives tokens that serve two requests each."""

    def __init__(self, server, *, wants_form=False, **granted):
        self.wants_form, self.granted, self.uses, self.forms = wants_form, granted, {}, []
        self.numbers = itertools.count()
        self.auth = {"type": "oauth2", "token_url": server.route("/token", self.grant), "client_id": "app"}
        self.auth["client_secret"] = "client-hush"
        self.url = server.route("/", self.serve)

    def grant(self, request):
        basic = request.headers.get("authorization") == "Basic " + base64.b64encode(b"app:client-hush").decode()
        if not (request.form.get("client_secret") == "client-hush" if self.wants_form else basic):
            return Answer({"error": "invalid_client", "got": request.form}, 401)
        self.forms.append(request.form)
        self.uses[token := f"access-hush-{next(self.numbers)}"] = 2
        return {"access_token": token, **self.granted}

    def serve(self, request):
        token = request.headers["authorization"].removeprefix("Bearer ")
        self.uses[token] -= 1
        if self.uses[token] < 0:
            return Answer("expired", 401)
        return {"items": [{"id": n} for n in range(4)][int(request.query["offset"]) :][:1], "as": token}


@pytest.mark.parametrize("wants_form", [False, True])
@pytest.mark.parametrize(("life", "tokens"), [(3600, 3), ("0.000001", 5)])
def test_a_token_that_expires_during_a_fetch_is_renewed(server, poller, wants_form, life, tokens):
    provider = Provider(server, wants_form=wants_form, expires_in=life)
    fetched = poller.fetch(url=provider.url, records="items", paginate="offset", auth=provider.auth | {"scope": "a b"})
    assert [record["id"] for record in records_in(fetched, "items")] == [0, 1, 2, 3]
    assert [(form["grant_type"], form["scope"]) for form in provider.forms] == [("client_credentials", "a b")] * tokens
    assert not any(b"hush" in file.read_bytes() for file in poller.files())


def test_a_refresh_token_that_rotates_is_followed_with_a_warning(server, poller):
    provider = Provider(server, refresh_token="second")
    auth = provider.auth | {"refresh_token": "first"}
    fetched = poller.fetch(url=provider.url, records="items", paginate="offset", auth=auth)
    assert [form["refresh_token"] for form in provider.forms] == ["first", "second", "second"]
    assert "new refresh token" in fetched.warnings[0]


def test_a_refused_login_names_the_cause_and_no_secret(server, poller):
    provider = Provider(server)
    with pytest.raises(SourceError, match=r"/token answered 401.*invalid_client.*Check auth") as caught:
        poller.fetch(url=provider.url, auth=provider.auth | {"client_secret": "wrong-hush"})
    assert "hush" not in str(caught.value)
    with pytest.raises(SourceError, match="401 Unauthorized: never"):
        poller.fetch(url=server.route("/", Answer("never", 401)), auth=provider.auth)


@pytest.mark.parametrize(
    ("keys", "problem"),
    [
        ("auth: {type: bearer}", '"token" is missing'),
        ("auth: {type: basic, user: a, token: b}", "and no token"),
        ("auth: {type: bearer, token: a}, headers: {authorization: b}", "Remove one"),
        ("paginate: {type: offset, in: body}", "set method: POST"),
        ("paginate: {type: offset, total: a, pages: b}", "not both"),
        ("method: DELETE", "not one of the choices"),
    ],
)
def test_settings_that_do_not_fit_are_refused(keys, problem):
    with pytest.raises(ConfigError, match=problem):
        dataset(f"{{url: 'https://example.org', {keys}}}")


def test_the_new_keys_are_stored_only_where_used():
    plain = Definition(datasets={"d": dataset("{url: 'https://example.org', paginate: offset}")})
    assert '"more":null,"total":null},"timeout":"30s","retries":4}' in plain.to_json()
    posted = Definition(datasets={"d": dataset("{url: 'http://a', body: {a: 1}, paginate: {type: offset, in: body}}")})
    assert Definition.from_json(posted.to_json()) == posted


LINKED = """
datasets:
  items:
    source:
      http:
        url: ${API}/items
        params: {api_key: "${API_KEY}"}
        records: items
        paginate: {type: next_link, path: next}
        cursor: {type: start_time, field: at}
    key: id
"""


@pytest.fixture
def linked(site, server, monkeypatch):
    """Pages of one record, whose links spell out the server's address and the key."""
    monkeypatch.setenv("API", server.url)
    monkeypatch.setenv("API_KEY", "k3y/of+ours")
    site.configure(LINKED)

    def page(request):
        assert request.query["api_key"] == "k3y/of+ours"
        number = int(request.query.get("p", 1))
        link = f"{server.url}/items?p={number + 1}&api_key=k3y%2Fof%2Bours" if number < 4 else None
        return {"items": [{"id": number, "at": "2024-01-01T00:00:00Z"}], "next": link}

    return page


def pages_asked(server):
    return [int(request.query.get("p", 1)) for request in server.requests]


def test_a_first_load_goes_on_after_each_quota(site, server, linked):
    server.route("/items", linked, linked, QUOTA, linked, QUOTA, linked)
    for _ in range(2):
        assert "Retry-After" in repr(site.cli("run", status=1))
        assert not any(b"k3y" in file.read_bytes() for file in site.folder.rglob("*") if file.is_file())
    site.cli("run")
    assert pages_asked(server) == [1, 2, 3, 3, 4, 4]
    assert [row[0] for row in site.rows("items")] == ["1", "2", "3", "4"]
    assert not list(site.folder.rglob("staging/*"))


@pytest.mark.parametrize("cause", ["expired", "edited"])
def test_kept_pages_that_lead_nowhere_are_dropped(site, server, linked, cause):
    server.route("/items", linked, QUOTA, *[Answer(status=410)] * (cause == "expired"), linked)
    site.cli("run", status=1)
    if cause == "edited":
        site.configure(LINKED.replace("params: {", "params: {state: open, "))
    site.cli("run")
    assert pages_asked(server)[-4:] == [1, 2, 3, 4]
    assert len(site.rows("items")) == 4


def test_a_first_load_goes_on_after_a_crash(site, server, linked):
    def kill(request):
        run.kill()
        return Answer(hangs=True)

    server.route("/items", linked, linked, kill, linked)
    with site.spawn("run") as run:
        run.communicate()
    site.cli("verify")
    site.cli("run")
    assert pages_asked(server) == [1, 2, 3, 3, 4]
    assert len(site.rows("items")) == 4


def test_a_load_by_offsets_goes_on_without_asking_again_and_a_backfill_finds_what_moved(site, server, linked):
    records = [{"id": n, "at": f"2024-01-0{n}T00:00:00Z"} for n in range(1, 6)]

    def page(request):
        since = [record for record in records if record["at"] >= request.query.get("since", "")]
        return {"items": since[int(request.query["offset"]) :][:2]}

    site.configure(LINKED.replace("{type: next_link, path: next}", "offset").replace("at}", "at, param: since}"))
    server.route("/items", page, QUOTA, page)
    site.cli("run", status=1)
    del records[0]
    assert "tradex backfill items" in " ".join(site.cli("run").err.split())
    assert [request.query["offset"] for request in server.requests].count("0") == 1
    site.cli("backfill", "items")
    assert sorted(row[0] for row in site.rows("items")) == ["1", "2", "3", "4", "5"]
