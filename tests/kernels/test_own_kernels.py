"""The tutorial's examples, and scans and reductions with a user's operator."""

import json
import subprocess
import sys
import threading
from itertools import islice

import pytest
import torch
import triton
import triton.language as tl

import warptune
from examples import axpy, axpy_cuda, operators, tridiagonal  # noqa: F401 (they register)
from tests.processes import ROOT, environment
from warptune.kernels.core import registry
from warptune.kernels.core.space import Space
from warptune.tuner.measure.verification import Fixture


@triton.jit
def _latest(earlier, later):
    return tl.where(later != 0, later, earlier)


@triton.jit
def _exp(x):
    return tl.exp(x)


def _fill_forward(x):
    positions = torch.ones_like(x, dtype=torch.int64).cumsum(0) - 1
    return x.gather(0, (positions * (x != 0)).cummax(0).values)


warptune.register_scan(
    "fill_forward", _latest, 0, reference=_fill_forward, fill=lambda x: x.mul_(torch.rand_like(x) < 0.004)
)


@triton.jit
def _add_eight(a, b, c, d, e, f, g, h, A, B, C, D, E, F, G, H):
    return a + A, b + B, c + C, d + D, e + E, f + F, g + G, h + H


@triton.jit
def _add_as_triton_alone_can(a, b):
    return a.to(tl.float32) + b


@triton.jit
def _remainder(x):
    return x % 2.0


warptune.register_scan(
    "octet", _add_eight, (0,) * 8, outputs=3, reference=lambda *xs: [x.cumsum(0) for x in xs[5:]]
)
warptune.register_scan("triton_alone", _add_as_triton_alone_can, 0, reference=lambda x: x.cumsum(0))
warptune.register_reduction(
    "sum_remainders",
    operators.add,
    0,
    transform=_remainder,
    reference=lambda x: x.fmod(2).sum(0),
    fill=torch.abs_,
)
warptune.register_reduction("sum_exp", operators.add, 0, transform=_exp, reference=lambda x: x.exp().sum(0))


@pytest.mark.parametrize(
    ("name", "problem", "variants"),
    [
        ("axpy", {"n": 1300}, 2),
        pytest.param("segmented_sum", {"shape": 1283}, 3, marks=pytest.mark.slow),
        ("fill_forward", {"shape": 1283, "reverse": True, "exclusive": True, "dtype": "float16"}, 3),
        ("fill_forward", {"shape": "70x5", "dim": 0}, 3),
        pytest.param("eliminate", {"shape": 1283, "reverse": True}, 3, marks=pytest.mark.slow),
        pytest.param("octet", {"shape": "70x5", "dim": 0, "exclusive": True}, 3, marks=pytest.mark.slow),
        ("squared_distance", {"shape": 1283, "offset": 1}, 2),
        # exp(0) is 1, so padding that was transformed would show.
        ("sum_exp", {"shape": "3x701", "strides": "800x1"}, 2),
        ("sum_exp", {"shape": "3x701", "dim": 1}, 2),
        ("sum_exp", {"shape": "301x5", "dim": 0, "dtype": "float64"}, 2),
    ],
)
def test_every_variant_matches_the_reference(name, problem, variants, gpu_device):
    kernel = registry.get(name)
    space = Space(kernel, kernel.parse(problem), "cuda")
    fixture = Fixture(kernel, space.problem, gpu_device, 0)
    assert len(space.order()) == variants
    for variant in space.order():
        smallest = min(islice(space.ranked(variant), 200), key=lambda config: config.knobs.get("tile", 0))
        assert fixture.fault(fixture.bind(space.variants[variant].launch, smallest.knobs)) is None, smallest


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "problem"),
    [
        (
            "fill_forward",
            {"shape": "3x700x2", "dim": 1, "reverse": True, "exclusive": True, "dtype": "float16"},
        ),
        ("eliminate", {"shape": "5x300", "strides": "1x5"}),
        ("octet", {"shape": "70x5", "dim": 0, "exclusive": True}),
        ("squared_distance", {"shape": "7x90"}),
        ("sum_exp", {"shape": "3x70x4", "dim": 1, "strides": "1x12x3"}),
    ],
)
def test_the_cpu_variants_match_the_reference(name, problem):
    kernel = registry.get(name)
    space = Space(kernel, kernel.parse(problem), "cpu")
    fixture = Fixture(kernel, space.problem, "cpu", 0)
    for variant, knobs in (("threaded", {"threads": 1.0, "grain": 256}), ("reference", {})):
        assert fixture.fault(fixture.bind(space.variants[variant].launch, knobs)) is None, variant


