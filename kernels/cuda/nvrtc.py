"""Turns CUDA C++ into a cubin, once for each source, architecture and compiler version."""

import functools
import json
import re
import tempfile
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from cuda.bindings import nvrtc

from warptune.kernels.core import folders
from warptune.kernels.core.errors import listing
from warptune.kernels.core.hashing import digest
from warptune.kernels.cuda import headers, types
from warptune.kernels.cuda.sources import Source, line_marker, rooted

_AT_END = "At end of source"


class CompileError(RuntimeError):
    """NVRTC is missing, or refused the source. The first line of the message is the cause."""


@dataclass(frozen=True)
class Binary:
    """`symbols` are the mangled names of the kernel and its `constants`.

    `parameters` are the kernel's, and then pointers to those constants.
    """

    name: str
    constants: tuple[str, ...]
    cubin: bytes
    registers: int
    spill_bytes: int
    shared_bytes: int
    symbols: tuple[str, ...]
    parameters: tuple[types.Type, ...] = field(compare=False)


@functools.cache
def version() -> tuple[int, ...]:
    try:
        return tuple(nvrtc.nvrtcVersion()[1:])
    except RuntimeError as error:
        raise CompileError("NVRTC was not found; it comes with torch's CUDA builds.") from error


@functools.lru_cache(maxsize=2048)
def binary(name: str, source: Source, macros: str, constants: tuple[str, ...], arch: str) -> Binary:
    """A file in the cache holds the compiler's report and the mangled names, a zero byte, and the cubin."""
    included = [headers.STANDARD, headers.nvidia_versions()] if source.includes else None
    key = digest([name, source, macros, constants, arch, version(), types.probe(True), included])
    file = folders.cache() / "cubins" / key
    try:
        facts, _, cubin = file.read_bytes().partition(b"\0")
    except OSError:
        facts, cubin = _compile(name, source, macros, constants, arch)
        _keep(file, facts + b"\0" + cubin)
    report, listed, *symbols = json.loads(facts)
    usage = re.search(
        rf"properties for {re.escape(symbols[0])}\n.*?(\d+) bytes stack.*\n"
        r".*Used (\d+) registers(?:.* (\d+) bytes smem)?",
        report,
    )
    if usage is None:
        raise CompileError(f"NVRTC made no code for {name}. Is it only declared, or does an option stop it?")
    resources = int(usage[2]), int(usage[1]), int(usage[3] or 0)
    parameters = types.read(map(int, re.findall(r"Lj(\d+)E", listed)))
    return Binary(name, constants, cubin, *resources, tuple(symbols), parameters)


def _compile(
    name: str, source: Source, macros: str, constants: tuple[str, ...], arch: str
) -> tuple[bytes, bytes]:
    release = ".".join(map(str, version()))
    known = [f"sm_{number}" for number in nvrtc.nvrtcGetSupportedArchs()[1]]
    if arch not in known:
        raise CompileError(f"The architecture {arch} is not supported: NVRTC {release} has {listing(known)}")
    file = source.file or re.sub(r"\W.*", "", name.partition("<")[0].rpartition("::")[2].strip()) + ".cu"
    names = [f"warptune_::listed_<{types.list_of(name, constants)}>", *[f"&{x}" for x in (name, *constants)]]
    text, options = source.defined + macros + line_marker(file) + source.text, _options(source.options, arch)
    with ExitStack() as stack:
        where = file
        if source.includes:
            root = stack.enter_context(tempfile.TemporaryDirectory())
            where, text = f"{root}/{file.lstrip('/')}", rooted(text, root)
            standard = Path(root, ".standard")
            for header, content in headers.STANDARD.items():
                (standard / header).parent.mkdir(parents=True, exist_ok=True)
                (standard / header).write_text(content)
            searched = (*source.copy_to(root), standard, *headers.nvidia_folders())
            options += [f"-I{folder}" for folder in searched]
        # Bit-fields, bases and unions stop a look into a struct. Only the bare source shows an open brace.
        for probe, wanted in ((types.probe(True), names), (types.probe(False), names), ("", [])):
            report, symbols, cubin = _run(text + probe, where, options, wanted)
            causes = re.findall(r".*\b(?:error|fatal)\b *(?:#\S+)?:.*", report)
            cause = causes[0] if causes else f"NVRTC could not compile {name}, or tell its parameters' types."
            if symbols or not cause.startswith((types.FILE, _AT_END)):
                break
    if not symbols:
        raise CompileError(f"{_explain(cause, report, name, constants)}\n{report}")
    return json.dumps([report, *symbols]).encode(), cubin


def _options(given: tuple[str, ...], arch: str) -> list[str]:
    """The types are read by C++17, so an older standard is raised to that."""
    options = [item for item in given if not re.fullmatch(r"--?std[= ]c\+\+(03|11|14)", item)]
    if not any(re.match("-arch|--gpu-architecture", item) for item in options):
        options.append(f"-arch={arch}")
    if not any(re.match("--?std", item) for item in options):
        options.append("-std=c++17")
    if version() >= (12, 9):
        options.append("--no-cache")  # a hit in the driver's own cache comes without the report
    return [*options, "-default-device", "--ptxas-options=-v"]


def _run(text: str, file: str, options: list[str], names: list[str]) -> tuple[str, list[str], bytes]:
    """The report and, on success, the mangled names and the cubin."""
    _, program = nvrtc.nvrtcCreateProgram(text.encode(), file.encode(), 0, [], [])
    try:
        for name in names:
            nvrtc.nvrtcAddNameExpression(program, name.encode())
        (status,) = nvrtc.nvrtcCompileProgram(program, len(options), [item.encode() for item in options])
        log = _fetch(program, nvrtc.nvrtcGetProgramLogSize, nvrtc.nvrtcGetProgramLog)
        report = log.rstrip(b"\0").decode(errors="replace")
        if status:
            return report or status.name, [], b""
        symbols = [nvrtc.nvrtcGetLoweredName(program, name.encode())[1].decode() for name in names]
        return report, symbols, _fetch(program, nvrtc.nvrtcGetCUBINSize, nvrtc.nvrtcGetCUBIN)
    finally:
        nvrtc.nvrtcDestroyProgram(program)


def _explain(cause: str, report: str, name: str, constants: tuple[str, ...]) -> str:
    if cause.startswith(_AT_END) and (opened := re.search(r"(.*\(\d+\)): note", report)):
        return opened[1] + cause.removeprefix(_AT_END)
    if cause.startswith("__nv_name_map"):
        wanted = "".join(f", or no writable `__constant__` named {constant}" for constant in constants)
        detail = cause.partition("error: ")[2]
        return f"The source has no single `__global__` function named {name}{wanted}: {detail}"
    if "open source file" in cause:
        return f"{cause}. Give its folder in include=."
    return cause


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
