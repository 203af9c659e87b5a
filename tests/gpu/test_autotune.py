"""The drop-in's own clock, its compiler threads and graph capture, which all need a card."""

import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
import triton
import triton.language as tl

import warptune
from tests.dropin.subjects import blocks, grid, run, twofold
from tests.processes import ROOT, environment
from warptune import source

pytestmark = pytest.mark.gpu


def plain(configs, fn=twofold, **options):
    return warptune.autotune(configs, ["n"], **options)(fn)


def test_it_finds_tritons_winner_and_stores_its_launch():
    configs = [triton.Config({"BLOCK": 32}, num_warps=1), triton.Config({"BLOCK": 1024}), *blocks(64)]
    ours, theirs = plain(configs), triton.autotune(configs, ["n"])(twofold)
    assert run(ours, 2**25) == run(theirs, 2**25) == 1024
    assert ours.configs_timings[configs[1]][0] == pytest.approx(
        theirs.configs_timings[configs[1]][0], rel=0.25
    )
    (winner,) = source.database().catalog.store.winners("twofold")
    assert [(launch.grid, launch.threads) for launch in winner.launches] == [((2**15,), 128)]
    again = plain(configs)
    assert (run(again, 2**25), again.origin) == (1024, "stored")


def test_a_delay_on_the_host_is_no_part_of_a_time():
    delayed = triton.Config({"BLOCK": 1024}, pre_hook=lambda _: time.sleep(0.001))
    kernel = plain([delayed, *blocks(512)])
    run(kernel, 2**16)
    assert kernel.configs_timings[delayed][0] < 0.1


@triton.jit
def _fussy(x_ptr, out_ptr, n, BLOCK: tl.constexpr):
    tl.static_assert(BLOCK != 64, "not 64")
    twofold(x_ptr, out_ptr, n, BLOCK)


def test_configs_that_do_not_compile_or_fit_lose():
    kernel = plain([*blocks(64, 100, 128, 256), triton.Config({"BLOCK": 4096}, num_warps=64)], _fussy)
    assert run(kernel) in (128, 256)
    assert sorted(times[0] for times in kernel.configs_timings.values())[2:] == [float("inf")] * 3
    with pytest.raises(triton.CompilationError, match="not 64"):
        run(plain(blocks(64, 100), _fussy), 300)


def test_a_capture_tunes_nothing_and_a_later_call_does():
    kernel, (x, out) = plain(blocks(128, 256)), torch.rand(2, 1024, device="cuda")
    twofold[grid](x, out, 1024, BLOCK=128)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        kernel[grid](x, out, 1024)
    assert (kernel.origin, kernel.cache) == ("first", {})
    for _ in range(3):
        x.uniform_()
        graph.replay()
        assert torch.equal(out, 2 * x)
    run(kernel, 1024)
    assert kernel.origin == "tuned"


def test_torch_compile_runs_it_without_us():
    kernel = plain(blocks(128, 256))

    @torch.compile(fullgraph=True)
    def doubled(x):
        out = torch.empty_like(x)
        kernel[lambda meta: (triton.cdiv(1000, meta["BLOCK"]),)](
            x, out, 1000, FAULT=0
        )  # it fills in no defaults
        return out

    x = torch.rand(1000, device="cuda")
    assert torch.equal(doubled(x), 2 * x)
    assert kernel.origin is None


CRASHING = """
import triton, triton.language as tl, warptune
from tests.dropin.subjects import blocks, run, twofold

@warptune.autotune(blocks(128, 64, 256), ["n"])
@triton.jit
def wild(x_ptr, out_ptr, n, BLOCK: tl.constexpr):
    twofold(x_ptr, out_ptr + (BLOCK == 64) * 2**44, n, BLOCK)

print(run(wild))
"""


def test_the_next_process_avoids_a_config_that_crashed(tmp_path):
    (script := tmp_path / "wild.py").write_text(CRASHING)
    first, second = (
        subprocess.run([sys.executable, script], env=environment(), cwd=ROOT, capture_output=True, text=True)
        for _ in range(2)
    )
    assert "warptune was trying the config BLOCK: 64" in first.stderr
    assert second.stdout in ("128\n", "256\n")


def test_its_winner_is_exact():
    run(plain(blocks(256, 1024)), 2**22)
    (winner,) = source.database().catalog.store.winners("twofold")
    answer = warptune.best("twofold", winner.problem, device="cuda")
    assert (answer.match, answer.verified, answer.time_us) == ("exact", True, winner.time_us)


def test_other_threads_go_on_while_it_times():
    def work():
        while not done.is_set():
            torch.randn(8, device="cuda")
            torch.cuda.synchronize()

    done = threading.Event()
    with ThreadPoolExecutor(1) as pool:
        working = pool.submit(work)
        try:
            run(plain(blocks(128, 256, 512, 1024)), 2**20)
        finally:
            done.set()
        assert working.result() is None


@triton.jit
def _squared(x_ptr, out_ptr, n, BLOCK: tl.constexpr):
    rows, inner, total = tl.arange(0, 64), tl.arange(0, BLOCK), tl.zeros([64, 64], tl.float32)
    for start in range(0, n, BLOCK):
        x = tl.load(x_ptr + rows[:, None] * n + start + inner[None, :])
        total = tl.dot(x, tl.trans(x), total)
    tl.store(out_ptr + rows[:, None] * 64 + rows[None, :], total)


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_tensor_cores_agree_with_a_float64_reference(dtype):
    def reference(args):
        return {"out_ptr": args["x_ptr"].double() @ args["x_ptr"].double().T}

    kernel, x = plain(blocks(16, 32, 64), _squared, reference=reference), torch.randn(64, 512, device="cuda")
    kernel[(1,)](x.to(dtype), torch.empty(64, 64, device="cuda"), 512)
    assert (kernel.origin, kernel.checked_against) == ("tuned", "reference")


def test_a_row_of_a_cache_that_fills_most_of_the_device_is_tuned():
    cache = torch.zeros(int(0.6 * torch.cuda.mem_get_info()[0]) // 2**14, 2**12, device="cuda")
    kernel, x = plain(blocks(128, 256)), torch.rand(2**12, device="cuda")
    cache[0] = 1
    kernel[grid](x, cache[-3], 2**12)
    assert (kernel.origin, kernel.checked_against) == ("tuned", "configs")
    assert torch.equal(cache[-3], 2 * x)
    assert cache.sum(1).nonzero().flatten().tolist() == [0, len(cache) - 3]
    del cache
    torch.cuda.empty_cache()


@pytest.mark.filterwarnings("ignore:warptune set aside")
def test_on_zeros_the_first_config_that_fits_runs():
    kernel = plain([triton.Config({"BLOCK": 4096}, num_warps=64), *blocks(128, 256)])
    x = torch.zeros(200, dtype=torch.int32, device="cuda")
    kernel[grid](x, x.clone(), 200)
    assert (kernel.origin, kernel.best_config.kwargs) == ("first", {"BLOCK": 128})
