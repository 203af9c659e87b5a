"""Saves each distinct launch of each kernel. Several processes may record into one folder."""

import functools
import hashlib
import json
import os
import re
import sys
from collections import Counter
from collections.abc import Collection
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from filelock import FileLock
from triton.runtime.jit import KernelInterface

from warptune.dropin import journal
from warptune.dropin.arguments import Call, parameter_of
from warptune.dropin.naming import marks_of
from warptune.dropin.recorded import LAUNCHES, MODULE, SUITE, VERSION, Home, Recorded
from warptune.dropin.recorded.values import Encoder, defaults_of, grid_key, may_steer
from warptune.kernels.core.errors import InputError
from warptune.kernels.core.fields import Values, format_values
from warptune.kernels.core.hashing import digest
from warptune.kernels.core.hashing.scopes import is_installed
from warptune.service.exchange import files
from warptune.tuner.backends import triton_internals
from warptune.tuner.backends.failures import explain

MAX_MIB = 256
MAX_LAUNCHES = 500
# Every config is checked on all the launches of a key.
MAX_OF_KEY = 64
# Once a launch of a key has found no room, the next to try is larger by this factor.
GROWTH = 1.25
# These calls of a launch save its data again, since the first may be a warm-up on zeros.
LATER_CALLS = (2, 16)

_MODULE_TEXT = '''"""Written by `warptune run --record`. It registers the kernels that were launched."""

from warptune.dropin.recorded.loading import load

load(globals())
'''


class Recorder:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._floors: dict[str, float] = {}
        self._calls: Counter[str] = Counter()
        self._homes: dict[str, tuple[Any, Home]] = {}

    def observe(self, tuner: Any, call: Call) -> None:
        """It fails no launch. A kernel with `inputs=` can be tuned by name already."""
        try:
            if call.may_run and tuner.warptune.options.inputs is None:
                self._consider(tuner, call)
        except Exception as error:
            cause = error if isinstance(error, InputError) else explain(error)
            journal.notes[f"A launch of {tuner.base_fn.__name__} is not recorded: {cause}."] = None

    def _consider(self, tuner: Any, call: Call) -> None:
        if call.foreign:
            raise InputError(f"{call.foreign[0]} is no plain tensor")
        name, problem = tuner.warptune.identity.name, tuner.warptune.identity.keys.values(call)
        if self._homes.get(name, [tuner])[0] is not tuner:
            raise InputError("another kernel has its name; give one a name=")
        key, size = f"{name}-{digest(problem)[:8]}", sum(x.nbytes for x in call.pointers.values())
        if size < self._floors.get(key, 0):
            return
        read = tuner.warptune.identity.access.read
        saved = _Saved(key, size, _mark_of(call, read))
        self._calls[saved.stem] += 1
        if self._calls[saved.stem] not in (1, *LATER_CALLS):
            return
        if name not in self._homes:
            self._homes[name] = tuner, _home_of(tuner, self._folder)
        args, kwargs = _encoded(call, encoder := Encoder(), read)
        kept = triton_internals.pruned(tuner, call.args, call.kwargs) if tuner.configs[1:] else tuner.configs
        pruned = sorted(marks_of(tuner.configs) - marks_of(kept))
        recorded = Recorded(
            VERSION, name, problem, self._homes[name][1], args, kwargs, encoder.storages, encoder.pieces,
            *_grids(tuner, call, kept), pruned, size,
        )  # fmt: skip
        (self._folder / LAUNCHES).mkdir(parents=True, exist_ok=True)
        contents = {key: x.cpu().numpy() for key, x in encoder.contents.items() if len(x) <= MAX_MIB * 2**20}
        with FileLock(self._folder / ".lock"):
            is_new = not any(file.name.startswith(f"{key}-") for file in (self._folder / LAUNCHES).iterdir())
            self._make_room(saved, sum(map(len, encoder.contents.values())))
            self._write(saved, recorded, contents, is_new)
        journal.notes[f"The launches are recorded in {self._folder}."] = None

    def _make_room(self, new: "_Saved", needed: int) -> None:
        """A key's largest launch takes the place of smaller ones: its own, or else another key's."""
        used, folder = Counter[_Saved](), self._folder / LAUNCHES
        for file in folder.iterdir():
            if (saved := _Saved.of(file)) and saved != new:
                used[saved] += file.stat().st_size
        largest = {saved.key: saved for saved in sorted([new, *used], key=lambda saved: saved.size)}
        spare = [saved for saved in used if largest[new.key] == new and largest[saved.key] != saved]
        spare.sort(key=lambda saved: (saved.key == new.key, -saved.size))
        dropped: dict[_Saved, str] = {}
        while limit := _limit_at(new, needed, used):
            sizes = [saved.size for saved in used if saved.key == new.key]
            self._floors[new.key] = GROWTH * max([*sizes, new.size if spare else 0])
            if not spare:
                raise InputError(f"the recording would be over its limit of {limit}")
            dropped[saved := spare.pop()] = limit
            del used[saved]
        for saved, limit in dropped.items():
            journal.notes[
                f"Smaller launches of a key are left out, for the recording's limit of {limit}."
            ] = None
            for suffix in (".json", ".npz"):
                (folder / f"{saved.stem}{suffix}").unlink(missing_ok=True)

    def _write(self, saved: "_Saved", recorded: Recorded, contents: dict[str, Any], is_new: bool) -> None:
        """A suite is only added to, so that edits to it last."""
        file, suite = self._folder / LAUNCHES / f"{saved.stem}.json", self._folder / SUITE
        file.unlink(missing_ok=True)  # or an interruption would leave it with another launch's arrays
        np.savez(file.with_suffix(".npz"), **contents)
        files.write_text(file, json.dumps(asdict(recorded)) + "\n")
        files.write_text(self._folder / MODULE, _MODULE_TEXT)
        text = suite.read_text() if suite.exists() else f'version = 1\nmodules = ["{MODULE}"]\n'
        if is_new or not suite.exists():
            files.write_text(suite, text + _case(saved.key, recorded.kernel, recorded.problem))


