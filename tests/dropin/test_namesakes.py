"""Kernels under `warptune.autotune` that have one name in different modules."""

import importlib
import re
import runpy
import sys

import pytest

import warptune
from tests.dropin.subjects import blocks, run, tuned
from tests.dropin.test_shipping import module, move, routes  # noqa: F401 (fixtures)
from tests.dropin.test_storing import stored
from tests.service import exchanging
from warptune import api
from warptune.dropin import identity
from warptune.kernels.core.hashing import source_hash

SOURCE = """
import triton, triton.language as tl
@triton.jit
def kernel(x_ptr, out_ptr, n, BLOCK: tl.constexpr):
    offs = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    x = tl.load(x_ptr + offs, offs < n)
    tl.store(out_ptr + offs, {}, offs < n)
"""
BEST = {"one": 32, "other": 64, "third": 16}


@pytest.fixture(params=["x + x", "2 * x"], ids=["other code", "the same code"])
def call(request, card, tmp_path, monkeypatch):
    """Launches a package's `ops.kernel` under a new autotuner. Gives the block and how it was chosen."""
    for package, result in zip(BEST, ["2 * x", request.param, "x * 2"], strict=True):
        (tmp_path / package).mkdir()
        (tmp_path / package / "ops.py").write_text(SOURCE.format(result))
    monkeypatch.syspath_prepend(tmp_path)

    def call(package, **options):
        fn = importlib.import_module(f"{package}.ops").kernel
        kernel = tuned(blocks(16, 32, 64, 128), fn, lambda c: 1 + abs(c["BLOCK"] - BEST[package]), **options)
        return run(kernel), getattr(kernel, "origin", len(kernel.fn.timed))

    yield call
    for package in BEST:
        sys.modules.pop(package, None)
        sys.modules.pop(f"{package}.ops", None)


def pin(block):
    result = stored("kernel")[0]
    api.pin("kernel", result.problem, result.fingerprint.device, config={"BLOCK": block})


@routes
def test_each_has_its_own_pin(call, move, route):  # noqa: F811
    call("one")
    pin(128)
    assert call("other") == (64, "tuned")
    pin(16)
    move(route)
    assert [call(package)[0] for package in ("one", "other")] == [128, 16]
    assert call("third") == (16, "tuned")


def test_unpinning_ends_the_newest_pin_first(call):
    for package in ("one", "other"):
        call(package)
        pin(128)
    result = stored("kernel")[0]
    for left in ([128, 64], [32, 64]):
        api.unpin("kernel", result.problem, result.fingerprint.device)
        assert [call(package)[0] for package in ("one", "other")] == left


def test_each_has_its_own_rows_in_the_python_module(call, module):  # noqa: F811
    call("one")
    pin(128)
    call("other")
    scope = module()
    assert [call(package, autotune=scope["autotune"]) for package in BEST] == [(128, 0), (64, 0), (16, 4)]
    assert scope["lookup"]("other.ops.kernel", n=200).kwargs == {"BLOCK": 64}
    with pytest.raises(ValueError, match=r"2 modules have a kernel kernel; name it as module\.kernel"):
        scope["lookup"]("kernel", n=200)


def test_the_functions_name_still_finds_it_and_older_results_still_serve(call, module, monkeypatch):  # noqa: F811
    with monkeypatch.context() as before:
        before.setattr(identity.Identity, "checks", property(lambda self: source_hash(self.judges())))
        call("one")
        pin(128)
    assert (call("one"), call("one", autotune=module()["autotune"])) == ((128, "pinned"), (128, 0))
    result = stored("kernel")[0]
    assert warptune.best("kernel", result.problem, device=result.fingerprint.device).config["BLOCK"] == 128


def test_a_script_is_the_module_that_it_would_be_imported_as(call, tmp_path):
    (tmp_path / "one/__init__.py").touch()
    call("one")
    fn = runpy.run_path(str(tmp_path / "one/ops.py"), run_name="__main__")["kernel"]
    kernel = tuned(blocks(16, 32, 64, 128), fn)
    assert (run(kernel), kernel.origin) == (32, "stored")


@pytest.mark.parametrize("format", ["triton", "sizes", "kernel-tuner"])
def test_a_format_of_one_kernel_does_not_merge_them(call, tmp_path, format):
    call("one")
    call("other")
    words = ["export", file := tmp_path / "out", "--force", "--winners", "--format", format]
    with pytest.raises(ValueError, match=r"holds one kernel, and there are 2 .* --kernel kernel@MODULE"):
        exchanging.run(*words, "--kernel=kernel")
    for package in ("one", "other"):
        exchanging.run(*words, f"--kernel=kernel@{package}.ops")
        assert set(re.findall(r"BLOCK.: (\d+)", file.read_text())) == {str(BEST[package])}
    with pytest.raises(LookupError, match=r"in the module 'third\.ops'"):
        exchanging.run(*words, "--kernel=kernel@third.ops")
