import logging
import os
import socket
import threading
import traceback
from base64 import b64encode
from contextlib import closing
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
import sqlalchemy as sa
from typer.testing import CliRunner

import warptune
from tests.conftest import both_databases
from tests.service.exchanging import run
from warptune.cli import app
from warptune.service.store import addresses
from warptune.service.store.database import Database
from warptune.settings import settings

PASSWORDS = [f"hush{marks}quiet" for marks in ("", *"@/:#?%& ", "@a:1/b?c=d&e=f#")]


@pytest.fixture
def closed():
    """A port of ours on which nothing listens."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{held.getsockname()[1]}"


def told(call):
    with pytest.raises(warptune.WarptuneError) as caught:
        call()
    return "".join(traceback.format_exception(caught.value))


def is_secret(text):
    return "hush" not in text and "quiet" not in text


@pytest.mark.parametrize("password", PASSWORDS)
@pytest.mark.parametrize(
    "form",
    [
        "postgresql://me:{password}@{host}/team",
        "postgres://me:{password}@{host}/team?application_name=a@b",
        "postgresql://me@{host}/team?password={password}",
        "postgresql://{host}/team?user=me&password={password}&sslmode=prefer",
    ],
)
def test_a_password_is_sent_whole_and_never_shown(closed, monkeypatch, form, password):
    text = form.format(password=password, host=closed)
    url = addresses.parse(text)
    assert (url.password, f"{url.host}:{url.port}", url.database) == (password, closed, "team")
    monkeypatch.setenv("WARPTUNE_DB", text)
    error = told(lambda: Database(text))
    assert closed in error
    assert is_secret(error + repr(settings()))


@pytest.mark.parametrize(
    "form",
    [
        "postgresql://me@{host}/team?sslpassword=hush&quiet=1",
        "postgresql://me@{host}/team?PASSWORD=hush&quiet=1",
        "postgresql://me@{host}/team?unknown=1&password=hush&quiet=1",
        "postgresql://me:hush/team",
        "postgresql:/me:hush@{host}/team",
        "me:hush@{host}/team",
        "host=127.0.0.1 password=hush",
        "mysql://me:hush@quiet@{host}/team",
        "sqlite://me:hush@quiet@{host}/team",
        "{host}",
    ],
)
def test_a_mistyped_url_shows_no_password_and_makes_no_file(closed, tmp_path, monkeypatch, form):
    monkeypatch.chdir(tmp_path)
    text = form.format(host=closed)
    assert is_secret(told(lambda: Database(text)))
    assert list(tmp_path.iterdir()) == []


@pytest.mark.slow
def test_upgrade_shows_no_password(postgres, monkeypatch):
    url = postgres.new_database()
    monkeypatch.setenv("WARPTUNE_DB", f"{url}?password=hush@quiet&sslpassword=hush")
    said = CliRunner().invoke(app, ["db", "upgrade"], catch_exceptions=False).stdout
    assert ("is now at" in said, is_secret(said)) == (True, True)


@pytest.mark.parametrize("name", ["team.db", "new/50% #1?.db", "./12:00/me@work.db"])
def test_a_bare_path_names_a_sqlite_file(tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("WARPTUNE_DB", name)
    run("db", "upgrade")
    assert run("db", "copy", "~/copy.db") == run("db", "backup", "backup.db")
    assert all((tmp_path / file).is_file() for file in (name, "copy.db", "backup.db"))


@pytest.mark.parametrize("password", PASSWORDS)
@pytest.mark.parametrize("scheme", ["http://", ""])
def test_a_servers_credentials_are_sent_and_never_shown(closed, caplog, scheme, password):
    sent = []

    class Refusing(BaseHTTPRequestHandler):
        def do_GET(self):
            sent.append((self.path, self.headers["Authorization"]))
            self.send_error(502)

    caplog.set_level(logging.DEBUG)
    with HTTPServer(("127.0.0.1", 0), Refusing) as server:
        threading.Thread(target=server.handle_request, daemon=True).start()
        for host in (f"127.0.0.1:{server.server_port}", closed):
            error = told(warptune.Client(f"{scheme}me:{password}@{host}/team/", retries=0).kernels)
            assert f"http://{host}/team failed" in error
            assert is_secret(error + caplog.text)
    assert sent == [("/team/api/v1/kernels", f"Basic {b64encode(f'me:{password}'.encode()).decode()}")]


@pytest.mark.parametrize("form", ["http://{}?token=hush", "ftp://me:hush@{}", "htp://me:hush@{}"])
def test_a_bad_server_url_is_refused_unseen(closed, form):
    text = form.format(closed)
    assert is_secret(told(lambda: warptune.Client(text)))


@pytest.mark.slow
def test_a_server_is_named_by_host_and_port(url):
    assert "scan" in [kernel.name for kernel in warptune.Client(url.removeprefix("http://")).kernels()]


@both_databases
def test_a_fork_has_connections_of_its_own(database):
    def connection():
        with opened.reading() as reading:
            assert reading.scalar(sa.select(1)) == 1
            return reading.connection.dbapi_connection

    with closing(Database(database)) as opened:
        before = connection()
        if not (child := os.fork()):
            try:
                os._exit(connection() is before)
            finally:
                os._exit(2)
        assert os.waitpid(child, 0)[1] == 0
        assert connection()
