"""One pass of a formula over real tensors, and the passes that make up several steps."""

import functools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from warptune.kernels.formula.evaluation import cropped
from warptune.kernels.formula.frame import Axis, axes_in_memory, innermost
from warptune.kernels.formula.graph import Formula, lowered, repeated, turned
from warptune.kernels.formula.walls import Walls
from warptune.kernels.stencil.boundaries import FOLDED
from warptune.kernels.tensors import Shape, dense_like

# A tensor's shape and strides, and the elements by which it starts past a 16-byte boundary.
Layout = tuple[Shape, Shape, int]
NARROW = 32


@dataclass(frozen=True, eq=False)
class Pass:
    """On the axes z, y and x. The operands are the fields and then the stored results.

    A result's position 0 is at `origin` in the fields. `vectors` has the most elements of each operand that
    can move as one. An axis that is not shifted counts as "valid", and so does one whose ends are left to
    `walls`.
    """

    formula: Formula
    dtype: str
    fields: int
    outer: tuple[Axis, ...]
    axes: tuple[Axis, ...]
    sizes: Shape
    origin: Shape
    boundaries: tuple[str, ...]
    vectors: Shape
    walls: Walls | None

    @property
    def out_sizes(self) -> Shape:
        return tuple(axis.size for axis in self.axes)


def layout(x: Tensor) -> Layout:
    return tuple(x.shape), x.stride(), x.data_ptr() % 16 // x.element_size()


def passes(
    problem: Any, arguments: Sequence[Any], fuse: int, marches: bool
) -> Iterator[tuple[Pass, list[Tensor], Any, list[Tensor]]]:
    """Each with its operands, the numbers and its totals. The arguments are fields, numbers, results."""
    count = len(arguments) - len(shapes := problem.formula.outputs)
    (*fields, numbers), outs = arguments[:count], arguments[count:]
    spares: dict[tuple[int, int], Tensor] = {}
    repeating: dict[int, tuple[Pass, list[Tensor]]] = {}
    for turn, done in enumerate(range(0, problem.steps, fuse)):
        steps = min(fuse, problem.steps - done)
        last = done + steps == problem.steps
        if turn % 2 in repeating and not last:
            one, operands = repeating[turn % 2]
        else:
            shape = problem.shape_after(done + steps)
            if last:
                stored = [x for x, own in zip(outs, shapes, strict=True) if own is None]
            else:
                stored = [_spare(spares, (turn % 2, at), shape, problem, outs[0]) for at in problem.fed]
            operands = fields + stored
            layouts = tuple(map(layout, operands))
            one = plan(problem, problem.shape_after(done), steps, last, layouts, marches)
            if problem.interior != problem.shape:
                fields = [cropped(x, [steps * n for n in problem.reach[0]], shape) for x in fields]
            elif turn:  # from one spare to the other
                repeating[turn % 2] = one, operands
        totals = [x for x, own in zip(outs, shapes, strict=True) if own is not None and last]
        yield one, operands, numbers, totals
        for at, x in zip(problem.fed, () if last else operands[len(fields) :], strict=False):
            fields[at] = x


def _spare(spares: dict[Any, Tensor], key: Any, shape: Shape, problem: Any, like: Tensor) -> Tensor:
    """Two take turns. Rows keep the first one's length, so that later passes need no new code."""
    if key not in spares:
        flat = torch.empty(math.prod(shape), dtype=like.dtype, device=like.device)
        spares[key] = flat.as_strided(shape, dense_like(shape, problem.field.steps))
    return cropped(spares[key], (0, 0, 0), shape)


@functools.lru_cache(maxsize=1024)
def plan(
    problem: Any, shape: Shape, steps: int, last: bool, layouts: tuple[Layout, ...], marches: bool
) -> Pass:
    """If it `marches`, a shifted axis is z rather than y, unless rows are too short to fill a block."""
    formula, rank = lowered(problem.formula), len(shape)
    if problem.steps > 1:
        formula = repeated(formula, steps, problem.fed, "zero" in problem.boundaries, last)
    before, after = problem.reach
    shifted = [rank + axis for axis in range(-min(rank, 3), 0) if before[axis] or after[axis]]
    out_shape = problem.shape_after(steps, shape)
    strides = [
        (0,) * (rank - len(sizes)) + tuple(step * (n > 1) for n, step in zip(sizes, given, strict=True))
        for sizes, given, _ in layouts
    ]
    # The first row only orders the axes, as the problem has them.
    order = dense_like(out_shape, problem.field.steps)
    found = axes_in_memory(out_shape, [order, *strides], shifted)
    outer, axes = innermost([axis._replace(strides=axis.strides[1:]) for axis in found])
    axes = [Axis(None, 1, (0,) * len(strides))] * (3 - len(axes)) + axes
    z, y, x = axes
    if marches and z.own is None and y.own is not None and (x.size > NARROW or z.size >= NARROW):
        axes = [y, z, x]
    own = [None if axis.own is None else axis.own - rank for axis in axes]
    boundaries = tuple("valid" if at is None else problem.boundaries[at] for at in own)
    sizes = tuple(axis.size if at is None else shape[at] for axis, at in zip(axes, own, strict=True))
    origin = tuple(
        steps * before[at] if at is not None and name == "valid" else 0
        for at, name in zip(own, boundaries, strict=True)
    )
    fields = len(layouts) - len(formula.stored)
    vectors = tuple(
        math.gcd(
            16 // problem.itemsize,
            offset,
            sizes[2] if at < fields else x.size,
            *[axis.strides[at] for axis in (*outer, z, y)],
        )
        if x.strides[at] == 1
        else 1
        for at, (_, _, offset) in enumerate(layouts)
    )
    walls = None
    if steps > 1 and any(name in FOLDED for name in boundaries):
        step = turned(repeated(lowered(problem.formula), 1, problem.fed, False, last), tuple(own))
        walls = Walls(step, steps, problem.fed, boundaries, problem.itemsize).tiled(sizes)
        boundaries = tuple("valid" if name in FOLDED else name for name in boundaries)
    return Pass(
        turned(formula, tuple(own)), problem.dtype, fields, tuple(outer), tuple(axes),
        sizes, origin, boundaries, vectors, walls,
    )  # fmt: skip
