import os
import shutil
from contextlib import closing
from pathlib import Path

import pytest
from threadpoolctl import threadpool_limits

from tests.broker import running_broker, why_unavailable
from tests.live import Live
from tests.replays import Replayer
from tests.servers import Web, postgres_programs, running_postgres

_NOT_QUICK = {"broker", "postgres", "tool", "public_data"}


def pytest_collection_modifyitems(items):
    """`make quick` leaves out what is marked slow, or needs a server, a tool or the public data."""
    for item in items:
        if _NOT_QUICK.intersection(getattr(item, "fixturenames", ())):
            item.add_marker(pytest.mark.slow)


def unavailable(reason):
    """Skip, except in CI, where a skipped test would pass for a working feature."""
    if os.environ.get("CI") == "true":
        pytest.fail(reason)
    pytest.skip(reason)


@pytest.fixture(scope="session", autouse=True)
def _one_thread():
    with threadpool_limits(1):  # as the command does
        yield


@pytest.fixture(scope="session")
def broker():
    if reason := why_unavailable():
        unavailable(reason)
    with running_broker() as running:
        yield running


@pytest.fixture(scope="session")
def server(broker):
    return broker.server or pytest.skip("needs a broker of its own, to restart or log in to")


@pytest.fixture
def live(broker, tmp_path):
    with closing(Live(broker, tmp_path)) as live:
        yield live


@pytest.fixture(scope="session")
def _postgres_server():
    if not postgres_programs():
        unavailable("PostgreSQL's server is not installed")
    with running_postgres() as running:
        yield running


@pytest.fixture
def postgres(_postgres_server):
    """The one server, without the table of alerts."""
    _postgres_server.query("drop table if exists oddwatch_alerts")
    return _postgres_server


@pytest.fixture
def web():
    with closing(Web()) as web:
        yield web


@pytest.fixture(scope="session")
def tool():
    return lambda name: shutil.which(name) or unavailable(f"{name} is not installed")


@pytest.fixture(scope="session")
def public_data():
    folder = Path(os.environ.get("PUBLIC_DATA", "../shared/data"))
    if not folder.is_dir():
        pytest.skip(f"the public data sets are not in {folder}; see docs/benchmarks.md")
    return folder


@pytest.fixture
def replay(tmp_path):
    return Replayer(tmp_path)
