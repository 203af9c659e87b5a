"""Other libraries' subclasses of Triton's `Autotuner`, under `warptune.patch`."""

import pytest
import torch
import triton
from triton.runtime.autotuner import Autotuner

import warptune
from tests.dropin.subjects import DEVICE, blocks, grid, run, tuned
from warptune.dropin import journal

LONE = {"early_config_prune": lambda configs, args, **_: configs[:1]}


def made_by(subclass, configs, **options):
    def autotune(configs, key, **more):
        return lambda fn: subclass(fn, fn.arg_names, configs, key, None, None, **more)

    journal.clear()
    with warptune.patch():
        return tuned(configs, autotune=autotune, **options)


def counts():
    """Keys, and of those the tuned, found, untuned and unchecked."""
    return list(map(int, journal.summary().splitlines()[2].split()[1:6]))


class Plain(Autotuner):
    pass


class Timing(Autotuner):
    """It never calls Triton's `run`."""

    def run(self, *args, **kwargs):
        self.nargs = dict(zip(self.arg_names, args, strict=False))
        if (key := self.nargs["n"], args[0].dtype) not in self.cache:
            self.seen = self.prune_configs(kwargs)
            times = {config: self._bench(*args, config=config, **kwargs) for config in self.seen}
            self.cache[key] = min(times, key=times.get)
        self.best_config = self.cache[key]
        return self.fn.run(*args, **kwargs, **self.best_config.all_kwargs())


class Around(Autotuner):
    def run(self, *args, **kwargs):
        self.nargs = dict(zip(self.arg_names, args, strict=False))
        self.seen = self.prune_configs(kwargs)
        super().run(*args, **kwargs)
        return "its own result"


@pytest.mark.parametrize("base", [Plain, Timing, Around])
@pytest.mark.parametrize("where", ["instance", "class"])
def test_its_names_stay_its_own(base, where):
    names = dict.fromkeys(["tuning", "identity", "origin", "checked_against", "options", "_selection"], "its")

    def init(self, *args, **kwargs):
        base.__init__(self, *args, **kwargs)
        if where == "instance":
            assert not any(hasattr(self, name) for name in names)
            vars(self).update(names)

    subclass = type("Named", (base,), {"__init__": init} | (names if where == "class" else {}))
    kernel = made_by(subclass, blocks(32, 64))
    assert (run(kernel), counts()) == (64, [1, 1, 0, 0, 0])
    assert {name: getattr(kernel, name) for name in names} == names


def test_no_other_name_is_added():
    run(kernel := made_by(Timing, blocks(32, 64)))
    added = set(dir(kernel)) - set(dir(tuned(blocks(32), autotune=triton.autotune)))
    assert {name for name in added if not name.startswith("__")} == {
        *("warptune", "origin", "checked_against", "seen"),
        *("nargs", "best_config", "bench_time", "configs_timings"),  # which Triton sets when it tunes
    }


def test_one_that_times_configs_itself_gets_a_checked_and_stored_winner(card):
    configs = blocks(128, FAULT=1) + blocks(32, 64)
    with pytest.warns(RuntimeWarning, match="cannot win"):
        assert (run(made_by(Timing, configs)), counts()) == (64, [1, 1, 0, 0, 0])
    again = made_by(Timing, configs)
    assert (run(again), run(again), again.origin, len(again.fn.launched)) == (64, 64, "stored", 2)
    assert counts() == [1, 0, 1, 0, 0]


@pytest.mark.parametrize("subclass", [Timing, Around])
def test_a_lone_config_is_listed_once(subclass):
    kernel = made_by(subclass, blocks(32, 64), prune_configs_by=LONE)
    assert (run(kernel), kernel.seen, kernel.origin) == (32, kernel.configs[:1], "tuned")


@pytest.mark.parametrize(("subclass", "result"), [(Timing, None), (Around, "its own result")])
def test_a_choice_for_one_call_goes_through_its_run_and_is_not_kept(subclass, result):
    kernel, zeros = made_by(subclass, blocks(32, 64)), torch.zeros(200, dtype=torch.int32, device=DEVICE)
    returned = kernel[grid](zeros, zeros.clone(), 200)
    assert (kernel.origin, kernel.cache, result in (None, returned)) == ("first", {}, True)
    assert run(kernel, dtype=torch.int32) == 64


def test_one_that_takes_configs_from_elsewhere_is_in_the_table():
    class Preset(Autotuner):
        def run(self, *args, **kwargs):
            if args[2] < 100:
                self.cache[args[2], "torch.float32", "torch.float32"] = self.configs[0]
            return super().run(*args, **kwargs)

    kernel = made_by(Preset, blocks(32, 64))
    assert [run(kernel, n) for n in (50, 200, 60, 50, 200)] == [32, 64, 32, 32, 64]
    assert counts() == [3, 1, 0, 2, 2]
    assert "Preset chose configs in its own run" in journal.summary()
