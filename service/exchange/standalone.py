"""Winning Triton configs by GPU model and key, from `warptune export --format python`. It needs only Triton.

Write `@autotune` from this file in place of `@triton.autotune`, or ask `lookup` for a config.
"""

import hashlib
import inspect
import json
import math
import re
from collections.abc import Callable, Mapping, Sequence
from itertools import takewhile
from pathlib import Path
from typing import Any

import triton
from triton.runtime.autotuner import Autotuner

# By kernel, then by GPU model: each problem and its config, the newest first. After an @ comes a hash of the
# kernel's module, where its name lacks that.
WINNERS: dict[str, dict[str, list[tuple[dict[str, Any], dict[str, Any]]]]] = {}

_OPTIONS = ("num_warps", "num_stages", "num_ctas", "maxnreg")
_RESERVED = ("kernel", "device", "variant", "driver", "compiler", "source", "dtype", "signature")


def gpu_model() -> str:
    import torch  # which Triton's driver has loaded

    return torch.cuda.get_device_name() if torch.cuda.is_available() else ""


def lookup(kernel: str, gpu: str | None = None, /, **problem: Any) -> triton.Config | None:
    """The winner of the problem, or else of the nearest in size that is otherwise the same, or else None.

    Fields that are left out match anything. A config was checked only on the problem that it won.
    Where several modules have a kernel of the name, it is `module.name`.
    """
    module, _, bare = kernel.rpartition(".")
    marked = [name for name in WINNERS if name.startswith(f"{kernel}@")]
    if len(marked) > 1:
        raise ValueError(f"{len(marked)} modules have a kernel {kernel}; name it as module.{kernel}.")
    names = [*marked, kernel, f"{bare}@{_hash(module)[:8]}"]
    rows = [row for name in names for row in WINNERS.get(name, {}).get(gpu or gpu_model(), [])]
    distance, knobs = min(
        ((sum(_distance(x, won.get(name)) for name, x in problem.items()), knobs) for won, knobs in rows),
        key=lambda pair: pair[0],
        default=(math.inf, {}),
    )
    if distance == math.inf:
        return None
    options = {name: knobs[name] for name in _OPTIONS if name in knobs}
    return triton.Config({name: x for name, x in knobs.items() if name not in options}, **options)


def autotune(
    configs: Sequence[triton.Config], key: Sequence[str], *args: Any, name: str | None = None, **kwargs: Any
) -> Callable[[Any], Any]:
    """`triton.autotune`. At a key that has a winner on the list, that is launched and nothing is timed.

    At another key, Triton times the kernel's winners on this GPU model or, if none runs, the whole list.
    """
    given = inspect.signature(triton.autotune).bind(configs, key, *args, **kwargs).arguments

    def decorate(fn: Any) -> Autotuner:
        tuner = _Tuner(fn, fn.arg_names, **{"reset_to_zero": None, "restore_value": None, **given})
        own = tuner.base_fn
        tuner.cache_results = False  # Triton's own cache must not keep a shortlist's result
        bare, marks = [_bare(own), f"{_bare(own)}.autotune"], [_hash(x)[:8] for x in modules_of(own)]
        names = [name] if name else [_qualified(own), *(f"{x}@{mark}" for mark in marks for x in bare), *bare]
        tuner.winners = {}
        for item in dict.fromkeys(names):
            for model, rows in WINNERS.get(item, {}).items():
                tuner.winners.setdefault(model, []).extend(rows)
        return tuner

    return decorate


