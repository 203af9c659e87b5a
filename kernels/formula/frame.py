"""Lays a field's axes out as the z, y and x of a kernel, and outer axes that only repeat it."""

from collections.abc import Sequence
from typing import NamedTuple

from warptune.kernels.tensors import Shape, axis_order


class Axis(NamedTuple):
    """`own` is the field's own axis, or None where nothing is shifted. `strides` has each operand's."""

    own: int | None
    size: int
    strides: Shape


def axes_in_memory(shape: Shape, strides: Sequence[Shape], shifted: Sequence[int]) -> list[Axis]:
    """From the outermost in the first operand. Those that are not shifted are merged where they can be."""
    axes: list[Axis] = []
    for at in sorted(axis_order(strides[0]), key=lambda at: shape[at] > 1):
        axis = Axis(at if at in shifted else None, shape[at], tuple(s[at] for s in strides))
        if axis.own is None and axis.size == 1:
            continue
        follows = axes and axes[-1].strides == tuple(step * axis.size for step in axis.strides)
        if follows and axis.own is axes[-1].own is None:
            axis = axis._replace(size=axes.pop().size * axis.size)
        axes.append(axis)
    return axes


def innermost(axes: list[Axis]) -> tuple[list[Axis], list[Axis]]:
    """The outer axes, and up to three others: every shifted one, and the innermost of the rest."""
    ranked = sorted(range(len(axes)), key=lambda at: axes[at].own is not None)
    return [axes[at] for at in sorted(ranked[:-3])], [axes[at] for at in sorted(ranked[-3:])]
