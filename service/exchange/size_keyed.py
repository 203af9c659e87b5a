"""Reads configs keyed by one size, as vLLM and SGLang keep them. Such a file has no times."""

import json
import logging
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from warptune.kernels.core.declarations import Knob
from warptune.kernels.core.errors import InputError, listing, quoted
from warptune.kernels.core.fields import Field, Values
from warptune.kernels.core.ranges import sizes_of, with_sizes
from warptune.kernels.core.space import UNSET
from warptune.service import limits
from warptune.service.exchange import file_names
from warptune.service.exchange.recording import UNNAMED, Labels, parameter_of
from warptune.service.lookup.distances import ProblemType

VERSION, KEY = "triton_version", "M"
# The fields in the names of vLLM's files, each with a value of its kind.
_USUAL = dict.fromkeys("ENK", "1") | {
    "dtype": "",
    "block_shape": "1x1",
    "per_channel_quant": "True",
    "down": "True",
}
_DEFAULTS = {"num_warps": 4, "num_stages": 3, "num_ctas": 1}
_OPTIONS = (*_DEFAULTS, "maxnreg", "waves_per_eu", "matrix_instr_nonkdim", "kpack")
_TILE = re.compile(r"(BLOCK|GROUP)(_SIZE)?_[MNK]|SPLIT_K")


@dataclass(frozen=True)
class SizeKeyed:
    """Every config has every knob."""

    configs: dict[int, dict[str, Knob]]
    name: file_names.FileName
    compiler: str

    def declared(self, key: str | None, given: Mapping[str, str]) -> tuple[Field, ...]:
        """The fields of a kernel that is known only from files, with all that vLLM's later ones may have."""
        # The usual ones come first, and keep their kinds whatever this file has.
        named = _USUAL | self.name.fields | dict(given) | _USUAL
        others = [_field(name, value) for name, value in named.items() if name != (key or KEY)]
        if not re.fullmatch(r"[A-Za-z]\w*", key or KEY, re.ASCII):
            raise InputError(f"--key {quoted(key)} cannot name a field of a new kernel.")
        return Field(key or KEY, "int", "size", help="the size that keys its files"), *others

    def rows(self, declared: Mapping[str, list[Knob]]) -> list[dict[str, Knob]]:
        """The configs, with each value in its knob's type. A `declared` value stays as it is."""
        rows = [dict(config) for config in self.configs.values()]
        for knob in rows[0]:
            known = {(type(x), x) for x in declared.get(knob, ()) if x != UNSET}
            kind = _kind(knob, [x for _, x in known] or [row[knob] for row in rows])
            for size, row in zip(self.configs, rows, strict=True):
                if (type(row[knob]), row[knob]) not in known:
                    row[knob] = _typed(knob, row[knob], kind, size)
        return rows

    def problems(self, problem_type: ProblemType, key: str | None, given: Mapping[str, str]) -> list[Values]:
        """One for each size. Without a `key` that is M, or else the one size field that has no value."""
        fields = {field.name: field for field in problem_type.fields}
        spelt = {name.lower(): name for name in fields}
        own = {
            name if name in fields else spelt.get(name.lower(), name): x
            for name, x in self.name.fields.items()
        }
        if lacking := [name for name in own if name not in fields]:
            if problem_type.code is None:  # its configs would replace those of a file without them
                raise InputError(
                    f"{problem_type.name} has no field {listing(lacking)}; "
                    "give another --kernel, or take that out of the file's name."
                )
            logging.getLogger("warptune").warning(
                "%s has no field %s, so that part of the file's name is not used.",
                problem_type.name,
                listing(lacking),
            )
        rest = {name: value for name, value in own.items() if name in fields} | dict(given)
        sizes = [field for field in fields.values() if field.role == "size"]
        unset = [field.name for field in sizes if field.type == "int" and field.name not in rest]
        if key is None and len(found := [name for name in unset if name.upper() == KEY] or unset) == 1:
            key = found[0]
        shapes = {x.name: x.parse(rest[x.name]) for x in sizes if x.type == "ints" and x.name in rest}
        keys = [*unset, *sizes_of(sizes, shapes)]
        if key is None or key not in keys:
            fault = "say which size keys the file" if key is None else f"{quoted(key)} cannot key the file"
            raise InputError(f"{fault}: --key takes {listing(keys) or 'an axis of a shape that is given'}.")
        given_too = {key: 1} if key in unset else shapes
        return [problem_type.place(with_sizes(rest | given_too, {key: size})).values for size in self.configs]


