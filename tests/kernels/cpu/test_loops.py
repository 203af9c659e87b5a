"""Each of the CPU's loops gives right values, at the sizes where it changes its ways."""

import math

import pytest
import torch
from torch.testing import assert_close

from tests.kernels.test_contract import space_of
from warptune.tuner.measure.verification import Fixture


def knobs_of(space):
    return next(space.ranked("threaded")).knobs | {"grain": 256}


def check(name, text, monkeypatch):
    space = space_of(name, text, "cpu")
    fixture = Fixture(space.kernel, space.problem, "cpu", seed=0)
    for count in (1, 3):
        monkeypatch.setattr(torch, "get_num_threads", lambda count=count: count)
        assert fixture.fault(fixture.bind(space.variants["threaded"].launch, knobs_of(space))) is None, text


def run(name, *tensors, options=""):
    x = tensors[0]
    shape, dtype = "x".join(map(str, x.shape)), str(x.dtype).removeprefix("torch.")
    space = space_of(name, f"shape={shape} dtype={dtype} {options}", "cpu")
    out = space.problem.output("cpu")
    space.variants["threaded"].launch(space.problem, *tensors, out, **knobs_of(space))
    return out


def noise(*shape, dtype=torch.float32):
    return torch.randn(shape, generator=torch.Generator().manual_seed(0), dtype=torch.float64).to(dtype)


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


SCANS = {
    "packed": ["48x2", "211x3", "209x11", "211x3 strides=6x2", "50x7x3 dim=1", "49x1024x3 dim=1"],
    "scalar": ["47x3", "301x5 strides=7x1", "22000x3 strides=4x1", "60x4x3 strides=20x4x1 dim=1"],
    "rows": ["9", "70x12", "70x31 strides=33x1", "5x7x16 strides=300x40x2", "7x511"],
    "columns": [
        "301x16 dim=0",
        "3x41x19 dim=1",
        "9x16390 dim=0",
        "999x21 strides=50x2 dim=0",
        "2001x3 dim=0",
    ],
}


@pytest.mark.parametrize("shapes", SCANS.values(), ids=SCANS)
@pytest.mark.parametrize(
    "options",
    [
        "",
        slow("reverse=1 exclusive=1"),
        slow("op=max dtype=int8 reverse=1"),
        slow("dtype=bf16 exclusive=1"),
        slow("op=logsumexp"),
    ],
)
def test_scans(shapes, options, monkeypatch):
    for shape in shapes:
        check("scan", f"shape={shape} {options}", monkeypatch)


@pytest.mark.parametrize("shape", [(200, 3), (200, 21)])
def test_no_nan_passes_between_short_lines(shape):
    x = noise(*shape)
    x[::3, -1], x[1::7, 0] = math.nan, math.inf
    assert_close(run("scan", x), x.cumsum(1), equal_nan=True)


@pytest.mark.parametrize("dtype", [torch.float32, slow(torch.float64)])
def test_logsumexp_of_vectors_is_right_to_a_few_roundings(dtype):
    gaps = torch.cat([torch.linspace(-80, 0, 4001), -torch.logspace(-30, 0, 99)]).to(dtype)
    x = torch.stack([gaps, torch.zeros_like(gaps)])
    expected = torch.logaddexp(*x.double()).to(dtype)
    assert_close(
        run("scan", x, options="op=logsumexp dim=0")[1], expected, rtol=4 * torch.finfo(dtype).eps, atol=0
    )
    ends = torch.tensor([-math.inf, math.inf, math.nan, 1.0, -1e30, 1e30, 800.0], dtype=dtype)
    x = torch.cartesian_prod(ends, ends).T.contiguous()
    assert_close(run("scan", x, options="op=logsumexp dim=0")[1], torch.logaddexp(*x), equal_nan=True)


