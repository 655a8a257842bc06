import shutil

import pytest

from tests.operations import shop
from tests.support.sites import Site


@pytest.fixture(scope="session")
def _history(tmp_path_factory):
    site = Site(tmp_path_factory.mktemp("history"))
    project, _ = shop.with_history(site)
    project._workspace.backend.ledger.close()
    return site.folder, shop.answers(site)


@pytest.fixture
def old_shop(site, _history):
    """A copy of the shop with its history, and in `expected` the answers that it gives."""
    folder, site.expected = _history
    shutil.copytree(folder, site.folder, dirs_exist_ok=True)
    return site
