"""The variants that take any layout and dtype, on seeded shapes, views and configs."""

import math
import random

import pytest
import torch
from torch.testing import assert_close

from tests.conftest import HAS_GPU
from warptune.kernels.core import registry
from warptune.kernels.core.space import Space
from warptune.kernels.tensors import row_major
from warptune.tuner.measure.verification import Fixture

NAN, INF = math.nan, math.inf
FLOATS = ["f16", "bf16", "f32", "f64"]
VARIANTS = [
    ("scan", "staged"),
    ("scan", "staged_lookback"),
    ("scan", "columns"),
    ("scan", "columns_lookback"),
    ("scan", "whole_columns"),
    ("linear_recurrence", "staged"),
    ("linear_recurrence", "staged_lookback"),
    ("reduce", "staged"),
    ("reduce", "vectors"),
    ("reduce", "short"),
    ("window_sum", "staged"),
]


def draw_fields(draw, name):
    shape = [round(2 ** draw.uniform(0, 6)) for _ in range(draw.randint(1, 4))]
    dim = draw.randrange(len(shape))
    shape[dim] *= draw.choice([1, 1, 7, 300])
    fields = {"shape": shape, "dim": dim, "dtype": draw.choice(FLOATS), "offset": draw.choice([0, 0, 1, 5])}
    if draw.random() < 0.4:
        fields["strides"] = row_major([n + draw.choice([0, 1, 8]) for n in shape])
    if name == "window_sum":
        return fields | {"radius": round(2 ** draw.uniform(0, 7))}
    if name != "reduce":
        fields["reverse"] = draw.random() < 0.3
    if name == "linear_recurrence":
        return fields
    ops = ["sum", "prod", "min", "max"] + ["argmin", "argmax"] * (name == "reduce")
    if draw.random() < 0.4:
        fields["dtype"] = draw.choice(["bool", "int8", "uint8", "int16", "int32", "int64"])
        ops += ["and", "or", "xor"] * (name == "reduce")
    else:
        ops += ["mean" if name == "reduce" else "logsumexp"] * 2
    return fields | {"op": draw.choice(ops)} | ({"exclusive": draw.random() < 0.3} if name == "scan" else {})


@pytest.mark.parametrize("seed", range(12 if HAS_GPU else 2))
@pytest.mark.parametrize(("name", "variant"), VARIANTS)
def test_any_legal_config_is_right_on_any_view(gpu_device, name, variant, seed):
    draw, kernel, legal = random.Random(f"{name} {variant} {seed}"), registry.get(name), []
    while not legal:
        problem = kernel.parse(draw_fields(draw, name))
        space = Space(kernel, problem, "cuda")
        legal = list(space.ranked(variant)) if problem.numel <= (2**22 if HAS_GPU else 2**16) else []
    fixture, config = Fixture(kernel, problem, gpu_device, seed=1), draw.choice(legal)
    run = fixture.bind(space.variants[variant].launch, config.knobs)
    assert fixture.fault(run) is None, (
        problem,
        config,
    )


def launched(name, variant, x, out=None, **options):
    kernel = registry.get(name)
    problem = kernel.describe(x, **options)
    space = Space(kernel, problem, "cuda")
    out = problem.output(x.device) if out is None else out
    space.variants[variant].launch(problem, x, out, **min(space.ranked(variant), key=space.position).knobs)
    return out.cpu()


@pytest.mark.parametrize(("name", "variant"), [*VARIANTS[:3], VARIANTS[4]])
def test_logsumexp_keeps_special_values_and_small_terms(gpu_device, name, variant):
    x = torch.randn(150, 16 if variant == "whole_columns" else 5) * 3
    x[:40, 0], x[70, 1], x[90, 1], x[100, 2], x[:, 3] = -INF, INF, INF, NAN, -25 + x[:, 3] / 9
    x[0, 3] = 0
    found = launched(name, variant, x.to(gpu_device), dim=0, op="logsumexp")
    expected = x.double().logcumsumexp(0)
    assert_close(found.double(), expected, equal_nan=True, rtol=1e-5, atol=1e-6)
    assert_close(found[:, 3].double(), expected[:, 3], rtol=1e-5, atol=0)


@pytest.mark.parametrize("variant", ["staged", "vectors"])
def test_the_first_nan_or_tie_gives_the_position(gpu_device, variant):
    x = torch.zeros(4, 37, dtype=torch.bfloat16)
    x[0, 1], x[0, 20], x[0, 36], x[1], x[2, 9], x[2, 35], x[3, 36] = INF, NAN, NAN, -INF, 1, 1, 1
    assert launched("reduce", variant, x.to(gpu_device), dim=1, op="argmax").tolist() == [20, 0, 9, 36]


def test_a_strided_output_gets_its_own_elements_only(gpu_device):
    x = torch.randint(-9, 9, (9, 21), device=gpu_device).float()
    whole = torch.full((9, 50), 7.0, device=gpu_device)
    assert torch.equal(launched("scan", "staged", x, whole[:, 1:43:2], dim=1), x.cumsum(1).cpu())
    assert (whole[:, ::2] == 7).all()


@pytest.mark.parametrize(("offset", "out_offset", "out_step"), [(0, 0, 1), (1, 0, 1), (0, 1, 1), (0, 0, 2)])
@pytest.mark.parametrize(
    ("dtype", "op"), [(torch.bool, "and"), (torch.bfloat16, "argmax"), (torch.int8, "sum")]
)
def test_short_lines_are_right_in_whole_blocks_and_the_last(
    gpu_device, dtype, op, offset, out_offset, out_step
):
    rows, kernel = 2 * 512 + 77, registry.get("reduce")
    x = torch.randint(-2, 3, (3 * rows + offset,), device=gpu_device).to(dtype)[offset:].view(rows, 3)
    if dtype.is_floating_point:
        x[5, 1:], x[6], x[-1, 2] = NAN, -INF, NAN
    expected = {"and": torch.all, "argmax": torch.argmax, "sum": torch.sum}[op](x.cpu(), 1)
    whole = torch.ones(rows * out_step + 9, dtype=expected.dtype, device=gpu_device)
    out = whole[out_offset::out_step][:rows]
    launch = registry.variants(kernel)["short"].launch
    launch(kernel.describe(x, dim=1, op=op), x, out, lines=2, sets=2, num_warps=4)
    assert torch.equal(out.cpu(), expected)
    out.fill_(1)
    assert whole.all()


@pytest.mark.parametrize(("out_offset", "out_step"), [(0, 1), (1, 1), (0, 2)])
@pytest.mark.parametrize("reverse", [False, True])
def test_whole_columns_write_their_own_elements_of_any_output(gpu_device, reverse, out_offset, out_step):
    x, kernel = torch.randint(-9, 9, (3, 11, 40), device=gpu_device).half(), registry.get("scan")
    whole = x.new_full((x.numel() * out_step + 9,), 999)
    out = whole[out_offset::out_step][: x.numel()].view_as(x)
    launch = registry.variants(kernel)["whole_columns"].launch
    launch(kernel.describe(x, dim=1, reverse=reverse), x, out, vector=4, run=4, num_warps=2)
    assert torch.equal(out, x.flip(1).cumsum(1).flip(1) if reverse else x.cumsum(1))
    assert (whole == 999).sum() == whole.numel() - x.numel()
