"""What is remembered, for whom, and what is timed again."""

import math
import random
import runpy
import socket
import subprocess
import sys
import warnings
from contextlib import suppress

import pytest
import torch
import triton
import triton.language as tl

import warptune
from tests.conftest import HAS_GPU
from tests.dropin.subjects import DEVICE, Table, add_up, blocks, grid, near_64, run, tuned, twofold
from tests.processes import ROOT
from tests.service import exchanging
from warptune import api, source
from warptune.dropin import compiles, selection, turns
from warptune.dropin.naming import code_of
from warptune.kernels.core.hashing import source_hash
from warptune.tuner.measure import timers
from warptune.tuner.workers import locks


def stored(kernel="twofold"):
    return source.database().catalog.store.results({"kernel": kernel}, winning=False, limit=1000)


def timed(configs, n=200, **options):
    """The winning block and the timed ones, under a new autotuner."""
    kernel = tuned(configs, **options)
    return run(kernel, n), kernel.fn.timed


@pytest.mark.skipif(HAS_GPU, reason="needs Triton's interpreter")
def test_the_interpreter_stores_nothing_and_has_no_clock_of_its_own(tmp_path):
    assert timed(blocks(32, 64)) == timed(blocks(32, 64)) == (64, [32, 64])
    plain = warptune.autotune(blocks(16, FAULT=1) + blocks(32, 64), ["n"])(twofold)
    with pytest.warns(RuntimeWarning, match="cannot win"):
        assert run(plain) == 32
    assert list(plain.configs_timings.values()) == [[math.inf] * 3]
    assert not (tmp_path / "warptune.db").exists()


def test_only_what_is_new_is_timed(card):
    assert timed(blocks(16, 32)) == (32, [16, 32])
    again = tuned(blocks(32, 16))
    assert (run(again), len(again.fn.launched), again.origin, again.checked_against) == (
        32, 1, "stored", "configs",
    )  # fmt: skip
    assert again.configs_timings[again.best_config] == [1.5] * 3
    assert timed(blocks(16, 32, 256)) == (32, [256])
    assert timed([*blocks(16, 32), triton.Config({"BLOCK": 64}, maxnreg=128)]) == (64, [64])
    assert timed(blocks(16, 32, 256)) == (32, [])
    assert timed(blocks(16, 32), n=300) == (32, [16, 32])
    assert {result.reason for result in stored()} == {"agrees with other configs"}


def test_an_added_config_is_checked_against_the_stored_ones(card):
    timed(blocks(32, 64))
    configs = blocks(32, 64) + blocks(128, FAULT=2)
    with pytest.warns(RuntimeWarning, match="against 2 configs that agree"):
        assert timed(configs)[0] == 64
    assert timed(configs) == (64, [])
    assert [result.config["BLOCK"] for result in stored() if result.status == "wrong"] == [128]


def test_other_checks_or_another_clock_measure_again(card):
    timed(blocks(32, 64))
    assert timed(blocks(32, 64), reference=lambda args: {"out_ptr": 2 * args["x_ptr"]})[1] == [32, 64]
    assert stored()[0].reason == "agrees with the reference"
    other = tuned(blocks(32, 64), do_bench=lambda call, quantiles: [1.0])
    assert (run(other), other.origin) == (32, "tuned")


def test_the_first_call_resets_whether_or_not_it_tunes(card):
    for origin in ("tuned", "stored"):
        kernel, out = tuned(blocks(32, 64), add_up, reset_to_zero=["out_ptr"]), torch.ones(1, device=DEVICE)
        kernel[grid](torch.ones(100, device=DEVICE), out, 100, 1)
        assert (out.item(), kernel.origin) == (100, origin)


SOURCE = """
import triton, triton.language as tl, warptune
@triton.jit
def helper(x):
    return 2 * x
@warptune.autotune([triton.Config({"BLOCK": b}) for b in (32, 64)], key=["n"])
@triton.heuristics({"EVEN": lambda args: args["n"] % 2 == 0})
@triton.jit
def kernel(x_ptr, n, BLOCK: tl.constexpr, EVEN: tl.constexpr):
    tl.store(x_ptr, helper(n))
"""


@pytest.mark.parametrize(
    ("old", "new", "same"),
    [
        ("(32, 64)", "(32, 64, 128)", True),
        ("@warptune", "\n\n# tuned\n@warptune", True),
        ("2 * x", "3 * x", False),
        ("% 2", "% 4", False),
        ("jit\ndef kernel", "jit(do_not_specialize=['n'])\ndef kernel", False),
    ],
)
def test_the_source_hash_covers_the_code_but_not_the_list(tmp_path, old, new, same):
    hashes = []
    for number, text in enumerate([SOURCE, SOURCE.replace(old, new)]):
        (file := tmp_path / f"module{number}.py").write_text(text)
        hashes.append(source_hash(code_of(runpy.run_path(str(file))["kernel"].fn)))
    assert (hashes[0] == hashes[1]) == same


