"""`include`, .sql files and `vars`."""

import duckdb
import httpx
import pytest

from tests.support.browsing import serving
from tests.support.sites import FakeClock
from tradex.beat.rounds import Beat
from tradex.config.loader import Loader
from tradex.jobs.local import LocalRunner

PROJECT = """
include: [models/**/*, marts/*.yaml]
vars: {rate: 0.5, strict: false, ways: [card, cash]}
datasets:
  raw_tickets: {source: {files: tickets.csv}}
"""
TICKETS = "id,way,cents\n1,card,1000\n2,cash,300\n3,card,-50\n"
STAGING = """
{{ config(materialized="view", tags=["a"]) }}
with source as (
    {#- as it was exported #}
    select * from {{ source('till', 'raw_tickets') }}
)
select id, way, cents / 100 as amount from source
{% if var('strict') %} where cents > 0 {% endif %}
{% if is_incremental() %} where id > (select max(id) from {{ this }}) {% endif %}
; -- done
"""
TAKINGS = """
{%- set ways = var('ways') -%}
{%- do ways.append('gift') -%}
with stg_tickets as (select * from {{ ref('stg_tickets') }} where way = 'card'),
everything as (select * from {{ ref("stg_tickets") }})
select
  {% for way in ways -%}
  sum(case when way = '{{ way }}' then amount * {{ var('rate') }} else 0 end) as {{ way }},
  {% endfor -%}
  (select count(*) from stg_tickets) as cards
from everything
-- the last word"""


@pytest.fixture
def till(site):
    site.configure(PROJECT)
    site.put("tickets.csv", TICKETS)
    site.put("models/staging/stg_tickets.sql", STAGING)
    site.put("models/takings.sql", TAKINGS)
    site.put("models/schema.yml", "version: 2\nmodels:\n  - name: takings\n")
    site.put("models/meanings.yml", "semantic_models:\n  - name: a\n    name: b\n")
    site.put("models/metrics.yml", "metrics:\n  # dbt's are a list\n  - name: a\n")
    site.put("models/overview.md", "{% docs overview %}")
    return site


def test_models_written_for_dbt_give_what_duckdb_gives(till):
    till.cli("run")
    sums = ", ".join(f"coalesce(sum(cents / 200) FILTER (way = '{way}'), 0)" for way in ("card", "cash", "gift"))
    expected = duckdb.sql(f"SELECT {sums}, count(*) FILTER (way = 'card') FROM '{till.folder}/tickets.csv'")
    assert list(till.project().read("takings").itertuples(index=False)) == expected.fetchall()
    till.configure(PROJECT.replace("false", "True"))
    till.cli("run")
    assert till.rows("takings") == [("5", "1.5", "0", "1")]


@pytest.mark.parametrize(
    ("value", "template", "answer"),
    [
        ("1.0e-05", "(v * 2e5) | round | int", "2"),
        ("{2024: 5, 2025: 7}", "v.get(2024, 0) + v[2025] + v['2025'] + (2024 in v) + v.get(2026, 0)", "20"),
        ("12e4", "v", "12e4"),
        ("NO", "v or 'all'", "NO"),
        ("no", "v ~ (v == 'no') ~ (v | upper)", "noTrueNO"),
        ("'5'", "v | int * 2 ~ '0' * 2", "1000"),
        ("no", "1 if v else 0", None),
        ("[{a: 'false'}]", "not v[0].a", None),
        ("1_000", "v * 2", None),
        ("'5'", "2 * v", None),
    ],
)
def test_a_variable_is_what_it_looks_like_or_is_refused(site, value, template, answer):
    query = f"SELECT '{{% set v = var('v') %}}{{{{ {template} }}}}'"
    site.configure(f'vars: {{v: {value}}}\nreports: {{r: {{sql: "{query}"}}}}')
    if answer:
        assert Loader(site.folder).load().reports["r"].sql == f"SELECT '{answer}'"
    else:
        assert "is a text" in site.cli("run", status=None).err


