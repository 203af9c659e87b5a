"""`warptune run`, in real processes: alone, under torchrun, and recording for `tune` and `check`."""

import json
import subprocess
import sys
import venv

import pytest
import torch

from tests.conftest import HAS_GPU
from tests.processes import ROOT, environment

pytestmark = pytest.mark.slow

LIBRARY = """
import os, time, triton, triton.language as tl

def clock(call, quantiles):
    with open(os.environ["TIMED"], "a") as file:
        file.write("timed\\n")
    time.sleep(0.2)
    return [1.0] * len(quantiles)

@triton.heuristics({"HAS_BIAS": lambda args: args["bias_ptr"] is not None})
@triton.autotune([triton.Config({"BLOCK": b}) for b in (16, 32, 64)], key=["n"], do_bench=clock)
@triton.jit
def gather(x_ptr, index_ptr, bias_ptr, out_ptr, n, stride, HAS_BIAS: tl.constexpr, BLOCK: tl.constexpr):
    offs = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out_ptr + offs, tl.load(x_ptr + stride * tl.load(index_ptr + offs, offs < n, 0)), offs < n)

def take(x, index):
    out, n = x.new_empty(len(index)), len(index)
    gather[lambda meta: (triton.cdiv(n, meta["BLOCK"]),)](x, index, None, out, n, x.stride(0))
    return out
"""
PROGRAM = f"""
import os, sys
if {not HAS_GPU}:
    os.environ["TRITON_INTERPRET"] = "1"  # before Triton is imported, as programs do
import torch, library, tests.fake_cards
tests.fake_cards.add()

def step(n):
    x, index = torch.rand(300, device={"cuda" if HAS_GPU else "cpu"!r})[1::3], torch.randint(100, (n,))
    assert torch.equal(library.take(x, index.to(x.device)), x[index])
"""
# Workers have no GPU to run a Triton kernel on, so the interpreter stands in on the fake card.
ON_THE_CARD = """
import tests.fake_cards
from warptune.kernels.core import registry
tests.fake_cards.add()
for kernel in registry.loaded().values():
    if kernel.drop_in:
        object.__setattr__(registry.variants(kernel)["triton"], "backend", "cpu")
"""


@pytest.fixture
def python(tmp_path, monkeypatch):
    (tmp_path / "library.py").write_text(LIBRARY)
    monkeypatch.setenv("TIMED", str(tmp_path / "timed"))

    def python(*words, program=None, **more):
        if program is not None:
            (tmp_path / "train.py").write_text(PROGRAM + program)
        options = {"env": environment() | more, "cwd": tmp_path, "capture_output": True, "text": True}
        return subprocess.run([sys.executable, "-m", *words], **options, timeout=300)

    return python


def rows(done, name="library.gather"):
    return [line.split()[1:-1] for line in done.stderr.splitlines() if line.startswith(name + " ")]


def test_a_program_keeps_its_arguments_and_exit_code_and_is_summed_up(python, tmp_path):
    program = "step(40); step(50); step(40); print(__name__, sys.argv[1:]); sys.exit(7)"
    first = python("warptune", "run", "train.py", "--record", "-m", "x", program=program)
    assert (first.returncode, first.stdout) == (7, "__main__ ['--record', '-m', 'x']\n"), first.stderr
    assert rows(first) == [["2", "2", "0", "0", "0", "0"]]
    (tmp_path / "options.toml").write_text('on_miss = "error"')
    second = python(
        "warptune", "run", "--options", "options.toml", "-m", "train", program="step(40); step(60)"
    )
    assert (second.returncode, rows(second)) == (1, [["1", "0", "1", "0", "0", "0"]])
    assert "no winner is stored for library.gather n=60" in second.stderr


def test_a_program_without_triton_loads_none_and_keeps_its_sitecustomize(python, tmp_path):
    (site := tmp_path / "site").mkdir()
    (site / "sitecustomize.py").write_text("mark = 'theirs'")
    (tmp_path / "plain.py").write_text(
        "import sys, sitecustomize; print(sitecustomize.mark, {'torch', 'triton'} & set(sys.modules))"
    )
    done = python("warptune", "run", "plain.py", PYTHONPATH=f"{site}:{ROOT}")
    assert (done.stdout, done.stderr) == (
        "theirs set()\n",
        "warptune: no kernel with a choice of configs was launched.\n",
    )


