"""Warm calls, which do not go through Triton's `run`."""

import torch
import triton
from triton.runtime.autotuner import Autotuner

from tests.dropin.subjects import blocks, run, tuned


def test_they_follow_the_cache_the_dtype_and_the_hook(monkeypatch):
    hooked, slow, real = [], [], Autotuner.run
    monkeypatch.setattr(Autotuner, "run", lambda *args, **kwargs: slow.append(1) or real(*args, **kwargs))
    kernel = tuned(blocks(32, 64))
    assert [run(kernel), run(kernel), len(slow)] == [64, 64, 1]
    (key,) = kernel.cache
    kernel.cache[key] = triton.Config({"BLOCK": 16}, pre_hook=hooked.append)
    assert [run(kernel), len(slow), hooked[0]["n"], hooked[0]["BLOCK"]] == [16, 1, 200, 16]
    assert [run(kernel, dtype=torch.float16), run(kernel, 100), len(slow)] == [64, 64, 3]
    kernel.cache.clear()
    assert [run(kernel), len(slow)] == [64, 4]
    kernel.configs = blocks(128)
    assert run(kernel) == 128
