"""Registers the kernels of a recording, as they are in today's code, with its launches as their inputs."""

import ast
import importlib
import importlib.util
import sys
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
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
        self._tuner, self._launches = tuner, launches

    def complete(self, problem: Any) -> dict[str, Any]:
        return dict(self._find(problem)[1].problem)

    def call(self, problem: Any, device: Any) -> Call:
        file, launch = self._find(problem)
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

    def legal(self, problem: Any, listed: Listing) -> dict[Config, Any]:
        launch, defaults = self._find(problem)[1], defaults_of(self._tuner)
        return {
            config: item
            for config, item in listed.configs.items()
            if mark(config) not in launch.pruned
            and grid_key(launch.grid_knobs, defaults | item.kwargs) in launch.grids
        }

    def _find(self, problem: Any) -> tuple[Path, Recorded]:
        """A problem may be given in part, if only one launch fits."""
        given = {name: value for name, value in vars(problem).items() if value is not None}
        fitting = [item for item in self._launches.items() if given.items() <= item[1].problem.items()]
        if len(fitting) != 1:
            known = listing(f"({format_values(item.problem)})" for item in self._launches.values())
            raise InputError(
                f"{len(fitting)} recorded launches of {self._tuner.warptune.identity.name} fit "
                f"({format_values(given)}); they are {known}."
            )
        return fitting[0]
