"""Checks what callables return, and what they leave of their arguments, against the first one."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch
from torch.utils._pytree import tree_leaves

from warptune.kernels.core.errors import quoted
from warptune.tuner.backends.failures import explain
from warptune.tuner.measure.tolerances import default_tolerance, mismatch


class Arguments:
    """One size's arguments. Every call finds their tensors and arrays as `inputs` made them."""

    def __init__(self, made: Any) -> None:
        self.values = tuple(made) if isinstance(made, tuple) else (made,)
        self.arrays = [x for x in tree_leaves(self.values) if isinstance(x, torch.Tensor | np.ndarray)]
        self._pristine = list(map(_copied, self.arrays))
        self._changed: set[int] = set()

    def outcome(self, call: Callable[..., Any]) -> tuple[list[Any], list[Any]]:
        """Copies of what it returns, and of the arguments afterwards."""
        try:
            return list(map(_copied, tree_leaves(call(*self.values)))), list(map(_copied, self.arrays))
        finally:
            pairs = enumerate(zip(self.arrays, self._pristine, strict=True))
            self._changed |= {at for at, pair in pairs if _difference(*pair, (0, 0))}
            self.restore()

    def restore(self) -> None:
        with torch.no_grad():
            for at in self._changed:
                self.arrays[at][...] = self._pristine[at]


def check(
    candidates: Mapping[str, Callable[..., Any]], arguments: Arguments, tolerance: tuple[float, float] | None
) -> tuple[dict[str, str], str]:
    """The faults by candidate, and the device that the reference works on."""
    (first, reference), *others = candidates.items()
    results, left = arguments.outcome(reference)
    tensors = [x for x in (*left, *results) if isinstance(x, torch.Tensor)]
    faults = {}
    for name, call in others:
        try:
            own, own_left = arguments.outcome(call)
        except Exception as error:
            faults[name] = f"raised {explain(error)}"
            continue
        if len(own) != len(results):
            faults[name] = f"differs: it returns {len(own)} values, and {first} {len(results)}"
        for what, ours, theirs in (
            ("differs", own, results),
            ("leaves an argument different", own_left, left),
        ):
            for found in filter(
                None, (_difference(*pair, tolerance) for pair in zip(ours, theirs, strict=False))
            ):
                faults.setdefault(name, f"{what}: {found}")
    return faults, next((str(x.device) for x in tensors if x.device.type != "cpu"), "cpu")


def _copied(value: Any) -> Any:
    """A result may be a buffer that the next call writes again."""
    if isinstance(value, torch.Tensor):
        return value.detach().clone()
    return value.copy() if isinstance(value, np.ndarray) else value


def _difference(actual: Any, expected: Any, tolerance: tuple[float, float] | None) -> str | None:
    ours, theirs = _tensor(actual), _tensor(expected)
    if ours is None or theirs is None:
        same = ours is theirs and np.array_equal(actual, expected)
        return None if same else f"it gave {quoted(actual)} for {quoted(expected)}"
    if ours.shape != theirs.shape:
        return f"its shape is {list(ours.shape)}, not {list(theirs.shape)}"
    wide = torch.promote_types(ours.dtype, theirs.dtype)
    # Against a more precise reference, the candidate's own dtype says how close it can be.
    usual = max(default_tolerance(theirs), default_tolerance(theirs.to(ours.dtype)))
    return mismatch(ours.to(theirs.device, wide), theirs.to(wide), *(tolerance or usual))


def _tensor(value: Any) -> torch.Tensor | None:
    if isinstance(value, torch.Tensor):
        return value.detach().to_dense()
    if hasattr(value, "__dlpack__") and not isinstance(value, np.ndarray):
        return torch.from_dlpack(value)
    if (
        isinstance(value, np.ndarray | np.generic | int | float | complex)
        and (array := np.array(value)).dtype.kind in "biufc"
    ):
        return torch.from_numpy(array)
    return None
