"""Timing that starts while configs still compile, on a timer whose times come from a table."""

import gc
import threading

import pytest
import torch
import triton

import warptune
from tests.dropin.subjects import Table, blocks, run, tuned, twofold
from warptune.dropin import compiles, runner


@pytest.fixture
def tune(card, monkeypatch):
    """The config with one warp compiles for `slow_s`, or until the call has returned."""
    monkeypatch.setattr(compiles, "PATIENCE_S", 0.05)
    monkeypatch.setattr(compiles.os, "sched_getaffinity", lambda _: range(2))
    returned = threading.Event()

    class Slow(Table):
        def run(self, *args, **kwargs):
            if kwargs["warmup"] and kwargs["num_warps"] == 1:
                returned.wait(self.cost["slow_s"])
            return super().run(*args, **kwargs)

    def tune(times_us, slow_s):
        def sample(self, config, count):
            return [times_us[self.launcher.configs[config].num_warps]] * count

        monkeypatch.setattr(runner.CallRunner, "sample", sample)
        configs = [triton.Config({"BLOCK": 64}, warps) for warps in times_us]
        kernel = warptune.autotune(configs, ["n"])(Slow(twofold, {"slow_s": slow_s}))
        run(kernel)
        return kernel.best_config.num_warps, {x["num_warps"] for x in kernel.fn.launched}, kernel.origin

    yield tune
    returned.set()


def test_a_slow_compile_is_not_waited_for_where_fewer_warps_lose(tune):
    assert tune({1: 1, 2: 30, 4: 20, 8: 25}, slow_s=60) == (4, {2, 4, 8}, "tuned")
    assert tune({1: 1, 2: 30, 4: 20, 8: 25}, slow_s=60) == (4, {4}, "stored")


@pytest.mark.parametrize("times_us", [{1: 10, 2: 20, 4: 30}, {1: 10, 2: 21, 4: 20}, {1: 10, 2: 30}])
def test_it_is_waited_for_where_it_may_win(tune, times_us):
    assert tune(times_us, slow_s=0.5) == (1, set(times_us), "tuned")


def test_an_error_beside_the_compiler_reaches_the_caller(tune, monkeypatch):
    def fail(*_):
        raise SystemExit("from a thread")

    monkeypatch.setattr(compiles, "run_all", fail)
    with pytest.raises(SystemExit, match="from a thread"):
        tune({2: 1, 4: 2}, slow_s=0)


def test_a_tune_frees_its_copies_without_a_collection(card):
    def tensors():
        return sum(type(x) is torch.Tensor and x.numel() >= 1001 for x in gc.get_objects())

    gc.collect()
    gc.disable()
    try:
        before = tensors()
        with pytest.warns(RuntimeWarning, match="cannot win"):
            run(kernel := tuned(blocks(512, 1024) + blocks(256, FAULT=1)), 1001)
        kernel.fn.launched.clear()
        assert tensors() == before
    finally:
        gc.enable()
