"""Which of the values that torch computes for a formula no result reads.

Torch evaluates each node on a box, of which a cross leaves out the corners. A singular value there harms no
result, but its gradient is 0 times infinity. Masks are over the shifted axes, and True where a value is read.
"""

from collections.abc import Sequence
from functools import lru_cache, reduce
from math import prod
from typing import Any

import torch
from torch import Tensor

from warptune.kernels.formula.graph import HERE, Formula, Offset, minus, plus
from warptune.kernels.stencil.boundaries import sources

# True is everywhere, and False nowhere.
Mask = Tensor | bool
Box = tuple[Offset, Offset]


def masks_by_step(
    formula: Formula,
    shape: Sequence[int],
    boundaries: Sequence[str],
    steps: int,
    fed: Sequence[int],
    device: Any,
) -> list[list[Mask]]:
    """For each step, each node's. Before the last step, a result is read only as the next step's field."""
    rank, (before, after) = len(boundaries), formula.reach
    stored = [at for at, (kind, _) in enumerate(formula.results) if kind == "field"]
    nodes = {node.value: at for at, node in enumerate(formula.nodes) if node.op == "field"}
    wanted: list[Mask] = [True] * len(formula.results)
    found = []
    for step in range(steps, 0, -1):
        sizes = [
            shape[axis] - step * (before[axis] + after[axis]) * (boundaries[axis] == "valid")
            for axis in range(-rank, 0)
        ]
        offsets = _offsets(formula, tuple(mask is True for mask in wanted))
        found.append(masks := _masks(formula, wanted, offsets, sizes, device))
        wanted = [False] * len(wanted)
        for field, result in zip(fed if step > 1 else (), stored, strict=False):
            if (node := nodes.get(field)) is None:
                continue
            if HERE in offsets[node] and "valid" not in boundaries:
                wanted[result] = True
            else:
                mask = _placed(masks[node], formula.boxes[node], (minus(HERE, before), after), sizes, device)
                wanted[result] = _folded(mask, formula, boundaries, sizes)
    return found[::-1]


@lru_cache(maxsize=256)
def _offsets(formula: Formula, chosen: tuple[bool, ...]) -> list[set[Offset]]:
    """At which these results read each node."""
    offsets: list[set[Offset]] = [set() for _ in formula.nodes]
    for (_, ref), kept in zip(formula.results, chosen, strict=True):
        offsets[ref.node].update([ref.offset] * kept)
    for node, places in zip(reversed(formula.nodes), reversed(offsets), strict=True):
        for ref in node.args:
            offsets[ref.node].update(plus(at, ref.offset) for at in places)
    return offsets


def _masks(
    formula: Formula, wanted: list[Mask], offsets: list[set[Offset]], sizes: list[int], device: Any
) -> list[Mask]:
    """From the results' masks. `offsets` are those of the results that are wanted everywhere."""
    uses: list[list[tuple[Mask, Box]]] = [[] for _ in formula.nodes]
    for (_, ref), part in zip(formula.results, wanted, strict=True):
        uses[ref.node].append((part, (ref.offset, ref.offset)))
    masks: list[Mask] = []
    for at, node in reversed(list(enumerate(formula.nodes))):
        low, high = formula.boxes[at]
        mask: Mask = node.uniform or len(offsets[at]) == prod(n + 1 for n in minus(high, low))
        if not mask:
            parts = [
                _placed(part, box, (low, high), sizes, device) for part, box in uses[at] if part is not False
            ]
            mask = reduce(torch.logical_or, parts) if parts else False
        masks.append(mask)
        for ref in node.args:
            uses[ref.node].append((mask, (plus(low, ref.offset), plus(high, ref.offset))))
    return masks[::-1]


def _placed(mask: Mask, box: Box, within: Box, sizes: list[int], device: Any) -> Tensor:
    """A mask of one box of offsets, as one of a larger box."""
    axes = range(-len(sizes), 0)
    if isinstance(mask, bool):
        mask = torch.full([sizes[axis] + box[1][axis] - box[0][axis] for axis in axes], mask, device=device)
    low, high = minus(box[0], within[0]), minus(within[1], box[1])
    return torch.nn.functional.pad(mask, [n for axis in reversed(axes) for n in (low[axis], high[axis])])


def _folded(mask: Tensor, formula: Formula, boundaries: Sequence[str], sizes: list[int]) -> Tensor:
    """From a field with what lies outside it, to the field itself."""
    before, after = formula.reach
    for axis in range(-len(sizes), 0):
        if boundaries[axis] == "zero":
            mask = mask.narrow(axis, before[axis], sizes[axis])
        elif boundaries[axis] != "valid":
            places = sources(sizes[axis], before[axis], after[axis], boundaries[axis], mask.device)
            reads = torch.zeros_like(mask.narrow(axis, 0, sizes[axis]), dtype=torch.float32)
            mask = reads.index_add(axis, places, mask.float()) > 0
    return mask
