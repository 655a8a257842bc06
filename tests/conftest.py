"""Tests run in the laptop mode unless they ask for a server by one of these fixtures."""

# ruff: noqa: E402

import gc
import os
import sys
from contextlib import ExitStack, nullcontext
from pathlib import Path
from unittest import mock

import pytest
from sqlalchemy import event

from tradex.cli.process import tune_process

# As the command does, and like it before NumPy and Arrow are loaded.
tune_process()
# Python's default: the test processes fill the cores already, and quick switches between threads only add work.
sys.setswitchinterval(0.005)

from tests.support.cluster import running_workers
from tests.support.pinning import on_one_core
from tests.support.servers import SETTINGS, Servers, take_settings
from tests.support.shared_worker import running_shared_worker
from tests.support.sites import Site
from tradex.errors import ConfigError
from tradex.models import ledger
from tradex.models.tables.columns import metadata

_PASSED = pytest.StashKey[bool]()


def pytest_configure(config):
    take_settings(os.environ)
    config.addinivalue_line("markers", "both_runners: `site` and `any_store` also come on Celery")
    config.addinivalue_line("markers", "local_runner(reason): an exception to the file's both_runners")


def pytest_generate_tests(metafunc):
    marked = metafunc.definition.get_closest_marker
    on_workers = ["workers"] if marked("both_runners") and not marked("local_runner") else []
    if "any_store" in metafunc.fixturenames:
        metafunc.parametrize("any_store", ["laptop", "servers", *on_workers], indirect=True)
    elif "site" in metafunc.fixturenames and on_workers:
        metafunc.parametrize("site", ["laptop", *on_workers], indirect=True)


def pytest_collection_finish():
    # The libraries are most of the heap, and each full collection would walk them all again.
    gc.freeze()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    report = yield
    if call.when == "call":
        item.stash[_PASSED] = report.passed
    return report


@pytest.fixture(scope="session", autouse=True)
def _own_core(worker_id):
    is_one_of_several = worker_id != "master" and sys.platform == "linux"
    with on_one_core(int(worker_id.removeprefix("gw"))) if is_one_of_several else nullcontext():
        yield


@pytest.fixture(scope="session", autouse=True)
def _shared_statements():
    """Each test has a ledger of its own, and would spend a tenth of its time compiling the same statements."""
    first_engines, create_engine = {}, ledger.create_engine

    def sharing(url, **options):
        engine = create_engine(url, **options)
        first = first_engines.setdefault(engine.dialect.name, engine)
        engine.dialect, engine._compiled_cache = first.dialect, first._compiled_cache
        return engine

    with mock.patch.object(ledger, "create_engine", sharing):
        yield


@pytest.fixture(scope="session", autouse=True)
def _shared_schema():
    """The same for the statements that make a ledger's tables, which SQLAlchemy never keeps."""
    create_all, statements = metadata.create_all, {}

    def recording(db, **options):
        if known := statements.get(db.dialect.name):
            for statement in known:
                db.exec_driver_sql(statement)
            return
        seen = []

        def note(_db, _cursor, statement, *_):
            seen.append(statement)

        event.listen(db, "before_cursor_execute", note)
        create_all(db, **options)
        statements[db.dialect.name] = tuple(seen)

    with mock.patch.object(metadata, "create_all", recording):
        yield


@pytest.fixture(scope="session")
def servers():
    return Servers.taken()


@pytest.fixture
def database_url(servers):
    with servers.new_database() as url:
        yield url


@pytest.fixture
def s3_url(servers):
    with servers.new_s3_prefix() as url:
        yield url


@pytest.fixture
def broker_url(servers):
    with servers.new_vhost() as url:
        yield url


@pytest.fixture
def redis_url(servers):
    with servers.new_redis_database() as url:
        yield url


@pytest.fixture
def cluster_settings(database_url, s3_url, broker_url, redis_url):
    """The four settings of a private cluster, by variable name."""
    return dict(zip(SETTINGS, (database_url, s3_url, broker_url, redis_url), strict=True))


@pytest.fixture(scope="session")
def samples():
    """Real published files, kept beside the checkout."""
    folder = Path(__file__).resolve().parents[2] / "shared" / "samples"
    if not folder.is_dir():
        pytest.skip("the sample files are not in ../shared/samples")
    return folder


@pytest.fixture(scope="session")
def shared_worker(servers, tmp_path_factory):
    with running_shared_worker(servers, tmp_path_factory.mktemp("worker")) as worker:
        yield worker


def _site(request, tmp_path, monkeypatch, mode):
    with ExitStack() as stack:
        settings = {}
        if mode == "workers":
            settings = stack.enter_context(request.getfixturevalue("shared_worker").lent())
        elif mode == "celery":
            settings = request.getfixturevalue("cluster_settings")
        elif mode == "servers":
            settings = dict(zip(SETTINGS, map(request.getfixturevalue, ("database_url", "s3_url")), strict=False))
        for name, value in settings.items():
            monkeypatch.setenv(name, value)
        if mode == "celery":
            stack.enter_context(running_workers(tmp_path / "workers"))
        site = Site(tmp_path / "project")
        if mode == "workers":
            # Tests that look at the store's files find them in the usual place.
            (site.folder / ".tradex").mkdir()
            (site.folder / ".tradex" / "store").symlink_to(settings["TRADEX_STORE_URL"])
        yield site
        if request.node.stash.get(_PASSED, False) and site.verifies and _loads(site):
            site.cli("verify")


def _loads(site):
    try:
        site.project()
    except ConfigError:
        return False
    return True


@pytest.fixture
def site(request, tmp_path, monkeypatch):
    """A project on SQLite and a folder. Under `both_runners`, also on the shared Celery worker."""
    yield from _site(request, tmp_path, monkeypatch, getattr(request, "param", "laptop"))


@pytest.fixture
def any_store(request, tmp_path, monkeypatch):
    """A project on the local runner: once as on a laptop, once on PostgreSQL and S3. See also `site`."""
    yield from _site(request, tmp_path, monkeypatch, request.param)


@pytest.fixture(params=["laptop", "celery"])
def any_runner(request, tmp_path, monkeypatch):
    """A project once as on a laptop, once on Celery workers with all four servers."""
    yield from _site(request, tmp_path, monkeypatch, request.param)
