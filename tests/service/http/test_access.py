import socket
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx
import pytest
from prometheus_client.parser import text_string_to_metric_families
from typer.testing import CliRunner

import warptune
from tests.conftest import both_databases
from tests.processes import wait_for
from tests.service.seeding import serial, store_winner
from warptune.cli import app
from warptune.service import limits
from warptune.service.store import tables, tokens

BEST = "best?kernel=scan&device=H100&shape=64"
JOB = {"kernel": "scan", "problem": {"shape": 64}, "device": "H100"}


def command(line):
    return CliRunner().invoke(app, line.split(), catch_exceptions=False).stdout.strip()


def bearer(token):
    return {"Authorization": f"Bearer {token}"}


@both_databases
def test_every_route_needs_a_token_of_its_scope_once_one_exists(url, http, store):
    store_winner(store, {"shape": 64}, serial(1024))
    assert http.get(BEST).status_code == 200
    secrets = {scope: command(f"token create {scope}er --scope {scope}") for scope in ("read", "ci", "write")}
    assert http.get(BEST, headers=bearer(secrets["read"])).status_code == 200
    paths = http.get(f"{url}/openapi.json").json()["paths"]
    for path, method in [(key, verb) for key in paths for verb in paths[key] if key != "/healthz"]:
        refusals = [
            status
            if (status := http.request(method, url + path, headers=headers).status_code) in (401, 403)
            else None
            for headers in ({}, bearer("wt_guess"), *map(bearer, secrets.values()))
        ]
        asking = path.removeprefix("/api/v1/") in (
            "best",
            "baselines",
            "projects",
            "answers",
            "rankings",
            "trials",
            "faults",
        )
        reader = None if method == "get" or asking else 403
        builder = None if path in ("/api/v1/runs", "/api/v1/timings") else reader
        assert refusals == [401, 401, reader, builder, None], (method, path)
    assert (http.get(BEST).status_code, http.get(f"{url}/healthz").status_code) == (401, 200)
    assert http.get(f"{url}/static-offline-docs/swagger-ui.css").status_code == 200
    with store.database.reading() as connection:
        stored = str(connection.execute(tables.tokens.select()).all()) + command("token list --json")
    assert not any(secret in stored for secret in secrets.values())

    for scope in secrets:
        command(f"token revoke {scope}er")
    assert http.post("jobs", json=JOB, headers=bearer(secrets["write"])).status_code == 401
    wait_for(lambda: http.get(BEST, headers=bearer(secrets["read"])).status_code == 401)
    assert http.get(BEST).status_code == 401


def test_reading_can_be_public(serve, store):
    tokens.create(store, "admin", "write")
    client = warptune.Client(serve(public_read=True, loopback=False))
    assert client.kernels()
    with pytest.raises(warptune.WarptuneError, match="needs a token"):
        client.submit(**JOB)


def test_a_bad_token_command_or_an_open_address_is_refused(store):
    with pytest.raises(ValueError, match="no token yet"):
        command("serve --host 0.0.0.0 --port 0")
    command("token create ann")
    for line, message in [
        ("token create ann", "exists"),
        ("token create bo --scope admin", "read, ci, write"),
        ("token create a/b", "cannot name"),
        ("token revoke bo", "in force are ann"),
    ]:
        with pytest.raises(warptune.WarptuneError, match=message):
            command(line)


def test_without_tokens_a_page_of_another_site_can_neither_read_nor_write(url, http, client):
    for headers in [
        {"Host": "rebound.example"},
        {"Host": "127.0.0.1.example:8000"},
        {"Origin": "https://site.example"},
        {"Origin": "http://127.0.0.1:1"},
        {"Origin": "null"},
        {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "script"},
    ]:
        assert http.get("kernels", headers=headers).status_code == 403, headers
        assert http.post("jobs", json=JOB, headers=headers).status_code == 403, headers
    assert list(client.jobs()) == []
    for headers in ({"Origin": url}, {"Host": "localhost:9"}, {"Host": "[::1]:8000"}):
        assert http.get("kernels", headers=headers).status_code == 200


def test_a_body_past_the_limit_is_refused_before_it_has_all_arrived(url, http):
    with socket.create_connection(("127.0.0.1", httpx.URL(url).port)) as raw:
        raw.sendall(
            b"POST /api/v1/results HTTP/1.1\r\nHost: localhost\r\nContent-Length: 99999999999\r\n\r\n"
        )
        assert b" 413 " in raw.recv(100)
    unannounced = http.post("results", content=iter([b" " * limits.BODY_BYTES, b" "]))
    assert (unannounced.status_code, "8 MiB" in unannounced.json()["detail"]) == (413, True)
    assert "Content-Type: application/json" in http.post("jobs", data={"a": "b"}).json()["detail"]


def test_metrics_count_requests_by_route_and_jobs_by_state(url, http):
    http.get(f"jobs/{http.post('jobs', json=JOB).json()['id']}")
    for path in ("no-such-route", "static-offline-docs/no-such-file"):
        http.get(f"{url}/{path}")
    samples = {
        (sample.name, *sample.labels.values()): sample.value
        for family in text_string_to_metric_families(http.get(f"{url}/metrics").text)
        for sample in family.samples
    }
    assert samples["warptune_request_seconds_count", "GET", "/api/v1/jobs/{id}", "200"] == 1
    assert samples["warptune_request_seconds_count", "GET", "other", "404"] == 2
    assert (samples["warptune_jobs", "waiting"], samples["warptune_database_up",]) == (1, 1)


@contextmanager
def failing(how):
    """A server that counts its requests, and answers each with 503 or not at all."""
    seen, over = [], threading.Event()

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            seen.append(self.command)
            self.rfile.read(int(self.headers.get("content-length", 0)))
            over.wait() if how == "silence" else self.send_error(503)

        do_POST = do_GET

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,)).start()
        yield f"http://127.0.0.1:{server.server_port}", seen
        over.set()
        server.shutdown()


@pytest.mark.parametrize("how", ["503", "silence"])
def test_the_client_gives_up_in_time_and_repeats_only_what_is_safe(how):
    with failing(how) as (url, seen):
        client = warptune.Client(url, timeout=0.5, retries=1)
        for call in (client.kernels, lambda: client.submit("scan")):
            with pytest.raises(warptune.WarptuneError, match=r"The server at .* failed"):
                call()
    assert seen == ["GET", "GET", "POST"]