def test_a_long_list_is_searched_and_its_additions_are_noticed(card):
    def cost(config):
        return near_64(config) + (config["num_stages"] - 5) ** 2 / 9 + abs(math.log2(config["num_warps"]) - 2)

    configs = [
        triton.Config({"BLOCK": 2**power}, warps, stages)
        for power in range(5, 11)
        for warps in (1, 2, 4, 8, 16)
        for stages in range(1, 9)
    ]
    kernel = tuned(configs, cost=cost, trials=40)
    assert (run(kernel, 64), len(kernel.fn.timed)) == (64, 40)
    assert cost(kernel.best_config.all_kwargs()) < 1.2
    assert timed(configs, 64, cost=cost, trials=40)[1] == []
    assert timed(configs + blocks(16), 64, cost=cost, trials=40)[1] == [16]
    assert len(timed(configs, 64, cost=cost, trials=45)[1]) == 5


def test_a_new_key_borrows_or_fails_on_request(card):
    def cost(config):
        return abs(config["BLOCK"] - best) + 1

    configs = blocks(16, 32, 64)
    assert timed(configs, 48, on_miss="nearest")[1] != []  # there is nothing to borrow yet
    for n, best in [(128, 16), (1024, 32)]:
        assert timed(configs, n, cost=cost)[0] == best
    assert timed(configs, 160, on_miss="nearest") == (16, [])
    assert timed(configs, 800, on_miss="nearest") == (32, [])
    assert timed(configs, 128, on_miss="error") == (16, [])
    with pytest.raises(LookupError, match="no winner is stored for twofold n=160"):
        timed(configs, 160, on_miss="error")
    other_dtype = tuned(configs, on_miss="nearest")
    assert (run(other_dtype, 128, torch.float64), other_dtype.origin) == (64, "tuned")


def test_a_pin_is_obeyed(card):
    timed(blocks(32, 64))
    (slower,) = [result for result in stored() if not result.winner]
    api.pin("twofold", slower.problem, slower.fingerprint.device, config=slower.config)
    assert timed(blocks(32, 64)) == (32, [])


def test_a_stored_winner_that_no_longer_compiles_is_set_aside(card):
    def refuse(self, *args, real=Table.run, **kwargs):
        if kwargs["BLOCK"] == 64:
            raise triton.OutOfResources(2, 1, "shared memory")
        return real(self, *args, **kwargs)

    timed(blocks(16, 32, 64))
    kernel = tuned(blocks(16, 32, 64))
    kernel.fn.run = lambda *args, **kwargs: refuse(kernel.fn, *args, **kwargs)
    with pytest.warns(RuntimeWarning, match="set aside"):
        assert run(kernel) == 32
    assert timed(blocks(16, 32, 64)) == (32, [])


def test_a_config_that_crashes_the_device_is_not_tried_by_the_next_process(card):
    def cost(config):
        if config["BLOCK"] == 64:
            raise RuntimeError("CUDA error: an illegal memory access was encountered")
        return near_64(config)

    with pytest.raises(RuntimeError, match=r"(?s)illegal memory access.*trying the config BLOCK: 64"):
        timed(blocks(16, 64, 32), cost=cost)
    assert timed(blocks(16, 64, 32), cost=cost) == (32, [16, 32])


class Drifting:
    """Noise of 1%, on a clock that slows by a fifth during a tune."""

    def __init__(self, times):
        self.times, self.timed, self.noise = times, [], random.Random(1)

    def wrap(self, run, around):
        def timed():
            self.timed.append(block := run.args[0].knobs["BLOCK"])
            return self.times[block] * (1 + min(len(self.timed) / 1000, 0.2)) * self.noise.gauss(1, 0.01)

        return timed


def test_a_winner_is_raced_for_and_yields_only_in_a_race(card, monkeypatch):
    def tune(times):
        timer = Drifting(times)
        monkeypatch.setattr(timers, "timer", lambda address, shared: timer)
        return run(tuned(blocks(*times), do_bench=None)), timer.timed[0]

    assert tune({16: 100, 32: 100, 64: 95})[0] == 64
    assert tune({16: 100, 32: 100, 64: 95, 128: 200}) == (64, 128)
    # A faster card today: the newcomer beats the stored time, but not the winner itself.
    assert tune({16: 50, 32: 50, 64: 47, 256: 47}) == (64, 256)
    assert tune({16: 50, 32: 50, 64: 47, 512: 40}) == (512, 512)
    assert (
        warptune.best("twofold", stored()[0].problem, device=stored()[0].fingerprint.device).match == "exact"
    )


