"""All that users can have written something against, as sets of one-line facts."""

import inspect
import json
import re
import shlex
from pathlib import Path
from unittest.mock import patch

import httpx
import typer

import tradex
from tests.release import history
from tests.support.cluster import TRADEX, Cluster, free_port
from tradex.cli.app import app
from tradex.models.ledger import Ledger

_ONE_OF_EACH_KIND = ("sales", "prices", "takings", "spread")
_QUESTIONS = (
    *(f"{command} {name}" for command in ("show", "versions", "why", "diff") for name in _ONE_OF_EACH_KIND),
    *("show sales --held", "show sales --quarantined", "sql 'FROM shops'"),
    *("status", "runs", "runs {run}", "runs {job}", "verify", "vacuum --dry-run"),
)
_PAGES = (
    *("datasets/sales", "datasets/prices", "datasets/sales/held", "datasets/sales/quarantined", "reports/takings"),
    *("metrics/spread?as_of=2025-03-02", "series?q=FLOUR", "series/prices?code=FLOUR&as_of=2025-03-02"),
    *("versions/sales", "changes/sales", "changes/spread", "runs", "runs/{run}", "runs/{job}"),
)
_OTHER_ROUTES = ("", "api/status", *(f"download/sales?format={kind}" for kind in ("csv", "json", "parquet", "xlsx")))


def describe(site, server):
    """The facts, by topic. `site` holds the recorded project, which this takes through one more day."""
    site.put("in/stock/early.csv", "day,shop,loaves\n2025-03-02,1,1\n")
    printed = _printed(site, "run --dry-run")
    open_ledger = Ledger.__init__
    # Events are kept only where there is a broker to take them.
    with patch.object(Ledger, "__init__", lambda self, url, **_: open_ledger(self, url, announces=True)):
        job = history.live(site, server, history.NEXT_DAY)
    run = next(run["id"] for run in site.runs() if run["name"] == "takings")
    ids = {"run": run, "job": job.id}
    for question in _QUESTIONS:
        printed |= _printed(site, question, **ids)
    events = site.ledger("SELECT name, payload FROM outbox")
    return {
        "commands": set(_commands("tradex", typer.main.get_command(app))),
        "keys": set(_keys(site.cli("schema").json())),
        "settings": _settings(),
        "printed": printed,
        "routes": set(_routes(site, ids)),
        "events": {fact for name, payload in events for fact in _fields(f"{name} ", json.loads(payload))},
        "ledger": set(_columns(site)),
        "manifests": set(_manifests(site)),
        "python": {*_members("Project", site.project()), *_members("job", job), *tradex.__all__},
    }


def _fields(path, value):
    """Each path in a JSON document, and the type of each value that is not null."""
    yield path.strip()
    if isinstance(value, dict):
        for key, inner in value.items():
            yield from _fields(f"{path}.{key}", inner)
    elif isinstance(value, list):
        for inner in value:
            yield from _fields(f"{path}[]", inner)
    elif value is not None:
        yield f"{path}: {'number' if type(value) in (int, float) else type(value).__name__}"


def _printed(site, question, **ids):
    arguments = shlex.split(question.format(**ids))
    facts = set(_fields(f"{question} ", site.cli(*arguments, "--format", "json").json()))
    header = site.cli(*arguments, "--format", "csv").out.partition("\n")[0]
    return facts | {f"{question} csv column {place}: {name}" for place, name in enumerate(header.split(","), 1)}


def _commands(path, command):
    yield path
    arguments = [parameter for parameter in command.params if parameter.param_type_name == "argument"]
    for parameter in command.params:
        spellings = [f"argument {arguments.index(parameter) + 1}"] if parameter in arguments else parameter.opts
        for name in (f"{path} {spelling}" for spelling in (*spellings, *parameter.secondary_opts)):
            yield f"{name} takes {'no value' if getattr(parameter, 'is_flag', False) else 'a value'}"
            if parameter.multiple or parameter.nargs == -1:
                yield f"{name} takes several"
            if not parameter.required:
                yield f"{name} is optional"
            if parameter.default:
                yield f"{name} defaults to {parameter.default}"
    required = sum(parameter.required for parameter in command.params)
    yield from (f"{path} needs at most {count} parameters" for count in range(required, 3))
    for name, inner in getattr(command, "commands", {}).items():
        yield from _commands(f"{path} {name}", inner)


