"""The call of any `custom_stencil`. Its gradients are those of the same formula in torch."""

from collections.abc import Sequence
from functools import reduce
from numbers import Integral
from typing import Any

import torch
from torch import Tensor

from warptune.kernels.core import registry
from warptune.kernels.core.declarations import Kernel, as_tuple
from warptune.kernels.core.dtypes import FLOATS, dtype_name
from warptune.kernels.core.errors import InputError
from warptune.kernels.formula.definition import common_shape
from warptune.kernels.formula.evaluation import in_steps
from warptune.kernels.formula.functions import NOT_BITS
from warptune.kernels.formula.graph import Formula
from warptune.kernels.formula.problem import shape_after
from warptune.kernels.formula.scalars import with_derived
from warptune.kernels.stencil.boundaries import per_axis
from warptune.kernels.tensors import require_dtype
from warptune.runtime import dispatch
from warptune.runtime.modes import constant_in_graphs, is_plain, needs_derivative
from warptune.runtime.ops.op import Op, fill
from warptune.runtime.ops.rules import widened
from warptune.runtime.overlaps import require_apart

Options = dict[str, Any]

# Dynamo runs an operator on tensors that alias as the caller's do. This one leaves nothing in the graph.
_LIBRARY = torch.library.Library("warptune", "FRAGMENT")
_LIBRARY.define("require_apart(Tensor[] outs) -> ()")
_LIBRARY.impl("require_apart", require_apart, "CompositeImplicitAutograd")


def call(
    kernel: Kernel,
    name: str,
    tensors: list[Tensor],
    scalars: str,
    numbers: list[Any],
    out: Any,
    options: Options,
) -> Any:
    """`numbers` are the arguments that `scalars` names, and `tensors` the others."""
    several, totals, conditions = _results(name)
    if conditions:
        _refuse_integers(name, conditions, tensors, scalars, numbers)
    tensors = _alike(name, tensors)
    if out is not None:
        outs = [*as_tuple(out)]
        if len(outs) != totals.count(False):
            raise InputError(
                f"out must have a tensor for each of the {totals.count(False)} fields of {name}."
            )
    if is_plain(tuple(tensors), out):
        if out is not None:
            spare = (tensors[0].new_empty(shape) for shape in _outputs(name) if shape is not None)
            out = tuple([next(spare) if total else outs.pop(0) for total in totals])
        results = _launch(kernel, tensors, scalars, numbers, out, options)
    else:
        if out is not None and torch.compiler.is_dynamo_compiling():
            torch.ops.warptune.require_apart([x for x in outs if isinstance(x, Tensor)])
        elif out is not None:
            require_apart(outs)
        if out is not None and needs_derivative(tensors):  # `out` may overlap what the backward pass reads
            tensors = [x.clone() for x in tensors]
        # As tensors, since a graph would be compiled again for each value of a float argument.
        held = [torch.ones((), dtype=torch.float64, device="cpu") * x for x in numbers]
        results = CUSTOM_STENCIL(*tensors, *held, name=name, scalars=scalars, **options)
        if out is not None:
            results = tuple([x if total else _filled(outs.pop(0), x) for x, total in zip(results, totals)])  # noqa: B905
    shown = [x[0] if total and x.dim() else x for x, total in zip(results, totals)]  # noqa: B905
    return tuple(shown) if several else shown[0]


def _filled(out: Any, result: Tensor) -> Any:
    """Through a new view: torch refuses an old one once another view of its base has got a gradient."""
    fill(out[...] if isinstance(out, Tensor) else out, result)
    return out


def _launch(
    kernel: Any, tensors: Sequence[Tensor], scalars: str, numbers: list[Any], out: Any, options: Options
) -> Any:
    definition = kernel.problem.definition
    definition.require_unchanged()
    return as_tuple(dispatch.launch(kernel, (*tensors, definition.numbers(scalars, numbers)), out, options))


def _alike(name: str, tensors: list[Tensor]) -> list[Tensor]:
    """In one dtype, promoted as in torch, where a tensor of no axes may also be on the CPU."""
    first = tensors[0]
    if first.is_floating_point() and all(x.dtype == first.dtype and x.dim() for x in tensors):
        return tensors
    fields = [x for x in tensors if x.dim()] or tensors
    dtype = reduce(torch.promote_types, [x.dtype for x in fields + [x for x in tensors if x.is_complex()]])
    if not dtype.is_floating_point:
        require_dtype(dtype_name(dtype), FLOATS, name)
    return [x.to(dtype) if x.dim() else x.to(fields[0].device, dtype) for x in tensors]


