"""Registers the kernels of a recording, as they are in today's code, with its launches as their inputs."""

import ast
import importlib
import importlib.util
import sys
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
import torch
from triton.runtime.autotuner import Autotuner

from warptune.dropin import recorded
from warptune.dropin.arguments import Call
from warptune.dropin.decorator import adopt
from warptune.dropin.naming import Listing, mark
from warptune.dropin.patching import patch
from warptune.dropin.recorded import Home, Recorded
from warptune.dropin.recorded.values import Decoder, defaults_of, grid_key
from warptune.dropin.registration import Calls, register
from warptune.kernels.core.errors import InputError, listing, warn
from warptune.kernels.core.fields import format_values
from warptune.kernels.core.space import Config


def load(caller: Mapping[str, Any]) -> None:
    """`caller` has the globals of the recording's module. A kernel that is gone costs a warning."""
    folder, by_kernel = Path(caller["__file__"]).parent, defaultdict[str, dict[Path, Recorded]](dict)
    for file, launch in recorded.read(folder).items():
        by_kernel[launch.kernel][file] = launch
    homes = {name: next(iter(launches.values())).home for name, launches in by_kernel.items()}
    for name, home in homes.items():
        try:
            with patch():
                module = _import(home, folder, list(homes.values()))
            tuner: Any = getattr(module, home.attribute, None)
            while tuner is not None and not isinstance(tuner, Autotuner):
                tuner = getattr(tuner, "fn", None)
            if tuner is None:
                raise InputError(f"{home.module} has no autotuned kernel {home.attribute}.")
            adopt(tuner, dict)  # if it was imported before
            options = tuner.warptune.options
            tuner.warptune.options = replace(options, name=options.name and name, default_name=name)
            register(tuner, caller, _Replayed(tuner, by_kernel[name]))
        except (InputError, ModuleNotFoundError) as error:
            warn(f"The recorded kernel {name} is left out: {error}")


def _import(home: Home, folder: Path, homes: list[Home]) -> ModuleType:
    if home.root is not None and (root := str((folder / home.root).resolve())) not in sys.path:
        sys.path.insert(0 if home.script else len(sys.path), root)
    if not home.script or home.module in sys.modules:
        return importlib.import_module(home.module)
    if (spec := importlib.util.find_spec(home.module)) is None or spec.origin is None:
        raise InputError(
            f"The recording {folder} is of the script {home.module}, which is not in {home.root}."
        )
    wanted = {other.attribute for other in homes if other.module == home.module}
    tree = ast.parse(Path(spec.origin).read_bytes())
    last = max((number for number, node in enumerate(tree.body) if wanted & _bound(node)), default=-1)
    tree.body[last + 1 :] = [node for node in tree.body[last + 1 :] if last >= 0 and _only_defines(node)]
    sys.modules[home.module] = module = importlib.util.module_from_spec(spec)
    exec(compile(tree, spec.origin, "exec", dont_inherit=True), vars(module))
    return module


def _bound(statement: ast.stmt) -> set[str]:
    nodes = list(ast.walk(statement))
    stored = {node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)}
    return stored | {node.name for node in nodes if isinstance(node, ast.FunctionDef)}


def _only_defines(statement: ast.stmt) -> bool:
    """A helper or a constant, which may come after the kernel that uses it."""
    if isinstance(statement, ast.FunctionDef):
        return any("jit" in ast.unparse(item) for item in statement.decorator_list)
    return isinstance(statement, ast.Assign | ast.AnnAssign) and "constexpr" in ast.unparse(statement)


class _Replayed(Calls):
    def __init__(self, tuner: Any, launches: dict[Path, Recorded]) -> None:
        self._tuner, self._keys, self._listed = tuner, recorded.by_key(launches), Listing(tuner.configs)

    def complete(self, problem: Any) -> dict[str, Any]:
        return dict(next(iter(self._find(problem).values())).problem)

    def call(self, problem: Any, device: Any) -> Call:
        return self._call(*next(iter(self._find(problem).items())), device)

    def makers(self, problem: Any) -> list[Callable[[Any], Call]]:
        return [partial(self._call, *item) for item in self._served(problem, self._listed)[0].items()]

    def legal(self, problem: Any, listed: Listing) -> dict[Config, Any]:
        return self._served(problem, listed)[1]

    def _call(self, file: Path, launch: Recorded, device: Any) -> Call:
        try:
            decoder = Decoder(launch.storages, device)
            if str(device) != "meta":
                with np.load(file.with_suffix(".npz"), allow_pickle=False) as arrays:
                    decoder.fill(launch.pieces, arrays)
            args, kwargs = (
                decoder.decode(launch.args),
                {k: decoder.decode(x) for k, x in launch.kwargs.items()},
            )
        except torch.OutOfMemoryError:
            raise
        except Exception as error:  # whichever part of numpy, torch or Triton refuses the values
            raise InputError(f"The launch {file} is damaged ({error}); record it again.") from None
        kwargs["grid"] = lambda meta: tuple(launch.grids[grid_key(launch.grid_knobs, meta)])
        return Call(self._tuner.arg_names, args, kwargs)

    def _served(self, problem: Any, listed: Listing) -> tuple[dict[Path, Recorded], dict[Config, Any]]:
        """One winner serves all of a key's launches, so a config has to be legal in each.

        A launch that would leave none is passed over.
        """
        served, configs, defaults = dict[Path, Recorded](), listed.configs, defaults_of(self._tuner)
        marks = {config: mark(config) for config in configs}
        for file, launch in self._find(problem).items():
            legal = {
                config: item
                for config, item in configs.items()
                if marks[config] not in launch.pruned
                and grid_key(launch.grid_knobs, defaults | item.kwargs) in launch.grids
            }
            if legal or not served:
                served[file], configs = launch, legal
        return served, configs

    def _find(self, problem: Any) -> dict[Path, Recorded]:
        """A problem may be given in part, if only one key fits."""
        given = {name: value for name, value in vars(problem).items() if value is not None}
        keys = [(next(iter(own.values())).problem, own) for own in self._keys]
        fitting = [own for values, own in keys if given.items() <= values.items()]
        if len(fitting) != 1:
            known = listing(f"({format_values(values)})" for values, _ in keys)
            raise InputError(
                f"{len(fitting)} recorded keys of {self._tuner.warptune.identity.name} fit "
                f"({format_values(given)}); they are {known}."
            )
        return fitting[0]