def test_a_teammate_times_nothing(card, url, tmp_path, monkeypatch):
    monkeypatch.setenv("WARPTUNE_URL", url)
    monkeypatch.setenv("WARPTUNE_DB", f"sqlite:///{tmp_path / 'mine.db'}")
    configs = [*blocks(32, 64), triton.Config({"BLOCK": 128}, maxnreg=64)]
    assert timed(configs) == (64, [32, 64, 128])
    script = (
        "import tests.fake_cards; tests.fake_cards.add(); from tests.dropin.test_storing import *; "
        "print(timed(blocks(32, 64)), timed(blocks(32, 64), 250, on_miss='nearest'), timed(blocks(64, 16)))"
    )
    monkeypatch.setenv("WARPTUNE_DB", f"sqlite:///{tmp_path / 'theirs.db'}")
    printed = subprocess.check_output([sys.executable, "-c", script], cwd=ROOT, text=True)
    assert printed == "(64, []) (64, []) (64, [16])\n"
    assert warptune.Client(url).best("twofold", stored()[0].problem).config["BLOCK"] == 64


def test_a_server_that_is_down_costs_one_warning_and_gets_the_results_later(card, url, tmp_path, monkeypatch):
    monkeypatch.setenv("WARPTUNE_DB", f"sqlite:///{tmp_path / 'mine.db'}")
    with socket.socket() as deaf, warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        deaf.bind(("127.0.0.1", 0))
        monkeypatch.setenv("WARPTUNE_URL", f"http://127.0.0.1:{deaf.getsockname()[1]}")
        assert [timed(blocks(32, 64), n) for n in (100, 200, 100)] == [(64, [32, 64])] * 2 + [(64, [])]
    assert ["goes on without it" in str(w.message) for w in caught if w.category is RuntimeWarning] == [True]
    monkeypatch.setenv("WARPTUNE_URL", url)
    assert timed(blocks(32, 64), 100) == (64, [])
    assert [result.config["BLOCK"] for result in warptune.Client(url).results("twofold", winners=True)] == [
        64
    ]


def test_a_database_that_cannot_be_used_fails_no_call(card, tmp_path, monkeypatch):
    (file := tmp_path / "broken.db").write_text("not a database" * 100)
    monkeypatch.setenv("WARPTUNE_DB", f"sqlite:///{file}")
    with pytest.warns(RuntimeWarning, match="cannot be used"):
        assert timed(blocks(32, 64)) == (64, [32, 64])


def test_keys_of_any_kind_are_kept_apart(card):
    def launch(fault):
        kernel, x = tuned(blocks(32, 64), key=["n", "FAULT"]), torch.rand(10, device=DEVICE)
        kernel[grid](x, x.clone(), 10, FAULT=fault)
        return kernel.origin

    assert [launch(fault) for fault in (0, None, 0.5, 7, None, 7)] == ["tuned"] * 4 + ["stored"] * 2
    assert {(r.problem["FAULT"], r.problem["signature"]) for r in stored() if r.problem["FAULT"] != 7} == {
        (None, f"float32,float32 FAULT={text}") for text in ("0", "None", "0.5")
    }


def test_a_built_in_keeps_its_name(card):
    with pytest.raises(ValueError, match="'scan' is already registered"):
        timed(blocks(32, 64), name="scan")


