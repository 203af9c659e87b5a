"""Gradients and tangents, against finite differences and torch's own."""

import math

import pytest
import torch
from torch.autograd import forward_ad, gradcheck, gradgradcheck
from torch.testing import assert_close

import warptune
from tests.runtime.ops.cases import DEVICE, ONE_OF_EACH, REDUCTIONS, SCANS, cases, recurrence
from warptune.runtime import dispatch


def leaf(values, dtype=torch.float64):
    return torch.tensor(values, dtype=dtype, device=DEVICE, requires_grad=True)


def gradient(function, x):
    y = function(x)
    return torch.autograd.grad(y, x, torch.arange(1, y.numel() + 1).to(y).view_as(y))[0]


@cases(quick=("recurrence", "scan prod", "dots"))
def test_first_and_second_derivatives(case):
    inputs = case.inputs(grad=True)
    assert_close(case.ours(*inputs), case.theirs(*inputs))
    assert gradcheck(case.ours, inputs, check_forward_ad=True)
    assert gradgradcheck(case.ours, inputs, fast_mode=True)


@cases(ONE_OF_EACH)
@pytest.mark.parametrize("jacobian", [torch.func.jacrev, torch.func.jacfwd])
def test_torch_func(case, jacobian):
    inputs = case.inputs()
    assert_close(jacobian(case.ours)(*inputs), jacobian(case.theirs)(*inputs))


@cases(["scan prod", "recurrence", "dots", "stencil_dots valid"], quick=())
@pytest.mark.parametrize("inner", [torch.func.jacrev, torch.func.jacfwd])
@pytest.mark.parametrize("outer", [torch.func.jacrev, torch.func.jacfwd])
def test_transforms_nest(case, inner, outer):
    inputs = case.inputs(3)
    assert_close(outer(inner(case.ours))(*inputs), outer(inner(case.theirs))(*inputs))


@cases(["scan prod", "dots"], quick=())
def test_derivatives_of_a_batch(case):
    inputs = case.inputs(3, batch=[2])
    for jacobian in (torch.func.jacrev, torch.func.jacfwd):
        assert_close(*(jacobian(torch.vmap(f))(*inputs) for f in (case.ours, case.theirs)))
        assert_close(*(torch.vmap(jacobian(f))(*inputs) for f in (case.ours, case.theirs)))
    assert gradcheck(torch.vmap(case.ours), case.inputs(3, batch=[2], grad=True))


@pytest.mark.slow
@pytest.mark.parametrize("op", SCANS)
@pytest.mark.parametrize("reverse", [False, "true"])
def test_exclusive_scans(op, reverse):
    def scan(x):
        y = warptune.scan(x, op=op, reverse=reverse, exclusive=True)
        return y[:-1] if reverse else y[1:]

    assert gradcheck(scan, [leaf([0.3, -1.2, 2.0, 0.7, -0.1])], check_forward_ad=True)


@pytest.mark.slow
@pytest.mark.parametrize("values", [[2, 0, 3, 4], [0, 5, 0, 2], [1, 3, 3, 1, 3], 7])
@pytest.mark.parametrize("op", ["prod", "min", "max"])
def test_zeros_and_ties_go_as_in_torch(op, values):
    for ours, theirs in ((warptune.scan, SCANS[op]), (warptune.reduce, REDUCTIONS[op])):
        x = leaf(values)
        assert_close(gradient(lambda x: ours(x, 0, op=op), x), gradient(lambda x: theirs(x, 0), x))  # noqa: B023


@pytest.mark.slow
def test_a_masked_logsumexp_has_a_finite_gradient():
    x = leaf([-math.inf, -math.inf, 0, -math.inf, 0])
    assert gradient(lambda x: warptune.scan(x, op="logsumexp")[2:], x).tolist() == [0, 0, 4.5, 0, 1.5]


@pytest.mark.slow
def test_the_gradient_of_halves_is_rounded_once():
    x = (torch.randn(3000, device=DEVICE) + 40).bfloat16().requires_grad_()
    wanted = torch.autograd.grad(x.double().logcumsumexp(0).sum(), x)
    assert_close(torch.autograd.grad(warptune.scan(x, op="logsumexp").sum(), x), wanted)


@pytest.mark.slow
def test_a_zero_weight_has_a_gradient_and_a_period_may_be_short():
    x, weights = leaf([1, 2]), leaf([0, 0, 1, 0, 0, 3, 0])
    assert gradcheck(lambda x, w: warptune.stencil(x, w, boundary="periodic"), [x, weights])


@pytest.mark.slow
def test_a_value_that_plays_no_part_spoils_no_derivative():
    x = leaf([4, 1, 9, 0])
    assert gradient(lambda x: warptune.scan(x, op="min").sqrt(), x).tolist() == [0.25, 2.5, 0, math.inf]
    x = leaf([2, 3, math.nan])
    assert gradient(lambda x: warptune.scan(x, op="prod", exclusive=True), x).tolist() == [11, 6, 0]
    x = leaf([1, math.inf, 1]).detach()
    assert torch.func.jvp(lambda x: warptune.stencil(x, [1, 2, 3]), (x,), (torch.ones_like(x),))[
        1
    ].tolist() == [5, 6, 3]


@pytest.mark.slow
def test_weights_may_be_a_list_of_tensors_and_out_may_be_the_input():
    x, s = leaf([1, 2, 3]), leaf(0.5)
    assert gradcheck(lambda x, s: warptune.stencil(x, [s, 2 * s, 1]), [x, s], check_forward_ad=True)
    assert gradcheck(lambda s: warptune.stencil(x.detach(), [s, 2 * s, 1]), [s])
    assert gradcheck(lambda x: warptune.scan(z := x * 1, op="prod", out=z), [x])


