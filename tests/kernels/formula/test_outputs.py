"""Outputs that share memory are refused on every route, and those that only interleave are not."""

import numpy as np
import pytest
import torch
from torch.testing import assert_close

import warptune


@warptune.custom_stencil(name="two_results")
def both(u):
    return u + u[0, 1], u.max(), 2 * u


SHARING = {
    "twice": lambda x: (x[:4, :6],) * 2,
    "shifted": lambda x: (x[:4, :6], x[3:7, 5:11]),
    "crossed": lambda x: (x[:4, :6], x[:6, :4].T),
    "broadcast": lambda x: (x[:4, :6], x[5, :6].expand(4, 6)),
    "windows": lambda x: (x[:4, :6], x[5, :9].unfold(0, 6, 1)),
}
APART = {
    "rows": lambda x: (x[:4, :6], x[4:, :6]),
    "columns": lambda x: (x[:4, :6], x[:4, 6:]),
    "interleaved": lambda x: (x[:4, ::2], x[:4, 1::2]),
}


def call(u, outs):
    return both(u, out=outs)


def compiled(function, **options):
    torch.compiler.reset()
    return torch.compile(function, **{"fullgraph": True, "backend": "aot_eager"} | options)


ROUTES = {
    "eager": lambda u, x, views: call(u, views(x)),
    "gradients": lambda u, x, views: call(u.requires_grad_(), views(x)),
    "vmap": lambda u, x, views: torch.vmap(lambda u, x: call(u, views(x)))(u[None], x[None]),
    "compiled": lambda u, x, views: compiled(call)(u, views(x)),
    "compiled views": lambda u, x, views: compiled(lambda u, x: call(u, views(x)), dynamic=True)(u, x),
}
routes = pytest.mark.parametrize(
    "route", [pytest.param(name, marks=[pytest.mark.slow] * ("compiled" in name)) for name in ROUTES]
)


@routes
@pytest.mark.parametrize("views", SHARING)
def test_shared_memory_is_refused_before_anything_is_written(route, views):
    x = torch.zeros(8, 12)
    with pytest.raises(RuntimeError if "compiled" in route else ValueError, match="share memory"):
        ROUTES[route](torch.rand(4, 6), x, SHARING[views])
    assert not x.any()


@routes
@pytest.mark.parametrize("views", APART)
def test_parts_of_one_tensor_are_written(route, views):
    u, x = torch.rand(4, 6), torch.zeros(8, 12)
    ROUTES[route](u, x, APART[views])
    assert_close(APART[views](x), both(u)[::2])


def test_a_warm_call_is_checked_too(device):
    u, x = torch.rand(4, 8, device=device), torch.zeros(8, 8, device=device)
    for _ in range(3):
        both(u, out=(x[:4], x[4:]))
    with pytest.raises(ValueError, match="share memory"):
        both(u, out=(x[:4], x[3:7]))


def test_arrays_are_checked_though_one_is_written_through_a_copy():
    u, x = np.random.rand(4, 6), np.zeros((8, 6))
    with pytest.raises(ValueError, match="share memory"):
        both(u, out=(x[:4], x[:4][::-1]))
    both(u, out=(x[:4], x[4:][::-1]))
    np.testing.assert_array_equal(x[4:][::-1], 2 * u)


@pytest.mark.slow
def test_outputs_that_a_compiler_may_merge_are_not_refused():
    u = torch.rand(4, 6)
    assert_close(compiled(lambda u: call(u, (u.clone(), u.clone())), backend="inductor")(u), both(u))
