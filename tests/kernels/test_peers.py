"""The benchmark's GPU peers compute what we do. Here they run eagerly, on small inputs."""

import functools

import pytest
import torch
from torch.testing import assert_close

from tests.kernels.test_contract import space_of
from warptune.bench import peers, training
from warptune.bench.run import _is_near, public_call
from warptune.kernels.core import registry
from warptune.kernels.core.declarations import as_tuple


@pytest.mark.parametrize(
    ("name", "text", "expected_peers"),
    [
        ("window_sum", "shape=3000 radius=3", {"torch", "cumsum", "shared"}),
        ("window_sum", "shape=70x9 dim=0 radius=40", {"torch", "cumsum"}),
        ("window_sum", "shape=1500 radius=2^20", {"cumsum"}),
        ("window_sum", "shape=2x9x4x3 dim=1 radius=2 strides=200x20x4x1", {"torch", "cumsum"}),
        ("scan", "shape=3x40 dim=0 op=logsumexp dtype=f64", {"torch"}),
        ("reduce", "shape=3x40 dim=0 op=or dtype=bool", {"torch"}),
        ("dot", "shape=3x40 strides=50x1", {"torch"}),
        ("stencil", "shape=9x8 footprint=5x3 boundary=periodic", {"torch"}),
        ("stencil_dots", "shape=9x8 footprint=5x3 boundary=valid", {"torch"}),
        ("stencil", "shape=9x8x7 footprint=5x3x3", {"torch"}),
        ("stencil_dots", "shape=9x8 footprint=3x3", {"torch"}),
        ("general_stencil", "shape=2x9x8 footprint=3x3 boundary=reflect,valid steps=2", set()),
        ("galerkin_matvec", "rows=8 variables=2 degree=2", {"torch", "stokhos"}),
    ],
)
def test_peers_match_the_reference(gpu_device, monkeypatch, name, text, expected_peers):
    monkeypatch.setattr("torch.compile", lambda function, **_: function)
    space = space_of(name, text)
    inputs = space.kernel.inputs(space.problem, gpu_device)
    expected = space.kernel.reference(space.problem, *inputs)
    found = {peer: runs for peer, make in peers.PEERS.items() if (runs := make(name, space.problem, inputs))}
    assert found.keys() - {"inductor"} == expected_peers
    for run in [run for runs in found.values() for run in as_tuple(runs)]:
        assert_close(run().double().squeeze(), expected.double().squeeze(), rtol=1e-4, atol=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("stencil", "shape=9x8 footprint=5x3"),
        ("stencil_dots", "shape=9x8 footprint=3x3 boundary=periodic"),
        ("window_sum", "shape=70x9 dim=0 radius=20"),
        ("dots", "shape=40 pairs=rr,rs"),
    ],
)
def test_the_compiled_peers_can_be_traced_whole(monkeypatch, name, text):
    monkeypatch.setattr("torch.compile", functools.partial(torch.compile, backend="eager"))
    space = space_of(name, text)
    inputs = space.kernel.inputs(space.problem, "cpu")
    expected = space.kernel.reference(space.problem, *inputs)
    assert_close(peers.inductor(name, space.problem, inputs)().double(), expected, rtol=1e-4, atol=1e-3)


@pytest.mark.slow
def test_the_training_case_is_both_passes(gpu_device):
    kernel = training.with_forward(registry.get(training.BACKWARD))
    problem = kernel.parse({"shape": "2x3x40"})
    inputs = kernel.inputs(problem, gpu_device)
    assert kernel.bytes(problem) == 8 * inputs[0].nbytes
    assert_close(public_call(kernel.name, problem, inputs)(), kernel.reference(problem, *inputs).float())


def test_a_peer_is_kept_where_the_right_result_overflows():
    expected = torch.tensor([torch.inf, -torch.inf, 100], dtype=torch.float16)
    assert _is_near(expected + 0.5, expected)
    for wrong in ([torch.inf, torch.inf, 100], [torch.inf, -torch.inf, 50], [60000, -torch.inf, 100]):
        assert not _is_near(torch.tensor(wrong), expected)
