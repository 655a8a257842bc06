import pytest

from tests.release import history
from tests.support.api_server import ApiServer


@pytest.fixture
def server(monkeypatch):
    """The API and the feed, as they answered on the last recorded day."""
    with ApiServer() as server:
        monkeypatch.setenv("BAKERY_API", server.url)
        history.serve(server, history.RECORDED_DAYS[-1])
        yield server