@pytest.mark.slow
def test_an_operator_that_numba_cannot_compile_runs_as_its_reference():
    with triton.knobs.runtime.scope():
        triton.knobs.runtime.interpret = False
        with pytest.warns(RuntimeWarning, match="set aside triton_alone's config threaded"):
            assert warptune.launch("triton_alone", torch.ones(3)).tolist() == [1, 2, 3]
        with pytest.warns(RuntimeWarning, match="round otherwise"):
            assert warptune.launch("sum_remainders", torch.tensor([-2.0, -1])) == -1


@pytest.mark.slow
@pytest.mark.parametrize("dim", [0, 1])
def test_the_tridiagonal_solve_agrees_with_a_dense_one(device, dim):
    a, c, d = torch.randn(3, 2, 40, dtype=torch.float64, device=device)
    b = (a.abs() + c.abs() + 0.01) * torch.randn_like(a).sign()
    expected = torch.linalg.solve(b.diag_embed() + a[:, 1:].diag_embed(-1) + c[:, :-1].diag_embed(1), d)
    found = tridiagonal.solve(*[x.movedim(1, dim) for x in (a, b, c, d)], dim)
    torch.testing.assert_close(found.movedim(dim, 1), expected)


def test_own_operators_launch_on_views_and_on_nothing(gpu_device):
    x = torch.tensor([[1.0, 0, 0, 5, 0], [0, 2, 0, 0, 3]], device=gpu_device)
    assert warptune.launch("fill_forward", x.T, dim=0).T.tolist() == [[1, 1, 1, 5, 5], [0, 2, 2, 2, 3]]
    assert warptune.launch("squared_distance", x[0, ::2], x[1, :3]).item() == 5
    assert warptune.launch("sum_exp", x[:, :0], dim=1).tolist() == [0, 0]


OPERATOR = """
import triton
import warptune

@triton.jit
def combine(a, b):
    return a + b

@triton.jit
def transform(x):
    return 2 * x

KERNELS = [
    warptune.register_scan("scan" + __name__, combine, 0, reference=sum),
    warptune.register_reduction("reduce" + __name__, combine, 0, transform=transform, reference=sum),
]
"""


@pytest.mark.parametrize(
    ("old", "new", "changes"),
    [
        pytest.param("a + b", "a + b  # the sum", [False, False], marks=pytest.mark.slow),
        pytest.param("a + b", "a * b", [True, True], marks=pytest.mark.slow),
        ("2 * x", "3 * x", [False, True]),
    ],
)
def test_an_operators_code_is_in_its_variants_source_and_in_tritons_key(tmp_path, old, new, changes):
    def marks(kernel):
        problem = kernel.parse({"shape": 8})
        for variant in registry.variants(kernel).values():
            if variant.name == "reference":
                continue
            yield variant.source
            yield variant.launch.args[0](problem).source

    files = []
    for name, text in (("before.py", OPERATOR), ("after.py", OPERATOR.replace(old, new))):
        (tmp_path / name).write_text(text)
        registry.load_file(tmp_path / name)
        files.append(list(sys.modules.values())[-1].KERNELS)
    for before, after, changed in zip(*files, changes, strict=True):
        assert {a != b for a, b in zip(marks(before), marks(after), strict=True)} == {changed}


