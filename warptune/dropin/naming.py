"""How an autotuned function, its configs and its keys are spelled in the store.

All of this is a stored format: a change here loses every user's results.
"""

import ast
import dataclasses
import inspect
import re
import textwrap
import types
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

import torch
import triton

from warptune.dropin.arguments import Call, parameter_of
from warptune.kernels.core.declarations import Knob, Knobs
from warptune.kernels.core.dtypes import dtype_name
from warptune.kernels.core.fields import LOOKUP_NAMES, MAX_SIZE, MAX_TEXT, Values, about, format_value
from warptune.kernels.core.hashing import Text, digest, source_hash
from warptune.kernels.core.space import UNSET, Config
from warptune.tuner.search.listed import ListedSpace

VARIANT = "triton"

_DTYPES = tuple(sorted({dtype_name(x) for x in vars(torch).values() if isinstance(x, torch.dtype)}))
_JIT_OPTIONS = ("do_not_specialize", "do_not_specialize_on_alignment", "debug", "noinline")


class Hashed(Text):
    """Calls one function, and has the source hash of whatever `counted` gives."""

    def __init__(self, function: Callable[..., Any], counted: Callable[[], object]) -> None:
        self._function, self._counted = function, counted

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._function(*args, **kwargs)

    def hashed(self) -> list[str]:
        return [source_hash(self._counted())]


def code_of(fn: Any) -> list[Any]:
    """The heuristics, jit options and body under an autotuner, but not the decorators that list configs."""
    parts = []
    while not inspect.isfunction(fn):
        options = getattr(fn, "kwargs", None) or vars(fn)  # the interpreter keeps them apart
        parts.append([getattr(fn, "values", None), [options.get(name) or None for name in _JIT_OPTIONS]])
        fn = fn.fn
    lines, first = inspect.getsourcelines(fn)
    line = first + ast.parse(textwrap.dedent("".join(lines))).body[0].lineno - 1
    bare = types.FunctionType(
        fn.__code__.replace(co_firstlineno=line), fn.__globals__, None, fn.__defaults__, fn.__closure__
    )
    bare.__kwdefaults__ = fn.__kwdefaults__
    return [parts, bare]


def text_of(grid: object) -> object:
    """A grid function without the sizes that it closes over, which vary within one key."""
    if not inspect.isfunction(grid):
        return None
    cells = tuple(types.CellType(None) for _ in grid.__code__.co_freevars)
    return types.FunctionType(grid.__code__, {"__name__": grid.__module__}, None, None, cells)


def plain(value: Any) -> Knob:
    """A value as a number or a text that is the same in every process."""
    if isinstance(value, triton.language.constexpr):
        return plain(value.value)
    if isinstance(value, bool | int | str) or (isinstance(value, float) and abs(value) < float("inf")):
        return value
    if isinstance(value, tuple | list):
        return "(" + ",".join(format_value(plain(item)) for item in value) + ")"
    if isinstance(value, torch.Tensor):
        return f"{dtype_name(value.dtype)}{plain(value.shape)}"
    if callable(value):
        return _function_text(value) if isinstance(value, Hashable) else _function_text.__wrapped__(value)
    return re.sub(r" at 0x[0-9a-f]+", "", str(value))


@lru_cache(maxsize=4096)
def _function_text(function: Any) -> str:
    """Taken once: hundreds of configs may share a hook, and what it closes over may change as it runs."""
    content = source_hash(function)
    return f"{getattr(function, '__name__', type(function).__name__)}@{content[:12]}"


def _knobs_of(config: triton.Config) -> dict[str, Knob]:
    knobs = {name: plain(value) for name, value in config.all_kwargs().items()}
    if config.pre_hook is not None:
        knobs["pre_hook"] = plain(config.pre_hook)
    if config.ir_override and (file := Path(config.ir_override)).is_file():
        knobs["ir_override"] = f"{file.name}@{digest(file.read_bytes().hex())[:12]}"
    return knobs


