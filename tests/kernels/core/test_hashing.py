"""A source hash follows every edit that can change a launch, and nothing that the code does as it runs."""

import importlib
import os
import py_compile
import re
import subprocess
import sys
import textwrap
from unittest.mock import patch

import pytest
import torch

from tests.processes import ROOT, environment
from warptune.kernels.core import registry
from warptune.kernels.core.hashing import source_hash

HEADER = """
import collections, dataclasses, functools, logging, math, operator, threading, types
import numba, numpy as np, pydantic, torch, triton, triton.language as tl
"""
HELPER = "def scale(x):\n    return {} * x\n"


@pytest.fixture
def load(tmp_path, monkeypatch):
    """Imports a package's module `main` from its text, with a helper beside it, and gives its `launch`."""
    monkeypatch.setattr(sys, "path", list(sys.path))

    def forget():
        for name in [name for name in sys.modules if name.partition(".")[0] in ("mine", "my_helper")]:
            del sys.modules[name]

    def load(text, helper="", compiled=False):
        forget()
        (folder := tmp_path / str(len(os.listdir(tmp_path))) / "mine").mkdir(parents=True)
        (folder / "__init__.py").touch()
        (folder / "helper.py").write_text(helper)
        (folder.parent / "my_helper.py").write_text(helper)
        (main := folder / "main.py").write_text(HEADER + textwrap.dedent(text))
        if compiled:
            py_compile.compile(main, main.with_suffix(".pyc"))
            main.unlink()
        sys.path.insert(0, str(folder.parent))
        return importlib.import_module("mine.main").launch

    yield load
    forget()


def using(setup, expression):
    return f"{textwrap.dedent(setup)}\ndef launch(x):\n    return {expression}\n"