@pytest.mark.slow
def test_vectorized_jacobians_and_empty_batches():
    x = leaf([1, 2, 3])
    assert_close(
        torch.autograd.functional.jacobian(warptune.scan, x, vectorize=True), x.new_ones(3, 3).tril()
    )
    assert torch.vmap(lambda x: warptune.dot(x, x))(x.new_empty(0, 3)).shape == (0,)


@pytest.mark.slow
def test_ties_over_several_axes_share_evenly_whatever_the_results_dtype():
    x = leaf([[[3, 3]], [[3, 3 - 1e-9]]])
    for dtype in (None, torch.float32):
        found = gradient(lambda x: warptune.reduce(x, (0, 2), op="max", dtype=dtype), x)  # noqa: B023
        assert_close(found.flatten(), x.new_tensor([1, 1, 1, 0]) / 3)


@pytest.mark.slow
@pytest.mark.parametrize("needed", [[0], [1], [2], [0, 1, 2]])
def test_the_recurrences_backward_is_one_launch_and_each_gradient_has_its_dtype(needed, monkeypatch):
    a, b, h = torch.rand(40, 3), torch.randn(40, 3).bfloat16(), torch.randn(3)
    inputs = [x.to(DEVICE).requires_grad_(at in needed) for at, x in enumerate((a, b, h))]
    chosen, g = [inputs[at] for at in needed], torch.randn(40, 3, device=DEVICE).bfloat16()
    wanted = torch.autograd.grad(recurrence(*[x.double() for x in inputs]), chosen, g.double())
    result = warptune.linear_recurrence(inputs[0], inputs[1], 0, initial=inputs[2])
    launched, launch = [], dispatch.launch
    monkeypatch.setattr(dispatch, "launch", lambda name, *rest: launched.append(name) or launch(name, *rest))
    found = torch.autograd.grad(result, chosen, g)
    assert launched == ["linear_recurrence_backward"]
    assert_close(found, wanted, rtol=2**-7, atol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("op", ["sum", "prod", "max", "logsumexp"])
def test_a_scans_gradient_has_the_inputs_dtype(op):
    x = leaf([0.5, 2, -1, 3], torch.float32)
    for dtype in (torch.float16, torch.float64):
        found = gradient(lambda x: warptune.scan(x, op=op, dtype=dtype), x)  # noqa: B023
        assert_close(found, gradient(lambda x: SCANS[op](x, 0), x))


@pytest.mark.slow
@pytest.mark.parametrize("create_graph", [False, True])
def test_no_gradient_crosses_into_another_segment(create_graph):
    a, b = leaf([2, 3, math.nan, math.inf, 5, 7]), leaf([1, 1, math.nan, 1, 1, 1])
    h = warptune.linear_recurrence(a, b, segments=[0, 2, 4, 6])
    found = torch.autograd.grad(h, (a, b), h.new_tensor([1, 1, math.nan, 1, 1, 1]), create_graph=create_graph)
    assert [x[[0, 1, 4, 5]].tolist() for x in found] == [[0, 1, 0, 1], [4, 1, 8, 1]]


@pytest.mark.slow
@pytest.mark.parametrize("shape", [(), (0, 2), (2, 0)])
def test_an_initial_state_of_a_hollow_recurrence(shape):
    a, b, h = (
        torch.rand(s, dtype=torch.float64, device=DEVICE, requires_grad=True)
        for s in (shape, shape, shape[1:])
    )
    assert gradcheck(lambda a, b, h: warptune.linear_recurrence(a, b, 0, initial=h), (a, b, h))


@pytest.mark.slow
def test_complex_gradients_of_lazy_conjugates_and_of_real_values():
    a, b = leaf([1j, 0.5 - 1j, 2], torch.complex128), leaf([1, 2, 3])
    assert gradcheck(
        lambda a, b: warptune.linear_recurrence(a.conj(), b).conj(), (a, b), check_forward_ad=True
    )


@pytest.mark.slow
def test_the_gradient_of_a_half_that_broadcasts_is_summed_before_it_is_rounded():
    a, b = leaf(0.5, torch.float16), torch.tensor([1e5, -1.5e5, 0], device=DEVICE)
    assert torch.autograd.grad(warptune.linear_recurrence(a, b), a, b.new_tensor([0, 0.5, 1.01]))[0] == -500


def test_a_tangent_passes_through():
    with forward_ad.dual_level():
        d = forward_ad.make_dual(*torch.ones(2, 3, dtype=torch.float64, device=DEVICE).clone())
        assert forward_ad.unpack_dual(warptune.scan(d) + d).tangent.tolist() == [2, 3, 4]


def test_a_sum_keeps_neither_its_input_nor_its_result():
    x = leaf([1, 2, 3])
    y = warptune.scan(twice := 2 * x)
    y *= 2
    twice.zero_()
    assert torch.autograd.grad(y.sum(), x)[0].tolist() == [12, 8, 4]


def test_a_gradient_passes_through_out():
    x, out = leaf([1, 2, 3]), torch.zeros(3, dtype=torch.float64, device=DEVICE)
    assert warptune.scan(x, out=out) is out
    assert torch.autograd.grad(out.sum(), x)[0].tolist() == [3, 2, 1]
    with pytest.raises(ValueError, match="out must be"):
        warptune.scan(x, out=out.new_zeros(2, 3))
