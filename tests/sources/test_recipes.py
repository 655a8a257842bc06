from datetime import timedelta

from tests.sources.fetching import NOW, Poller, records_in
from tests.sources.recipes import recipe
from tests.support.api_server import Fred, XRecentSearch
from tradex.config.loader import parse_project
from tradex.readers.formats.feeds import read_feed


def datasets(host, server):
    return parse_project(recipe(host, server), "recipe").datasets


def observations(fetched):
    return [(row["date"], row["realtime_start"], row["value"]) for row in records_in(fetched, "observations")]


def test_the_fred_recipe_fetches_twenty_series_and_a_revision_of_any_age(server, tmp_path, monkeypatch):
    monkeypatch.setenv("FRED_API_KEY", "k" * 32)
    fred = Fred("k" * 32, today="2024-06-15", most_rows=2)
    server.route("/fred/series/observations", fred)
    recipes = datasets("api.stlouisfed.org", server)
    assert len(recipes) == 20
    for number, dataset in enumerate(recipes.values()):
        code, poller = dataset.series["value"].code, Poller(tmp_path)
        fred.publish(code, "2020-02-01", {"1990-01-01": number})
        fred.publish(code, "2024-05-10", {"2024-04-01": "."})
        fred.publish(code, "2024-06-10", {"2024-04-01": 5.5})
        assert observations(poller.fetch(dataset)) == [
            ("1990-01-01", "2024-01-01", str(number)),
            ("2024-04-01", "2024-05-10", "."),
            ("2024-04-01", "2024-06-10", "5.5"),
        ]
        fred.publish(code, "2024-06-14", {"1990-01-01": 99})
        assert ("1990-01-01", "2024-06-14", "99") in observations(poller.fetch(dataset))
        assert poller.position.cursor == "2024-06-14"


def test_the_x_recipe_reads_every_page_catches_a_late_post_and_outlives_a_quiet_week(server, poller, monkeypatch):
    monkeypatch.setenv("X_BEARER_TOKEN", "AAAA%2Ftoken")
    api = XRecentSearch("AAAA%2Ftoken", NOW)
    server.route("/2/tweets/search/recent", api)
    dataset = datasets("api.x.com", server)["posts"]
    posted = [api.post("prices", NOW - timedelta(minutes=minute)) for minute in range(1, 251)]
    assert [post["id"] for post in records_in(poller.fetch(dataset), "data")] == posted
    late = api.post("indexed late", NOW - timedelta(minutes=5))
    assert late in [post["id"] for post in records_in(poller.fetch(dataset), "data")]
    api.now = NOW + timedelta(days=9)
    fetched = poller.fetch(dataset, now=api.now)
    assert (fetched.pages, fetched.position.cursor) == ([], "2024-06-15T11:59:00Z")
    assert "cannot be fetched" in fetched.warnings[0]


def test_the_feed_recipe_fetches_a_published_feed(server, poller, samples):
    server.route("/feeds/press_all.xml", (samples / "feeds/rss_fed.xml").read_bytes())
    [page] = poller.fetch(datasets("www.federalreserve.gov", server)["press"]).pages
    assert page.records == read_feed(page.path, page.name, "UTC").num_rows == 15