SETTINGS = "class Settings:\n    def __init__(self, k):\n        self.k = k\n"
WRAP = """
def times(k):
    def wrap(f):
        @functools.wraps(f)
        def wrapper(x):
            return k * f(x)
        return wrapper
    return wrap
"""
# Each has a 2 that is edited into a 3, or a sin that is edited into a cos.
EDITS = {
    "dict": using("table = {'k': 2}", "table['k'] * x"),
    "list": using("taps = [1, 2]", "sum(taps) * x"),
    "set": using("sizes = {1, 2}", "x in sizes"),
    "set of functions": using("def f(x): return 2\nsteps = {f, abs}", "[f(x) for f in steps]"),
    "dispatch table": using("def f(x): return 2\ntable = {'f': f}", "table['f'](x)"),
    "singledispatch": using(
        "import functools\n@functools.singledispatch\ndef g(x): return 0\n"
        "@g.register\ndef _(x: int): return 2",
        "g(x)",
    ),
    "table of library functions": using("TABLE = {'f': torch.sin}", "TABLE['f'](x)"),
    "table filled on import": using("table = {}\ndef fill(): table['k'] = 2\nfill()", "table['k']"),
    "table filled by a decorator": using(
        "table = {}\ndef add(f):\n    table[f.__name__] = f\n    return f\n@add\ndef f(x): return 2",
        "table['f'](x)",
    ),
    "constant beside a counter": "stats = {'k': 2, 'n': 0}\ndef launch(x):\n    stats['n'] += stats['k']",
    "tensor": using("w = torch.tensor([1.0, 2.0])", "w.add(x)"),
    "bfloat16 view": using("w = torch.tensor([[1, 2], [4, 5]]).bfloat16().T", "w * x"),
    "large tensor": using("w = torch.zeros(3000, 3000)\nw[1, 1] = 2", "w * x"),
    "tensor on a device": using("w = torch.tensor([1.0, 2.0]).to('meta')", "w * x"),
    "random tensor": using("k = 2\nw = k * torch.randn(4)", "w * x"),
    "array": using("w = np.array([1, 2])", "w * x"),
    "NumPy scalar": using("w = np.float16(2)", "w * x"),
    "bound tensor": "launch = functools.partial(torch.mul, torch.tensor(2))",
    "tensor beside scratch": "class S:\n"
    "  def __init__(self, w): self.w, self.n = w, 0; self.s = torch.empty(9)\n"
    "  def __call__(self, x): return self.w\nlaunch = S(torch.tensor(2))",
    "instance": using(SETTINGS + "s = Settings(2)", "s.k * x"),
    "instance passed on": using(SETTINGS + "s = Settings(2)\ndef f(given): return given.k", "f(s)"),
    "instance with a setter": using(
        SETTINGS + "    def set(self, k): self.k = k\ns = Settings(1)\ns.set(2)", "s.k * x"
    ),
    "namespace": using("s = types.SimpleNamespace(inner=types.SimpleNamespace(k=2))", "s.inner.k"),
    "pydantic": using("class S(pydantic.BaseModel):\n    k: int\ns = S(k=2)", "s.k * x"),
    "pydantic passed on": using("class S(pydantic.BaseModel):\n    k: int\ns = S(k=2)", "s.model_dump()"),
    "class attribute": using("class S:\n    k = 1\nS.k = 2", "S.k * x"),
    "class attribute of an instance": using("class S: pass\nS.k = 2\ns = S()", "s.k * x"),
    "slots": using("class S:\n    __slots__ = ('k', 'unset')\ns = S()\ns.k = 2", "getattr(s, 'k')"),
    "property": using(SETTINGS + "    @property\n    def p(self): return self.k\ns = Settings(2)", "s.p"),
    "bound method": SETTINGS + "    def run(self, x): return self.k\nlaunch = Settings(2).run",
    "choice of method": "class S:\n    def a(self): pass\n    def b(self): pass\n"
    "launch = [S().a, S().b][2 > math.e]",
    "class method": "class S:\n    @classmethod\n    def run(cls, x): return 2\nlaunch = S.run",
    "callable object": SETTINGS + "    def __call__(self, x): return self.k\nlaunch = Settings(2)",
    "built-in method": using("get = {'k': 2}.get", "get('k')"),
    "function attribute": using("def f(): pass\nf.k = 2", "f.k * x"),
    "base class": using(
        "class A:\n    k = 2\ndef make(base):\n    class B(base): pass\n    return B\nB = make(A)", "B.k"
    ),
    "closure of a method": "def make(k):\n    class S:\n        def __call__(self): return k\n"
    "    return S()\n"
    "launch = make(2)",
    "decorator": WRAP + "@times(2)\ndef launch(x): return x",
    "wrapper": WRAP + "def f(x): return x\nlaunch = times(2)(f)",
    "cached function": using("def f(x): return 2\ng = functools.cache(f)", "g(x)"),
    "Numba": using("@numba.njit\ndef f(x): return 2", "f(x)"),
    "Numba options": using("def f(x): return x\ng = numba.njit(fastmath=2 > math.e)(f)", "g(x)"),
    "np.vectorize": using("def f(x): return 2\ng = np.vectorize(f)", "g(x)"),
    "torch function": using("op = torch.sin", "op(x)"),
    "NumPy function": using("op = np.sin", "op(x)"),
    "Triton function": using("op = tl.sin", "op(x)"),
    "renamed on import": using("from math import sin as op", "op(x)"),
    "library module": using("xp = [np, torch][2 > math.e]", "xp.abs(x)"),
    "autotuned kernel": using(
        "import warptune\n@triton.jit\ndef f(x): return 2\nk = warptune.autotune([], key=[])(f)", "k.run(x)"
    ),
    "Triton config": using("config = triton.Config({'BLOCK': 2})", "config.kwargs"),
    "itemgetter": using("pick = operator.itemgetter(2)", "pick(x)"),
}


@pytest.mark.parametrize("text", EDITS.values(), ids=EDITS)
def test_an_edit_changes_the_hash(load, text):
    before, again = source_hash(load(text)), source_hash(load(f"\n# moved\n{text}"))
    assert before == again != source_hash(load(re.sub(r"sin\b", "cos", text.replace("2", "3"))))


