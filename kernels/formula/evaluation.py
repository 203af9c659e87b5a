"""Evaluates a formula with torch: the reference, and the way to its gradients."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from warptune.kernels.formula.graph import Formula, Ref
from warptune.kernels.formula.operations import COMPARISONS
from warptune.kernels.formula.unread import Mask, masks_by_step
from warptune.kernels.stencil.boundaries import extended

# Their gradients do not depend on their arguments.
_LINEAR = ("add", "sub", "neg", "where", *COMPARISONS)


def evaluate(
    formula: Formula,
    fields: Sequence[Tensor],
    numbers: Sequence[Any],
    boundaries: Sequence[str],
    reach: tuple[Sequence[int], Sequence[int]] | None = None,
    masks: Sequence[Mask] = (),
) -> list[Tensor]:
    """Each result's terms, before any total. The fields have one shape and dtype, or else no axes.

    There is a boundary for each of the last axes. `reach` may leave out more of a "valid" one than is read.
    No gradient passes through a node outside its own of the `masks`.
    """
    main, rank = next(x for x in fields if x.dim()), len(boundaries)
    before, after = (side[3 - rank :] for side in reach or formula.reach)
    sizes = [
        n - (low + high) * (boundary == "valid")
        for n, low, high, boundary in zip(
            main.shape[main.dim() - rank :], before, after, boundaries, strict=True
        )
    ]
    last_use = {ref.node: at for at, node in enumerate(formula.nodes) for ref in node.args}
    last_use |= {ref.node: len(formula.nodes) for _, ref in formula.results}
    # Each node's values, and the position of their first.
    values: dict[int, tuple[Tensor, Sequence[int]]] = {}

    def window(ref: Ref, low: Sequence[int], high: Sequence[int]) -> Tensor:
        x, first = values[ref.node]
        for axis in range(-rank, 0) if x.dim() else ():
            x = x.narrow(
                axis, low[axis] + ref.offset[axis] - first[axis], sizes[axis] + high[axis] - low[axis]
            )
        return x

    for at, (node, (low, high)) in enumerate(zip(formula.nodes, formula.boxes, strict=True)):
        if node.op == "field":
            values[at] = extended(fields[int(node.value)], before, after, boundaries), [-n for n in before]
        elif node.op == "point":
            values[at] = fields[int(node.value)], low
        elif node.op == "constant":
            values[at] = main.new_full((), float(node.value)), low
        elif node.op == "number":
            values[at] = main.new_ones(()) * numbers[int(node.value)], low
        else:
            args = [window(ref, low, high) for ref in node.args]
            if masks and isinstance(mask := masks[at], Tensor) and node.op not in _LINEAR:
                args = [torch.where(mask, x, 0.5) for x in args]
            values[at] = _computed(node.op, args), low
        for ref in node.args:
            if last_use[ref.node] == at:
                values.pop(ref.node, None)
    shape = [*main.shape[: main.dim() - rank], *sizes]
    return [window(ref, (0, 0, 0), (0, 0, 0)).expand(shape) for _, ref in formula.results]


def _computed(op: str, args: list[Tensor]) -> Tensor:
    if op == "where":
        return torch.where(args[0] != 0, args[1], args[2])
    result: Tensor = getattr(torch, op)(*args)
    return result.to(args[0].dtype) if op in COMPARISONS else result


def in_steps(
    formula: Formula,
    fields: Sequence[Tensor],
    numbers: Sequence[Any],
    boundaries: Sequence[str],
    *,
    steps: int,
    fed: Sequence[int],
    dtype: torch.dtype,
    reach: tuple[Sequence[int], Sequence[int]] | None = None,
    differentiable: bool = False,
) -> list[Tensor]:
    """What a kernel writes, in the dtype of the fields. Between steps, those `fed` are rounded to `dtype`."""
    fields, (before, _) = list(fields), reach or formula.reach
    masks: Sequence[Sequence[Mask]] = [()] * steps
    if differentiable:
        main = next(x for x in fields if x.dim())
        masks = masks_by_step(formula, main.shape, boundaries, steps, fed, main.device)
    for step in range(steps - 1):
        terms = evaluate(formula, fields, numbers, boundaries, reach, masks[step])
        stored = [x for x, (kind, _) in zip(terms, formula.results, strict=True) if kind == "field"]
        fields = [cropped(x, before, stored[0].shape) for x in fields]
        for field, x in zip(fed, stored, strict=False):
            fields[field] = x.to(dtype).to(x.dtype)
    terms = evaluate(formula, fields, numbers, boundaries, reach, masks[-1])
    totals: dict[str, Any] = {"sum": torch.sum, "next_sum": torch.sum, "min": torch.amin, "max": torch.amax}
    results = [
        x if kind == "field" else totals[kind](x) for x, (kind, _) in zip(terms, formula.results, strict=True)
    ]
    return [
        torch.stack([results.pop(0) for _ in range(shape[0])]) if shape else results.pop(0)
        for shape in formula.outputs
    ]


def cropped(x: Tensor, before: Sequence[int], shape: Sequence[int]) -> Tensor:
    """The part of a field that a step has left. An axis that broadcasts stays as it is."""
    for axis in range(-min(x.dim(), 3), 0):
        if x.shape[axis] > shape[axis]:
            x = x.narrow(axis, before[axis], shape[axis])
    return x
