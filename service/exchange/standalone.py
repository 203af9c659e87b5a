"""Winning configs by device and problem, from `warptune export --format python`. It needs no warptune.

`best` gives any kernel's config. For a Triton kernel, write `@autotune` from this file in place of
`@triton.autotune`, or ask `lookup` for a `triton.Config`.
A config was checked only on the problems that it won.
"""

import functools
import hashlib
import inspect
import json
import math
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import takewhile
from pathlib import Path
from typing import Any, NamedTuple

Table = dict[str, Any]

# By kernel, then by device: tables of winners that differ only in their sizes. After an @ comes a hash of the
# kernel's module, where its name lacks that. A table with bounds is a tuned range's, and the newest is first.
# A config is its variant, its knobs, each axis's legal sizes as (least, greatest, step), and where it failed.
# A row is a problem's sizes, and the number of its config.
WINNERS: dict[str, dict[str, list[Table]]] = {}

_OPTIONS = ("num_warps", "num_stages", "num_ctas", "maxnreg")
_RESERVED = ("kernel", "device", "variant", "driver", "compiler", "source", "dtype", "signature")


class Choice(NamedTuple):
    """Its `match` is "exact", "range" within a tuned range, or "nearest"."""

    variant: str
    config: dict[str, Any]
    match: str


def gpu_model() -> str:
    import torch  # which Triton's driver has loaded

    return torch.cuda.get_device_name() if torch.cuda.is_available() else ""


def best(kernel: str, device: str | None = None, /, **problem: Any) -> Choice | None:
    """The winner of the problem, or else its range's config, or else the winner of the nearest in size that
    is otherwise the same, or else None.

    The device may be left out where the kernel was tuned on one alone. Where several modules have a kernel of
    the name, it is `module.name`.
    """
    by_model = _by_model(_names(kernel))
    if device is None and len(by_model) > 1:
        raise ValueError(f"{kernel} was tuned on several devices; name one of {', '.join(by_model)}.")
    return next(_choices(by_model.get(device or next(iter(by_model), ""), []), problem), None)


def lookup(kernel: str, gpu: str | None = None, /, **problem: Any) -> Any:
    """`best` as a `triton.Config`, by default for the current GPU."""
    import triton

    tables = _by_model(_names(kernel)).get(gpu or gpu_model(), [])
    if len({config[0] for table in tables for config in table["configs"]}) > 1:
        raise ValueError(f"{kernel} has several variants, which a triton.Config cannot name; ask best.")
    if (choice := next(_choices(tables, problem), None)) is None:
        return None
    options = {name: choice.config.pop(name) for name in _OPTIONS if name in choice.config}
    return triton.Config(choice.config, **options)


def _names(kernel: str) -> list[str]:
    module, _, bare = kernel.rpartition(".")
    marked = [name for name in WINNERS if name.startswith(f"{kernel}@")]
    if len(marked) > 1:
        raise ValueError(f"{len(marked)} modules have a kernel {kernel}; name it as module.{kernel}.")
    return [*marked, kernel, f"{bare}@{_hash(module)[:8]}"]


def _by_model(names: Sequence[str]) -> dict[str, list[Table]]:
    found: dict[str, list[Table]] = {}
    for name in dict.fromkeys(names):
        for model, tables in WINNERS.get(name, {}).items():
            found.setdefault(model, []).extend(tables)
    return found


def _choices(tables: Sequence[Table], problem: Mapping[str, Any]) -> Iterator[Choice]:
    """The best first."""
    found = []
    for number, table in enumerate(tables):
        if (sizes := _sizes_in(table, problem)) is None:
            continue
        runs = [_runs_at(config, sizes) for config in table["configs"]]
        for won, config in table["rows"]:
            if table["bounds"] is None and won == sizes:
                found.append(((0, 0, 0.0), table["configs"][config], "exact"))
            elif runs[config] and table["bounds"] is None:
                found.append(
                    ((2, 0, _distance(sizes, won, table["vector"])), table["configs"][config], "nearest")
                )
            elif runs[config]:
                found.append(
                    ((1, number, _gap(sizes, won, table["divisors"])), table["configs"][config], "range")
                )
    found.sort(key=lambda item: item[0])
    return (Choice(config[0], dict(config[1]), match) for _, config, match in found)


def _sizes_in(table: Table, problem: Mapping[str, Any]) -> tuple[int, ...] | None:
    """None where the table is of other problems. A size that is left out and has no default is 0."""
    given, fixed = {name: x for name, x in problem.items() if x is not None}, table["fixed"]
    if any(name not in given for name in table["needs"]):
        return None
    sizes = {name: x for name, x in table["defaults"].items() if name.partition(".")[0] not in given}
    for name, value in given.items():
        value = tuple(value) if isinstance(value, list | tuple) else value
        if name in fixed:
            if value != fixed[name] and str(value).removeprefix("torch.") != fixed[name]:
                return None
        elif name in table["sizes"]:
            sizes[name] = value
        else:
            axes = {f"{name}.{axis}": x for axis, x in enumerate(value if type(value) is tuple else [value])}
            if list(axes) != [size for size in table["sizes"] if size.startswith(f"{name}.")]:
                return None
            sizes |= axes
    if not all(hasattr(size, "__index__") and size > 0 for size in sizes.values()):
        return None
    found = tuple(int(sizes.get(name, 0)) for name in table["sizes"])
    inside = all(low <= size <= high for size, (low, high) in zip(found, table["bounds"] or (), strict=False))
    return found if inside else None