def _definition(name: str) -> Any:
    return registry.get(name).problem.definition  # type: ignore[attr-defined]


def _outputs(name: str) -> list[Any]:
    return list(_definition(name).traced[0].outputs)


@constant_in_graphs
def _results(name: str) -> Any:
    return _definition(name).results


def _refuse_integers(
    name: str, conditions: Any, tensors: list[Tensor], scalars: str, numbers: list[Any]
) -> None:
    """In torch, those operators would work on their bits."""
    fields, rest = iter(tensors), iter(numbers)
    for key, is_condition in conditions:
        x = next(rest if key in scalars.split(",") else fields)
        if isinstance(x, Tensor):
            integer = not (x.is_floating_point() or x.dtype == torch.bool)
        else:
            integer = isinstance(x, Integral) and not isinstance(x, bool)
        if is_condition and integer:
            raise InputError(f"In {name}, {NOT_BITS}, and {key} is an integer; pass {key} != 0.")


def _split(operands: Sequence[Any], scalars: str) -> tuple[Sequence[Any], Sequence[Any]]:
    count = len(operands) - len(scalars.split(",")) * bool(scalars)
    return operands[:count], operands[count:]


def _run(operands: tuple[Tensor, ...], out: Any, given: Options) -> list[Tensor]:
    options = dict(given)
    name, scalars = options.pop("name"), options.pop("scalars")
    tensors, numbers = _split(operands, scalars)
    values = [x.item() for x in numbers]
    return list(_launch(registry.get(name), tensors, scalars, values, out and tuple(out), options))


def _shapes(name: str, scalars: str, tensors: Sequence[Tensor]) -> list[Any]:
    rest = iter(tensors)
    return [None if key in scalars.split(",") else next(rest).shape for key in _definition(name).names]


def _bound(name: str, scalars: str, tensors: Sequence[Tensor], boundary: str) -> tuple[Formula, Any, Any]:
    """The formula for these arguments, their common shape, and the boundary of each axis."""
    definition, shapes = _definition(name), _shapes(name, scalars, tensors)
    shape, rank = common_shape(name, tensors), definition.traced[1]
    definition.require_rank(shape)
    return definition.formula_for(shapes), shape, per_axis(boundary, max(rank, 1))


def _empty(*operands: Tensor, name: str, scalars: str, boundary: str, steps: int, **_: Any) -> list[Tensor]:
    tensors, _numbers = _split(operands, scalars)
    formula, shape, boundaries = _bound(name, scalars, tensors, boundary)
    interior = shape_after(shape, formula.reach, boundaries, steps)
    return [tensors[0].new_empty(interior if own is None else own) for own in formula.outputs]


def _in_torch(*operands: Tensor, name: str, scalars: str, boundary: str, steps: int, **_: Any) -> Any:
    tensors, numbers = _split(operands, scalars)
    formula, shape, boundaries = _bound(name, scalars, tensors, boundary)
    if 0 in shape_after(shape, formula.reach, boundaries, steps):  # the plain call refuses it, or is empty
        options = {"name": name, "scalars": scalars, "boundary": boundary, "steps": steps}
        nothing = sum(x.flatten()[:0].sum() for x in tensors)
        return [x + nothing for x in _run(tuple(x.detach() for x in operands), None, options)]
    definition = _definition(name)
    definition.require_unchanged()
    fed = definition.fed(_shapes(name, scalars, tensors), steps)
    numbers = with_derived(definition.deriving(scalars), numbers)
    fields = [widened(x).expand(shape) if x.dim() else widened(x) for x in tensors]
    results = in_steps(
        formula, fields, numbers, boundaries,
        steps=steps, fed=fed, dtype=tensors[0].dtype, differentiable=True,
    )  # fmt: skip
    return [x.to(tensors[0].dtype, copy=True) for x in results]  # or one could be a view of an input


CUSTOM_STENCIL = Op(
    "custom_stencil",
    "(Tensor[] operands, *, str name, str scalars, str boundary, int steps, bool? deterministic) -> Tensor[]",
    run=_run,
    empty=_empty,
    composed=_in_torch,
    captures=False,
)
