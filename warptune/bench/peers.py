"""What a user would run instead: torch, torch.compile, and CUB built with nvcc."""

import ctypes
import functools
import math
import shutil
import subprocess
from collections.abc import Callable
from importlib.resources import as_file, files
from typing import Any

import torch
from platformdirs import user_cache_path

from warptune.bench import galerkin_peers, stencil_peers, training
from warptune.kernels.core.errors import WarptuneError
from warptune.kernels.core.hashing import digest
from warptune.kernels.core.integers import cdiv
from warptune.kernels.reduction.problem import TORCH_OPS

Run = Callable[[], torch.Tensor]

_SCANS: dict[str, Callable[..., torch.Tensor]] = {
    "sum": torch.cumsum,
    "prod": torch.cumprod,
    "min": lambda x, dim: torch.cummin(x, dim).values,
    "max": lambda x, dim: torch.cummax(x, dim).values,
    "logsumexp": torch.logcumsumexp,
}
# The last two are for bools.
_REDUCTIONS: dict[str, Callable[..., torch.Tensor]] = TORCH_OPS | {"or": torch.any, "and": torch.all}


def torch_function(kernel: str, problem: Any) -> Callable[..., torch.Tensor]:
    if kernel == "scan":
        return lambda x: _SCANS[problem.op](x, problem.dim)
    if kernel == "reduce":
        return lambda x: _REDUCTIONS[problem.op](x, dim=problem.dim)
    if kernel == "dot":
        return lambda x, y: torch.dot(x.flatten(), y.flatten())
    if kernel == "dots":
        pairs = problem.index_pairs
        return lambda *xs: torch.stack([torch.dot(xs[i].flatten(), xs[j].flatten()) for i, j in pairs])
    return lambda a, b: _associative_recurrence(a, b, problem.dim, "generic")


def eager(kernel: str, problem: Any, inputs: tuple[Any, ...]) -> Run | None:
    if kernel == "galerkin_matvec":
        # As many rows at once as memory allows: a small slice leaves the last product too few tiles.
        room = torch.cuda.mem_get_info()[0] * 0.4 if inputs[-1].is_cuda else 2**30
        rows = cdiv(problem.rows, math.ceil(problem.rows * problem.size**2 * inputs[-1].itemsize / room))
        return galerkin_peers.bmm_then_matmul(inputs, problem.output(inputs[-1].device), rows)
    return _bound(kernel, problem, inputs, False)


def inductor(kernel: str, problem: Any, inputs: tuple[Any, ...]) -> Run | None:
    return None if kernel == "galerkin_matvec" else _bound(kernel, problem, inputs, True)


def _has_extras(problem: Any) -> bool:
    """Beyond what the peers here compute."""
    return any(getattr(problem, name, None) for name in ("segmented", "initial", "backward"))


def _bound(kernel: str, problem: Any, inputs: tuple[Any, ...], compiled: bool) -> Run | None:
    function: Callable[..., torch.Tensor] | None
    if _has_extras(problem):
        return None
    if hasattr(problem, "formula"):
        return stencil_peers.compiled_formula(problem, inputs) if compiled else None
    if kernel == "window_sum":
        function = stencil_peers.window(problem, compiled)
    elif kernel.startswith("stencil"):
        function, inputs = stencil_peers.stencil(problem, inputs[1].values.tolist(), compiled), inputs[:1]
    else:
        function = (fusable_function if compiled else torch_function)(kernel, problem)
    if function is None:
        return None
    if compiled:
        torch.compiler.reset()
        function = torch.compile(function, dynamic=False, fullgraph=True)
    return functools.partial(function, *inputs)


def fusable_function(kernel: str, problem: Any) -> Callable[..., torch.Tensor]:
    """Written so that Inductor can fuse: it leaves torch.dot to cuBLAS, a call for each product."""

    def products(*xs: torch.Tensor) -> torch.Tensor:
        return torch.stack([(xs[i] * xs[j]).sum() for i, j in problem.index_pairs])

    def recurrence(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
        return _associative_recurrence(a, b, problem.dim, "pointwise")

    fusable: dict[str, Callable[..., torch.Tensor]] = {
        "dot": products,
        "dots": products,
        "linear_recurrence": recurrence,
    }
    return fusable.get(kernel) or torch_function(kernel, problem)


def _associative_recurrence(a: torch.Tensor, b: torch.Tensor, dim: int, mode: str) -> torch.Tensor:
    from torch._higher_order_ops.associative_scan import associative_scan

    return associative_scan(lambda p, q: (p[0] * q[0], q[0] * p[1] + q[1]), (a, b), dim, combine_mode=mode)[1]


def cub(kernel: str, problem: Any, inputs: tuple[torch.Tensor, ...]) -> Run | None:
    """None where CUB has no algorithm for the case. Its scratch is allocated outside the timing."""
    if not hasattr(problem, "op") or _has_extras(problem):
        return None
    lines, device = problem.lines, inputs[0].device
    if problem.strides is not None or lines.cols > 1:
        return None
    name = f"{kernel}_{problem.op}_{problem.dtype}" + ("_rows" if lines.rows > 1 else "")
    major, minor = torch.cuda.get_device_capability(device)
    function = getattr(cub_library(f"sm_{major}{minor}"), name, None)
    if function is None:
        return None
    like = problem.output("meta")
    out = torch.empty(like.numel() + 1, dtype=like.dtype, device=device)
    needed = ctypes.c_size_t()
    tensors = [ctypes.c_void_p(x.data_ptr()) for x in (inputs[0], inputs[-1], out)]

    def call(scratch: torch.Tensor | None) -> torch.Tensor:
        stream = ctypes.c_void_p(torch.cuda.current_stream().cuda_stream)
        address = ctypes.c_void_p(None if scratch is None else scratch.data_ptr())
        if status := function(address, ctypes.byref(needed), *tensors, problem.numel, lines.n, stream):
            raise WarptuneError(f"CUB's {name} returned CUDA error {status}.")
        return out[:-1].view(like.shape)

    call(None)
    return functools.partial(call, torch.empty(max(needed.value, 1), dtype=torch.uint8, device=device))


@functools.cache
def nvcc_version() -> str | None:
    if shutil.which("nvcc") is None:
        return None
    return subprocess.check_output(["nvcc", "--version"], text=True).rpartition(", V")[2].split()[0]


@functools.cache
def cub_library(arch: str) -> ctypes.CDLL:
    """Built once for each source, compiler and architecture."""
    if nvcc_version() is None:
        raise WarptuneError("nvcc is not on the PATH.")
    with as_file(files(__package__) / "cub.cu") as source:
        key = digest([source.read_text(), nvcc_version(), arch])
        library = user_cache_path("warptune", ensure_exists=True) / f"cub-{key}.so"
        if not library.exists():
            building = library.with_suffix(".building")
            command = [
                "nvcc",
                "-O3",
                f"-arch={arch}",
                "-shared",
                "-Xcompiler=-fPIC",
                str(source),
                "-o",
                str(building),
            ]
            subprocess.run(command, check=True)
            building.replace(library)
    return ctypes.CDLL(str(library))


PEERS: dict[str, Callable[..., Any]] = {
    "torch": eager,
    "inductor": inductor,
    "cub": cub,
    "accelerated-triton": functools.partial(training.accelerated_scan, "scalar"),
    "accelerated-cuda": functools.partial(training.accelerated_scan, "warp"),
    "cumsum": stencil_peers.differences,
    "shared": stencil_peers.shared_memory,
    "stokhos": galerkin_peers.stokhos,
}
