"""Generated stencils on a card: warm calls, graphs, CuPy, large offsets and tuning."""

import numpy as np
import pytest
import torch
from torch.testing import assert_close

import warptune
from tests.kernels.formula.test_custom_stencil import diffuse, expected, fields, heat

pytestmark = pytest.mark.gpu

HEAT = np.array([[0, 1, 0], [1, 1, 1], [0, 1, 0]]) / 5


def test_warm_calls_take_new_fields_and_numbers():
    for dt in (0.1, 0.2, 0.3, 0.4):
        u, coeff = fields(3, 70, 260, device="cuda")
        assert_close(diffuse(u, coeff, dt, boundary="mirror"), expected(u, coeff, dt, ["mirror"] * 2))


def test_a_first_call_is_captured_and_replayed_on_new_data():
    u, coeff = fields(2, 65, 132, device="cuda")
    dt = torch.tensor(0.1, dtype=torch.float64, device="cuda")
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        results = diffuse(u, coeff, dt, steps=3)
    for _ in range(3):
        u.uniform_()
        dt *= 0.5
        graph.replay()
        assert_close([x.cpu() for x in results], diffuse(u.cpu(), coeff.cpu(), dt.item(), steps=3))


@pytest.mark.parametrize(
    "boundary",
    ["zero", "periodic", "valid", "reflect", "mirror", "nearest", "periodic,mirror", "nearest,valid"],
)
def test_sixteen_steps_give_the_bits_of_single_ones(boundary):
    for _ in range(3):
        x = single = torch.randn(2000, 2100, device="cuda")
        for _ in range(16):
            single = warptune.stencil(single, HEAT, boundary=boundary)
        assert torch.equal(warptune.stencil(x, HEAT, boundary=boundary, steps=16), single)


@pytest.mark.parametrize("shape", [(3, 900, 1030), (700, 3)])
def test_steps_beside_walls_give_the_fields_and_totals_of_single_ones(shape):
    for _ in range(3):
        u, coeff = fields(*shape, device="cuda")
        fused = diffuse(u, coeff, 0.01, boundary="reflect,mirror", steps=6)
        for _ in range(6):
            u, change = diffuse(u, coeff, 0.01, boundary="reflect,mirror")
        assert torch.equal(fused[0], u)
        assert fused[1] == change


def test_steps_in_a_walled_box_give_the_bits_of_single_ones():
    x = single = torch.randn(400, 410, 420, device="cuda")
    weights = np.zeros((3, 3, 3))
    weights[1], weights[0, 1, 1], weights[2, 1, 1] = HEAT / 2, 0.2, 0.3
    for _ in range(8):
        single = warptune.stencil(single, weights, boundary="nearest,mirror,reflect")
    assert torch.equal(warptune.stencil(x, weights, boundary="nearest,mirror,reflect", steps=8), single)


def test_walls_take_weights_on_the_gpu():
    x, weights = torch.randn(3, 50, 60, device="cuda"), torch.tensor(HEAT, device="cuda")
    for _ in range(3):
        weights.data[0, 0] += 1
        assert_close(*[warptune.stencil(x, w, boundary="reflect") for w in (weights, weights.cpu())])


def test_offsets_past_32_bits():
    u = torch.zeros(2**15 + 3, 2**16, dtype=torch.float16, device="cuda")
    u[-1, -1] = 8
    assert heat(u, 0.125)[-2:, -2:].tolist() == [[0, 1], [1, 4]]


def test_cupy_arrays():
    cupy = pytest.importorskip("cupy")
    u = cupy.random.rand(40, 50)
    assert_close(cupy.asnumpy(heat(u[1:-1, 1:-1])), heat(cupy.asnumpy(u)[1:-1, 1:-1]))


def step(u, rate):
    return heat(u.sin(), rate, boundary="nearest") + 1


@pytest.mark.slow
@pytest.mark.parametrize(("backend", "dynamic"), [("inductor", True), ("aot_eager", None)])
def test_a_compiled_function_calls_it(backend, dynamic):
    """For a constant number Inductor would also build C++ for the CPU, which takes most of a cold compile."""
    torch.compiler.reset()
    options = {"compile_threads": 1} if backend == "inductor" else None
    compiled = torch.compile(step, fullgraph=True, dynamic=dynamic, backend=backend, options=options)
    u = torch.rand(90, 100, device="cuda")
    for rate in (0.1, 0.2, 0.3):
        assert_close(compiled(u, rate), step(u, rate))


@pytest.mark.slow
@pytest.mark.parametrize("boundary", ["zero", "reflect"])
def test_no_config_fails_in_a_tune_with_steps(boundary):
    problem = {"shape": "4x500x600", "numbers": "dt", "steps": 4, "boundary": boundary}
    assert not warptune.tune(diffuse.kernel, problem, trials=5, sampler="random").failures
    assert warptune.best(diffuse.kernel, problem).match == "exact"
