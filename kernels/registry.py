"""The kernels and variants known to this process."""

import importlib
import importlib.util
import sys
import threading
from collections.abc import Callable
from dataclasses import dataclass
from importlib.metadata import entry_points
from pathlib import Path

from warptune.kernels.declare import Kernel, Variant
from warptune.kernels.errors import InputError, NotFoundError, WarptuneError, listing, quoted
from warptune.kernels.source import digest, source_hash

FAMILIES = ("scan", "reduction", "stencil", "product_tensor")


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
_started: set[str] = set()


def register(kernel: Kernel | str, *variants: Variant) -> Kernel:
    """Adds a kernel and its variants or, given a registered kernel or its name, more variants."""
    caller = sys._getframe(1).f_globals
    with _lock:
        if not caller["__name__"].startswith("warptune.kernels."):
            _load_built_ins()
        kernel = get(kernel) if isinstance(kernel, str) else kernel
        if not isinstance(kernel, Kernel) or not all(isinstance(item, Variant) for item in variants):
            raise InputError("register takes a Kernel or its name, and then each Variant as an argument.")
        if _kernels.get(kernel.name, kernel) is not kernel:
            raise InputError(f"A kernel named {kernel.name!r} is already registered; choose another name.")
        known = dict(_variants.get(kernel.name, {}))
        for variant in variants:
            if variant.name in known:
                raise InputError(
                    f"{kernel.name} already has a variant {variant.name!r}; choose another name."
                )
            known[variant.name] = variant
        _kernels[kernel.name], _variants[kernel.name] = kernel, known
        module = getattr(caller.get("__spec__"), "name", caller["__name__"])
        _origins.setdefault(kernel.name, []).append(Origin(module, caller.get("__file__")))
    for notify in on_register:
        notify(kernel)
    return kernel


def kernels() -> dict[str, Kernel]:
    with _lock:
        _load_built_ins()
        if "plug-ins" not in _started:
            _started.add("plug-ins")
            for entry in entry_points(group="warptune.kernels"):
                entry.load()
        return dict(_kernels)


def get(kernel: Kernel | str) -> Kernel:
    name = kernel.name if isinstance(kernel, Kernel) else kernel
    known = kernels()
    if name not in known:
        raise NotFoundError(f"There is no kernel {quoted(name)}; the kernels are {listing(sorted(known))}.")
    return known[name]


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
    """Runs a Python file that registers kernels, once. It may import its neighbours."""
    path = Path(file).resolve()
    name = f"_warptune_{digest(str(path))}"
    if name in sys.modules:
        return
    spec = importlib.util.spec_from_file_location(name, path)
    if spec is None or spec.loader is None or not path.is_file():
        raise InputError(f"{file} is not a Python file.")
    sys.path.append(str(path.parent))
    sys.modules[name] = module = importlib.util.module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
    except WarptuneError:
        raise
    except Exception as error:
        raise InputError(f"{file} failed to load: {type(error).__name__}: {error}") from error


def load_origin(origin: Origin) -> None:
    if origin.module != "__main__" and not origin.module.startswith("_warptune_"):
        importlib.import_module(origin.module)
    elif origin.file is not None:
        load_file(origin.file)


def _load_built_ins() -> None:
    if "built-ins" not in _started:
        _started.add("built-ins")
        for family in FAMILIES:
            importlib.import_module(f"warptune.kernels.{family}.declaration")