class Listing:
    """Triton's configs as ours. Each has every knob, as the configs of a variant must."""

    def __init__(self, configs: Sequence[triton.Config], variant: str = VARIANT) -> None:
        self._variant = variant
        rows = [_knobs_of(config) for config in configs]
        self._unset = {name: UNSET for row in rows for name in row}
        self.configs: dict[Config, triton.Config] = {}
        for row, config in zip(rows, configs, strict=True):
            self.configs.setdefault(self.read(row), config)

    def read(self, knobs: Knobs) -> Config:
        """Also for knobs that were stored when the list had other ones."""
        return Config.of(self._variant, self._unset | _set_only(knobs))

    @cached_property
    def knobs(self) -> dict[str, list[Knob]]:
        rows = [config.knobs for config in self.configs]
        return {name: list(dict.fromkeys(row[name] for row in rows)) for name in self._unset}


class InOrder(ListedSpace):
    """A list of configs whose untuned choice is its first."""

    def __init__(self, configs: Iterable[Config]) -> None:
        self._configs = dict.fromkeys(configs)
        super().__init__(self._configs)

    def ranked(self, name: str) -> Iterator[Config]:
        return iter(self._configs)


def mark(config: Config) -> str:
    """Eight characters that stand for a config, whatever else is on its list."""
    return digest(_set_only(config.knobs))[:8]


def marks_of(configs: Sequence[triton.Config]) -> set[str]:
    return set(map(mark, Listing(configs).configs))


def _set_only(knobs: Knobs) -> dict[str, Knob]:
    return {name: value for name, value in knobs.items() if value != UNSET}


class Keys:
    """The problem of a call: a field for each name in `key`, then `dtype` and `signature`.

    A key's field is a size, unless `kinds` makes it a bool or a str. A value that its field cannot hold,
    such as a float, goes into `signature` beside the dtypes. So the fields never depend on a call.
    """

    def __init__(self, key: Sequence[str], kinds: Mapping[str, type]) -> None:
        taken = (*LOOKUP_NAMES, "dtype", "signature")
        self.fields = {name: f"{name}_" if name in taken else name for name in key}
        self._kinds = {name: kinds.get(name, int) for name in key}

    def problem_type(self, complete: Callable[[Any], None] = lambda _: None) -> type:
        def field(help: str, **more: Any) -> Any:
            return dataclasses.field(default=None, metadata=about(help, **more))

        fields = [(self.fields[name], kind | None, field("in the key")) for name, kind in self._kinds.items()]
        fields += [
            ("dtype", str | None, field("of the first tensor", choices=_DTYPES)),
            ("signature", str | None, field("every tensor's dtype, and the rest of the key")),
        ]
        return dataclasses.make_dataclass("Key", fields, frozen=True, namespace={"__post_init__": complete})

    def values(self, call: Call) -> Values:
        named, pointers, values, rest = call.named, call.pointers, {}, []
        for name, kind in self._kinds.items():
            value = named.get(name)
            fits = kind is type(value) and (isinstance(value, bool | str) or 1 <= named[name] <= MAX_SIZE)
            values[self.fields[name]] = value if fits else None
            if name in named and not fits:
                rest.append(f"{name}={format_value(plain(value))}")
        # In the order of the parameters, however the arguments were passed.
        labels = sorted(pointers, key=lambda label: _position(call.names, label))
        dtypes = [dtype_name(getattr(named.get(label), "dtype", pointers[label].dtype)) for label in labels]
        return values | self._last_fields(dtypes, rest)

    def _last_fields(self, dtypes: list[str], rest: list[str]) -> Values:
        signature = " ".join([",".join(dtypes) or "none", *rest])
        if len(signature) > MAX_TEXT or not signature.isprintable() or signature != signature.strip():
            signature = digest(signature)
        return {"dtype": dtypes[0] if dtypes and dtypes[0] in _DTYPES else None, "signature": signature}


def _position(names: Sequence[str], label: str) -> int:
    name = parameter_of(label)
    return names.index(name) if name in names else len(names)