@pytest.mark.parametrize(
    ("attempt", "complaint"),
    [
        (lambda: warptune.register_scan("bad", max, 0, reference=max), "@triton.jit function of 2 arguments"),
        (lambda: warptune.register_scan("bad", _latest, (0, 0), reference=max), "function of 4 arguments"),
        (lambda: warptune.register_scan("bad", _latest, (0,) * 9, reference=max), "a tuple of up to 8"),
        (lambda: warptune.register_scan("bad", _latest, 0, outputs=2, reference=max), "from 1 to 1"),
        (lambda: warptune.launch("eliminate", *torch.ones(4, 3), exclusive=True), "cannot be exclusive"),
        (lambda: warptune.register_reduction("bad", _latest, (0, 0), reference=max), "must be a number."),
        (lambda: warptune.register_scan("scan", _latest, 0, reference=max), "already registered"),
        (lambda: warptune.launch("segmented_sum", torch.ones(3)), "takes 2 tensors, not 1"),
        (lambda: warptune.launch("sum_exp", torch.ones(3).int()), "sum_exp does not take int32"),
        (lambda: warptune.launch("squared_distance", *torch.ones(2, 3, 3), dim=0), "leave out dim"),
        (lambda: warptune.launch("axpy", *torch.ones(4, 2).T), "contiguous float32 vectors"),
    ],
)
def test_a_mistake_is_named(attempt, complaint):
    with pytest.raises(ValueError, match=complaint):
        attempt()


COMPILING = """
import json, examples.axpy, examples.axpy_cuda, examples.drop_in, examples.operators, warptune
from warptune.kernels.core import registry
problems = {"axpy": {"n": 2**20}, "softmax": {"rows": 64, "cols": 1000}}
problems |= dict.fromkeys(["segmented_sum", "squared_distance"], {"shape": 2**20})
print(json.dumps({
    f"{name} {variant}": len(warptune.best(name, problem, device="sm_90", variant=variant).launches)
    for name, problem in problems.items()
    for variant in registry.variants(registry.get(name), "cuda")
    if variant not in ("serial", "one_pass")
}))
"""


@pytest.mark.slow
def test_the_examples_compile_for_an_h100():
    printed = subprocess.check_output([sys.executable, "-c", COMPILING], env=environment(), cwd=ROOT)
    assert json.loads(printed) == {
        "axpy blocked": 1,
        "axpy unrolled": 1,
        "softmax triton": 1,
        "segmented_sum lookback": 1,
        "segmented_sum reduce_then_scan": 2,
        "squared_distance two_pass": 2,
    }


@pytest.mark.slow
def test_the_operators_example_runs():
    printed = subprocess.check_output([sys.executable, "-m", "examples.operators"], cwd=ROOT, text=True)
    assert printed == "Segmented sums: [1.0, 3.0, 6.0, 4.0, 9.0, 6.0]\nSquared distance: 72.0\n"


def test_the_tutorial_quotes_the_examples():
    blocks = (ROOT / "docs/own-kernels.md").read_text().split("```python\n")[1:]
    sources = "".join(file.read_text() for file in (ROOT / "examples").glob("*.py"))
    quoted = [block.partition("```")[0] for block in blocks if "warptune.launch" not in block]
    assert len(quoted) >= 3
    assert [block for block in quoted if block not in sources] == []


def test_a_file_that_fails_can_be_mended_and_one_that_is_imported_is_not_run_again(tmp_path):
    (file := tmp_path / "mine.py").write_text("import sys\nsys.exit(3)\n")
    with pytest.raises(ValueError, match="failed to load at line 2: SystemExit: 3"):
        registry.load_file(file)
    file.write_text("open(__file__ + '.ran', 'w').close()\n")
    registry.load_file(file)
    assert (tmp_path / "mine.py.ran").exists()
    registry.load_file(ROOT / "examples/axpy.py")
    assert registry.get("axpy") is axpy.kernel


def test_a_broken_plug_in_is_named_and_the_rest_load(tmp_path, monkeypatch):
    (info := tmp_path / "broken-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: broken\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[warptune.kernels]\nbad = no_such_module\ngood = fine_plug_in\n")
    (tmp_path / "fine_plug_in.py").write_text("")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(registry, "_plug_ins_started", threading.Event())
    with pytest.warns(RuntimeWarning, match=r"plug-in bad \(no_such_module\) failed to load: ModuleNotFound"):
        assert "scan" in registry.kernels()
    assert "fine_plug_in" in sys.modules
