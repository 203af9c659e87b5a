"""Every route that takes a body is found in the schema, so that a new one is tested too."""

import json
import re
import subprocess
from dataclasses import replace
from pathlib import Path

import httpx
import pytest
from pydantic import ValidationError
from pydantic_core import to_json

from tests.processes import start
from tests.service.seeding import H100, result, serial
from warptune.kernels.core import registry
from warptune.service import limits
from warptune.service.forms import TuningForm, UploadForm
from warptune.service.history.records import BaselineQuestion
from warptune.service.http import bodies
from warptune.service.lookup.catalog import describe
from warptune.service.records import ClientQuestion, Tuning

JSON = {"Content-Type": "application/json"}


def body_routes(schema):
    for path, operations in schema["paths"].items():
        for method, operation in operations.items():
            if "requestBody" in operation:
                shape = operation["requestBody"]["content"]["application/json"]["schema"]
                yield method, re.sub(r"\{\w+\}", "0" * 32, path), shape


def floods(shape, schema, room):
    """For each list and mapping that a shape holds, a body with about `room` bad items in places like it."""
    if "$ref" in shape:
        shape = schema["components"]["schemas"][shape["$ref"].rpartition("/")[2]]
    for option in shape.get("anyOf", []):
        yield from floods(option, schema, room)
    for name, part in shape.get("properties", {}).items():
        yield from ({name: body} for body in floods(part, schema, room))
    if shape.get("type") == "array":
        yield [None] * min(room, limits.ITEMS)
        yield [{}] * min(room, limits.ITEMS)
        yield from ([body] * 50 for body in floods(shape.get("items", {}), schema, room // 50))
    elif shape.get("type") == "object":
        yield {f"k{n}": None for n in range(min(room // 2, limits.ITEMS))}


@pytest.mark.slow
def test_no_body_makes_the_server_take_much_memory():
    reported = json.dumps({"subjects": [{}] * 2_690_000}, separators=(",", ":"))
    words = "serve", "--port", "0", "--no-worker"
    with start(*words, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as server:

        def peak_mib():
            return int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{server.pid}/status").read_text())[1]) / 1024

        try:
            url = re.search(r"http://[^/\s]+", server.stdout.readline())[0]
            schema = httpx.get(f"{url}/openapi.json", timeout=60).json()
            before, routes = peak_mib(), list(body_routes(schema))
            assert {"/api/v1/baselines", "/api/v1/tunings"} <= {path for _, path, _ in routes}
            with httpx.Client(base_url=url, headers=JSON, timeout=60) as http:
                for method, path, shape in routes:
                    for content in [reported, *map(json.dumps, floods(shape, schema, 300_000))]:
                        reply = http.request(method, path, content=content)
                        assert reply.status_code in (413, 422), (path, content[:100], reply.text)
                        assert peak_mib() - before < 150, (path, content[:100])
        finally:
            server.terminate()


@pytest.mark.slow
def test_every_route_has_the_same_limits(url, http):
    faults = {
        "nested too deeply": "[" * 11 + "]" * 11,
        "more than 20,000 items": json.dumps([0] * (limits.ITEMS + 1)),
        "longer than 8,200 characters": json.dumps({"a" * (limits.STRING + 1): 0}),
        "NUL": '{"note": "\\u0000"}',
        "not a finite number": "[1e999]",
        "64 bits": f"[{2**63}]",
        "100,000 lists and objects": "[" * (limits.CONTAINERS + 1),
    }
    for method, path, _ in body_routes(http.get(f"{url}/openapi.json").json()):
        for sentence, content in faults.items():
            reply = http.request(method, url + path, content=content, headers=JSON)
            assert (reply.status_code in (413, 422), sentence in reply.text) == (True, True), path


@pytest.mark.parametrize("shape", [TuningForm, UploadForm, BaselineQuestion])
def test_validation_stops_at_the_first_bad_item(shape):
    items = [{"samples_us": [None] * 100}] * 100
    with pytest.raises(ValidationError) as caught:
        bodies._until_first_fault(shape).validate_python({"results": items, "subjects": items})
    assert caught.value.error_count() < 30


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_only_what_is_outside_text_is_counted(encoding):
    def excess(body):
        return bodies.excess(json.dumps(body, ensure_ascii=False).encode(encoding))

    assert excess(["\\", '"', "[{," * limits.VALUES]) is None
    assert excess(["\\", '"', "\u2022", *[0] * limits.VALUES]) == "1,100,000 values"


@pytest.mark.slow
def test_a_large_tuning_and_a_large_description_pass(http):
    samples, scan = tuple(10 + n / 7 for n in range(100)), describe(registry.get("scan"))
    results = [result({"shape": (64, 4096), "dim": 1}, serial(1024), samples_us=samples) for _ in range(500)]
    assert http.post("tunings", content=to_json(Tuning(scan, H100, results)), headers=JSON).status_code == 200
    knobs = {f"k{n}": list(range(200)) for n in range(limits.KNOBS)}
    variants = [replace(scan.variants[0], name=f"v{n}", knobs=knobs) for n in range(limits.VARIANTS)]
    wide = replace(scan, name="wide", variants=variants)
    question = to_json(ClientQuestion("wide", results[0].problem, description=wide, model=H100))
    for route in ("rankings", "trials", "faults"):
        assert http.post(route, content=question, headers=JSON).status_code == 200
