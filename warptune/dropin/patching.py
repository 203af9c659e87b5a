"""`warptune.patch`: the autotuners that Triton makes become ours, with options from outside their library."""

import functools
import pkgutil
import re
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from warptune.dropin.options import check_options
from warptune.kernels.core.errors import InputError, listing, quoted
from warptune.kernels.core.hashing import digest
from warptune.settings import settings

DEFAULTS = ("trials", "on_miss", "tolerance", "skip")
PER_KERNEL = (*DEFAULTS, "reference", "name")
MAX_NAME = 64


@dataclass(frozen=True)
class Rules:
    """`kernels` has options by a pattern of names. Later ones override earlier ones."""

    defaults: Mapping[str, Any] = field(default_factory=dict)
    kernels: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        _check(self.defaults, DEFAULTS, "for all kernels")
        if not isinstance(self.kernels, Mapping):
            raise InputError(f"kernels={quoted(self.kernels)} must map patterns of names to options.")
        for pattern, options in self.kernels.items():
            if not (isinstance(pattern, str) and isinstance(options, Mapping)):
                raise InputError(
                    f"kernels must map a pattern to options, not {quoted(pattern)} to {quoted(options)}."
                )
            _check(options, PER_KERNEL, f"for {quoted(pattern)}")

    @classmethod
    def read(cls, file: Path) -> "Rules":
        try:
            document = tomllib.loads(file.read_text("utf-8-sig"))
            return cls(kernels=document.pop("kernels", {}), defaults=document)
        except OSError as error:
            raise InputError(f"The options {file} cannot be read: {error.strerror}.") from None
        except ValueError as error:
            raise InputError(f"In {file}: {error}") from None


class Patch:
    """In force from its making until its `with` block ends. Kernels that it has reached stay ours."""

    def __init__(self, rules: list[Rules]) -> None:
        self.rules = rules
        _install()
        _patches.append(self)

    def __enter__(self) -> None:
        pass

    def __exit__(self, *_: object) -> None:
        _patches.remove(self)


_patches: list[Patch] = []


def patch(*, kernels: Mapping[str, Mapping[str, Any]] | None = None, **defaults: Any) -> Patch:
    """From now on, every Triton autotuner that is made is warptune's. It is also a context manager.

    defaults: `trials`, `on_miss` and `tolerance` as in `autotune`; `skip=True` leaves a kernel to Triton.
    kernels:  those options, or `reference` or `name`, by a pattern such as "fla.ops.gla.*" or "_dyt_*".
    The file that WARPTUNE_PATCH names overrides both.
    """
    file = settings().patch
    return Patch([Rules(defaults, {} if kernels is None else kernels), *([Rules.read(file)] if file else [])])


def qualified_name(function: Any) -> str:
    """With its module, since a library may use a name twice. Too long a one has a hash for part of that."""
    parts = (
        [function.__name__]
        if function.__module__ in ("__main__", "__mp_main__")
        else [function.__module__, function.__name__]
    )
    name = re.sub(r"^[^A-Za-z]+|[^\w.]", "", ".".join(parts), flags=re.ASCII) or "kernel"
    if len(name) <= MAX_NAME:
        return name
    head = f"{name.partition('.')[0][:12]}.{digest(name)[:6]}."
    return head + name.rpartition(".")[2][: MAX_NAME - len(head)]


@functools.cache
def _install() -> None:
    """On the class itself, which also reaches subclasses, and names that were imported before."""
    from triton.runtime.autotuner import Autotuner

    original = Autotuner.__init__

    @functools.wraps(original)
    def init(self: Any, *args: Any, **kwargs: Any) -> None:
        original(self, *args, **kwargs)
        if _patches and not (options := _options_for(self.base_fn)).pop("skip", False):
            from warptune.dropin.decorator import adopt

            adopt(self, lambda: _resolved(options))

    Autotuner.__init__ = init


def _options_for(function: Any) -> dict[str, Any]:
    own, rules = qualified_name(function), [item for patch in _patches for item in patch.rules]
    names = (own, function.__name__, f"{function.__module__}.{function.__name__}")
    layers = [item.defaults for item in rules] + [
        options
        for item in rules
        for pattern, options in item.kernels.items()
        if any(fnmatchcase(name, pattern) for name in names)
    ]
    return {"default_name": own} | {key: value for layer in layers for key, value in layer.items()}


def _resolved(options: dict[str, Any]) -> dict[str, Any]:
    """At the first call, when the reference's module can import the library."""
    if not isinstance(text := options.get("reference"), str):
        return options
    try:
        options = options | {"reference": pkgutil.resolve_name(text)}
    except (ImportError, AttributeError, ValueError) as error:
        raise InputError(f"reference={quoted(text)} cannot be imported: {error}.") from error
    check_options(options)
    return options


def _check(options: Mapping[str, Any], allowed: tuple[str, ...], where: str) -> None:
    if unknown := [key for key in options if key not in allowed]:
        raise InputError(f"{quoted(unknown[0])} is no option {where}; those are {listing(allowed)}.")
    if not isinstance(options.get("skip", False), bool):
        raise InputError(f"skip={quoted(options['skip'])} must be true or false.")
    check_options({key: x for key, x in options.items() if not (key == "reference" and isinstance(x, str))})