@pytest.mark.parametrize(
    ("words", "complaint"),
    [
        (["missing.py"], "There is no script missing.py"),
        (["--options", "library.py", "library.py"], "In library.py: Expected"),
        (["--record", "library.py", "library.py"], "Cannot record into library.py: file exists"),
    ],
)
def test_a_mistake_is_named_before_the_program_starts(python, words, complaint):
    done = python("warptune", "run", *words)
    assert (done.returncode, complaint in done.stderr) == (2, True), done.stderr


RANKS = """
import torch.distributed as dist
dist.init_process_group("gloo")
dist.barrier()
step(40)
dist.all_reduce(torch.ones(1))
for n in [50, 60][:: 1 if dist.get_rank() else -1]:
    step(n)
if dist.get_rank():
    step(70)
dist.barrier()
dist.destroy_process_group()
"""


@pytest.mark.parametrize("inside", [True, False], ids=["run within torchrun", "torchrun within run"])
def test_ranks_tune_each_key_once_between_them(python, tmp_path, inside):
    torchrun = ["torch.distributed.run", "--standalone", "--local-addr", "127.0.0.1", "--nproc-per-node", "2"]
    words = [*torchrun, "-m", "warptune", "run"] if inside else ["warptune", "run", "-m", *torchrun]
    done = python(*words, "train.py", program=RANKS, GLOO_SOCKET_IFNAME="lo")
    assert done.returncode == 0, done.stderr
    assert torch.tensor([list(map(int, row[:3])) for row in rows(done)]).sum(0).tolist() == [7, 4, 3]
    assert (tmp_path / "timed").read_text().count("timed") == 4 * 3


def test_a_recording_is_tuned_checked_and_its_winners_serve_the_program(python, tmp_path, monkeypatch):
    recording = python("warptune", "run", "--record", "saved", "train.py", program="step(40); step(50)")
    assert (recording.returncode, "The launches are recorded in" in recording.stderr) == (0, True)
    monkeypatch.setenv("WARPTUNE_DB", f"sqlite:///{tmp_path / 'other.db'}")
    where = {} if HAS_GPU else {"TRITON_INTERPRET": "1"}
    device = []
    if not HAS_GPU:
        module = tmp_path / "saved/recorded_kernels.py"
        module.write_text(module.read_text() + ON_THE_CARD)
        device = ["--module", "saved", "--device", "fake-card"]
    tuned = python("warptune", "tune", "saved", "--json", *device, **where)
    assert tuned.returncode == 0, tuned.stderr
    assert sorted((x["problem"]["n"], x["legal_configs"], x["match"]) for x in json.loads(tuned.stdout)) == [
        (40, 3, "exact"), (50, 3, "exact"),
    ]  # fmt: skip
    assert rows(python("warptune", "run", "train.py")) == [["2", "0", "2", "0", "0", "0"]]
    # An edit that breaks one config, whichever is served: the first is made the odd one out.
    winner = json.loads(tuned.stdout)[0]
    broken = f"offs < n - (BLOCK == {winner['config']['BLOCK']}))\n"
    (tmp_path / "library.py").write_text(LIBRARY.replace("offs < n)\n", broken))
    checked = python(
        "warptune",
        "check",
        "saved",
        "--json",
        "--only",
        f"*n={winner['problem']['n']} *",
        **where,
    )
    assert checked.stdout, checked.stderr
    (case,) = json.loads(checked.stdout)["cases"]
    assert (checked.returncode, "elements differ" in case["reason"]) == (1, True), case


def test_a_child_in_another_environment_is_left_alone(python, tmp_path):
    venv.create(tmp_path / "bare")
    (tmp_path / "parent.py").write_text(
        "import subprocess, sys; subprocess.run(['bare/bin/python', '-c', 'import triton'], check=True)\n"
        "sys.stdout.close()"
    )
    (next(tmp_path.glob("bare/lib/*/site-packages")) / "triton.py").touch()
    done = python("warptune", "run", "parent.py")
    assert (done.returncode, len(done.stderr.splitlines())) == (0, 1), done.stderr
