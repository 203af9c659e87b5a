"""`launch` of a user's kernel under autograd and the compiler."""

from dataclasses import dataclass

import pytest
import torch
from torch.fx.experimental.proxy_tensor import make_fx

import warptune
from tests import tails
from tests.runtime.ops.test_tracing import Module, Seen


@dataclass(frozen=True)
class Whole:
    n: int

    def __post_init__(self):
        if not isinstance(self.n, int):
            raise ValueError("n is a whole number")


def _scale(problem, x, factor, before):
    before.copy_(x)
    x.mul_(factor)


warptune.register(
    warptune.Kernel(
        name="times_in_place",
        problem=Whole,
        describe=lambda x, factor, note=None: Whole(x.shape[0]),
        inputs=lambda p, device: (torch.rand(p.n, device=device), 3.0),
        output=lambda p, device: (torch.empty(p.n, device=device),),
        updates=[0],
        reference=lambda p, x, factor: (x, x * factor),
        bytes=lambda p: 12 * p.n,
    ),
    warptune.Variant(name="only", launch=_scale, backend="cpu"),
)


def step(x):
    (before,) = warptune.launch("times_in_place", x, 2.5, note=("it's", [torch.float16, None, 3]))
    return warptune.launch("tails", before) + x


def test_autograd_notices_an_update_of_what_it_saved():
    weight, x = torch.ones(3, requires_grad=True), torch.ones(3)
    loss = (weight * x).sum()
    warptune.launch("times_in_place", x, 2.0)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_a_derivative_is_refused():
    x = torch.ones(3)
    with pytest.raises(ValueError, match="tails has no backward pass"):
        warptune.launch("tails", x.clone().requires_grad_())
    with pytest.raises(ValueError, match="no tangent"):
        torch.func.jvp(lambda x: warptune.launch("tails", x), (x,), (x,))
    with torch.autograd.forward_ad.dual_level():
        assert warptune.launch("tails", x).tolist() == [2, 2, 2]


@pytest.mark.parametrize(
    "wrap",
    [
        pytest.param(
            lambda: torch.compile(step, fullgraph=True, dynamic=True, backend="aot_eager"),
            marks=pytest.mark.slow,
        ),
        pytest.param(
            lambda: lambda x: torch.export.export(Module(step), ([x.clone()],)).module()([x]),
            marks=pytest.mark.slow,
        ),
        lambda: make_fx(step)(torch.zeros(3)),
        lambda: lambda x: torch.vmap(step)(x[None])[0],
    ],
)
def test_updates_and_outputs_survive_tracing(wrap):
    x = torch.tensor([1.0, 2, 4])
    assert wrap()(x).tolist() == [4.5, 9, 18]
    assert x.tolist() == [2.5, 5, 10]


@pytest.mark.slow
def test_inductor_calls_it():
    compiled = torch.compile(lambda x: warptune.launch("tails", x), fullgraph=True)
    assert compiled(torch.ones(3)).tolist() == [2, 2, 2]


@pytest.mark.slow
def test_opcheck():
    with Seen() as seen:
        warptune.launch("times_in_place", torch.ones(5), 2)
    assert set(torch.library.opcheck(*seen.call).values()) == {"SUCCESS"}


def test_a_conjugated_view_is_refused():
    tails.forget()
    with pytest.raises(ValueError, match="conjugated"):
        warptune.launch("tails", torch.ones(3, dtype=torch.complex64).conj())
