"""`custom_stencil` as its users call it."""

import math
from unittest.mock import patch

import numpy as np
import pytest
import torch
from torch.testing import assert_close

import warptune
from tests.kernels.formula.random_formulas import by_rolling
from warptune.kernels.core import registry
from warptune.runtime import choosing


def limited(u, coeff, dt):
    lap = 4 * u - u[1, 0] - u[-1, 0] - u[0, 1] - u[0, -1]
    flux = lap[0, 1] - lap
    flux = torch.where(flux * (u[0, 1] - u) > 0, 0, flux)
    return u - dt * coeff * (flux - flux[0, -1])


@warptune.custom_stencil
def diffuse(u, coeff, dt):
    new = limited(u, coeff, dt)
    return new, abs(new - u).max()


@warptune.custom_stencil(name="five_points")  # an example program is named heat
def heat(u, rate=0.2):
    return u + rate * (sum(u[y, x] for y, x in ((0, 1), (0, -1), (1, 0), (-1, 0))) - 4 * u)


def fields(*shape, device="cpu"):
    return torch.rand(2, *shape, dtype=torch.float64, device=device)


def expected(u, coeff, dt, boundary=("zero", "zero")):
    new = by_rolling(limited, (u, coeff), [dt], boundary, 3)[0].to(u.device)
    return new, (new - u).abs().max()


def test_fields_and_totals_come_from_one_call(device):
    u, coeff = fields(3, 9, 41, device=device)
    assert_close(diffuse(u, coeff, 0.1, boundary="periodic"), expected(u, coeff, 0.1, ["periodic"] * 2))


def test_new_numbers_reuse_the_launch(device):
    u, coeff = fields(9, 41, device=device)
    diffuse(u, coeff, 0.1)
    with patch.object(choosing.Choosing, "configs", side_effect=AssertionError):
        for dt in (0.3, 2, np.float32(0.5)):
            assert_close(diffuse(u, dt=dt, coeff=coeff), expected(u, coeff, float(dt)))


@pytest.mark.parametrize("shape", [(3, 1, 1), (9, 1), (20,), (4, 1, 9, 20)])
def test_coefficients_broadcast(shape):
    u, coeff = fields(3, 9, 20)[0], fields(*shape)[0]
    assert_close(diffuse(u, coeff, 0.1), expected(u, coeff, 0.1))


def test_any_argument_may_be_a_number_or_a_tensor_of_no_axes(device):
    u = fields(9, 20, device=device)[0]
    assert_close(diffuse(u, 2, torch.tensor(0.25)), expected(u, torch.tensor(2.0), 0.25))


def test_dtypes_are_promoted():
    u, mask = torch.rand(5, 8), torch.rand(5, 8) > 0.5
    assert_close(diffuse(u, mask, 0.1), diffuse(u, mask.float(), 0.1))
    assert diffuse(u.half(), u.double(), 0.1)[0].dtype == torch.float64
    assert torch.equal(heat(u.bfloat16()), heat(u.bfloat16().float()).bfloat16())


def test_out_may_be_the_interior_of_an_input(device):
    u = fields(12, 30, device=device)[0]
    before = u.clone()
    assert heat(u, boundary="valid", out=u[1:-1, 1:-1]).data_ptr() == u[1, 1].data_ptr()
    before[1:-1, 1:-1] = by_rolling(heat.__wrapped__, [before], [], ["zero"] * 2, 1)[0][1:-1, 1:-1]
    assert_close(u, before)


def test_out_leaves_out_the_totals():
    (u, coeff), out = fields(6, 9), torch.empty(9, 6, dtype=torch.float64).T
    new, change = diffuse(u, coeff, 0.1, out=out)
    assert new is out
    assert_close((out, change), expected(u, coeff, 0.1))


def test_totals_propagate_nan_and_count_each_point_once(device):
    totals = warptune.custom_stencil(lambda u: (u.sum(), torch.min(u + u[1]), (u > 0).sum()))
    u = torch.arange(1.0, 1002, device=device)
    assert [x.item() for x in totals(u)] == [1001 * 501, 3, 1001]
    u[-1] = math.nan
    assert [x.isnan().item() for x in totals(u)] == [True, True, False]


@pytest.mark.parametrize("boundary", ["mirror", "valid"])
def test_steps_feed_the_state_back(boundary):
    @warptune.custom_stencil(state=2)
    def wave(u, old, speed):
        return 2 * u - old + speed * (u[1] - 2 * u + u[-1]), u, u.sum()

    u, old, speed = start = torch.rand(3, 2, 30)
    for _ in range(4):
        u, old, total = wave(u, old, speed, boundary=boundary)
        speed = speed[:, 1:-1] if boundary == "valid" else speed
    assert_close(wave(*start, boundary=boundary, steps=4), (u, old, total), rtol=0, atol=0)