def _field(name: str, like: str) -> Field:
    if like.isdecimal():
        return Field(name, "int", "size")
    if like.lower() in ("true", "false"):
        return Field(name, "bool", "option", default=False)
    return Field(name, "ints" if re.fullmatch(r"\[?\d+([x,] ?\d+)+\]?", like) else "text", "option")


def _is_whole(knob: str) -> bool:
    return knob in _OPTIONS or bool(_TILE.fullmatch(knob))


def _kind(knob: str, values: Sequence[Knob]) -> type | None:
    """The type that the knob's name or some of its values show, unless others are truly of another."""
    if _is_whole(knob):
        return int
    given = [x for x in values if x != UNSET and parameter_of(x) is not None]
    for kind in (bool, int, float):
        if any(type(x) is kind for x in given) and all(_as(kind, x) is not None for x in given):
            return kind
    return None


def _as(kind: type, value: Knob) -> Knob | None:
    if kind is bool:
        return {"true": True, "false": False}.get(str(value).strip().lower())
    if not re.fullmatch(
        r"-?\d{1,15}(\.0*)?" if kind is int else r"-?\d+(\.\d*)?(e-?\d\d?)?", str(value).strip()
    ):
        return None
    return int(float(value)) if kind is int else float(value) if isinstance(value, str) else value


def _typed(knob: str, value: Knob, kind: type | None, size: int) -> Knob:
    if value == UNSET or (knob in _OPTIONS and parameter_of(value) is None):
        return UNSET
    if kind and (typed := _as(kind, value)) is not None:
        return typed
    if _is_whole(knob):
        written = json.dumps(parameter_of(value))[:40]
        raise InputError(f"the size {size} has {written} for {knob}, where a whole number belongs.")
    return value


def completed(config: dict[str, Knob], knobs: Mapping[str, list[Knob]]) -> dict[str, Knob]:
    """With the knobs that it leaves to Triton, or that have only one value."""
    left = {
        name: next(
            (x for x in (_DEFAULTS.get(name), UNSET) if x in values), values[0] if len(values) == 1 else None
        )
        for name, values in knobs.items()
        if config.get(name, UNSET) == UNSET
    }
    return config | {name: value for name, value in left.items() if value is not None}


def is_one(document: dict[str, Any]) -> bool:
    return VERSION in document or any(map(str.isdecimal, document))


def read(document: dict[str, Any], name: str) -> SizeKeyed:
    version, configs = document.get(VERSION), dict[int, dict[str, Knob]]()
    if version is not None and not (isinstance(version, str) and re.fullmatch(r"[!-~]{1,64}", version)):
        raise InputError(f"its {VERSION} is {quoted(version)}, where text such as '3.5.0' belongs")
    if (count := len(document.keys() - {VERSION})) > limits.RESULTS:
        raise InputError(f"it has {count:,} sizes; the limit is {limits.RESULTS:,}")
    for key, entry in document.items():
        if key == VERSION:
            continue
        if not re.fullmatch(r"[1-9][0-9]{0,14}", key):
            raise InputError(f"its key {quoted(key)} is not a size, such as 128")
        if not (isinstance(entry, dict) and entry):
            raise InputError(f"the size {key} has {quoted(entry)}, where knobs and their values belong")
        labels = Labels(variants={UNNAMED: list(entry)})
        configs[int(key)] = labels.config(entry, f"the size {key}").knobs
    if not configs:
        raise InputError("it holds no configs")
    unset = {knob: UNSET for knobs in configs.values() for knob in knobs}
    return SizeKeyed(
        {size: unset | configs[size] for size in sorted(configs)},
        file_names.read(name),
        f"triton {version}" if version else "",
    )
