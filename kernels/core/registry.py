"""The kernels and variants known to this process."""

import importlib
import importlib.util
import sys
import threading
import traceback
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from importlib.metadata import entry_points
from pathlib import Path
from typing import Any

from warptune.kernels.core.declarations import Kernel, Variant
from warptune.kernels.core.errors import InputError, NotFoundError, WarptuneError, listing, quoted, warn
from warptune.kernels.core.hashing import digest, source_hash

# Each with its folder, which is imported only when the kernel is needed: that takes torch and Triton.
BUILT_IN = {
    **dict.fromkeys(("scan", "linear_recurrence", "linear_recurrence_backward"), "scan"),
    **dict.fromkeys(("reduce", "dot", "dots"), "reduction"),
    **dict.fromkeys(("stencil", "stencil_dots", "general_stencil"), "stencil"),
    "window_sum": "window",
    "galerkin_matvec": "product_tensor",
}


@dataclass(frozen=True)
class Origin:
    """The module that called `register`, which a worker process imports again."""

    module: str
    file: str | None


_kernels: dict[str, Kernel] = {}
_variants: dict[str, dict[str, Variant]] = {}
_origins: dict[str, list[Origin]] = {}
on_register: list[Callable[[Kernel], None]] = []
_lock = threading.RLock()
_plug_ins_started = threading.Event()


def register(kernel: Kernel | str, *variants: Variant) -> Kernel:
    """Adds a kernel and its variants or, given a registered kernel or its name, more variants."""
    return register_for(sys._getframe(1).f_globals, kernel, *variants)


def register_for(
    caller: Mapping[str, Any],
    kernel: Kernel | str,
    *variants: Variant,
    replacing: Callable[[Kernel], bool] = lambda _: False,
) -> Kernel:
    """`register` on behalf of the module with these globals, which may declare some kernels anew."""
    origin = Origin(getattr(caller.get("__spec__"), "name", caller["__name__"]), caller.get("__file__"))
    with _lock:
        kernel = get(kernel) if isinstance(kernel, str) else kernel
        if not isinstance(kernel, Kernel) or not all(isinstance(item, Variant) for item in variants):
            raise InputError("register takes a Kernel or its name, and then each Variant as an argument.")
        if not caller["__name__"].startswith("warptune.kernels."):
            _load_built_in(kernel.name)
        old = _kernels.get(kernel.name, kernel)
        if old is not kernel and not (replacing(old) and origins(old) == (origin,)):
            raise InputError(f"A kernel named {kernel.name!r} is already registered; choose another name.")
        known = dict(_variants.get(kernel.name, {}) if old is kernel else {})
        for variant in variants:
            if variant.name in known:
                raise InputError(
                    f"{kernel.name} already has a variant {variant.name!r}; choose another name."
                )
            known[variant.name] = variant
        _kernels[kernel.name], _variants[kernel.name] = kernel, known
        _origins.setdefault(kernel.name, []).append(origin)
    for notify in on_register:
        notify(kernel)
    return kernel


def names() -> list[str]:
    return sorted({*BUILT_IN, *loaded()})


def loaded() -> dict[str, Kernel]:
    """Those of the program and of plug-ins, and the built-in ones that have been needed so far."""
    with _lock:
        if not _plug_ins_started.is_set():
            _plug_ins_started.set()
            for entry in entry_points(group="warptune.kernels"):
                try:
                    entry.load()
                except Exception as error:  # one broken package must not take the other kernels with it
                    cause = f"{type(error).__name__}: {error}"
                    message = f"The warptune plug-in {entry.name} ({entry.value}) failed to load: {cause}"
                    warn(message)
        return dict(_kernels)


def find(name: str) -> Kernel | None:
    _load_built_in(name)
    return loaded().get(name)


def kernels() -> dict[str, Kernel]:
    load_built_ins()
    return loaded()


def get(kernel: Kernel | str) -> Kernel:
    name = kernel.name if isinstance(kernel, Kernel) else kernel
    if (found := find(name)) is None:
        raise unknown(name, names())
    return found


def unknown(name: str, known: Iterable[str]) -> NotFoundError:
    return NotFoundError(f"There is no kernel {quoted(name)}; the kernels are {listing(sorted(set(known)))}.")


def variants(kernel: Kernel, backend: str | None = None) -> dict[str, Variant]:
    return {name: item for name, item in _variants[kernel.name].items() if backend in (None, item.backend)}


def code_hashes(kernel: Kernel) -> dict[str, str]:
    """Of each variant, and of the checks under the name "". Not cached: a file may be half loaded."""
    return {"": source_hash(kernel.judges)} | {
        name: source_hash(variant.launch) for name, variant in variants(kernel).items()
    }


def origins(kernel: Kernel) -> tuple[Origin, ...]:
    return tuple(dict.fromkeys(_origins[kernel.name]))


def load_file(file: str | Path) -> None:
    """Runs a Python file that registers kernels, once. It may import its neighbours.

    A TOML file declares a program, and is read anew each time.
    """
    if Path(file).suffix.lower() == ".toml":
        return importlib.import_module("warptune.kernels.programs.loading").load(Path(file))
    path = Path(file).resolve()
    name = f"_warptune_{digest(str(path))}"
    imported = {origin.file for known in _origins.values() for origin in known if origin.file}
    if name in sys.modules or any(Path(other).resolve() == path for other in imported):
        return
    spec = importlib.util.spec_from_file_location(name, path)
    if spec is None or spec.loader is None or not path.is_file():
        raise InputError(f"{file} is not a Python file, nor a program's .toml file.")
    sys.path.append(str(path.parent))
    sys.modules[name] = module = importlib.util.module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
    except (Exception, SystemExit) as error:
        del sys.modules[name]  # so that it can be mended and loaded again
        if isinstance(error, WarptuneError):
            raise
        lines = [
            frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(path)
        ]
        place = f" at line {lines[-1]}" if lines else ""
        raise InputError(f"{file} failed to load{place}: {type(error).__name__}: {error}") from error


def load_origin(origin: Origin) -> None:
    if origin.module != "__main__" and not origin.module.startswith("_warptune_"):
        importlib.import_module(origin.module)
    elif origin.file is not None:
        load_file(origin.file)


def load_built_ins() -> None:
    for name in BUILT_IN:
        _load_built_in(name)


def _load_built_in(name: str) -> None:
    if name in BUILT_IN and name not in _kernels:
        with _lock:
            importlib.import_module(f"warptune.kernels.{BUILT_IN[name]}.declaration")
