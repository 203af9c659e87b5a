"""What a recording keeps of a launch, and what it makes of that again."""

import json
import runpy
import sys
import tomllib
from dataclasses import replace
from types import SimpleNamespace

import pytest
import torch
import triton
import triton.language as tl
from triton.tools.tensor_descriptor import TensorDescriptor

import warptune
from tests.dropin.subjects import DEVICE, blocks, grid, run, tuned, twofold
from warptune.dropin import journal, lending, recorded
from warptune.dropin.recorded import loading, saving, values
from warptune.kernels.core import registry
from warptune.kernels.core.space import Space
from warptune.tuner.measure.verification import Fixture

SCRIPT = """
import torch, triton, triton.language as tl
SIZES = (16, 32, 64)

def small(configs, args, **_):
    return [config for config in configs if config.kwargs["BLOCK"] != 64]

configs = [triton.Config({"BLOCK": b}, w) for b in SIZES for w in (4,)]

@triton.autotune(configs, ["n"], {"early_config_prune": small}, do_bench=lambda call, quantiles: [1.0])
@triton.jit
def scripted(x_ptr, out_ptr, n, rows, BLOCK: tl.constexpr):
    offs = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out_ptr + offs, later(tl.load(x_ptr + offs, offs < rows)), offs < rows)

@triton.jit
def later(x):
    return 2 * x

def go(device):
    for rows in (20, 90, 30, 20):
        x = torch.rand(rows, device=device)
        scripted[lambda meta: (triton.cdiv(rows, meta["BLOCK"]),)](x, torch.empty_like(x), 7, rows)

RAN = True
"""


@pytest.fixture
def folder(tmp_path, monkeypatch):
    journal.clear()
    monkeypatch.setattr(journal, "on_launch", [saving.Recorder(tmp_path / "saved").observe])
    monkeypatch.setattr(sys, "path", list(sys.path))
    yield tmp_path / "saved"
    sys.modules.pop("train", None)
    for known in (registry._kernels, registry._variants, registry._origins):
        known.pop("scripted", None)


@pytest.fixture
def script(folder, tmp_path):
    (file := tmp_path / "train.py").write_text(SCRIPT + f"go({DEVICE!r})\n")
    with warptune.patch():
        runpy.run_path(str(file), run_name="__main__")
    return file


def legal(folder, **problem):
    registry.load_file(folder / recorded.MODULE)
    kernel = registry.get("scripted")
    return Space(kernel, kernel.parse(problem), "cuda")


def test_a_scripts_largest_launch_is_repeated_without_running_the_script(folder, script):
    (case,) = tomllib.loads((folder / recorded.SUITE).read_text())["case"]
    space = legal(folder, **case["problem"])
    configs, fixture = list(space.ranked("triton")), Fixture(space.kernel, space.problem, DEVICE, 0)
    assert [config.knobs["BLOCK"] for config in configs] == [16, 32]
    assert [fixture.fault(fixture.bind(space.variants["triton"].launch, x.knobs)) for x in configs] == [
        None
    ] * 2
    assert fixture.fault(lambda: None).startswith("90 of 90 elements differ")
    assert not hasattr(sys.modules["train"], "RAN")
    with pytest.raises(ValueError, match=r"0 recorded keys of scripted fit \(n=8\); they are \(n=7 "):
        legal(folder, n=8)


@pytest.mark.parametrize("free", [2**40, 0], ids=["kept", "made again"])
def test_a_config_must_pass_on_every_launch_of_its_key(folder, script, monkeypatch, free):
    assert sorted(launch.args[3] for launch in recorded.read(folder).values()) == [20, 30, 90]
    monkeypatch.setattr(lending, "free_bytes", lambda device: free)
    broken = "), offs < rows - (rows == 30) * (WRONG == 8))"
    text = script.read_text().replace("), offs < rows)\n", broken + "\n").replace("(4,)", "(4, 8)")
    text = text.replace("b}, w)", 'b, "WRONG": w * (b == 32)}, w)')
    script.write_text(text.replace("BLOCK: tl.constexpr", "BLOCK: tl.constexpr, WRONG: tl.constexpr"))
    fixture = Fixture((space := legal(folder)).kernel, space.problem, DEVICE, 0)
    faults = {
        config.knobs["WRONG"]: fixture.fault(fixture.bind(space.variants["triton"].launch, config.knobs))
        for config in space.ranked("triton")
    }
    assert (faults[0], faults[4], faults[8].startswith("1 of 30 elements differ")) == (None, None, True)
    assert fixture.fault(lambda: None).startswith("90 of 90")


def test_an_added_config_is_legal_if_its_grid_is_known(folder, script):
    script.write_text(script.read_text().replace("(4,)", "(4, 8)").replace("(16, 32, 64)", "(16, 128)"))
    found = {(config.knobs["BLOCK"], config.knobs["num_warps"]) for config in legal(folder).ranked("triton")}
    assert found == {(16, 4), (16, 8)}


def test_a_kernel_that_is_gone_costs_a_warning(folder, script):
    script.write_text(script.read_text().replace("scripted", "renamed"))
    with pytest.warns(RuntimeWarning, match="train has no autotuned kernel scripted"):
        registry.load_file(folder / recorded.MODULE)