class _Saved(NamedTuple):
    """A launch, as its files' name describes it."""

    key: str
    size: int
    mark: str

    @classmethod
    def of(cls, file: Path) -> "_Saved | None":
        found = re.fullmatch(r"(.+)-(\d+)-(\w+)\.(json|npz)", file.name)
        return cls(found[1], int(found[2]), found[3]) if found else None

    @property
    def stem(self) -> str:
        return f"{self.key}-{self.size}-{self.mark}"


def _limit_at(new: _Saved, needed: int, used: Counter[_Saved]) -> str | None:
    """The one that a new launch would pass."""
    if used.total() + needed > MAX_MIB * 2**20:
        return f"{MAX_MIB} MiB"
    if len(used) >= MAX_LAUNCHES:
        return f"{MAX_LAUNCHES} launches"
    return f"{MAX_OF_KEY} launches of a key" if sum(x.key == new.key for x in used) >= MAX_OF_KEY else None


def _encoded(call: Call, encoder: Encoder, read: Collection[str]) -> tuple[list[Any], dict[str, Any]]:
    args = [encoder.encode(x, name in read) for name, x in zip(call.names, call.args, strict=False)]
    return args, {name: encoder.encode(x, name in read) for name, x in call.kwargs.items() if name != "grid"}


def _mark_of(call: Call, read: Collection[str]) -> str:
    """A hash of what makes a launch distinct: scalars, layouts, a fixed grid, and integers that it reads."""
    grid = call.kwargs["grid"]
    layout = _encoded(call, Encoder(), ()), None if callable(grid) else list(map(int, grid))
    found = hashlib.sha256(json.dumps(layout, sort_keys=True).encode())
    for label, x in call.pointers.items():
        if parameter_of(label) in read and may_steer(x) and x.nbytes <= MAX_MIB * 2**20:
            found.update(x.cpu().contiguous().numpy().tobytes())
    return found.hexdigest()[:10]


@functools.cache
def recorder(folder: str) -> Recorder:
    return Recorder(Path(folder))


def _case(stem: str, kernel: str, problem: Values) -> str:
    sizes = format_values({name: value for name, value in problem.items() if name != "signature"})
    fields = ", ".join(f"{_toml(name)} = {_toml(x)}" for name, x in problem.items() if x is not None)
    title = f"{stem} {sizes}"[:200]
    return f"\n[[case]]\nname = {_toml(title)}\nkernel = {_toml(kernel)}\nproblem = {{ {fields} }}\n"


def _toml(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)


def _home_of(tuner: Any, folder: Path) -> Home:
    """A module that has the kernel as a global, its function's own if that does."""
    for name in [tuner.base_fn.__module__, *sys.modules]:
        scope = getattr(sys.modules.get(name), "__dict__", {})
        for attribute, value in list(scope.items()):
            while issubclass(type(value), KernelInterface) and value is not tuner:
                value = getattr(value, "fn", None)
            if value is tuner and scope.get("__file__"):
                file, is_script = Path(scope["__file__"]).resolve(), name in ("__main__", "__mp_main__")
                module = getattr(scope.get("__spec__"), "name", None) or file.stem
                root = file.parents[module.count(".") + (file.stem == "__init__")]
                relative = None if is_installed(str(file)) else os.path.relpath(root, folder)
                return Home(module, attribute, relative, is_script)
    raise InputError("it is no global of a module, so another process cannot find it")


class _Watched(dict[str, Any]):
    def __init__(self, values: dict[str, Any], seen: set[str]) -> None:
        super().__init__(values)
        self._seen = seen

    def __getitem__(self, name: str) -> Any:
        self._seen.add(name)
        return super().__getitem__(name)

    def get(self, name: str, default: Any = None) -> Any:
        self._seen.add(name)
        return super().get(name, default)


def _grids(tuner: Any, call: Call, configs: list[Any]) -> tuple[list[str], dict[str, list[int]]]:
    """A grid function closes over the caller's variables, so what it gives is saved in its place.

    That is by the knobs that it reads, so that configs may later differ in others.
    """
    grid, found, seen = call.kwargs["grid"], [], set[str]()
    if not callable(grid):
        return [], {grid_key([], {}): list(map(int, grid))}
    knobs = {name for config in configs for name in config.kwargs if name in call.names}
    for config in configs:
        meta, layer = defaults_of(tuner) | call.named | config.all_kwargs(), tuner.fn
        with suppress(Exception):  # a config that the grid refuses cannot be launched either
            while layer is not tuner.base_fn:
                for name, heuristic in getattr(layer, "values", {}).items():
                    meta[name] = heuristic(meta)
                layer = layer.fn
            found.append((meta, list(map(int, grid(_Watched(meta, seen))))))
    derived = seen - knobs - call.named.keys()
    names = sorted(knobs if derived or not seen else knobs & seen)
    return names, {grid_key(names, meta): sizes for meta, sizes in found}