@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize(
    ("outside", "inside"),
    [
        ("", "import my_helper; my_helper.scale(x)"),
        ("", "import mine.helper; mine.helper.scale(x)"),
        ("", "import mine.helper as h; h.scale(x)"),
        ("", "from my_helper import scale; scale(x)"),
        ("", "from .helper import scale as s; s(x)"),
        ("", "from . import helper; helper.scale(x)"),
        ("import my_helper", "getattr(my_helper, 'scale')(x)"),
        ("import my_helper\ndef call(module, x): return module.scale(x)", "call(my_helper, x)"),
    ],
)
def test_a_helper_in_another_module_counts_whether_or_not_it_has_run(load, outside, inside, compiled):
    text = f"{outside}\ndef launch(x):\n    {inside}"
    before = source_hash(launch := load(text, HELPER.format(2), compiled))
    launch(1)
    assert before == source_hash(launch) != source_hash(load(text, HELPER.format(3), compiled))


def running(setup, *statements):
    return "\n    ".join([f"{setup}\ndef launch(x):", *statements])


STATE = {
    "cache": running("cache = {}", "cache[x] = x"),
    "upper-case cache": running("CACHE = {}", "return CACHE.setdefault(x, []).append(x)"),
    "log": running("seen = []", "seen.append(x)"),
    "counter": running("n = 0\ndef read(): return n", "global n", "n += 1", "return read()"),
    "lazy value": running("k = None\ndef make():\n    global k\n    k = [1]", "make()", "return k"),
    "closure": "def make(n):\n  def launch(x):\n    nonlocal n\n    n += 1\n  return launch\n"
    "launch = make(0)",
    "default": "def launch(x, cache={}):\n    cache[x] = x",
    "attribute": running("s = types.SimpleNamespace(n=0)", "s.n += 1", "s.last = x", "return vars(s)"),
    "class attribute": running("class S:\n    n = 0", "S.n += 1"),
    "function attribute": running("", "launch.last = x", "return launch.last"),
    "object": "class S:\n  def __init__(self): self.log, self.n = [], 0\n"
    "  def __call__(self, x): self.log.append(x); self.n += 1\nlaunch = S()",
    "cached property": running(
        "class S:\n  @functools.cached_property\n  def k(self): return 1\ns = S()", "s.k"
    ),
    "functools cache": running("@functools.cache\ndef f(x): return x", "f(x)"),
    "defaultdict": running("counts = collections.defaultdict(int)", "return counts[x]"),
    "lock and logger": running(
        "lock, log = threading.Lock(), logging.getLogger('a')", "with lock: log.info(x)"
    ),
    "bound append": running("seen = []\nnote = seen.append", "note(x)"),
    "tensor in place": running("total = torch.zeros(1)", "total.add_(x)"),
    "array in place": running("total = np.zeros(9)", "total[x] = x"),
}
# These are told from the source alone.
SOURCE_STATE = {
    "alias": running("cache = {}", "mine = cache", "mine[x] = x"),
    "filled by a helper": running("cache = {}\ndef put(into, x): into[x] = x", "put(cache, x)"),
    "filled by a decorator": "calls = []\ndef noted(f):\n  def g(x): calls.append(x)\n  return g\n"
    "@noted\ndef launch(x): pass",
    "filled out of reach": running(
        "plans = {}\ndef plan(x): plans[x] = x", "eval('plan')(x)", "return plans[x]"
    ),
    "dataclass field": "@dataclasses.dataclass\nclass S:\n  log: list\n"
    "  def __call__(self, x): self.log.append(x)\n"
    "launch = S([])",
    "out": running("total = torch.zeros(1)", "torch.add(total, x, out=total)"),
    "scratch": running("scratch = torch.empty(64)", "eval('scratch').fill_(x)", "return scratch"),
    "scratch of an object": "class S:\n  def __init__(self): self.scratch = np.empty(9)\ns = S()\n"
    + running("", "eval('s').scratch.fill(x)", "return s.scratch"),
    "random": running("base = torch.randn(4)\nw = base.abs()", "return w * x"),
    "random in a closure": "def make():\n  w = torch.rand(4)\n  return lambda x: w * x\nlaunch = make()",
    "random and bound": "def f(w, x): return w * x\nlaunch = functools.partial(f, torch.randn(4))",
    "random default": "def launch(x, w=torch.randn(4)): return w * x",
    "random attribute": "class S:\n  def __init__(self): self.w = torch.rand(4)\n"
    "  def __call__(self, x): return self.w\nlaunch = S()",
    "parameters": running("class M(torch.nn.Linear): pass\nm = M(1, 1)", "return m(torch.ones(1))"),
}


