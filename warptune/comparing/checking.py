"""Checks what callables return, and what they leave of their arguments, against the first one."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import fields, is_dataclass
from typing import Any

import numpy as np
import torch

from warptune.kernels.core.errors import quoted
from warptune.tuner.backends.failures import explain
from warptune.tuner.measure.tolerances import comparable, default_tolerance, mismatch


class Arguments:
    """One size's arguments. Every call finds their arrays, gradients, lists and dicts as they were made."""

    def __init__(self, made: Any) -> None:
        self.values = tuple(made) if isinstance(made, tuple) else (made,)
        parts = list(_parts(self.values))
        self._arrays = [(x, _copied(x)) for x in parts if isinstance(x, torch.Tensor | np.ndarray)]
        self._containers = [(x, x.copy()) for x in parts if isinstance(x, list | dict)]
        trained = [x for x in parts if isinstance(x, torch.Tensor) and x.requires_grad and x.is_leaf]
        self._gradients = [(x, _copied(x.grad)) for x in trained]
        self._changed: set[int] = set()

    def outcome(self, call: Callable[..., Any]) -> tuple[list[Any], list[Any]]:
        """Copies of what it returns, and of the arguments afterwards."""
        try:
            return _snapshot(call(*self.values)), _snapshot(
                [self.values, [x.grad for x, _ in self._gradients]]
            )
        finally:
            self.inspect()
            self.restore()

    def inspect(self) -> None:
        """Finds the arrays that calls change. Only those are restored, which is quicker."""
        self._changed |= {at for at, pair in enumerate(self._arrays) if _difference(*pair, (0, 0))}

    def restore(self) -> None:
        with torch.no_grad():
            for array, pristine in (self._arrays[at] for at in self._changed):
                array[...] = pristine
        for tensor, gradient in self._gradients:
            tensor.grad = _copied(gradient)
        for container, contents in self._containers:
            container.clear()
            (container.extend if isinstance(container, list) else container.update)(contents)


def check(
    candidates: Mapping[str, Callable[..., Any]], arguments: Arguments, tolerance: tuple[float, float] | None
) -> tuple[dict[str, str], str]:
    """The faults by candidate, and the device that the reference works on."""
    (first, reference), *others = candidates.items()
    try:
        results, left = arguments.outcome(reference)
    except Exception as error:
        unchecked = dict.fromkeys(candidates, "not checked, since the reference raised")
        return unchecked | {first: raised(error)}, _address(_parts(arguments.values))
    faults = {}
    for name, call in others:
        try:
            own, own_left = arguments.outcome(call)
        except Exception as error:
            faults[name] = raised(error)
            continue
        if found := _first_difference(own, results, tolerance):
            faults[name] = f"differs: {found}"
        elif found := _first_difference(own_left, left, tolerance):
            faults[name] = f"leaves an argument different: {found}"
    return faults, _address([*left, *results])


def raised(error: Exception) -> str:
    return f"raised {explain(error)}"


def _address(values: Iterable[Any]) -> str:
    tensors = (x for x in values if isinstance(x, torch.Tensor))
    return next((str(x.device) for x in tensors if x.device.type != "cpu"), "cpu")


def _parts(value: Any) -> Iterator[Any]:
    """It and all within it, in an order that does not depend on how a dict was filled."""
    if is_dataclass(value) and not isinstance(value, type):
        value = {field.name: getattr(value, field.name) for field in fields(value)}
    yield value
    if isinstance(value, Mapping):
        value = [value[key] for key in sorted(value, key=repr)]
    for item in value if isinstance(value, list | tuple) else ():
        yield from _parts(item)


def _snapshot(value: Any) -> list[Any]:
    """Its values in a row, with the keys of each dict."""
    parts = (x for x in _parts(value) if not isinstance(x, list | tuple))
    return [set(x) if isinstance(x, Mapping) else _copied(x) for x in parts]


def _copied(value: Any) -> Any:
    """A result may be a buffer that the next call writes again."""
    if isinstance(value, torch.Tensor):
        return value.detach().clone()
    return value.copy() if isinstance(value, np.ndarray) else value


def _first_difference(
    ours: list[Any], theirs: list[Any], tolerance: tuple[float, float] | None
) -> str | None:
    if len(ours) != len(theirs):
        return f"it has {len(ours)} values, not {len(theirs)}"
    return next(
        filter(None, (_difference(*pair, tolerance) for pair in zip(ours, theirs, strict=True))), None
    )


def _difference(actual: Any, expected: Any, tolerance: tuple[float, float] | None) -> str | None:
    if actual is expected or (type(actual) is type(expected) in (int, float) and actual == expected):
        return None  # at once, since a list can hold a million
    ours, theirs = _tensor(actual), _tensor(expected)
    if ours is None or theirs is None:
        same = ours is theirs and np.array_equal(actual, expected)
        return None if same else f"it gave {quoted(actual)} for {quoted(expected)}"
    if ours.shape != theirs.shape:
        return f"its shape is {list(ours.shape)}, not {list(theirs.shape)}"
    wide = torch.promote_types(_ordinary(ours), _ordinary(theirs))
    # Against a more precise reference, the candidate's own dtype says how close it can be.
    usual = max(default_tolerance(theirs), default_tolerance(theirs.to(ours.dtype)))
    return mismatch(ours.to(theirs.device, wide), theirs.to(wide), *(tolerance or usual))


def _ordinary(x: torch.Tensor) -> torch.dtype:
    """A dtype that holds its values, and that torch will mix with others."""
    return torch.int64 if x.dtype in (torch.uint16, torch.uint32, torch.uint64) else comparable(x).dtype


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
