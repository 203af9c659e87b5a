"""The same kernels under Triton's autotuner and ours."""

import inspect
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
import triton
import triton.language as tl
from triton.runtime.autotuner import Autotuner
from triton.tools.tensor_descriptor import TensorDescriptor

import warptune
from tests.dropin.subjects import DEVICE, add_up, blocks, grid, run, tuned, twofold

both = pytest.mark.parametrize("autotune", [triton.autotune, warptune.autotune], ids=["triton", "warptune"])


def test_it_takes_tritons_arguments_in_tritons_order():
    theirs, ours = (
        [(p.name, p.default) for p in inspect.signature(f).parameters.values() if p.kind != p.KEYWORD_ONLY]
        for f in (triton.autotune, warptune.autotune)
    )
    assert ours == theirs
    assert isinstance(tuned(blocks(32)), Autotuner)


def test_winners_keys_and_timings_are_tritons():
    configs = [*blocks(16, 64), triton.Config({"BLOCK": 128}, 8, 2, 1, maxnreg=128)]
    theirs, ours = (tuned(configs, autotune=f) for f in (triton.autotune, warptune.autotune))
    for kernel in (theirs, ours):
        for n, dtype in [
            (200, torch.float32),
            (200, torch.float32),
            (100, torch.float32),
            (200, torch.int32),
        ]:
            assert run(kernel, n, dtype) == 64
    assert ours.cache == theirs.cache
    assert ours.best_config is theirs.best_config is configs[1]
    assert ours.configs_timings == theirs.configs_timings
    assert ours.fn.timed == theirs.fn.timed == [16, 64, 128] * 3
    assert [launch["maxnreg"] for launch in ours.fn.launched if launch["BLOCK"] == 128][-1] == 128


@both
def test_a_filled_cache_and_a_lone_config_are_used_as_they_are(autotune):
    kernel = tuned(configs := blocks(32, 64), autotune=autotune)
    kernel.cache[200, "torch.float32", "torch.float32"] = configs[0]
    lone = tuned(blocks(16), autotune=autotune)
    assert (run(kernel), run(lone), kernel.fn.timed + lone.fn.timed) == (32, 16, [])


@both
def test_pruning_and_warmup(autotune):
    def fits(configs, args, **kwargs):
        return [config for config in configs if config.kwargs["BLOCK"] <= args["n"]]

    pruning = {"early_config_prune": fits, "perf_model": lambda BLOCK, **_: -BLOCK, "top_k": 2}
    kernel = tuned(blocks(16, 32, 64, 128, 256), autotune=autotune, prune_configs_by=pruning)
    assert len(kernel.warmup(torch.float32, torch.float32, 200, grid=(1,))) == 2
    assert kernel.fn.timed == []
    assert (run(kernel), kernel.fn.timed) == (64, [128, 64])


@triton.jit
def _even(x_ptr, out_ptr, n, BLOCK: tl.constexpr, EVEN: tl.constexpr):
    offs = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    inside = None if EVEN else offs < n
    tl.store(out_ptr + offs, 2 * tl.load(x_ptr + offs, inside), inside)


@both
def test_heuristics_work_below_and_above(autotune):
    below = triton.heuristics({"EVEN": lambda args: args["n"] % args["BLOCK"] == 0})(_even)
    assert run(tuned(blocks(32, 64, 128), below, autotune=autotune), 96) == 64
    inner = tuned(blocks(32, 64), _even, autotune=autotune)
    above = triton.heuristics({"EVEN": lambda args: args["n"] % 64 == 0})(inner)
    x, out = torch.rand(2, 100, device=DEVICE)
    above[grid](x, out, 100)
    assert torch.equal(out, 2 * x)
    assert inner.best_config.kwargs == {"BLOCK": 64}


def test_warming_up_through_heuristics_chooses_nothing():
    inner = tuned(blocks(32, 64), _even)
    triton.heuristics({"EVEN": lambda _: False})(inner).warmup(torch.float32, torch.float32, 100, grid=(1,))
    assert (inner.cache, inner.fn.launched) == ({}, [])


