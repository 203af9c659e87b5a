"""A storage that is too large to copy is tuned on in place, and put back."""

import pytest
import torch
import triton
import triton.language as tl

from tests.dropin.subjects import DEVICE, blocks, grid, near_64, tuned
from warptune.dropin import arguments, lending

ROWS, N = 3001, 100


@pytest.fixture(autouse=True)
def little_memory(monkeypatch):
    """The cache below has many chunks, and a tail. Only its copy would be refused."""

    def copy(self, x, real=arguments.Copies._copy):
        assert x.untyped_storage().nbytes() < 2**20
        return real(self, x)

    monkeypatch.setattr(lending, "MIN_BYTES", 2**20)
    monkeypatch.setattr(lending, "CHUNK_PAGES", 8)
    monkeypatch.setattr(lending, "free_bytes", lambda device: 2**22)
    monkeypatch.setattr(arguments.Copies, "_copy", copy)


@triton.jit
def _append(x_ptr, cache_ptr, rows_ptr, n, BLOCK: tl.constexpr, FAULT: tl.constexpr = 0):
    offs = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    for i in range(2):
        place = cache_ptr + (tl.load(rows_ptr + i) - FAULT * i * 1000) * n + offs
        tl.store(place, tl.load(place, offs < n) + tl.load(x_ptr + offs, offs < n), offs < n)


def cache_and_result():
    cache, x = torch.rand(ROWS, N, device=DEVICE), torch.rand(N, device=DEVICE)
    cache[1000:2500] = 0
    rows = torch.tensor([7, ROWS - 1], device=DEVICE)
    return (x, cache, rows, N), cache.index_add(0, rows, x.expand(2, N))


def appended(args):
    return {"cache_ptr": args["cache_ptr"].index_add_(0, args["rows_ptr"], args["x_ptr"].expand(2, N))}


@pytest.mark.parametrize("reference", [None, appended], ids=["configs", "reference"])
def test_it_is_tuned_checked_and_changed_once(reference):
    kernel = tuned(blocks(32, 64) + blocks(128, FAULT=1), _append, reference=reference)
    call, expected = cache_and_result()
    with pytest.warns(RuntimeWarning, match="1 of the configs .* in cache_ptr"):
        kernel[grid](*call)
    assert (kernel.origin, kernel.best_config.kwargs) == ("tuned", {"BLOCK": 64})
    assert torch.equal(call[1], expected)


def test_an_interruption_leaves_it_as_it_was():
    def cost(config):
        if config["BLOCK"] == 64:
            call[1][[1500, 2800]] = -1  # pages that no scan has found
            raise KeyboardInterrupt
        return near_64(config)

    call, _ = cache_and_result()
    before = call[1].clone()
    with pytest.raises(KeyboardInterrupt):
        tuned(blocks(32, 64), _append, cost)[grid](*call)
    assert torch.equal(call[1], before)


def test_one_that_is_only_read_needs_no_backup(monkeypatch):
    monkeypatch.setattr(lending, "Loan", None)
    kernel, cache, out = (
        tuned(blocks(32, 64)),
        torch.rand(ROWS, N, device=DEVICE),
        torch.zeros(N, device=DEVICE),
    )
    kernel[grid](cache[5], out, N)
    assert (kernel.checked_against, torch.equal(out, 2 * cache[5])) == ("configs", True)


def test_one_that_changes_throughout_runs_untuned():
    cache, n = torch.rand(ROWS, N, device=DEVICE), ROWS * N
    expected = 2 * cache
    with pytest.warns(RuntimeWarning, match="do not fit in memory"):
        tuned(blocks(2**13, 2**14))[grid](cache, cache, n)
    assert torch.equal(cache, expected)


def test_without_room_on_the_host_it_runs_untuned(monkeypatch):
    monkeypatch.setattr(lending, "free_bytes", lambda device: 2**19)
    call, expected = cache_and_result()
    with pytest.warns(RuntimeWarning, match="do not fit in memory"):
        tuned(blocks(32, 64), _append)[grid](*call)
    assert torch.equal(call[1], expected)