REDUCTIONS = {
    "long": ["30011", "5x70001 dim=1", "9001 strides=3"],
    "short": ["37x16 dim=1", "37x1000 dim=1", "3001x3 strides=4x1", "9x50 strides=120x2"],
    "columns": ["9x16 dim=0", "1001x19 dim=0", "5x57x56 dim=1", "17x4099 dim=0", "99x21 strides=50x2 dim=0"],
    "narrow": ["22x3 dim=0", "30011x3 dim=0", "7x225x5 dim=1", "999x2 strides=6x3 dim=0"],
}


@pytest.mark.parametrize("shapes", REDUCTIONS.values(), ids=REDUCTIONS)
@pytest.mark.parametrize(
    "options",
    ["dtype=bf16 out_dtype=float32", slow("op=mean"), slow("dtype=uint8 op=min"), slow("op=argmax")],
)
def test_reductions(shapes, options, monkeypatch):
    for shape in shapes:
        check("reduce", f"shape={shape} {options}", monkeypatch)


@pytest.mark.parametrize(("shape", "dim"), [((2**20,), 0), ((2**16, 17), 0), ((2**18, 3), 0)])
def test_runs_of_halves_are_added_up_in_float64(shape, dim):
    """In float32 the total would not grow once it is 2**24 times a run."""
    x = torch.ones(shape, dtype=torch.bfloat16)
    x[0], x[-1] = 2**34, -(2**34)
    totals = run("reduce", x, options=f"dim={dim} out_dtype=float32")
    assert (totals - len(x)).abs().max() <= 16


@pytest.mark.parametrize("value", [1, math.nan])
def test_the_first_of_a_long_lines_best_is_found(value):
    for places in ([0, 9], [9000, 30000], [3000, 4000, 19000], [511, 512], [39999, 40010], [40010]):
        x = torch.zeros(40011)
        x[places] = value
        assert run("reduce", x, options="op=argmax").item() == places[0]
    assert run("reduce", torch.full((40011,), -math.inf), options="op=argmax").item() == 0


VIEWS = {
    "lines": [lambda x: x.flatten()[:30011], lambda x: x[:203, :250], lambda x: x[:3, :17]],
    "spaced": [lambda x: x.flatten()[::3], lambda x: x[:, :99:2], lambda x: x.view(-1, 10)[:, :6:2]],
    "sideways": [lambda x: x.view(-1, 4)[:, :3], lambda x: x.view(5, 60, 300)[:, :50, :4]],
    "transposed": [lambda x: x.T, lambda x: x[:40, :50].T],
}


@pytest.mark.parametrize("views", VIEWS.values(), ids=VIEWS)
@pytest.mark.parametrize("count", [1, 3])
def test_dots_of_views_read_nothing_between_their_elements(views, count, monkeypatch):
    monkeypatch.setattr(torch, "get_num_threads", lambda: count)
    for view in views:
        x = view(torch.full((300, 300), math.nan))
        y = (4 * noise(2, *x.shape)).round()
        x.copy_(y[0])
        assert run("dot", x, y[1]).item() == (y[0] * y[1]).sum().item()


def test_the_first_of_a_narrow_columns_best_is_found():
    x = torch.zeros(1003, 3, dtype=torch.int16)
    x[[9, 11, 1002], 0], x[1002, 1], x[:, 2] = 1, 1, -(2**15)
    assert run("reduce", x, options="op=argmax dim=0").tolist() == [9, 1002, 0]


def test_windows_along_short_lines(monkeypatch):
    for text in ("1001x3 radius=1", "5x70x21 strides=2000x24x1 radius=4", "130x27 radius=50"):
        check("window_sum", f"shape={text}", monkeypatch)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("length", [4, 30, 600])
def test_a_product_stays_in_range_where_its_prefixes_do(length, dtype):
    heads = torch.tensor([[0, 1, 1e20, 1e20], [1e30, 1, 1e-25, 1e-25]], dtype=dtype)
    x = torch.cat([heads, torch.ones(2, length - 4, dtype=dtype)], 1).repeat(60, 1)
    assert_close(run("scan", x, options="op=prod"), x.double().cumprod(1).to(dtype), atol=0, rtol=0.01)