def _runs_at(config: tuple[Any, ...], sizes: tuple[int, ...]) -> bool:
    _, _, legal, failed = config
    return sizes not in failed and all(
        any(size in range(low, high + 1, step) for low, high, step in runs)
        for size, runs in zip(sizes, legal or (), strict=False)
    )


def _gap(ours: Sequence[int], theirs: Sequence[int], divisors: Sequence[Sequence[int]]) -> float:
    """Within a range: the ratio of the sizes, times 4 for each divisor that divides only one side."""
    ratio = 1.0
    for one, other, own in zip(ours, theirs, divisors, strict=True):
        ratio *= max(one, other) / min(one, other) * 4 ** sum((one % x == 0) != (other % x == 0) for x in own)
    return ratio


def _distance(ours: Sequence[int], theirs: Sequence[int], vector: int) -> float:
    """Elsewhere: in doublings, and more where the innermost sizes are aligned differently."""
    ours = [one or other for one, other in zip(ours, theirs, strict=True)]
    unlike = [(ours[-1] % by == 0) != (theirs[-1] % by == 0) for by in (vector, 16)]
    doublings = math.dist([*map(math.log2, ours)], [*map(math.log2, theirs)])
    return round(doublings + 2.0 * unlike[0] + 0.5 * unlike[1], 8)


def autotune(
    configs: Sequence[Any], key: Sequence[str], *args: Any, name: str | None = None, **kwargs: Any
) -> Callable[[Any], Any]:
    """`triton.autotune`. At a key that has a winner on the list, or lies in a tuned range, nothing is timed.

    At another key, Triton times the kernel's winners on this GPU model or, if none runs, the whole list.
    """
    import triton

    given = inspect.signature(triton.autotune).bind(configs, key, *args, **kwargs).arguments

    def decorate(fn: Any) -> Any:
        tuner = _tuner_type()(fn, fn.arg_names, **{"reset_to_zero": None, "restore_value": None, **given})
        own = tuner.base_fn
        tuner.cache_results = False  # Triton's own cache must not keep a shortlist's result
        bare, marks = [_bare(own), f"{_bare(own)}.autotune"], [_hash(x)[:8] for x in modules_of(own)]
        names = [name] if name else [_qualified(own), *(f"{x}@{mark}" for mark in marks for x in bare), *bare]
        tuner.winners = _by_model(names)
        return tuner

    return decorate


@functools.cache
def _tuner_type() -> Any:
    from triton.runtime.autotuner import Autotuner

    class Tuner(Autotuner):
        winners: dict[str, list[Table]]

        def prune_configs(self, kwargs: dict[str, Any]) -> list[Any]:
            configs, tables = super().prune_configs(kwargs), self.winners.get(gpu_model(), [])
            knobs = [
                {k: _plain(x) for k, x in item.all_kwargs().items() if k != "ir_override"} for item in configs
            ]
            problems = ((x, _problem(x, self.keys, self.arg_names, self.nargs | kwargs)) for x in tables)
            pairs = [(table, at) for table, at in problems if at and _sizes_in(table, at) is not None]
            alike, problem = [table for table, _ in pairs], pairs[0][1] if pairs else {}
            served = (x.config for x in _choices(alike, problem) if x.match != "nearest")
            own = next((configs[knobs.index(item)] for item in served if item in knobs), None)
            self._lone, self._one_ran = own is not None, False
            won = [config[1] for table in tables for config in table["configs"]]
            failed = [x[1] for table in alike for x in table["configs"] if _sizes_in(table, problem) in x[3]]
            sound = [
                (config, item) for config, item in zip(configs, knobs, strict=True) if item not in failed
            ]
            self._shortlist = [config for config, item in sound if item in won]
            return [own] if own else self._shortlist + [x for x, item in sound if item not in won] or configs

        def _bench(self, *args: Any, config: Any, **meta: Any) -> Any:
            if self._lone or (self._one_ran and config not in self._shortlist):
                return [math.inf] * 3
            timing = super()._bench(*args, config=config, **meta)
            median = timing[0] if isinstance(timing, list | tuple) else timing
            self._one_ran |= config in self._shortlist and math.isfinite(median)
            return timing if isinstance(timing, list) else [median] * 3

    return Tuner


def _problem(
    table: Table, key: Sequence[str], names: Sequence[str], named: Mapping[str, Any]
) -> dict[str, Any] | None:
    """A call in a table's fields, or None if it has others. Its `signature` has every tensor's dtype, and the
    key's values that those fields lack."""
    problem, rest = {}, []
    for name in dict.fromkeys(name for name in key if name in names):
        field = f"{name}_" if name in _RESERVED else name
        if field in table["sizes"] or field in table["fixed"]:
            problem[field] = named.get(name)
            if type(problem[field]) is not type(table["fixed"].get(field, 1)):
                return None
        elif name in named:
            rest.append(f"{name}={_text(named[name])}")
    dtypes = [dtype for name in names for dtype in _dtypes(named.get(name))]
    return problem | {"signature": " ".join([",".join(dtypes) or "none", *rest])}


def _dtypes(value: Any) -> list[str]:
    if isinstance(value, tuple | list):
        return [dtype for item in value for dtype in _dtypes(item)]
    if hasattr(value, "data_ptr"):
        return [str(value.dtype).removeprefix("torch.")]
    return _dtypes(value.base) if hasattr(value, "base") else []


def _plain(value: Any) -> Any:
    import triton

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