@pytest.mark.parametrize(
    ("suffix", "text", "complaint"),
    [
        (".json", "{", "Cannot read"),
        (".json", '{"version": 2}', "not of version 1"),
        (".json", '{"version": 1}', "it lacks 'kernel'"),
        (".npz", "cut short", "is damaged"),
    ],
)
def test_a_damaged_recording_is_named(folder, script, suffix, text, complaint):
    next((folder / recorded.LAUNCHES).glob(f"*{suffix}")).write_text(text)
    with pytest.raises(ValueError, match=complaint):
        Fixture((space := legal(folder)).kernel, space.problem, DEVICE, 0)


def test_layouts_aliasing_and_indices_come_back_and_large_data_as_a_sample():
    base, index = torch.randn(400, 512), torch.randperm(100_000)
    descriptor = TensorDescriptor.from_tensor(base, [8, 16])
    scalars = [None, True, 3, -0.5, float("inf"), "a", tl.bfloat16, tl.constexpr(4), twofold]
    given = [base[1:, ::2].T, (base, index[5:]), descriptor, triton.reinterpret(base, tl.int32), *scalars]
    encoder = values.Encoder()
    encoded = json.loads(json.dumps(encoder.encode(given, True)))
    decoder = values.Decoder(encoder.storages, "cpu")
    decoder.fill(encoder.pieces, {name: x.numpy() for name, x in encoder.contents.items()})
    view, (whole, indices), described, reinterpreted, *rest = decoder.decode(encoded)
    assert (view.shape, view.stride(), view.data_ptr() - whole.data_ptr()) == ((256, 399), (2, 512), 2048)
    assert torch.equal(indices, index[5:])
    assert torch.equal(whole, base[:128].repeat(4, 1)[:400])
    assert (described.block_shape, described.base.data_ptr()) == ([8, 16], whole.data_ptr())
    assert (reinterpreted.dtype, rest) == (tl.int32, scalars)


KERNEL = tuned(blocks(32, 64), name="recorded_twofold")


def test_a_warm_up_on_zeros_is_replaced(folder):
    x = torch.zeros(64, device=DEVICE)
    for data in (x, x + 1):
        KERNEL[grid](data, x.clone(), 64)
    assert [len(launch.pieces) for launch in recorded.read(folder).values()] == [1]


UNKEYED = tuned(blocks(32, 64), key=[], name="recorded_unkeyed")


def test_launches_differ_by_layout_scalars_and_indices_but_not_by_floats(folder):
    x, out = torch.rand(2, 64, device=DEVICE)
    for data, n in [(x, 64), (x + 1, 64), (x + 2, 64), (x + 1, 60)]:
        UNKEYED[grid](data, out, n)
    for step in (1, 2, 1):
        UNKEYED[grid](index := step * torch.arange(64, device=DEVICE), 0 * index, 64)
    assert (
        sorted(x.problem["dtype"] for x in recorded.read(folder).values()) == ["float32"] * 3 + ["int64"] * 2
    )
    assert len(tomllib.loads((folder / recorded.SUITE).read_text())["case"]) == 2


@pytest.mark.parametrize(("limit", "kept"), [("MAX_LAUNCHES", [100]), ("MAX_OF_KEY", [40, 100])])
def test_at_a_limit_each_key_keeps_its_largest_launches(folder, monkeypatch, limit, kept):
    monkeypatch.setattr(saving, limit, 2)
    for n in (20, 40, 10, 100):
        run(UNKEYED, n)
    run(KERNEL, 5)
    assert sorted(launch.args[2] for launch in recorded.read(folder).values()) == [5, *kept]
    assert len(list((folder / recorded.LAUNCHES).glob("*.npz"))) == 1 + len(kept)
    assert any("limit of 2" in note for note in journal.notes)


def test_what_cannot_be_recorded_is_said_and_fails_no_launch(folder, monkeypatch):
    run(tuned(blocks(32, 64)))
    run(KERNEL, 100)
    monkeypatch.setattr(saving, "MAX_MIB", 0.004)
    run(KERNEL, 1000)
    x = torch.rand(8, device=DEVICE)
    KERNEL[grid](x, x, 8, FAULT=type("Odd", (int,), {})(0))
    causes = [
        "no global of a module",
        "are recorded in",
        "over its limit of 0.004 MiB",
        "an argument is a Odd",
    ]
    assert [cause in note for cause, note in zip(causes, journal.notes, strict=True)] == [True] * 4
    assert [launch.problem["n"] for launch in recorded.read(folder).values()] == [100]


@pytest.mark.parametrize(
    "damage",
    [
        {"storages": [1, 1]},
        {"storages": [-1]},
        {"args": [{"dtype": "x"}]},
        {"args": [{"function": "os:getcwd"}]},
    ],
)
def test_a_damaged_launch_is_refused(folder, damage):
    run(KERNEL, 100)
    ((file, launch),) = recorded.read(folder).items()
    with pytest.raises(warptune.WarptuneError, match="is damaged"):
        loading._Replayed(KERNEL, {file: replace(launch, **damage)}).makers(SimpleNamespace())[0]("cpu")
