import socket
import threading
from contextlib import ExitStack, closing

import httpx
import pytest
import structlog
import uvicorn

import warptune
from tests.service.team import Team
from warptune import api
from warptune.service.http import create_app
from warptune.service.lookup.catalog import Catalog
from warptune.service.shipped import shipments
from warptune.service.store.results import Store


@pytest.fixture
def cold():
    """No call has been made in this process."""
    for forget in api.on_tuned:
        forget()


@pytest.fixture
def store(database):
    store = Store(database)
    yield store
    store.database.close()


@pytest.fixture
def serve(database):
    """Starts the API on a thread of this process, with `create_app`'s options, and gives its URL."""

    def start(**options):
        catalog = Catalog(Store(database), shipments(), serving=True)
        server = uvicorn.Server(uvicorn.Config(create_app(catalog, **options), log_config=None, ws="none"))
        listener = socket.create_server(("127.0.0.1", 0))
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        stack.callback(catalog.store.database.close)
        stack.callback(thread.join)
        stack.callback(setattr, server, "should_exit", True)
        return f"http://127.0.0.1:{listener.getsockname()[1]}"

    structlog.configure(logger_factory=structlog.ReturnLoggerFactory())
    with ExitStack() as stack:
        yield start


@pytest.fixture
def url(serve):
    return serve()


@pytest.fixture
def client(url):
    return warptune.Client(url)


@pytest.fixture
def http(url):
    with httpx.Client(base_url=f"{url}/api/v1", timeout=60) as session:
        yield session


@pytest.fixture
def team(database, tmp_path, monkeypatch):
    monkeypatch.setenv("WARPTUNE_LEASE", "5")
    monkeypatch.setenv("GATE", str(tmp_path / "gate"))
    with closing(Team(tmp_path)) as team:
        yield team
