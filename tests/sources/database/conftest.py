import pytest

from tests.support.databases import new_shop


@pytest.fixture(params=["sqlite", "postgres", "mariadb"])
def shop(request, servers, tmp_path, monkeypatch):
    """A database that the project reads as ${SHOP}."""
    with new_shop(request.param, servers, tmp_path) as shop:
        monkeypatch.setenv("SHOP", shop.url)
        yield shop
