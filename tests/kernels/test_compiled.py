"""Compiles for sm_90 with no GPU. It needs a process of its own, in which Triton does not interpret."""

import multiprocessing
import re
from concurrent.futures import ProcessPoolExecutor
from unittest.mock import patch

import pytest
import torch

import warptune
from warptune.kernels.core import registry
from warptune.kernels.core.fields import read_words
from warptune.kernels.core.space import Space
from warptune.tuner.backends import compiling
from warptune.tuner.backends.triton_internals import parameters
from warptune.tuner.records import Device
from warptune.tuner.search import defaults

pytestmark = pytest.mark.slow

H100 = Device("h100", "H100", "cuda", 32, 132, "sm_90")
LARGE = [
    "scan shape=2^27",
    "scan shape=100000007 reverse=1",
    "scan shape=4097x30001 dtype=f64",
    "scan shape=2^23x16 dtype=bf16",
    "scan shape=2^20x16 dim=0 exclusive=1",
    "scan shape=2^20x16 dim=0 exclusive=1 dtype=int32 out_dtype=int32",
    "scan shape=2^32 dtype=int8 op=max",
    "scan shape=2^27 segmented=1 dtype=bf16 out_dtype=f32",
    "scan shape=351x311x447 dim=0 dtype=f64 op=logsumexp",
    "scan shape=3x2^31 dim=0 dtype=bf16",
    "linear_recurrence shape=512x2^17",
    "linear_recurrence shape=8x1536x4096 dtype=complex64 gate_strides=0x1x0 initial=1 segmented=1",
    "linear_recurrence_backward shape=8x1536x4096 initial=1",
    "reduce shape=2^27 op=mean",
    "reduce shape=100000007 op=argmax",
    "reduce shape=8192x16384 dim=0",
    "reduce shape=2^23x16 dim=1 dtype=bool op=or",
    "reduce shape=2^31x3 dim=1 dtype=bool op=and",
    "dot shape=2^27",
    "dots shape=2^27",
    "window_sum shape=2^27 radius=8",
    "window_sum shape=2^20x4096 dim=0 radius=3000 dtype=bf16",
    "stencil shape=400x400x400 footprint=9x9x9",
    "stencil shape=60001x60001 footprint=3x3 dtype=f16 boundary=periodic",
    "stencil shape=900x900 footprint=63x63 taps=box dtype=f64",
    "stencil shape=401x401x401 footprint=17x17x17",
    "general_stencil shape=8192x8192 footprint=3x3 steps=16",
    "stencil_dots shape=512x512x512 footprint=3x3x3",
    "galerkin_matvec rows=32^3 variables=3 degree=3",
    "galerkin_matvec rows=32^3 variables=20 degree=3",
]


def space_of(text, arch):
    name, *words = text.split()
    kernel = registry.get(name)
    return Space(kernel, kernel.parse(read_words(words)), "cuda", arch=arch)


def build_picks(text, device):
    space, state = space_of(text, device.arch), torch.get_rng_state()
    builds = [
        defaults.pick(
            space, name, lambda config: compiling.build(space.kernel, space.problem, config, device)
        )
        for name in space.order()
    ]
    assert torch.equal(state, torch.get_rng_state()), "compiling drew the caller's random numbers"
    texts = []
    for compiled, _, arguments in compiling.trace(space.kernel, space.problem, builds[0].config, device):
        if hasattr(compiled, "asm"):  # a replay must pass Triton's kernel the parameters that it declares
            texts.append(compiled.asm["ptx"])
            declared = re.findall(r"\.param \.[a-z](\d+)", texts[-1].partition(".entry")[2].partition(")")[0])
            assert [8 * size for _, size in parameters(compiled, arguments)] == list(map(int, declared))
    return builds, "".join(texts)


def untuned(text, model):
    """The variant that a new install serves, and the status of all that it compiled to find that."""
    name, *words = text.split()
    builds, real = [], compiling.build
    with patch.object(compiling, "build", lambda *given: builds.append(real(*given)) or builds[-1]):
        answer = warptune.best(name, read_words(words), device=model)
    assert all(launch.blocks_per_sm for launch in answer.launches)
    return answer.variant, {built.status for built in builds}


@pytest.fixture(scope="module")
def pool():
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        with patch.dict("os.environ", TRITON_INTERPRET="0"):
            pool.submit(int).result()
        yield pool


@pytest.fixture
def compiler(pool):
    return lambda text, device=H100: pool.submit(build_picks, text, device).result()


@pytest.mark.parametrize("text", LARGE)
def test_every_variants_default_compiles_and_fits(compiler, text):
    builds, ptx = compiler(text)
    for built in builds:
        assert (built.status, built.reason) == ("ok", ""), built.config
        assert built.launches
        assert all(launch.registers > 0 and launch.blocks_per_sm > 0 for launch in built.launches)
    assert all(launch.spill_bytes <= defaults.SMALL_SPILL_BYTES for launch in builds[0].launches)
    if not (
        text.startswith(("window_sum", "stencil", "general", "galerkin"))
        or builds[0].config.variant.startswith(("columns", "staged", "vectors", "short", "whole"))
    ):
        assert re.search(r"ld\.global\.(v4\.b32|v2\.b64)", ptx), "no 16-byte loads"
    assert "tf32" not in ptx


@pytest.mark.parametrize(
    "text",
    [
        "galerkin_matvec rows=32^3 variables=12 degree=3",
        "galerkin_matvec rows=32^3 variables=12 degree=3 deterministic=1",
        "window_sum shape=8192x8192 dim=0 radius=400 deterministic=1",
    ],
)
def test_the_preferred_variant_fits_a_smaller_card_too(compiler, text):
    builds, _ = compiler(text, Device("a10", "A10", "cuda", 32, 72, "sm_86"))
    assert (builds[0].status, builds[0].reason) == ("ok", "")


@pytest.mark.parametrize("model", ["T4", "A100", "RTX 3090", "B200", "RTX 5090"])
@pytest.mark.parametrize(
    "text",
    [
        "galerkin_matvec rows=20^3 variables=12 degree=3",
        "galerkin_matvec rows=20^3 variables=6 degree=3 dtype=f32",
        "window_sum shape=8192x8192 dim=0 radius=900",
        "stencil shape=300x300x300 footprint=9x9x9",
        "linear_recurrence shape=8x4096x1024 dim=1 dtype=bf16",
        "reduce shape=4000x4000 dim=1",
    ],
)
def test_another_cards_untuned_pick_is_the_first_that_it_compiles(pool, text, model):
    variant, statuses = pool.submit(untuned, text, model).result()
    assert statuses == {"ok"}
    if text.startswith("galerkin"):
        assert (variant == "tiles") == (model != "T4" or "f32" in text)
