"""Every variant on random formulas, shapes and boundaries. `FORMULAS` sets how many."""

import os
import random
from dataclasses import replace

import pytest
import torch
from torch.testing import assert_close

import warptune
from tests.kernels.formula import random_formulas
from tests.kernels.marks import slow_except
from tests.kernels.test_contract import GuardedScratch
from warptune.kernels.core import registry
from warptune.kernels.core.space import Space
from warptune.kernels.formula import operations
from warptune.tuner.measure.verification import Fixture

SEEDS = slow_except([0], range(int(os.environ.get("FORMULAS", 8))))


@pytest.mark.parametrize("seed", SEEDS)
def test_every_variant_matches_the_reference(seed, gpu_device, monkeypatch):
    monkeypatch.setattr(torch, "get_num_threads", lambda: 3)
    stencil, fields = random_formulas.case(seed)
    for backend, device in (("cuda", gpu_device), ("cpu", "cpu")):
        space = Space(stencil.kernel, stencil.kernel.parse(fields), backend)
        fixture = Fixture(space.kernel, space.problem, device, seed)
        for name, variant in space.variants.items():
            for config in random_formulas.configs(space, name, seed, 1):
                run, scratch = fixture.bind(variant.launch, config.knobs), GuardedScratch()
                assert fixture.fault(scratch.around(run)) is None, (fields, config)
                assert all((zone == 0xFF).all() for zone in scratch.zones), (fields, config)
        assert space.order()


@pytest.mark.parametrize("seed", SEEDS)
def test_a_call_gives_what_the_function_gives_on_rolled_tensors(seed):
    draw = random.Random(seed)
    function = random_formulas.formula(seed, rank := draw.randint(1, 3))
    names = draw.choices([name for name in random_formulas.BOUNDARIES if name != "valid"], k=rank)
    u, v = torch.randn(2, 2, *[draw.choice((2, 3, 11)) for _ in range(rank)], dtype=torch.float64)
    expected = random_formulas.by_rolling(lambda *x: function(*x)[:2], (u, v), [0.1], names, 14)
    assert_close(list(warptune.custom_stencil(function)(u, v, 0.1, boundary=names)[:2]), expected)


@pytest.mark.slow
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_fused_steps_give_the_bits_of_single_ones(gpu_device, dtype):
    @warptune.custom_stencil
    def burgers(u, dt: float):
        flux = 0.5 * u * u - 0.1 * (u[0, 1] - u)
        return u - dt * (flux - flux[0, -1]) + dt * (u[1, 0] - u[-1, 0])

    problem = burgers.kernel.parse(
        {"shape": (12, 150), "steps": 5, "boundary": "periodic,zero", "dtype": dtype}
    )
    inputs, results = problem.inputs(gpu_device), []
    shared = {"width": 4, "rows": 1, "lanes": 32, "num_warps": 1}
    for name, knobs in [
        ("direct", {"fuse": 1, "batch": 1}),
        ("march", {"fuse": 4, "batch": 2, "planes": 8, "share": True}),
        ("staged", {"fuse": 2, "stages": 3, "planes": 8, "share": False}),
    ]:
        results.append(problem.output(gpu_device))
        registry.variants(burgers.kernel)[name].launch(problem, *inputs, results[-1], **shared, **knobs)
    assert all(torch.equal(result, results[0]) for result in results)


@pytest.mark.parametrize("stages", [2, 3, 4])
def test_halves_in_unaligned_rows_reach_each_ring_in_time(gpu_device, stages):
    stencil = warptune.custom_stencil(lambda u, v: u[2, 0, 0] - u[-1, 1, 0] + v[1, 0, -1] * u[0, 0, 3])
    problem = stencil.kernel.parse({"shape": (19, 11, 37), "boundary": "zero", "dtype": "float16"})
    knobs = {"fuse": 1, "width": 2, "rows": 1, "lanes": 16, "num_warps": 2, "planes": 8, "share": False}
    fixture, staged = (
        Fixture(stencil.kernel, problem, gpu_device, 0),
        registry.variants(stencil.kernel)["staged"],
    )
    assert fixture.fault(fixture.bind(staged.launch, knobs | {"stages": stages})) is None


def test_a_chaotic_formula_passes_its_check_and_a_missing_step_does_not():
    logistic = warptune.custom_stencil(lambda u: 0.9 * torch.cos(4 * u) + 0.1 * u[1])
    problem = logistic.kernel.parse({"shape": 300, "steps": 60})
    fixture, (variant,) = (
        Fixture(logistic.kernel, problem, "cpu", 0),
        registry.variants(logistic.kernel, "cpu").values(),
    )
    knobs = {"rows": 2, "stage": False, "band": 16, "threads": 1.0, "grain": 256}
    assert fixture.fault(fixture.bind(variant.launch, knobs)) is None
    short = replace(problem, steps=59)
    assert "differ" in fixture.fault(fixture.bind(lambda _, *x, **k: variant.launch(short, *x, **k), knobs))


FUNCTIONS = [
    *[lambda a, b, name=name: getattr(torch, name)(a) for name in operations.UNARY],
    *[lambda a, b, name=name: getattr(torch, name)(a, b) for name in operations.BINARY],
    *[
        lambda a, b, name=name: getattr(a, name)()
        for name in ("sign", "relu", "square", "rsqrt", "reciprocal")
    ],
    *[lambda a, b, name=name: getattr(a, name)() for name in ("isnan", "isinf", "isfinite")],
    *[lambda a, b, n=n: a**n for n in (0, 3, -2, 1.5)],
    lambda a, b: 2**a,
    lambda a, b: torch.fmin(a, b),
    lambda a, b: torch.fmax(a, b),
    lambda a, b: torch.nn.functional.softplus(a),
    lambda a, b: torch.nn.functional.silu(a),
    lambda a, b: (a > b).to(a.dtype) + (a > 0).float(),
    lambda a, b: a % b,
    lambda a, b: ((a > 0) & ~(b >= 1) | (a == b)) ^ (a <= -1),
    lambda a, b: a.clamp(-1, 0.5) + torch.clamp(a, max=b),
    lambda a, b: torch.max(a, b),
    lambda a, b: a.masked_fill(b < 0, -torch.inf).where(a != 1, 3),
]


@pytest.mark.slow
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_each_function_is_torchs_on_special_values_too(device, dtype):
    values = torch.tensor(
        [0.0, 1, -1, 0.3, -0.7, 2.5, -3.5, 9, torch.inf, -torch.inf, torch.nan], dtype=dtype
    )
    a, b = torch.cartesian_prod(values, values).T.contiguous().to(device)
    for first in range(0, len(FUNCTIONS), 16):
        some = FUNCTIONS[first : first + 16]
        results = warptune.custom_stencil(lambda a, b: [f(a, b) for f in some])(a, b)  # noqa: B023
        for at, (function, result) in enumerate(zip(some, results, strict=True), first):
            assert_close(result, function(a, b).to(dtype), equal_nan=True, msg=f"function {at}")
