"""schemathesis makes requests from the OpenAPI document, valid and not. None may get a 5xx."""

import json
import os
import subprocess
import sys
from uuid import uuid4

import pytest
from pydantic_core import to_jsonable_python

from tests import planted  # noqa: F401 (registers double)
from tests.service import histories
from tests.service.seeding import CARD, SAXPY, result, timing
from warptune.kernels.core import registry
from warptune.service.descriptions import describe
from warptune.tuner.backends.devices import cpu

pytestmark = pytest.mark.slow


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


ODD = [None, True, -1, 2**62, 1e308, "", "\0", "x" * 300, [], [[1]], {"a": {}}]


def mutations(body):
    """The body with one part replaced, for each part and each odd value."""
    yield from ODD
    if isinstance(body, dict):
        for key, part in body.items():
            yield from (body | {key: changed} for changed in mutations(part))
    elif isinstance(body, list) and body:
        yield from ([changed, *body[1:]] for changed in mutations(body[0]))


@pytest.mark.parametrize("database", ["postgresql"], indirect=True)
def test_nor_does_a_good_request_with_one_odd_part(http, client):
    """Made-up requests seldom name a kernel that exists, so they miss what lies beyond that check."""
    scan = {"kernel": "scan", "problem": {"shape": [64, 64]}, "device": "H100"}
    trial = result(
        {"n": 64}, {"pause_ms": 0, "chunk": 64}, kernel="double", variant="paced", device=cpu().device
    )
    tuning = {"kernel": describe(registry.get("double")), "device": cpu().device, "results": [trial]}
    slower = histories.case(110, "regression", baseline_us=100, notes=("new driver",))
    run = histories.run(0, slower, copy_us=50.0)
    good = {
        "runs": to_jsonable_python(run),
        "baselines": to_jsonable_python(histories.question()),
        "projects": {
            "name": "a",
            "named_by": "suite",
            "address": "b",
            "roots": ["c"],
            "commits": ["c"],
            "claim": True,
        },
        "results": {
            "kernel": "saxpy",
            "device": CARD,
            "results": [timing(128, 2.0, samples_us=[2], reason="")],
        },
        "pins": {"kernel": "saxpy", "problem": {"n": 1000}, "device": "A100", "config": {"block": 128}},
        "best": [{"kernel": "saxpy", "problem": {"n": 64, "tile": [8, 8]}, "device": "A100", "source": "1"}],
        "jobs": scan | {"sweep": {"dim": [0, 1]}, "trials": 5, "seconds": 5},
        "tunings": to_jsonable_python(tuning),
        "kernels": SAXPY,
    }
    client.register(SAXPY)
    for route, body in good.items():
        assert http.post(route, json=body).is_success, route
        for changed in mutations(body):
            for key in (trial.id, run.id):  # or it would be skipped as a repeat
                changed = json.loads(json.dumps(changed).replace(key, uuid4().hex))
            assert http.post(route, json=changed).status_code < 500, (route, changed)
    acknowledging = f"regressions/{next(client.regressions()).id}"
    for changed in mutations({"state": "acknowledged", "note": "why"}):
        assert http.patch(acknowledging, json=changed).status_code < 500, changed
    lists = ("kernels", "devices", "results", "pins", "jobs", "runs", "regressions")
    for route in (*lists, "best?kernel=saxpy&device=A100&n=5"):
        assert http.get(route).status_code < 500, route