def test_numpy_arrays_and_functions():
    upwind = warptune.custom_stencil(lambda u, c: np.where(c > 0, u - u[-1], u[1] - u) * np.abs(c))
    u = np.arange(6.0) ** 2
    assert upwind(u, np.float64(-2), boundary="nearest").tolist() == [2, 6, 10, 14, 18, 0]
    assert upwind(u[::-1], np.ones(1), out=u) is u
    assert u.tolist() == [25, -9, -7, -5, -3, -1]


def test_arrays_as_out_come_back_with_the_totals():
    (u, coeff), out = fields(6, 9), np.empty((6, 9))
    new, change = diffuse(u.numpy(), coeff.numpy(), 0.1, out=out)
    assert new is out
    assert_close((torch.tensor(out), torch.tensor(change)), expected(u, coeff, 0.1))


def test_numpy_keeps_its_own_meanings():
    signs = warptune.custom_stencil(lambda u: np.sign(np.arcsinh(u)) + np.equal(u, 2).astype(float))
    np.testing.assert_array_equal(signs(np.array([-3, 0, 2, np.nan])), [-1, 0, 2, np.nan])


def test_numbers_alone_are_combined_in_float64(device):
    def forced(u, time: float, start: float, dx: float):
        return u * (time - start) + np.sin(2 * np.pi * time) + 1e40 / dx**8

    stencil, u = warptune.custom_stencil(forced), torch.ones(3, device=device)
    for time, value in ((1e9 + 0.25, 2.25), (1e9 + 0.75, 0.75)):
        assert_close(stencil(u, time, 1e9, 1e5), u * value)
        assert_close(stencil(u.clone().requires_grad_(), time, 1e9, 1e5), u * value)
    assert_close(stencil(u, 0.25, u, 1e5), u * 1.25)


def test_a_quotient_is_exact_before_it_is_rounded(device):
    cells = warptune.custom_stencil(lambda x, dx: (torch.floor(x / 49), torch.trunc(x / dx + 0)))
    whole = torch.arange(9, dtype=torch.float64, device=device)
    assert_close(cells(49 * whole, 49), (whole, whole))


def test_operators_in_place_leave_the_callers_tensor():
    @warptune.custom_stencil
    def added(u, dt):
        total = u.clone()
        dt /= 2
        total += u[1]
        u *= dt
        return total - u

    u = torch.arange(3.0)
    assert added(u, 4).tolist() == [1, 1, -2]
    assert u.tolist() == [0, 1, 2]


@pytest.mark.parametrize("factor", [lambda x: x, lambda x: x + 1])
def test_a_change_in_place_through_another_name_is_refused(factor):
    def add(total, term):
        total += term

    def summed(u):
        total = torch.zeros_like(u)
        add(total, u)
        return factor(total)

    with pytest.raises(ValueError, match=f"line {add.__code__.co_firstlineno + 1}, changes in place"):
        warptune.custom_stencil(summed)(torch.ones(3))


GRAVITY = 2.0


def weight(u):
    return sum(GRAVITY * u for _ in range(2))


@pytest.mark.parametrize("gradients", [False, True])
def test_a_variable_that_changes_the_formula_is_noticed(monkeypatch, gradients):
    scale, u = 3.0, torch.ones(1, requires_grad=gradients)
    scaled = warptune.custom_stencil(lambda u: scale * weight(u))
    assert scaled(u).item() == 12
    scale = 3
    assert scaled(u).item() == 12
    scale = 4
    with pytest.raises(ValueError, match=r"^scale changed after"):
        scaled(u)
    scale = 3
    monkeypatch.setitem(globals(), "GRAVITY", 1.0)
    with pytest.raises(ValueError, match=r"^GRAVITY changed after"):
        scaled(u)


def test_a_change_inside_an_object_is_refused_too():
    class Settings:
        dt = 2.0

        @property
        def rate(self):
            return self.table["nu"][0] * self.dt

    settings, weights, u = Settings(), np.ones(2), torch.ones(1)
    settings.table, settings.log = {"nu": [3.0]}, []
    scaled = warptune.custom_stencil(lambda u: settings.rate * weights[1] * u)
    for name, change, undo in [
        ("dt", lambda: setattr(settings, "dt", 1.0), lambda: delattr(settings, "dt")),
        ("nu", lambda: settings.table["nu"].insert(0, 5.0), lambda: settings.table["nu"].pop(0)),
        ("weights", lambda: weights.fill(2), lambda: weights.fill(1)),
    ]:
        settings.log.append(name)
        assert scaled(u).item() == 6
        change()
        with pytest.raises(ValueError, match=f"{name}.* changed after"):
            scaled(u)
        undo()


