"""`warptune.patch` reaches autotuners that know nothing of it."""

import inspect

import pytest
import torch
import triton
from torch.utils._python_dispatch import TorchDispatchMode
from triton import autotune as imported_before
from triton.runtime.autotuner import Autotuner

import warptune
from tests.dropin.subjects import DEVICE, blocks, grid, run, tuned
from tests.dropin.test_storing import stored
from warptune.dropin import journal
from warptune.dropin.patching import qualified_name

NAME = "tests.dropin.subjects.twofold"


def doubled(args):
    return {"out_ptr": 2 * args["x_ptr"]}


def theirs(configs=None, **options):
    return tuned(configs or blocks(16, 32, 64), autotune=imported_before, **options)


def test_it_holds_from_its_start_to_its_end(card):
    before = theirs()
    with warptune.patch():
        during = theirs()
    kernels = [before, during, theirs()]
    assert [(run(kernel), getattr(kernel, "origin", None)) for kernel in kernels] == [
        (64, None), (64, "tuned"), (64, None),
    ]  # fmt: skip
    assert [result.config["BLOCK"] for result in stored(NAME) if result.winner] == [64]


class Library(Autotuner):
    """It has names and state of its own, changes an argument, and calls Triton's `run` by name."""

    def __init__(self, fn, configs, key, do_bench):
        super().__init__(fn, fn.arg_names, configs, key, None, None, do_bench=do_bench)
        self.name, self.launch, self.cache_results, self.calls = "a library's", None, False, 0

    def run(self, x, out, n, **kwargs):
        self.calls += 1
        return Autotuner.run(self, x, out, int(n), **kwargs)


def test_a_subclass_is_reached_and_keeps_its_ways(card):
    def subclassed():
        decorate = lambda configs, **options: lambda fn: Library(fn, configs, **options)  # noqa: E731
        return tuned(blocks(32, 64) + blocks(128, FAULT=1), autotune=decorate)

    with warptune.patch():
        first, second = subclassed(), subclassed()
    x, out = torch.rand(2, 200, device=DEVICE)
    with pytest.warns(RuntimeWarning, match="cannot win"):
        first[grid](x, out, "200")
    assert torch.equal(out, 2 * x)
    assert (run(second), second.origin, second.calls, isinstance(second, Library)) == (64, "stored", 1, True)


@pytest.mark.parametrize("pattern", ["twofold", "two*", "tests.dropin.*", NAME])
def test_a_kernels_options_override_the_defaults(pattern):
    with warptune.patch(
        trials=1, kernels={pattern: {"trials": 2, "reference": doubled}, "other": {"skip": True}}
    ):
        kernel = theirs()
    run(kernel)
    assert (len(kernel.fn.timed), kernel.checked_against) == (2, "reference")


def test_patches_nest_and_leave_our_own_decorator_alone():
    with warptune.patch(trials=2, on_miss="nearest"):
        with warptune.patch(trials=1):
            inner, ours = theirs(), tuned(blocks(32, 64))
        outer = theirs()
        with warptune.patch(skip=True):
            skipped = theirs()
    found = [
        (kernel.warptune.options.trials, kernel.warptune.options.on_miss) for kernel in (inner, outer, ours)
    ]
    assert (found, type(skipped)) == ([(1, "nearest"), (2, "nearest"), (60, "tune")], Autotuner)


def test_a_file_overrides_the_program(tmp_path, monkeypatch):
    text = f'trials = 2\n[kernels.twofold]\nname = "mine"\nreference = "{__name__}:doubled"\n'
    (file := tmp_path / "options.toml").write_text(text)
    monkeypatch.setenv("WARPTUNE_PATCH", str(file))
    with warptune.patch(trials=1):
        kernel = theirs()
    run(kernel)
    assert (len(kernel.fn.timed), kernel.checked_against, kernel.warptune.identity.name) == (
        2,
        "reference",
        "mine",
    )


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"trails": 3}, "'trails' is no option for all kernels; those are trials"),
        ({"reference": doubled}, "'reference' is no option for all kernels"),
        ({"trials": 0}, "trials=0 must be"),
        ({"kernels": ["a"]}, "must map patterns"),
        ({"kernels": {"a": 3}}, "not 'a' to 3"),
        ({"kernels": {"a": {"skip": "yes"}}}, "must be true or false"),
        ({"kernels": {"*": {"reference": "nowhere:f"}}}, "'nowhere:f' cannot be imported"),
    ],
)
def test_a_bad_option_is_named(options, complaint):
    with pytest.raises(ValueError, match=complaint), warptune.patch(**options):
        run(theirs())
    assert type(theirs()) is Autotuner