class _Tuner(Autotuner):
    winners: dict[str, list[tuple[dict[str, Any], dict[str, Any]]]]

    def prune_configs(self, kwargs: dict[str, Any]) -> list[triton.Config]:
        configs, named = super().prune_configs(kwargs), self.nargs | kwargs
        rows = [
            (problem, config)
            for problem, knobs in self.winners.get(gpu_model(), [])
            for config in configs
            if knobs == {name: _plain(x) for name, x in config.all_kwargs().items() if name != "ir_override"}
        ]
        own = next((config for problem, config in rows if self._is_at(problem, named)), None)
        self._lone, self._one_ran = own is not None, False
        self._shortlist = [config for config in configs if any(config is other for _, other in rows)]
        return [own] if own else self._shortlist + [x for x in configs if x not in self._shortlist]

    def _bench(self, *args: Any, config: triton.Config, **meta: Any) -> Any:
        if self._lone or (self._one_ran and config not in self._shortlist):
            return [math.inf] * 3
        timing = super()._bench(*args, config=config, **meta)
        median = timing[0] if isinstance(timing, list | tuple) else timing
        self._one_ran |= config in self._shortlist and math.isfinite(median)
        return timing if isinstance(timing, list) else [median] * 3

    def _is_at(self, problem: Mapping[str, Any], named: Mapping[str, Any]) -> bool:
        """A problem's `signature` has every tensor's dtype, and the key's values that its fields lack."""
        rest = []
        for name in dict.fromkeys(name for name in self.keys if name in self.arg_names):
            won = problem.get(f"{name}_" if name in _RESERVED else name)
            if won is not None and (type(won), won) != (type(named.get(name)), named.get(name)):
                return False
            if won is None and name in named:
                rest.append(f"{name}={_text(named[name])}")
        dtypes = [dtype for name in self.arg_names for dtype in _dtypes(named.get(name))]
        signature = " ".join([",".join(dtypes) or "none", *rest])
        return problem.get("signature") == signature


def _distance(ours: Any, theirs: Any) -> float:
    if type(ours) is type(theirs) is int and min(ours, theirs) > 0:
        return abs(math.log(ours / theirs))
    if isinstance(ours, tuple) and isinstance(theirs, tuple) and len(ours) == len(theirs):
        return sum(map(_distance, ours, theirs))
    return 0 if ours == theirs or str(ours) == f"torch.{theirs}" else math.inf


def _dtypes(value: Any) -> list[str]:
    if isinstance(value, tuple | list):
        return [dtype for item in value for dtype in _dtypes(item)]
    if hasattr(value, "data_ptr"):
        return [str(value.dtype).removeprefix("torch.")]
    return _dtypes(value.base) if hasattr(value, "base") else []


def _plain(value: Any) -> Any:
    if isinstance(value, triton.language.constexpr):
        return _plain(value.value)
    if isinstance(value, bool | int | str) or (isinstance(value, float) and math.isfinite(value)):
        return value
    return "(" + ",".join(map(_text, value)) + ")" if isinstance(value, tuple | list) else str(value)


def _text(value: Any) -> str:
    value = _plain(value)
    return str(value).lower() if isinstance(value, bool) else str(value)


def _bare(function: Any) -> str:
    return re.sub(r"^[^A-Za-z]+|[^\w]", "", function.__name__, flags=re.ASCII)[:55]


def modules_of(function: Any) -> tuple[str, str]:
    """The name of its module by its file and packages, however that was loaded; and by how it was imported.

    They differ in a namespace package.
    """
    scope = function.__globals__
    imported = getattr(scope.get("__spec__"), "name", None) or function.__module__ or ""
    if not scope.get("__file__"):
        return imported, imported
    file = Path(scope["__file__"]).absolute()
    parts = [] if file.stem == "__init__" else [file.stem]
    for folder in takewhile(lambda folder: (folder / "__init__.py").is_file(), file.parents):
        parts.insert(0, folder.name)
    by_file = ".".join(parts)
    return by_file, imported if imported.endswith(f".{by_file}") else by_file


def _hash(text: str) -> str:
    return hashlib.sha256(json.dumps(text).encode()).hexdigest()


def _qualified(function: Any) -> str:
    """As `warptune.patch` names a kernel."""
    name = re.sub(r"^[^A-Za-z]+|[^\w.]", "", f"{function.__module__}.{function.__name__}", flags=re.ASCII)
    head = f"{name.partition('.')[0][:12]}.{_hash(name)[:6]}."
    return name if len(name) <= 64 else head + name.rpartition(".")[2][: 64 - len(head)]