def test_masks_are_conditions_and_integers_are_refused():
    masked = warptune.custom_stencil(lambda u, wet, on: u * (~wet[1] & on))
    u, wet = torch.ones(3), torch.tensor([0, 2, 0])
    assert masked(u, wet != 0, True).tolist() == masked(u, wet.float(), True).tolist() == [0, 1, 1]
    for arguments, name in [((wet, True), "wet"), ((wet != 0, 2), "on")]:
        with pytest.raises(ValueError, match=f"not bits, and {name} is an integer"):
            masked(u, *arguments)


@pytest.mark.parametrize("gradients", [False, True])
def test_steps_do_not_guess_which_arguments_are_state(gradients):
    @warptune.custom_stencil(state=2)
    def leap(dt: float, u, old, speed):
        return old + dt * speed * u, u

    u = torch.ones(1, requires_grad=gradients)
    assert [x.item() for x in leap(2, u, u, u, steps=2)] == [7, 3]
    with pytest.raises(ValueError, match=r"old of leap.* may be state"):
        leap(2, u, 0, u, steps=2)


def test_gradients_change_neither_refusals_nor_who_owns_a_result():
    u = torch.ones(4, 5, requires_grad=True)
    assert warptune.custom_stencil(lambda u: u)(u).data_ptr() != u.data_ptr()
    assert heat(u[:0], boundary="periodic").requires_grad
    with pytest.raises(ValueError, match="at least 5x5"):
        heat(u, boundary="valid", steps=2)


def test_functions_of_one_name_keep_their_own_formulas():
    def make(distance):
        @warptune.custom_stencil
        def scan(u):
            return u[distance]

        return scan

    one, two = make(1), make(2)
    assert [f(torch.arange(4.0)).tolist() for f in (one, two)] == [[1, 2, 3, 0], [2, 3, 0, 0]]
    assert registry.code_hashes(one.kernel) != registry.code_hashes(two.kernel)
    assert warptune.scan(torch.ones(2)).tolist() == [1, 2]


def test_a_stencil_is_a_helper_of_another():
    twice, u = warptune.custom_stencil(lambda u: heat(heat(u))), fields(7, 9)[0]
    assert_close(twice(u, boundary="periodic"), heat(u, boundary="periodic", steps=2))


def test_valid_may_leave_one_point(device):
    ahead = warptune.custom_stencil(lambda u: u[0, 2] + u[-1, 0])
    assert ahead(torch.arange(6.0, device=device).view(2, 3), boundary="valid").tolist() == [[5]]


def test_empty_fields():
    assert heat(torch.ones(0, 4, 4), boundary="reflect").shape == (0, 4, 4)
    with pytest.raises(ValueError, match="no min or max"):
        diffuse(torch.ones(0, 4), 1, 1)


@pytest.mark.slow
def test_gradients_of_any_order_and_batches():
    (u, coeff), dt = fields(2, 4, 5), torch.tensor(0.1, dtype=torch.float64)

    def call(u, coeff, dt):
        return diffuse(u, coeff, dt, boundary=("reflect", "zero"), steps=2)

    plain, inputs = call(u, coeff[0], dt), [x.clone().requires_grad_() for x in (u, coeff[0], dt)]
    assert_close(call(*inputs), plain)
    assert torch.autograd.gradcheck(call, inputs, check_forward_ad=True, fast_mode=True)
    assert torch.autograd.gradgradcheck(call, inputs, fast_mode=True)
    assert_close(torch.vmap(call, (0, None, None))(u, coeff[0], dt)[0], plain[0])
    each = torch.vmap(torch.func.grad(lambda x: heat(x).square().sum()))(u)
    assert_close(each, 2 * heat(heat(u)))


@pytest.mark.slow
def test_it_compiles_whole_and_not_again_for_each_number():
    def step(u, coeff, dt):
        new, change = diffuse(u + 1, coeff, dt, boundary=("valid", "periodic"))
        return 2 * new, change

    compiled, (u, coeff) = (
        torch.compile(step, fullgraph=True, dynamic=True, backend="aot_eager"),
        fields(8, 9),
    )
    assert_close(compiled(u, coeff, 0.1), step(u, coeff, 0.1))
    with torch.compiler.set_stance("fail_on_recompile"):
        u, coeff = fields(11, 13)
        assert_close(compiled(u, coeff, 0.3), step(u, coeff, 0.3))
    u.requires_grad_()
    assert_close(*[torch.autograd.grad(sum(map(torch.sum, f(u, coeff, 0.2))), u) for f in (compiled, step)])