@pytest.mark.parametrize(
    ("text", "compiled"),
    [pytest.param(text, False, id=name) for name, text in (STATE | SOURCE_STATE).items()]
    + [pytest.param(text, True, id=f"{name} without source") for name, text in STATE.items()],
)
def test_running_the_code_leaves_the_hash_that_a_new_process_has(load, text, compiled):
    fresh, launch = source_hash(load(text, compiled=compiled)), load(text, compiled=compiled)
    launch(1)
    launch(2)
    assert source_hash(launch) == fresh


def test_a_tensor_that_a_triton_kernel_writes_is_state(load):
    kernel = "@triton.jit\ndef count(total_ptr):\n    tl.atomic_add(total_ptr + 0, 1)\ntotal = torch.zeros(1)"
    before = source_hash(launch := load(running(kernel, "count[(1,)](total)")))
    launch.__globals__["total"] += 1
    assert source_hash(launch) == before


@pytest.mark.slow
def test_a_call_of_warptune_or_of_another_package_is_not_followed_into_their_state(load):
    launch = load(using("import warptune\nfrom scipy import signal", "signal.detrend(warptune.reduce(x, 0))"))
    before = source_hash(launch)
    launch(torch.ones(0, 9))
    assert source_hash(launch) == before


@pytest.mark.parametrize("terms", [140, 600])
def test_an_edit_to_a_very_long_expression_counts(load, terms):
    before, after = (using("", " + ".join([f"{first} * x", *["x"] * terms])) for first in (2, 3))
    assert source_hash(load(before)) != source_hash(load(after))


def test_a_setting_that_is_not_read_does_not_count(load):
    text = using("s = types.SimpleNamespace(k=1, other={})", "s.k * x")
    assert source_hash(load(text.format(2))) == source_hash(load(text.format(3)))


@pytest.mark.parametrize("name", ["dict", "instance", "callable object", "dispatch table", "base class"])
def test_code_without_a_file_is_hashed_by_its_bytecode(name):
    def hash_of(text):
        exec(text, scope := {})
        return source_hash(scope["launch"])

    assert hash_of(EDITS[name]) == hash_of("\n" + EDITS[name]) != hash_of(EDITS[name].replace("2", "3"))


ODD = {
    "cycle": "odd = [{}]\nodd[0]['self'] = odd",
    "objects in a ring": "odd = types.SimpleNamespace()\nodd.next = types.SimpleNamespace(next=odd)",
    "set that reaches itself": "def f(): return odd\nodd = {f, types.SimpleNamespace}",
    "deep": "odd = []\nfor _ in range(5000): odd = [odd]",
    "raising": "class Odd:\n    def __getattribute__(self, name): raise SystemError\nodd = Odd()",
    "wraps itself": "def odd(): pass\nodd.__wrapped__ = odd",
    "empty cell": "def make():\n    def f(): return late\n    return f\n    late = 1\nodd = make()",
    "failing import": "def odd():\n    import no_such_module\n    from .... import it\n"
    "    return no_such_module.f(it)",
    "sparse": "odd = torch.eye(3).to_sparse()",
    "broadcast": "odd = torch.ones(1).expand(10**6, 10**6)",
}


@pytest.mark.parametrize("setup", ODD.values(), ids=ODD)
def test_an_odd_object_does_not_hide_the_rest(load, setup):
    hashes = [source_hash(load(using(f"{setup}\nk = [{k}]", "odd, k"))) for k in (2, 2, 3)]
    assert hashes[0] == hashes[1] != hashes[2]


def test_a_tensor_on_a_device_is_not_read_during_capture():
    class OnDevice(torch.Tensor):
        is_cpu = False

    tensors = [torch.tensor([k]).as_subclass(OnDevice) for k in (2, 3)]
    for capturing, distinct in ((False, 2), (True, 1)):
        with patch.object(torch.cuda, "is_current_stream_capturing", return_value=capturing):
            assert len(set(map(source_hash, tensors))) == distinct


