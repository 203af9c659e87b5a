"""schemathesis makes requests from the OpenAPI document, valid and not. None may get a 5xx."""

import os
import subprocess
import sys

import pytest

from tests.service.seeding import CARD, SAXPY, timing


@pytest.mark.parametrize("database", ["postgresql"], indirect=True)
def test_no_request_gets_a_server_error(url, client, tmp_path):
    """On Postgres, which refuses more than SQLite does. FUZZ_EXAMPLES asks for a longer search."""
    client.register(SAXPY)
    client.upload("saxpy", CARD, [timing(128, 2.0)])
    examples = os.environ.get("FUZZ_EXAMPLES")
    command = [sys.executable, "-m", "schemathesis.cli", "run", f"{url}/openapi.json"]
    command += ["--checks", "not_a_server_error", "--max-examples", examples or "10"]
    command += [] if examples else ["--phases", "examples,fuzzing", "--seed", "1"]
    run = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert (run.returncode, "passed" in run.stdout) == (0, True), run.stdout + run.stderr