@pytest.mark.slow
def test_inductor_calls_it():
    u = fields(5, 6)[0]
    assert_close(torch.compile(lambda u: heat(heat(u, u), u), fullgraph=True)(u), heat(heat(u, u), u))


@pytest.mark.slow
def test_it_is_tuned_stored_and_served():
    problem = {"shape": "3x40x50", "numbers": "dt", "broadcast": "coeff:0x1x1", "boundary": "mirror"}
    warptune.tune(diffuse.kernel, problem, device="cpu", trials=3)
    assert warptune.best("diffuse", problem, device="cpu").match == "exact"
    parsed = diffuse.kernel.parse(problem)
    assert diffuse.kernel.describe(*parsed.inputs("cpu"), boundary="mirror") == parsed


OUTSIDE = torch.ones(4)
UNTRACEABLE = [
    (lambda u, n: u if u > 0 else -u, "use torch.where"),
    (lambda u, n: max(u, u[1]), "torch.maximum"),
    (lambda u, n: math.exp(u), "not those of math"),
    (lambda u, n: torch.cumsum(u, 0), "torch.cumsum is not known"),
    (lambda u, n: torch.roll(u, 1), "boundary='periodic'"),
    (lambda u, n: u[n], "constant whole numbers"),
    (lambda u, n: u[1:], "constant whole numbers"),
    (lambda u, n: u[1] + u[0, 1], "write 0 for an axis"),
    (lambda u, n: sum(u[i] for i in range(n)), "constants outside the function"),
    (lambda u, n: u / u.sum(), "known only after the pass"),
    (lambda u, n: u.sum(0), "takes no axis"),
    (lambda u, n: u * OUTSIDE, "pass it as an argument"),
    (lambda u, n: u // 2, "torch.floor"),
    (lambda u, n: u * (n & 2), "not bits"),
    (lambda u, n: np.add.outer(u, u), "numpy.add.outer is not known"),
    (lambda u, n: torch.equal(u, n), "torch.equal is not known"),
    (lambda u, n: torch.div(u, n, rounding_mode="floor"), "torch.div takes only its operands"),
    (lambda u, n: torch.nn.functional.relu(u, inplace=True), "no options"),
    (lambda u, n: u if u.dtype == torch.float64 else -u, "serves every dtype"),
    (lambda u, n: u[65], "the limit is 64"),
    (lambda u, n: None, "must return 1 to 16 expressions"),
]


@pytest.mark.parametrize(("function", "advice"), UNTRACEABLE)
def test_what_cannot_be_traced_names_its_line_and_what_to_write(function, advice):
    with pytest.raises(warptune.WarptuneError, match=advice) as caught:
        warptune.custom_stencil(function)(torch.ones(4), 1)
    assert f"{__file__}, line {function.__code__.co_firstlineno}" in str(caught.value)


def test_too_large_a_formula_is_refused():
    @warptune.custom_stencil
    def long(u):
        for _ in range(10**9):
            u = u * u + 1
        return u

    with pytest.raises(ValueError, match="at most 4,000 operations"):
        long(torch.ones(4))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda u: diffuse(u, u), "takes the arguments u, coeff, dt"),
        (lambda u: heat(u, speed=1), "takes the arguments u, rate"),
        (lambda u: heat(u, "fast"), "rate of five_points must be"),
        (lambda u: heat(1.0), "needs a field"),
        (lambda u: heat(u[0]), "2 or more axes"),
        (lambda u: heat(u.long()), "does not take int64"),
        (lambda u: heat(u, u[:2]), "do not broadcast"),
        (lambda u: heat(u, np.ones(5)), "not both"),
        (lambda u: heat(u, boundary="wall"), "choose from zero"),
        (lambda u: heat(u, boundary="valid", steps=2), "at least 5x5"),
        (lambda u: heat(u, steps=0), "whole number"),
        (lambda u: heat(u, out=u[:2]), "out must be"),
        (lambda u: heat(u, out=(u, u)), "out must have"),
        (lambda u: warptune.custom_stencil(lambda u: u.sum())(u, steps=2), "must take and return"),
        (lambda u: warptune.custom_stencil(lambda u, steps: u), "cannot have the parameter steps"),
    ],
)
def test_bad_calls_are_refused(call, message):
    with pytest.raises(ValueError, match=message):
        call(torch.ones(4, 5))


@pytest.mark.parametrize("dtype", [torch.float64, torch.float16])
def test_many_steps_on_the_cpu_give_the_bits_of_single_ones(dtype):
    u, coeff = fields(7, 21).to(dtype)
    together = diffuse(u, coeff, 0.01, boundary="zero,mirror", steps=9)
    for _ in range(9):
        u, change = diffuse(u, coeff, 0.01, boundary="zero,mirror")
    assert_close(together, (u, change), rtol=0, atol=0)