PORTABLE = """
import types
from math import sqrt
from warptune.kernels.core.hashing import source_hash
K = 2
def plain(x, sizes=(1, 2.0)):
    return [f"{sqrt(n) * K:>4}" for n in sizes]
class Settings:
    def __init__(self): self.names, self.log = {"a", "b", "c"}, []
    def __call__(self, x): self.log.append(x)
table = {"f": plain, "s": Settings(), "n": types.SimpleNamespace(op=sqrt)}
def launch(x):
    return [f(x) for f in table.values()]
print(source_hash(plain), source_hash(launch))
"""


@pytest.mark.parametrize("seed", ["1", "2"])
def test_hashes_are_the_same_in_every_process_python_and_release_and_load_no_library(tmp_path, seed):
    """Stored results are found by these values. The first is what release 0.1.0 gives."""
    check = "import sys\nprint(*{'torch', 'numpy', 'triton'} & sys.modules.keys())"
    (script := tmp_path / "script.py").write_text(PORTABLE + check)
    env = environment() | {"PYTHONHASHSEED": seed, "PYTHONPATH": str(ROOT)}
    printed = subprocess.check_output([sys.executable, script], env=env, text=True)
    assert printed.split() == ["fe53398306a64d7d7bf4", "ecb832ec224f9f93af3b"]


SOURCE = """
import triton
import triton.language as tl
from warptune.kernels.core.hashing import source_hash

SCALE = tl.constexpr(2)
unrelated = 1
SIZES = frozenset({8})

@triton.jit
def helper(x):
    return x * SCALE + 1

@triton.jit
def kernel(x_ptr, BLOCK: tl.constexpr):
    tl.store(x_ptr, helper(tl.load(x_ptr)))

def launch(problem, x):
    kernel[(1,)](x, BLOCK=8 * len([unrelated for unrelated in SIZES]))

HASH = source_hash(launch)
"""


@pytest.mark.parametrize(
    ("old", "new", "changes"),
    [
        ("@triton.jit\ndef kernel", "\n\n# a comment\n@triton.jit\ndef kernel", False),
        ("def launch(problem, x):", 'def launch(problem: int, x) -> None:\n    """Words."""', False),
        ("unrelated = 1", "unrelated = 2", False),
        ("SCALE + 1", "SCALE + 2", True),
        ("constexpr(2)", "constexpr(3)", True),
        ("BLOCK: tl.constexpr", "BLOCK", True),
        ("({8})", "({8, 16})", True),
        ("BLOCK=8", "BLOCK=16", True),
    ],
)
def test_the_source_hash_follows_code_and_not_position(tmp_path, old, new, changes):
    hashes = []
    for name, text in (("before.py", SOURCE), ("after.py", SOURCE.replace(old, new))):
        (tmp_path / name).write_text(text)
        registry.load_file(tmp_path / name)
        hashes.append(list(sys.modules.values())[-1].HASH)
    assert (hashes[0] != hashes[1]) == changes


@pytest.mark.slow
def test_a_built_in_variants_hash_is_the_same_in_another_process():
    code = "from warptune.kernels.core import registry as r; "
    code += "print(*[v.source for v in r.variants(r.get('scan')).values()])"
    printed = subprocess.check_output([sys.executable, "-c", code], env=environment(), text=True, cwd=ROOT)
    assert printed.split() == [variant.source for variant in registry.variants(registry.get("scan")).values()]


@pytest.mark.slow
def test_no_built_in_hash_depends_on_another_package_and_a_stencil_needs_no_sympy():
    code = """if True:
        import sys, torch, warptune
        from warptune.kernels.core import hashing, registry
        met, real = set(), hashing._Walk._definition
        hashing._Walk._definition = lambda walk, x: met.add(x.__module__.partition(".")[0]) or real(walk, x)
        for kernel in map(registry.get, registry.BUILT_IN):
            kernel.checks, [variant.source for variant in registry.variants(kernel).values()]
        packages = sorted(met)
        warptune.custom_stencil(name="own")(lambda u, k: k * u[1])(torch.ones(2, 9), torch.ones(9))
        print(packages, "sympy" in sys.modules)
    """
    printed = subprocess.check_output([sys.executable, "-c", code], env=environment(), text=True, cwd=ROOT)
    assert printed.strip() == "['warptune'] False"