def test_init_takes_a_dbt_project_as_it_is(site):
    site.put("dbt_project.yml", "name: shop\nmodel-paths: [sql]\nvars: {rate: 9, shop: {rate: 0.5}}\n")
    site.put("seeds/till/Tickets_2024.csv", TICKETS)
    site.put("exports/ways.csv", "way,fee\ncard,2\ncash,0\n")
    site.put("sql/staging/ways.sql", "select * from {{ source('bank', 'ways') }}")
    site.put("sql/staging/ways_v1.sql", "select way, fee + 100 as fee from {{ ref('ways', v=2) }}")
    site.put(
        "sql/fees.sql",
        "select sum((fee - 100) * {{ var('rate') }}) from {{ ref('Tickets_2024') }} "
        "join {{ ref('shop', 'ways', version=1) }} using (way)",
    )
    assert '"bank_ways"' in site.cli("init").err
    (site.folder / "tradex.yaml").unlink()
    site.cli("init", "exports", "seeds")
    site.cli("run")
    assert site.rows("fees") == [("2.000",)]
    site.put("seeds/till/Tickets_2024.csv", TICKETS.replace("3,card", "3,cash"))
    site.cli("run")
    assert site.rows("fees") == [("1.000",)]


@pytest.mark.parametrize("dates", [["2025-01-05"] * 2 + ["2025-01-06"] * 2, list("wxyz")], ids=["events", "lookup"])
def test_a_dbt_source_of_one_file_holds_what_the_file_holds(site, dates):
    lines = [f"{number},{day},open,{number}.5\n" for number, day in enumerate(dates, 1)]
    site.put("dbt_project.yml", "name: shop\n")
    site.put("models/total.sql", "select count(*), sum(amount) from {{ source('till', 'orders') }}")
    site.put("raw/orders.csv", "order_id,placed,state,amount\n" + "".join(lines))
    site.cli("init", "raw")
    site.cli("run")
    site.put("raw/orders.csv", "order_id,placed,state,amount\n" + "".join(lines[1:]).replace("2.5", "3.5"))
    site.cli("run")
    assert [(count, float(total)) for count, total in site.rows("total")] == [("3", 11.5)]


def test_a_dbt_source_that_is_a_log_keeps_its_rotated_rows(site):
    site.put("dbt_project.yml", "name: shop\n")
    site.put("models/total.sql", "select count(*) from {{ source('app', 'events') }}")
    for day in (1, 2):
        records = (f'{{"at": "2025-01-0{day}T10:{n * n:02}:00Z", "kind": "k{n % 2}"}}\n' for n in range(4))
        site.put("raw/events.jsonl", "".join(records))
        if day == 1:
            site.cli("init", "raw")
        site.cli("run")
    assert site.rows("total") == [("8",)]


def test_a_result_keeps_its_history_when_it_moves_between_files(site):
    query = "SELECT count(*) AS n FROM raw_tickets"
    site.put("tickets.csv", TICKETS)
    site.put("models/README", "")
    site.configure(f'{PROJECT}reports: {{n: {{sql: "{query}"}}}}')
    site.cli("run")
    versions = site.cli("versions", "n", "--format", "json").json()
    runs = site.ledger("SELECT count(*) FROM runs")
    site.configure(PROJECT)
    site.put("marts/more.yaml", f'reports: {{n: {{sql: "{query}"}}}}')
    site.cli("run")
    site.put("marts/more.yaml", "reports: {n: {description: Tickets}}")
    site.put("models/n.sql", f"{query}\r\n".encode())
    site.cli("run")
    assert site.ledger("SELECT count(*) FROM runs") == runs
    assert site.cli("versions", "n", "--format", "json").json() == versions


def test_a_loader_notices_each_edit_and_only_edits(till):
    loader = Loader(till.folder)
    seen = loader.load()
    assert loader.load() is seen
    for path, text in [
        ("models/new.sql", "SELECT 1"),
        ("models/new.sql", "SELECT 2"),
        ("marts/a.yaml", 'reports: {p: {python: "p.py:f"}}'),
        ("p.py", "import helper"),
        ("helper.py", "A = 1"),
    ]:
        if path == "marts/a.yaml":
            till.put("p.py", "")
        till.put(path, text)
        assert seen != (seen := loader.load())
    (till.folder / "models/new.sql").unlink()
    assert "new" not in loader.load().reports


