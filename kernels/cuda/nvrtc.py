"""Turns CUDA C++ into a cubin, once for each source, architecture and compiler version."""

import functools
import re
import tempfile
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from cuda.bindings import nvrtc

from warptune.kernels.core import folders
from warptune.kernels.core.hashing import digest


class CompileError(RuntimeError):
    """NVRTC is missing, or refused the source. The first line of the message is the cause."""


@dataclass(frozen=True)
class Binary:
    name: str
    cubin: bytes
    registers: int
    spill_bytes: int
    shared_bytes: int
    parameter_bytes: tuple[int, ...]


@functools.cache
def version() -> tuple[int, ...]:
    try:
        return tuple(nvrtc.nvrtcVersion()[1:])
    except RuntimeError as error:
        raise CompileError("NVRTC was not found; it comes with torch's CUDA builds.") from error


@functools.lru_cache(maxsize=2048)
def binary(name: str, source: str, arch: str) -> Binary:
    """A file in the cache holds the compiler's report and the parameter lists, a zero byte, and the cubin."""
    file = folders.cache() / "cubins" / digest([source, arch, version()])
    try:
        report, _, cubin = file.read_bytes().partition(b"\0")
    except OSError:
        report, cubin = _compile(name, source, arch)
        _keep(file, report + b"\0" + cubin)
    usage = re.search(
        rf"properties for {name}\n.*?(\d+) bytes stack.*\n.*Used (\d+) registers(?:.* (\d+) bytes smem)?",
        report.decode(),
    )
    if usage is None:
        raise CompileError(f'The source has no `extern "C" __global__` function named {name}.')
    declared = report.decode().partition(f".entry {name}(")[2].partition(")")[0]
    parameters = re.findall(r"\.[bsuf](\d+) .*_param_\d+(?:\[(\d+)\])?", declared)
    sizes = tuple(int(bits) // 8 * int(count or 1) for bits, count in parameters)
    return Binary(name, cubin, int(usage[2]), int(usage[1]), int(usage[3] or 0), sizes)


def _compile(name: str, source: str, arch: str) -> tuple[bytes, bytes]:
    options = [f"-arch={arch}", "-std=c++17", "-default-device", "--ptxas-options=-v"]
    if version() >= (12, 9):
        options.append("--no-cache")  # a hit in the driver's own cache comes without the report
    _, program = nvrtc.nvrtcCreateProgram(source.encode(), f"{name}.cu".encode(), 0, [], [])
    try:
        (status,) = nvrtc.nvrtcCompileProgram(program, len(options), [item.encode() for item in options])
        report = _fetch(program, nvrtc.nvrtcGetProgramLogSize, nvrtc.nvrtcGetProgramLog).rstrip(b"\0")
        if status:
            cause = re.search(".*(error|fatal).*", text := report.decode(errors="replace"))
            raise CompileError(f"{cause[0] if cause else status.name}\n{text}")
        ptx = _fetch(program, nvrtc.nvrtcGetPTXSize, nvrtc.nvrtcGetPTX)
        report += b"\n".join(re.findall(rb"\.entry [^)]*\)", ptx))
        return report, _fetch(program, nvrtc.nvrtcGetCUBINSize, nvrtc.nvrtcGetCUBIN)
    finally:
        nvrtc.nvrtcDestroyProgram(program)


def _fetch(program: Any, size: Any, read: Any) -> bytes:
    read(program, buffer := bytearray(size(program)[1]))
    return bytes(buffer)


def _keep(file: Path, content: bytes) -> None:
    """Without a cache that can be written, each process compiles for itself."""
    with suppress(OSError):
        file.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=file.parent) as folder:
            (draft := Path(folder, file.name)).write_bytes(content)
            draft.replace(file)
