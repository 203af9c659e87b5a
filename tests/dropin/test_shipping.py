"""Winners that were tuned elsewhere: in a file, imported, under another driver, or as a Python module."""

import ast
import runpy
from dataclasses import replace

import pytest
import torch
import triton
import triton.language as tl

import warptune
from tests.dropin.subjects import DEVICE, blocks, grid, near_64, run, tuned, twofold
from tests.dropin.test_storing import stored, timed
from tests.service import exchanging
from warptune import api
from warptune.dropin import selection
from warptune.dropin.patching import qualified_name
from warptune.kernels.core.fields import LOOKUP_NAMES

CONFIGS = blocks(16, 32, 64, 128)


@pytest.fixture
def move(card, tmp_path, monkeypatch):
    """Takes the winners to another machine, by a route."""

    def move(route):
        if route != "same database":
            exchanging.run("export", file := tmp_path / "winners.json", "--winners")
            monkeypatch.setenv("WARPTUNE_DB", f"sqlite:///{tmp_path / 'other.db'}")
            exchanging.run("import", file) if route == "import" else monkeypatch.setenv(
                "WARPTUNE_CONFIGS", str(file)
            )

    return move


def upgrade(monkeypatch, **parts):
    local = replace(selection.measuring_device(), **parts)
    monkeypatch.setattr(selection, "measuring_device", lambda: local)


def launches(**options):
    kernel = tuned(CONFIGS, **options)
    run(kernel)
    return [launch["BLOCK"] for launch in kernel.fn.launched], kernel.origin, kernel.checked_against


routes = pytest.mark.parametrize("route", ["same database", "import", "file"])


@routes
@pytest.mark.parametrize("trials", [60, 3])
def test_a_winner_serves_by_every_route(move, route, trials):
    block, _ = timed(CONFIGS, trials=trials)
    move(route)
    assert launches(trials=trials) == ([block], "stored", "configs")


def test_a_config_that_is_added_after_an_import_is_timed_alone(move):
    timed(CONFIGS)
    move("import")
    assert timed(CONFIGS + blocks(256)) == (64, [256])


@routes
@pytest.mark.parametrize("reference", [None, lambda args: {"out_ptr": 2 * args["x_ptr"]}])
def test_a_new_driver_costs_one_check(move, route, reference, monkeypatch):
    timed(CONFIGS, reference=reference)
    move(route)
    upgrade(monkeypatch, driver="999.1")
    checked, against = ([64], "reference") if reference else ([64, 16], "configs")
    assert launches(reference=reference, on_miss="error") == ([*checked, 64], "stored", against)
    assert launches(reference=reference) == ([64], "stored", against)


@routes
def test_a_winner_that_a_new_driver_breaks_is_not_launched(move, route, monkeypatch):
    timed(CONFIGS)
    move(route)
    upgrade(monkeypatch, driver="999.1")
    kernel = tuned(CONFIGS)
    real = kernel.fn.run
    kernel.fn.run = lambda *args, **kwargs: real(*args, **kwargs, FAULT=int(kwargs["BLOCK"] == 64))
    with pytest.warns(RuntimeWarning, match="cannot win"):
        assert (run(kernel), kernel.origin) == (32, "tuned")


@routes
def test_a_new_compiler_is_a_new_search(move, route, monkeypatch):
    timed(CONFIGS)
    move(route)
    upgrade(monkeypatch, driver="999.1", compiler="triton 9")
    assert len(timed(CONFIGS)[1]) == 4


def test_a_new_driver_does_not_hide_an_added_config(card, monkeypatch):
    timed(blocks(16, 32))
    upgrade(monkeypatch, driver="999.1")
    assert timed(blocks(16, 32, 64))[0] == 64


def test_a_file_lends_its_winners_and_keeps_its_pins(move):
    timed(CONFIGS)
    timed(CONFIGS, 4000)
    slower = next(x for x in stored() if (x.problem["n"], x.config["BLOCK"]) == (4000, 128))
    api.pin("twofold", slower.problem, slower.fingerprint.device, config=slower.config)
    move("file")
    assert [timed(CONFIGS, n, on_miss="nearest") for n in (210, 4000)] == [(64, []), (128, [])]


@pytest.fixture
def module(card, tmp_path):
    def export():
        exchanging.run("export", file := tmp_path / "winners.py", "--format", "python")
        imports = [
            x for x in ast.walk(ast.parse(file.read_text())) if isinstance(x, ast.Import | ast.ImportFrom)
        ]
        assert "warptune" not in "".join(map(ast.unparse, imports))
        scope = runpy.run_path(str(file))["lookup"].__globals__
        scope["gpu_model"] = lambda: selection.measuring_device().device.name
        return scope

    return export


@pytest.mark.parametrize("patched", [False, True])
def test_the_python_module_launches_winners_and_times_only_those_at_other_keys(module, patched):
    with warptune.patch(skip=not patched):
        for n, best in [(200, 64), (900, 16)]:
            timed(
                CONFIGS,
                n,
                cost=lambda c, best=best: 1 + abs(c["BLOCK"] - best),
                autotune=patched and triton.autotune,
            )
    scope = module()
    ours = {"autotune": scope["autotune"]}
    assert [timed(CONFIGS, n, **ours) for n in (200, 900, 300)] == [(64, []), (16, []), (64, [16, 64])]
    assert timed(blocks(32, 128), **ours) == (32, [32, 128])
    too_large = lambda config: float("inf") if config["BLOCK"] in (16, 64) else near_64(config)  # noqa: E731
    assert timed(CONFIGS, 300, cost=too_large, **ours) == (32, [16, 64, 32, 128])
    (name,) = scope["WINNERS"]
    found = [scope["lookup"](name, n=n, dtype=torch.float32).kwargs["BLOCK"] for n in (200, 250, 5000)]
    assert found == [64, 64, 16]
    assert (scope["lookup"](name, dtype="int8"), scope["lookup"](name, "Other GPU", n=200)) == (None, None)
    scope["gpu_model"] = lambda: "Other GPU"
    assert timed(CONFIGS, **ours) == (64, [16, 32, 64, 128])


@triton.jit
def _keyed(x_ptr, outs, n, device, SCALE: tl.constexpr, BLOCK: tl.constexpr):
    twofold(x_ptr, outs[0], n, BLOCK)


def test_the_python_module_spells_keys_and_names_as_the_store_does(module):
    def launch(kernel, device, scale, dtype):
        x = torch.rand(8, device=DEVICE)
        kernel[grid](x, (torch.zeros_like(x), x.to(dtype)), 8, device, SCALE=scale)
        return kernel.fn.timed

    key, calls = ["n", "device", "SCALE"], [(3, x, torch.int32) for x in (0.5, True, 1, 0, None, "a", (1, 2))]
    calls += [(0, tl.float16, torch.float64)]
    for call in calls:
        launch(tuned(blocks(32, 64), _keyed, key=key), *call)
    scope = module()
    ours = [
        launch(tuned(blocks(32, 64), _keyed, key=key, autotune=scope["autotune"]), *call) for call in calls
    ]
    assert ours == [[]] * len(calls)
    assert launch(
        tuned(blocks(32, 64), _keyed, key=key, autotune=scope["autotune"]), 3, 0.5, torch.int64
    ) == [64]
    assert set(scope["_RESERVED"]) == {*LOOKUP_NAMES, "dtype", "signature"}
    for length in (5, 50, 90):
        function = type("f" * length, (), {"__module__": "_library.ops.chunk"})
        assert scope["_qualified"](function) == qualified_name(function)