def test_beat_and_the_page_follow_an_edit_to_a_sql_file(site):
    site.configure("include: [models]\ndatasets: {raw_tickets: {source: {files: tickets.csv}, schedule: 1h}}")
    site.put("tickets.csv", TICKETS)
    site.put("models/n.sql", "SELECT count(*) FROM raw_tickets")
    project = site.project(clock=(clock := FakeClock()))
    beat = Beat(project._workspace.backend, site.folder, runner := LocalRunner(project._workspace.backend))
    with serving(project) as page:
        for query, answer in (("count(*)", "3"), ("max(cents)", "1000")):
            site.put("models/n.sql", f"SELECT {query} FROM raw_tickets")
            clock.advance(hours=1)
            beat.round()
            runner.finish(120)
            assert site.rows("n") == [(answer,)] and query in httpx.get(f"{page}/reports/n", timeout=60).text


def test_a_default_does_not_hide_a_variable_that_stands_under_a_project_s_name(site):
    site.put("models/rate.sql", "select {{ var('vat', 5) }} as vat")
    site.configure("include: [models/*.sql]\nvars: {shop: {vat: 7}}")
    assert 'rate.sql, line 1: "vat" is under vars.shop' in site.cli("run", status=2).err
    site.configure("include: [models/*.sql]\nvars: {vat: 7, shop: {vat: 9}}")
    site.cli("run")
    assert site.rows("rate") == [("7",)]


LOOP = "{% for n in range(9) %}\n-- {{ n }}\n{% endfor %}\n"


@pytest.mark.parametrize(
    ("path", "text", "words"),
    [
        ("models/a.sql", "select 1\nfrom {{ ref('takngs') }}", 'a.sql, line 2: There is no dataset, report or metric'),
        ("models/a.sql", "select\n\n{{ var('rat') }}", 'models/a.sql, line 3: There is no variable "rat".'),
        ("models/a.sql", "select\n{% if %}", "models/a.sql, line 2: this is not a valid template"),
        ("models/a.sql", "select\n{{ dbt_utils.star() }}", "models/a.sql, line 2: 'dbt_utils' is undefined"),
        ("models/a.sql", "{{ ref.__globals__.x }}", "models/a.sql, line 1: access to attribute '__globals__'"),
        ("models/a.sql", "{% for a in range(9999) %}{% for b in range(9999) %}{% endfor %}{% endfor %}", "steps"),
        ("models/a.sql", "{{ 'a' * 10 ** 12 }}", "too large a value"),
        ("models/a.sql", "{# nothing #}", "models/a.sql, line 1: there is no query here"),
        ("models/a.sql", f"{LOOP}select id,\n  cnets\nfrom raw_tickets", "models/a.sql, line 5: Binder Error"),
        ("models/a.sql", f"{LOOP}select id\nfrom from raw_tickets", "models/a.sql, line 5: Parser Error"),
        ("models/a.sql", "from {{ source('web', 'raw_tickets') }}", "would both read the dataset raw_tickets"),
        ("models/a.sql", "from {{ ref('takings', v=1) }}, {{ ref('takings', v=2) }}", "would both read takings"),
        ("models/a.sql", "from {{ ref('takings', at=1) }}", "line 1: this call got an unexpected keyword argument"),
        ("models/b/takings.sql", "select 1", 'the report "takings" is defined already (models/b/takings.sql)'),
        ("models/raw_tickets.sql", "select 1", "models/raw_tickets.sql, reports.raw_tickets: This name is taken"),
        ("marts/a.yaml", "reports:\n  a:\n    form: x", 'marts/a.yaml, line 3, reports.a.form: "form" is not a key'),
        ("marts/a.yaml", "# Mine\nfilters: {a: x >}", "marts/a.yaml, line 2, filters.a"),
        ("marts/a.yaml", "reports:\n\ta: 1", "marts/a.yaml, line 2: this is not valid YAML"),
        ("marts/a.yaml", "timezone: UTC", 'marts/a.yaml, line 1: "timezone" cannot stand here'),
        ("marts/a.yaml", "datasets: {raw_tickets: }", "This name is taken (tradex.yaml, line 4)"),
        ("tradex.yaml", "include: [modles/*.sql]", "tradex.yaml, line 1, include: There is no modles."),
    ],
)  # fmt: skip
def test_an_error_gives_the_file_and_the_line(till, path, text, words):
    till.put(path, text)
    answer = till.cli("run", status=None)
    assert answer.status and words in answer.err
