"""A user's repository, whose kernel takes as long as a helper module says."""

import json
import subprocess
import sys

from tests.processes import environment

KERNELS = """\
import ctypes
import time
from dataclasses import dataclass

import torch
import warptune
from mine import pace

print("a module may print")


@dataclass(frozen=True)
class Size:
    n: int


def paced(problem, x, out, *, factor):
    time.sleep(factor * pace.MILLISECONDS.get(problem.n, 5) / 1000)
    if pace.FAULTS.get(problem.n) == "crash":
        ctypes.string_at(0)
    torch.mul(x, 3 if pace.FAULTS.get(problem.n) else 2, out=out)


def declare(name, backend):
    kernel = warptune.Kernel(
        name=name,
        problem=Size,
        describe=lambda x: Size(len(x)),
        inputs=lambda p, device: (torch.rand(p.n, device=device) + 1,),
        output=lambda p, device: torch.empty(p.n, device=device),
        reference=lambda p, x: x + x,
        bytes=lambda p: 8 * p.n,
    )
    knobs = {"factor": pace.FACTORS}
    warptune.register(kernel, warptune.Variant(name="paced", launch=paced, knobs=knobs, backend=backend))


for name, backend in pace.KERNELS.items():
    declare(name, backend)
"""


class Project:
    def __init__(self, folder):
        self.folder = folder
        (folder / "src/mine").mkdir(parents=True)
        (folder / "src/mine/__init__.py").touch()
        (folder / "own.py").write_text(KERNELS)
        (folder / ".gitignore").write_text("__pycache__\n")
        self.git("init", "--initial-branch=main")
        self.code()

    def code(self, milliseconds=(), faults=(), factors=(1,), kernels=(("twice", "cpu"),)):
        values = {"MILLISECONDS": dict(milliseconds), "FAULTS": dict(faults), "KERNELS": dict(kernels)}
        text = "".join(f"{name} = {value!r}\n" for name, value in (values | {"FACTORS": factors}).items())
        (self.folder / "src/mine/pace.py").write_text(text)

    def suite(self, *cases, top='device = "cpu"'):
        """A case is a size, or a size and more of its table. The threshold suits a busy test machine."""
        text = f'version = 1\nthreshold = "200%"\nmodules = ["own.py"]\n{top}\n'
        for n, *more in (case if isinstance(case, tuple) else (case,) for case in cases):
            kernel = [] if any(line.startswith("kernel") for line in more) else ['kernel = "twice"']
            text += "\n".join(["[[case]]", f"problem = {{ n = {n} }}", *kernel, *more, ""])
        (self.folder / "warptune.toml").write_text(text)

    def git(self, *words):
        identity = ["-c", "user.name=test", "-c", "user.email=test@localhost"]
        return subprocess.check_output(["git", *identity, *words], cwd=self.folder, text=True).strip()

    def commit(self):
        self.git("add", "--all")
        self.git("commit", "--allow-empty", "--message=Change")
        return self.git("rev-parse", "HEAD")

    def command(self, *words, **variables):
        return {
            "args": [sys.executable, "-B", "-m", "warptune", *words],
            "env": environment() | {"PYTHONDONTWRITEBYTECODE": "1"} | variables,
            "cwd": self.folder,
            "text": True,
        }

    def cli(self, *words, **variables):
        return subprocess.run(**self.command(*words, **variables), capture_output=True, timeout=300)

    def check(self, *words, code, **variables):
        """The run, with its cases by size."""
        done = self.cli("check", "--json", *words, **variables)
        assert done.returncode == code, done.stdout + done.stderr
        run = json.loads(done.stdout)
        return run, {int(case["problem"]["n"]): case for case in run["cases"]}


def verdicts(cases):
    return {n: case["verdict"] for n, case in cases.items()}
