"""`launch` of any registered kernel. Its operator changes no input: it returns the updated ones as copies."""

import ast
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from warptune.kernels.core import registry
from warptune.kernels.core.declarations import Kernel, as_tuple
from warptune.kernels.core.errors import InputError
from warptune.runtime import arrays, dispatch
from warptune.runtime.modes import (
    constant_in_graphs,
    is_plain,
    outside_fake_mode,
)
from warptune.runtime.ops.derivatives import no_derivative
from warptune.runtime.ops.op import Op, fill


def launch(kernel: Kernel | str, *inputs: Any, out: Any = None, **options: Any) -> Any:
    """Runs the best known config of a registered kernel, and returns its output.

    `inputs` and `options` go to the kernel's `describe`. `out` may be a view, and may overlap an input.
    """
    if inputs and not isinstance(inputs[0], Tensor) and _are_arrays(inputs):
        arguments = {"kernel": kernel, "inputs": inputs, "out": out, "options": options}
        updated = [inputs[position] for position in registry.get(kernel).updates]
        return arrays.call("launch", _spread, arguments, next(filter(arrays.is_array, inputs)), updated)
    if is_plain(inputs, out):
        return dispatch.launch(kernel, inputs, out, options)
    name = kernel if isinstance(kernel, str) else kernel.name
    if torch.is_grad_enabled() and any(
        x.requires_grad for x in (*inputs, *as_tuple(out)) if isinstance(x, Tensor)
    ):
        raise no_derivative(name)
    tensors: list[Tensor] = []
    ints: list[int] = []
    floats: list[float] = []
    call = _as_text((inputs, tuple(options.items())), tensors, ints, floats)
    results = list(LAUNCH(*tensors, name=name, call=call, ints=ints, floats=floats))
    for position in reversed(_updates(name)):
        inputs[position].copy_(results.pop())
    if len(results) > 1:
        results.pop()
        outputs: Any = tuple(results)
    else:
        outputs = results[0] if results else None
    if out is None:
        return outputs
    for target, result in zip(as_tuple(out), results, strict=True):
        fill(target, result)
    return out


def _are_arrays(inputs: Sequence[Any]) -> bool:
    """Beside a tensor, an array is an argument like any other, which the kernel reads on the host."""
    return not any(isinstance(x, Tensor) for x in inputs) and any(map(arrays.is_array, inputs))


def _spread(kernel: Kernel | str, inputs: Sequence[Any], out: Any, options: dict[str, Any]) -> Any:
    return launch(kernel, *inputs, out=out, **options)


@constant_in_graphs
def _updates(kernel: str) -> tuple[int, ...]:
    return tuple(registry.get(kernel).updates)


def _as_text(value: Any, tensors: list[Tensor], ints: list[int], floats: list[float]) -> str:
    """A Python literal, with bytes in place of tensors and numbers, which are added to the lists."""
    if value is None or isinstance(value, (bool, str)):
        return repr(value)
    if isinstance(value, torch.dtype):
        return f"b'{value}'"
    if isinstance(value, (tuple, list)):
        items = "".join([_as_text(item, tensors, ints, floats) + "," for item in value])
        return f"({items})" if isinstance(value, tuple) else f"[{items}]"
    if isinstance(value, Tensor):
        tensors.append(value)
        return "b'tensor'"
    if isinstance(value, (int, torch.SymInt)):
        ints.append(value)  # type: ignore[arg-type]
        return "b'int'"
    if isinstance(value, (float, torch.SymFloat)):
        floats.append(value)  # type: ignore[arg-type]
        return "b'float'"
    raise InputError(
        "In a traced or transformed call, launch takes tensors, numbers, strings, dtypes, None, and tuples "
        f"or lists of them, not a {type(value).__name__}."
    )


def _from_text(call: str, *parts: Sequence[Any]) -> tuple[list[Any], dict[str, Any]]:
    supplies: dict[bytes, Iterator[Any]] = dict(
        zip((b"tensor", b"int", b"float"), map(iter, parts), strict=True)
    )

    def filled(value: Any) -> Any:
        if isinstance(value, bytes):
            return (
                next(supplies[value])
                if value in supplies
                else getattr(torch, value.decode().removeprefix("torch."))
            )
        return type(value)(map(filled, value)) if isinstance(value, tuple | list) else value

    inputs, options = filled(ast.literal_eval(call))
    return list(inputs), dict(options)


def _listed(output: Any, inputs: Sequence[Any], kernel: Kernel) -> list[Tensor]:
    """The outputs, an empty tensor if they came as a tuple, and the updated inputs."""
    outputs = (
        []
        if output is None
        else [output]
        if isinstance(output, Tensor)
        else [*output, output[0].new_empty(0)]
    )
    return outputs + [inputs[position] for position in kernel.updates]


def _run(tensors: tuple[Tensor, ...], _: None, given: dict[str, Any]) -> list[Tensor]:
    found = registry.get(given["name"])
    inputs, options = _from_text(given["call"], tensors, given["ints"], given["floats"])
    for position in found.updates:
        inputs[position] = inputs[position].clone()
    return _listed(dispatch.launch(found, tuple(inputs), None, options), inputs, found)


def _empty(*tensors: Tensor, name: str, call: str, ints: list[int], floats: list[float]) -> list[Tensor]:
    found, (inputs, options) = registry.get(name), _from_text(call, tensors, ints, floats)
    for position in found.updates:
        inputs[position] = torch.empty_like(inputs[position])
    try:
        problem = dispatch.describe(found, inputs, options)
    except Exception:  # a user's `describe` may need plain numbers, so the graph is for these sizes alone
        layouts = [([*map(int, x.shape)], [*map(int, x.stride())], x.dtype) for x in tensors]
        numbers = [*map(int, ints)]
        with outside_fake_mode():
            plain = [
                torch.empty_strided(shape, strides, dtype=dtype, device="meta")
                for shape, strides, dtype in layouts
            ]
            problem = dispatch.describe(found, *_from_text(call, plain, numbers, floats))
    return _listed(found.output and found.output(problem, tensors[0].device), inputs, found)


LAUNCH = Op(
    "launch",
    # Inductor cannot pass on an argument that is named `kernel`.
    "(Tensor[] tensors, *, str name, str call, SymInt[] ints, float[] floats) -> Tensor[]",
    run=_run,
    empty=_empty,
    captures=False,
    allocates=True,
)
