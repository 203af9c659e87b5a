"""The check that a call makes of a user's config, on a card."""

import json
import subprocess
import sys

import pytest
import torch
import triton
import triton.language as tl

import warptune
from tests.processes import ROOT, environment
from tests.service.conftest import serve, url  # noqa: F401 (fixtures)
from tests.tails import declare, forget

pytestmark = pytest.mark.gpu


@triton.jit
def _twice(x_ptr, out_ptr, count, BLOCK: tl.constexpr):
    offs = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out_ptr + offs, 2 * tl.load(x_ptr + offs, offs < count), offs < count)


def twice(problem, x, out, *, tail):
    count, block = (problem.n, 32) if tail == "kept" else (problem.n - problem.n % 64, 1024)
    _twice[(triton.cdiv(count, block),)](x, out, count, block)


warptune.register(
    declare("gpu_tails"),
    warptune.Variant(name="twice", launch=twice, knobs={"tail": ["kept", "dropped"]}, replayable=True),
)


def test_a_winner_that_drops_its_tail_runs_only_where_it_has_passed():
    n = 2**24
    assert warptune.tune("gpu_tails", {"n": n}).config == {"tail": "dropped"}
    x = torch.rand(n - 24, device="cuda") + 1
    _twice[(1,)](x, x.clone(), len(x), 32)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        captured = warptune.launch("gpu_tails", x)
    graph.replay()
    assert torch.equal(captured, 2 * x)
    state = torch.cuda.get_rng_state()
    with pytest.warns(RuntimeWarning, match="set aside .* 40 of"):
        assert torch.equal(warptune.launch("gpu_tails", x), 2 * x)
    assert torch.equal(state, torch.cuda.get_rng_state())
    assert torch.equal(warptune.launch("gpu_tails", x[: n - 64]), 2 * x[: n - 64])
    forget()
    answers = [warptune.best("gpu_tails", {"n": size}) for size in (n, n - 24, n - 64, n - 128)]
    assert [(answer.config["tail"], answer.match, answer.verified) for answer in answers] == [
        ("dropped", "exact", True),
        ("kept", "heuristic", True),
        ("dropped", "nearest", True),
        ("dropped", "nearest", False),
    ]


def test_a_server_is_asked_about_this_card_without_torch(url):  # noqa: F811
    tuned = warptune.tune("reduce", {"shape": 2**20}, trials=3)
    script = (
        "import json, sys, warptune; x = warptune.best('reduce', {'shape': 2**20}); "
        "print(json.dumps([x.match, x.measured.id, 'torch' in sys.modules]))"
    )
    env = environment() | {"WARPTUNE_URL": url}
    printed = subprocess.check_output([sys.executable, "-c", script], env=env, cwd=ROOT)
    assert json.loads(printed) == ["exact", tuned.measured.id, False]