def test_a_grid_counts_by_its_text_and_a_hook_by_its_code(card):
    def origin(size, hook, cut=False):
        kernel = tuned([triton.Config({"BLOCK": b}, pre_hook=hook) for b in (32, 64)], key=[])
        whole = lambda meta: (triton.cdiv(size, meta["BLOCK"]),)  # noqa: E731
        x = torch.rand(size, device=DEVICE)
        kernel[(lambda meta: (size // meta["BLOCK"],)) if cut else whole](x, torch.zeros_like(x), size)
        return kernel.origin

    def clear(args):
        args["out_ptr"].zero_()

    sourceless = eval("lambda args: None")
    assert [origin(128, clear), origin(256, clear)] == ["tuned", "stored"]
    assert [origin(128, clear, cut=True), origin(128, None), origin(128, sourceless)] == ["tuned"] * 3


@triton.jit
def _whole_blocks(x_ptr, out_ptr, n, BLOCK: tl.constexpr):
    if (tl.program_id(0) + 1) * BLOCK <= n or BLOCK < 64:
        twofold(x_ptr, out_ptr, n, BLOCK)


@pytest.mark.parametrize("reference", [None, lambda args: {"out_ptr": 2 * args["x_ptr"]}])
def test_a_borrowed_config_is_checked_on_the_new_key_once(card, reference):
    def call(n):
        kernel = tuned(blocks(16, 32, 64), _whole_blocks, on_miss="nearest", reference=reference)
        return run(kernel, n), kernel.origin, len(kernel.fn.launched)

    assert call(256)[:2] == (64, "tuned")
    assert call(192)[:2] == (64, "nearest")
    assert call(192) == (64, "nearest", 1)
    with pytest.warns(RuntimeWarning, match="cannot win"):
        assert call(200)[:2] == (32, "tuned")


def test_its_winner_is_exact_and_serves_from_an_exported_file(card, tmp_path, monkeypatch):
    timed(blocks(32, 64))
    answer = warptune.best("twofold", stored()[0].problem, device=stored()[0].fingerprint.device)
    assert (answer.match, answer.verified, answer.measured.checked_against) == ("exact", True, "configs")
    exchanging.run("export", file := tmp_path / "configs.json", "--winners")
    monkeypatch.setenv("WARPTUNE_CONFIGS", str(file))
    monkeypatch.setenv("WARPTUNE_DB", f"sqlite:///{tmp_path / 'other.db'}")
    assert [timed(blocks(32, 64), n) for n in (200, 300, 300)] == [(64, []), (64, [32, 64]), (64, [])]


def test_functions_with_one_name_and_other_keys_keep_their_own_results(card, url, tmp_path, monkeypatch):
    monkeypatch.setenv("WARPTUNE_URL", url)
    for machine, expected in (("mine", [32, 64]), ("theirs", [])):
        monkeypatch.setenv("WARPTUNE_DB", f"sqlite:///{tmp_path / machine}.db")
        assert [timed(blocks(32, 64), key=key) for key in (["n"], [])] == [(64, expected)] * 2


def test_an_interrupted_tune_resumes(card):
    def cost(config):
        if config["BLOCK"] == 128:
            raise KeyboardInterrupt
        return near_64(config)

    with pytest.raises(KeyboardInterrupt):
        timed(blocks(16, 32, 128, 64), cost=cost)
    with pytest.raises(LookupError, match="no winner is stored"):
        timed(blocks(16, 32, 128, 64), on_miss="error")
    assert timed(blocks(16, 32, 128, 64)) == (64, [128, 64])


def test_an_interrupted_vote_does_not_store_both_sides_as_agreeing(card):
    def cost(config):
        if config["BLOCK"] == 256:
            raise KeyboardInterrupt
        return near_64(config)

    configs = blocks(8, 512, FAULT=1) + blocks(16, 32, 64, 256)
    with pytest.raises(KeyboardInterrupt):
        timed(configs, cost=cost)
    with pytest.warns(RuntimeWarning, match="2 of the configs"):
        assert timed(configs)[0] == 64


def test_the_device_is_held_for_launches_and_not_for_compilations(card):
    def is_held():
        with suppress(TimeoutError), locks.host_lock(selection.measuring_device().uuid, refuse):
            return False
        return True

    def refuse():
        raise TimeoutError

    def watched(*args, **kwargs):
        seen.append((kwargs["warmup"], is_held()))
        return real(*args, **kwargs)

    seen, kernel = [], tuned(blocks(8, 16, 32, 64, 128, 256), trials=5)
    real, kernel.fn.run = kernel.fn.run, watched
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(locks, "PATIENCE_S", -1)
        patch.setattr(compiles, "MAX_THREADS", 1)
        run(kernel)
    assert set(seen[:-1]) == {(True, False), (False, True)}
    assert (True, False) in seen[seen.index((False, True)) :]


def test_a_holder_that_never_lets_go_is_not_waited_for_for_ever(card, monkeypatch):
    monkeypatch.setattr(turns, "PATIENCE_S", 0.1)
    with locks.host_lock(selection.measuring_device().uuid, pytest.fail):
        assert timed(blocks(32, 64)) == (64, [32, 64])


def test_a_reference_may_launch_an_autotuned_kernel(card):
    def reference(args):
        inner[grid](args["x_ptr"], out := torch.zeros_like(args["x_ptr"]), args["n"])
        return {"out_ptr": out}

    inner = tuned(blocks(16, 32), name="inner")
    assert (timed(blocks(32, 64), reference=reference), inner.origin) == ((64, [32, 64]), "tuned")
