"""A function's arguments as the flat call of tensors that the drop-in copies, and the problem that they
are."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum
from numbers import Integral, Number
from typing import Any

import array_api_compat as compat
import numpy as np
import torch
from torch.utils import _pytree as pytree

from warptune.dropin.arguments import Call, span_of
from warptune.dropin.naming import Keys, plain
from warptune.kernels.core.dtypes import dtype_name
from warptune.kernels.core.errors import InputError
from warptune.kernels.core.fields import MAX_AXES, MAX_SIZE, Values, format_value
from warptune.runtime import arrays
from warptune.runtime.signatures import signature

_OPTIONS = Integral | str | Enum | np.bool_ | np.dtype | torch.dtype | torch.device | None


def is_array(x: Any) -> bool:
    return isinstance(x, np.ndarray) or compat.is_cupy_array(x)


def key_of(x: Any) -> Hashable:
    """Arguments with one key have one problem. A float's value is data, as a tensor's values are."""
    if isinstance(x, torch.Tensor):
        return signature(x)
    kind: Any = type(x)
    if kind is int:
        return x
    if kind is float:
        return kind
    if isinstance(x, np.ndarray):
        return kind, x.shape, x.strides, x.dtype, x.ctypes.data & 15
    if isinstance(x, tuple | list):
        return kind, *map(key_of, x)
    if isinstance(x, dict):
        return kind, *x, *map(key_of, x.values())
    if issubclass(kind, _OPTIONS):
        return kind, x
    if compat.is_cupy_array(x):
        return kind, x.shape, x.strides, x.dtype, x.data.ptr & 15, x.data.device_id
    return kind


@dataclass(frozen=True)
class FlatCall(Call):
    """Each leaf of the arguments is one here, under a label such as `x` or `pair.0`.

    `libraries` has the module of each that was an array.
    """

    structure: Any
    libraries: Mapping[str, Any]

    @classmethod
    def of(cls, name: str, arguments: Mapping[str, Any]) -> "FlatCall":
        found, structure = pytree.tree_flatten_with_path(dict(arguments))
        leaves = {_label(path): x for path, x in found}
        for label, x in leaves.items():
            if not (is_array(x) or isinstance(x, torch.Tensor | Number | _OPTIONS)):
                raise InputError(
                    f"{name} cannot be tuned on a copy of {label}, which is a {type(x).__name__}. Pass "
                    "tensors, NumPy or CuPy arrays, numbers, strings, dtypes, "
                    "or tuples, lists and dicts of them."
                )
        libraries = {label: compat.array_namespace(x) for label, x in leaves.items() if is_array(x)}
        leaves |= {label: arrays.borrowed(leaves[label])[0] for label in libraries}
        call = cls(list(leaves), tuple(leaves.values()), {}, structure, libraries)
        if not (tensors := call.pointers):
            raise InputError(f"{name} needs a tensor or an array among its arguments, to say where it runs.")
        if not libraries:
            return call
        leaves |= _joined(tensors)
        return cls(list(leaves), tuple(leaves.values()), {}, structure, libraries)

    @property
    def device(self) -> torch.device:
        return next((x.device for x in self.pointers.values() if x.is_cuda), torch.device("cpu"))

    def arguments(self) -> dict[str, Any]:
        """By parameter, as they were given. Each is a new object, since a function may reshape it."""

        def given(label: str, x: Any) -> Any:
            if label in self.libraries:
                return arrays.as_array(x.detach(), self.libraries[label])
            return x.detach().requires_grad_(x.requires_grad) if isinstance(x, torch.Tensor) else x

        return dict(pytree.tree_unflatten(map(given, self.names, self.args), self.structure))


def _label(path: Any) -> str:
    """With no bracket, which would make the items of a list one output."""
    return str(path[0].key) + pytree.keystr(path[1:]).replace("[", ".").replace("]", "")


def _joined(tensors: Mapping[str, torch.Tensor]) -> dict[str, torch.Tensor]:
    """DLPack gives each view a storage of its own. Those that overlap get one, so that their copies do."""
    groups: list[tuple[torch.device, range, list[str]]] = []
    for label, x in sorted(tensors.items(), key=lambda item: (str(item[1].device), item[1].data_ptr())):
        start, stop, labels = x.data_ptr(), x.data_ptr() + len(span_of(x)), [label]
        if not x.numel():
            continue
        if groups and groups[-1][0] == x.device and start in groups[-1][1]:
            _, span, others = groups.pop()
            start, stop, labels = span.start, max(span.stop, stop), [*others, label]
        groups.append((x.device, range(start, stop), labels))
    joined = {}
    for device, span, labels in (group for group in groups if group[2][1:]):
        storage = torch._C._construct_storage_from_data_pointer(span.start, device, len(span))
        for label in labels:
            x = tensors[label]
            offset = (x.data_ptr() - span.start) // x.itemsize
            joined[label] = x.new_empty(0).set_(storage, offset, x.shape, x.stride())
            vars(joined[label])["owner"] = x  # the storage owns no memory
    return joined


class Problems(Keys):
    """A field for each parameter has its shape, or its value if that is a size. The rest is in `signature`.

    This is a stored format.
    """

    def __init__(self, parameters: Sequence[str]) -> None:
        super().__init__(parameters, dict.fromkeys(parameters, tuple[int, ...]))

    def values(self, call: Call) -> Values:
        values: Values = dict.fromkeys(self.fields.values())
        rest = []
        for label, x in call.named.items():
            if isinstance(x, torch.Tensor):
                sizes, text = tuple(x.shape), plain(x)
                if not x.is_contiguous():
                    rest.append(f"{label}.strides={format_value(x.stride())}")
                if x.data_ptr() % 16:
                    rest.append(f"{label}.offset={x.data_ptr() % 16}")
            else:
                sizes = (int(x),) if isinstance(x, Integral) and not isinstance(x, bool) else ()
                text = plain(x) if isinstance(x, _OPTIONS) else type(x).__name__
            if label in self.fields and 0 < len(sizes) <= MAX_AXES and all(0 < n <= MAX_SIZE for n in sizes):
                values[self.fields[label]] = sizes
            else:
                rest.append(f"{label}={format_value(text)}")
        libraries = getattr(call, "libraries", {})
        dtypes = [dtype_name(x.dtype) for x in call.pointers.values()]
        return values | self._last_fields(dtypes, rest + [f"{label}.array" for label in libraries])
