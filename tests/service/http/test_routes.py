"""The real server, in a process of its own that lacks the planted kernels' code."""

from dataclasses import replace

import httpx
import pytest
import torch

import warptune
from tests import planted  # noqa: F401 (registers double)
from tests.processes import serving
from tests.service.seeding import H100, result, serial, store_winner
from warptune.service.store.results import Store
from warptune.tuner.backends import devices

CARD = replace(H100, id="test-card", name="Test Card")
PROBLEM = {"shape": "4096x1000", "op": "prod"}
ASK = {"kernel": "scan", "device": "test-card", **PROBLEM}


@pytest.fixture(scope="module", params=["sqlite", "postgresql"])
def url(request, tmp_path_factory):
    database = f"sqlite:///{tmp_path_factory.mktemp('served') / 'served.db'}"
    if request.param == "postgresql":
        database = request.getfixturevalue("postgres").new_database()
    store = Store(database)
    store_winner(store, PROBLEM, serial(1024), device=CARD)
    failure = {"status": "wrong", "time_us": None, "share_of_roof": None}
    for tile in (256, 512, 2048):
        store.add(result(PROBLEM, serial(tile), device=CARD, **failure if tile == 256 else {}))
    for n, chunk, pause in ((1024, 1024, 0), (65536, 64, 4)):
        store_winner(
            store,
            {"n": n},
            {"chunk": chunk, "pause_ms": pause},
            kernel="double",
            variant="paced",
            device=devices.cpu().device,
        )
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("WARPTUNE_DB", database)
        patch.delenv("WARPTUNE_URL", raising=False)
        with serving() as address:
            yield address


def get(url, route, **parameters):
    return httpx.get(f"{url}/api/v1/{route}", params=parameters, timeout=120)


@pytest.mark.parametrize(
    ("change", "match"),
    [
        ({}, "exact"),
        ({"driver": "999"}, "stale"),
        ({"shape": "8192x1000"}, "nearest"),
        ({"device": "sm_80"}, "other_device"),
        ({"dtype": "int16"}, "heuristic"),
    ],
)
def test_best_gives_all_five_kinds_of_match(url, change, match):
    answer = get(url, "best", **ASK | change).json()
    assert (answer["match"], answer["variant"], answer["checked"]) == (match, "serial", True)
    assert (answer["time_us"] is not None) == (match == "exact")
    if match == "nearest":
        (launch,) = answer["launches"]
        assert (launch["grid"], launch["threads"]) == ([8192], 128)


@pytest.mark.parametrize(
    ("route", "parameters", "status", "words"),
    [
        ("best", ASK | {"kernel": "<b>"}, 404, "no kernel '<b>'; the kernels are"),
        ("best", ASK | {"shap": "4"}, 422, "it takes shape, dtype"),
        ("best", ASK | {"shape": "-4"}, 422, "outside the range"),
        ("best", ASK | {"shape": "9" * 500}, 422, "whole number"),
        ("best", ASK | {"shape": "2^38"}, 422, "GiB"),
        ("best", ASK | {"shape": ["4", "5"]}, 422, "given twice"),
        ("best", ASK | {"device": "e"}, 422, "ambiguous"),
        ("best", {}, 422, "kernel"),
        ("results", {"limit": 100000}, 422, "limit"),
        ("results", {"status": "fine"}, 422, "'ok', 'wrong'"),
        ("results", {"problem": "shape=4"}, 422, "name the kernel"),
        ("results", {"shape": "4"}, 422, "the filters are kernel"),
    ],
)
def test_bad_input_is_a_4xx_with_one_sentence(url, route, parameters, status, words):
    reply = get(url, route, **parameters)
    assert reply.status_code == status
    assert words in reply.json()["detail"]


def test_a_batch_answers_each_question_by_itself(url):
    questions = [
        {"kernel": name, "problem": {"shape": [4096, 1000], "op": "prod"}, "device": "test-card"}
        for name in ("scan", "x")
    ]
    good, bad = httpx.post(f"{url}/api/v1/best", json=questions).json()
    assert (good["match"], "no kernel 'x'" in bad["detail"]) == ("exact", True)
    for extra in ('"varient": "serial"', '"driver": "\\ud800"', '"\\ud800": 1'):
        body = f'[{{"kernel": "scan", "problem": {{"shape": 8}}, "device": "test-card", {extra}}}]'
        assert (
            httpx.post(
                f"{url}/api/v1/best", content=body, headers={"content-type": "application/json"}
            ).status_code
            == 422
        )
    assert httpx.post(f"{url}/api/v1/best", json=questions * 51).status_code == 422


def test_the_client_sends_many_questions_in_batches(url):
    questions = [{"kernel": name, "problem": PROBLEM, "device": CARD.id} for name in ["scan"] * 100 + ["x"]]
    *answers, error = warptune.Client(url).best_many(questions)
    assert ({answer.problem["shape"] for answer in answers}, len(answers)) == ({(4096, 1000)}, 100)
    assert "no kernel 'x'" in str(error)


def test_results_are_paged_and_filtered(url):
    first = get(url, "results", kernel="scan", problem="shape=4096x1000 op=prod offset=0", limit=3).json()
    second = get(
        url,
        "results",
        kernel="scan",
        problem="shape=4096x1000 op=prod offset=0",
        limit=3,
        cursor=first["next_cursor"],
    ).json()
    assert [item["config"]["tile"] for item in first["items"] + second["items"]] == [2048, 512, 256, 1024]
    assert second["next_cursor"] is None
    client = warptune.Client(url)
    assert [found.config["tile"] for found in client.results(status="wrong")] == [256]
    assert [found.samples_us for found in client.results("scan", PROBLEM, winners=True)] == [(9, 10, 11)]


def test_the_server_lists_a_kernel_whose_code_it_lacks(url):
    client = warptune.Client(url)
    (double,) = [kernel for kernel in client.kernels() if kernel.name == "double"]
    assert (double.variants[0].knobs["chunk"], double.variants[0].constraints) == ([64, 1024], ["chunk_fits"])
    assert CARD in client.devices()


def test_the_client_applies_the_constraints_that_the_server_cannot(url, cold, monkeypatch):
    unchecked = warptune.Client(url).best("double", {"n": 512}, device="cpu")
    assert (unchecked.checked, unchecked.config["chunk"]) == (False, 1024)
    monkeypatch.setenv("WARPTUNE_URL", url)
    checked = warptune.best("double", {"n": 512})
    assert (checked.checked, checked.config) == (True, {"chunk": 64, "pause_ms": 4})
    pauses = []
    monkeypatch.setattr("time.sleep", pauses.append)
    assert warptune.launch("double", torch.ones(512)).sum() == 1024
    assert pauses == [0.004, 0.004]  # its check, and the call


def test_health_and_offline_docs(url, http):
    assert httpx.get(f"{url}/healthz").json() == {"status": "ok"}
    assert httpx.head(f"{url}/healthz").status_code == 200
    assert "/api/v1/best" in http.get(f"{url}/openapi.json").json()["paths"]
    page = httpx.get(f"{url}/docs").text
    assert "swagger" in page
    assert "https://" not in page