def _keys(schema):
    """Each key of the project file, with the types and words that it takes."""

    def walk(path, node, within):
        if reference := node.get("$ref"):
            if reference not in within:
                yield from walk(path, schema["definitions"][reference.rpartition("/")[2]], {*within, reference})
            return
        kinds = node.get("type", [])
        yield from (f"{path}: {kind}" for kind in ([kinds] if isinstance(kinds, str) else kinds))
        yield from (f"{path} = {word}" for word in node.get("enum", ()))
        inner = [(f"{path}.{key}", value) for key, value in node.get("properties", {}).items()]
        inner += [(path, choice) for word in ("anyOf", "oneOf", "allOf") for choice in node.get(word, ())]
        inner += [(f"{path}.*", node.get("additionalProperties")), (f"{path}[]", node.get("items"))]
        for inner_path, value in inner:
            if isinstance(value, dict):
                yield inner_path
                yield from walk(inner_path, value, within)

    # One line for each word or type is enough to show that a key is there.
    return (fact.lstrip(".") for fact in walk("", schema, set()) if not fact.endswith((": null", ": boolean")))


def _settings():
    """The environment variables that the source names in quotes."""
    source = "".join(file.read_text() for file in Path(tradex.__file__).parent.rglob("*.py"))
    return set(re.findall(r'"((?:TRADEX|FLOWER)_[A-Z_]+|[A-Z]+_SHARD_ID)"', source))


def _routes(site, ids):
    port, code = free_port(), str(Path(tradex.__file__).parents[1])
    client = httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=120, trust_env=False)
    with Cluster(site.folder.parent / "page", prints_logs=False) as processes, client:
        processes.start(*TRADEX, "-C", site.folder, "serve", "--port", port, PYTHONPATH=code).wait_for(f":{port}/")
        for route in (*_OTHER_ROUTES, *_PAGES, *(f"api/{page}" for page in _PAGES)):
            answer = client.get(f"/{route.format(**ids)}")
            yield f"/{route} answers {answer.status_code} {answer.headers['content-type'].partition(';')[0]}"
            if route.startswith("api/"):
                yield from _fields(f"/{route} ", answer.json())
        yield from _fields("an error ", client.get("/api/datasets/unknown").json())
        for name, kind in re.findall(r"(?m)^# TYPE (\S+) (\S+)", client.get("/metrics").text):
            yield f"/metrics {name}: {kind}"


def _columns(site):
    query = "SELECT t.name, c.name FROM sqlite_master t, pragma_table_info(t.name) c WHERE t.type = 'table'"
    return (f"{table} .{column}" for table, column in site.ledger(query))


def _manifests(site):
    """Of those that the last day wrote: the archive dates its files in 1970."""
    patterns = {
        "bronze": "bronze/*/dataset=sales/*/*",
        "version": "datasets/prices/versions/*",
        "projection": "datasets/prices/projections",
        "report": "reports/takings/current",
        "metric": "metrics/spread/current",
    }
    for kind, pattern in patterns.items():
        for file in site.folder.glob(f".tradex/store/{pattern}/manifest.json"):
            if file.stat().st_mtime:
                yield from _fields(f"{kind} ", json.loads(file.read_text()))


def _members(owner, instance):
    for name in ("__init__", *(name for name in dir(instance) if not name.startswith("_"))):
        yield f"{owner} .{name}"
        if inspect.ismethod(member := getattr(instance, name)):
            yield from _parameters(f"{owner} .{name}", member)


def _parameters(path, method):
    parameters = inspect.signature(method).parameters.values()
    for place, parameter in enumerate(parameters, 1):
        name, default = parameter.name, parameter.default
        if parameter.kind is parameter.VAR_POSITIONAL:
            yield f"{path} takes any number of arguments from place {place}"
        if parameter.kind in (parameter.POSITIONAL_ONLY, parameter.POSITIONAL_OR_KEYWORD):
            yield f"{path} takes {name} in place {place}"
        if parameter.kind in (parameter.KEYWORD_ONLY, parameter.POSITIONAL_OR_KEYWORD):
            yield f"{path} takes {name} by name"
        if default is not parameter.empty:
            yield f"{path} has a default for {name}" + ("" if callable(default) else f" of {default!r}")
    required = [p.name for p in parameters if p.default is p.empty and p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
    yield from (f"{path} needs at most {count} arguments" for count in range(len(required), 3))