def test_names_have_their_module_and_fit_the_store():
    def name(module, function):
        return qualified_name(type(function, (), {"__module__": module}))

    long = [
        name(f"fla.ops.{family}.chunk_with_a_long_name", "chunk_fwd_kernel_h_parallel_split")
        for family in "ab"
    ]
    assert (name("a.b", "_f"), name("__main__", "_f")) == ("a.b._f", "f")
    assert len(set(long)) == 2
    assert all(len(item) <= 64 and item.endswith(".chunk_fwd_kernel_h_parallel_split") for item in long)


def test_the_summary_counts_keys_and_says_what_is_amiss(card):
    journal.clear()
    with warptune.patch():
        kernels = [theirs(blocks(32, 64) + blocks(128, FAULT=1)) for _ in range(2)]
        tied = theirs(blocks(32) + blocks(16, FAULT=1))
    with pytest.warns(RuntimeWarning):
        run(kernels[0], 100)
    journal.clear()
    with pytest.warns(RuntimeWarning):
        [run(kernel, n) for kernel, n in [(kernels[1], 100), (kernels[1], 200), (tied, 300)]]
    _, header, row, total, *notes = journal.summary().splitlines()
    assert header.split()[:6] == ["kernel", "keys", "tuned", "found", "untuned", "unchecked"]
    assert row.split()[:7] == [NAME, "3", "1", "1", "1", "1", "1"]
    assert total.split()[1:] == row.split()[1:]
    assert ["cannot win" in notes[0], "unchecked" in notes[1]] == [True, True]


def test_tritons_decorator_has_its_signature_still():
    with warptune.patch():
        assert triton.autotune is imported_before
        assert "cache_results" in inspect.signature(Autotuner.__init__).parameters


def test_a_class_that_cannot_be_derived_from_is_left_to_triton():
    class Family(Library):
        def __init_subclass__(cls, *, kind): ...

    class Member(Family, kind="one"): ...

    with warptune.patch():
        kernel = tuned(blocks(32, 64), autotune=lambda *args, **more: lambda fn: Member(fn, *args, **more))
    assert (run(kernel), type(kernel)) == (64, Member)
    assert "Triton tunes the kernels of Member" in journal.summary()


def test_pruning_may_give_an_iterator():
    with warptune.patch():
        assert run(theirs(prune_configs_by={"early_config_prune": lambda all, _, **__: iter(all)})) == 64


@pytest.mark.parametrize("origin", ["tuned", "first"])
def test_a_hook_that_knows_the_callers_tensors_still_works(origin):
    x, out = torch.rand(2, 200, device=DEVICE)
    out.scale, known = 2, {out.data_ptr(): 2}
    hook = (lambda a: a["out_ptr"].scale) if origin == "tuned" else (lambda a: known[a["out_ptr"].data_ptr()])
    with warptune.patch():
        kernel = theirs([triton.Config({"BLOCK": size}, pre_hook=hook) for size in (32, 64)])
    kernel[grid](x, out, 200)
    assert (torch.equal(out, 2 * x), kernel.origin) == (True, origin)


def test_a_dispatch_mode_sees_nothing_of_tuning():
    """Selective checkpointing pairs the operations of two calls by their order."""

    class Counting(TorchDispatchMode):
        count = 0

        def __torch_dispatch__(self, function, _types, args=(), kwargs=None):
            self.count += 1
            return function(*args, **kwargs or {})

    with warptune.patch():
        kernel, modes = theirs(), [Counting(), Counting()]
    for mode in modes:
        with mode:
            run(kernel)
    assert (kernel.origin, modes[0].count) == ("tuned", modes[1].count)