@both
@pytest.mark.parametrize(
    ("options", "totals"),
    [({"reset_to_zero": ["out_ptr"]}, [100, 200]), ({"restore_value": ["out_ptr"]}, [107, 207])],
)
def test_resetting_and_restoring(autotune, options, totals):
    kernel = tuned(blocks(32, 64), add_up, autotune=autotune, **options)
    x, out = torch.ones(100, device=DEVICE), torch.full((1,), 7.0, device=DEVICE)
    for total in totals:
        kernel[grid](x, out, 100, 1)
        assert out.item() == total


@both
def test_hooks_are_paired_and_end_on_the_real_arguments(autotune):
    x, out, log = torch.ones(100, device=DEVICE), torch.full((1,), 7.0, device=DEVICE), []

    def clear(args):
        log.append(("config", args["out_ptr"] is out))
        args["out_ptr"].zero_()

    kernel = tuned(
        [triton.Config({"BLOCK": size}, pre_hook=clear) for size in (32, 64)],
        add_up,
        autotune=autotune,
        pre_hook=lambda args, reset_only=False: log.append(("reset" if reset_only else "pre", args["BLOCK"])),
        post_hook=lambda args, exception: log.append(("post", args["BLOCK"])),
    )
    kernel[grid](x, out, n=100, stride=1)
    assert out.item() == 100
    assert log[-2:] == [("reset", 64), ("config", True)]
    pairs = [event for event in log if event[0] in ("pre", "post")]
    assert [("post", block) for _, block in pairs[::2]] == pairs[1::2] != []


@triton.jit
def _through_descriptors(x_desc, out_desc, n, BLOCK: tl.constexpr):
    start = tl.program_id(0) * BLOCK
    out_desc.store([start], 2 * x_desc.load([start]))


@both
def test_a_hook_may_shape_descriptors(autotune):
    def shape(args):
        args["x_desc"].block_shape = args["out_desc"].block_shape = [args["BLOCK"]]

    configs = [triton.Config({"BLOCK": size}, pre_hook=shape) for size in (32, 64, 128)]
    kernel = tuned(configs, _through_descriptors, autotune=autotune)
    x, out = torch.rand(2, 256, device=DEVICE)
    kernel[grid](TensorDescriptor.from_tensor(x, [4]), TensorDescriptor.from_tensor(out, [4]), 256)
    assert torch.equal(out, 2 * x)
    assert kernel.best_config is configs[1]


@both
def test_a_knob_that_is_also_passed_is_refused(autotune):
    x = torch.rand(10, device=DEVICE)
    with pytest.raises(ValueError, match="Conflicting meta-parameters: BLOCK"):
        tuned(blocks(32, 64), autotune=autotune)[grid](x, x, 10, BLOCK=16)


@both
def test_the_old_timing_arguments_warn(autotune):
    with pytest.warns(DeprecationWarning, match="deprecated"):
        assert autotune(blocks(32, 64), ["n"], warmup=1, rep=2)(twofold).num_reps == 2


def test_two_threads_tune_a_key_once():
    class Idle:
        """The interpreter cannot run in two threads."""

        arg_names, fn = twofold.arg_names, twofold

        def run(self, *args, **kwargs):
            pass

    kernel, x = tuned(blocks(32, 64, 128), Idle()), torch.rand(10, device=DEVICE)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: kernel[grid](x, x, 10), range(8)))
    assert len(kernel.fn.timed) == 3


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"name": "9 lives"}, "name='9 lives' must be"),
        ({"trials": 0}, "trials=0 must be"),
        ({"tolerance": 0.1}, r"must be \(rtol, atol\)"),
        ({"on_miss": "guess"}, "choose from tune, nearest, error"),
        ({"reference": 3}, "reference=3 must be a function"),
        ({"inputs": lambda size, device: None}, "must take device, and may take dtype, n"),
    ],
)
def test_a_bad_option_is_named(options, complaint):
    with pytest.raises(ValueError, match=complaint):
        tuned(blocks(32, 64), **options)


def test_it_must_go_above_jit():
    with pytest.raises(ValueError, match=r"goes above @triton\.jit"):
        warptune.autotune(blocks(32), ["n"])(grid)
