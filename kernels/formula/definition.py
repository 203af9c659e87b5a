"""A user's stencil function, and the problems of the kernel that is made of it."""

import inspect
import math
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property, partial
from numbers import Real
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor

from warptune.kernels.core.errors import InputError, listing, quoted
from warptune.kernels.core.fields import about, format_value
from warptune.kernels.core.hashing import Text
from warptune.kernels.cuda.kernel import Floats
from warptune.kernels.formula import scalars
from warptune.kernels.formula.graph import Formula, bound
from warptune.kernels.formula.outside import Variable, changed, variables_of
from warptune.kernels.formula.problem import FormulaProblem
from warptune.kernels.formula.schedule import schedule
from warptune.kernels.formula.tracing import trace
from warptune.kernels.tensors import Shape, TensorProblem, fill_random, layout_of

OPTIONS = ("boundary", "steps", "deterministic", "out")
MAX_ARGUMENTS, MAX_EXPANDED = 64, 20_000
PERIOD = 509
# These need arguments of one sign, or away from zero.
_PARTIAL = ("sqrt", "log", "log2", "log10", "log1p", "pow", "div", "acosh")
_JUMPS = ("lt", "le", "floor", "ceil", "trunc", "round", "copysign", "fmod", "atan2", "tan", "div", "pow")


class Definition(Text):
    """It is traced when first needed, and hashed by its graph. `state` results are fed back by steps."""

    def __init__(self, function: Callable[..., Any], name: str, state: int) -> None:
        parameters = inspect.signature(function).parameters
        self.function, self.name, self.state, self.names = function, name, state, tuple(parameters)
        for key, parameter in parameters.items():
            if key in OPTIONS or parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
                raise InputError(
                    f"{name} cannot have the parameter {parameter}: name each, and none {listing(OPTIONS)}."
                )
        if not 1 <= len(parameters) <= MAX_ARGUMENTS:
            raise InputError(f"{name} must have 1 to {MAX_ARGUMENTS} parameters, not {len(parameters)}.")
        self.defaults = {key: p.default for key, p in parameters.items() if p.default is not p.empty}
        self.usual_numbers = [
            key
            for key, p in parameters.items()
            if p.annotation in (float, int, "float", "int") or isinstance(p.default, Real)
        ]
        self.conditions: tuple[int, ...] = ()
        self._outside: list[Variable] = []
        self._deriving: dict[str, Formula] = {}

    @cached_property
    def traced(self) -> tuple[Formula, int, bool]:
        formula, rank, several, self.conditions = trace(self.function, len(self.names))
        if schedule(formula, (1, 1, 1), False, False, MAX_EXPANDED) is None:
            raise InputError(
                f"With its shifts written out, {self.name} takes over {MAX_EXPANDED:,} operations a point; "
                "split it, or use steps=."
            )
        self._outside = variables_of(self.function)
        return formula, rank, several

    @cached_property
    def results(self) -> tuple[bool, tuple[bool, ...], tuple[tuple[str, bool], ...]]:
        """Whether the function gives a tuple, and which of its results are totals.

        If any argument is used as a condition, also each one's name and whether it is.
        """
        formula, _, several = self.traced
        used = tuple((key, at in self.conditions) for at, key in enumerate(self.names))
        return several, tuple(shape is not None for shape in formula.outputs), used if self.conditions else ()

    def require_unchanged(self) -> None:
        """A kernel keeps its formula, so a call is refused once the function would give another."""
        if names := changed(self._outside):
            if trace(self.function, len(self.names))[:3] != self.traced:
                raise InputError(
                    f"{listing(dict.fromkeys(names))} changed after {self.name} was traced; "
                    "make a value that changes an argument, or define the stencil again."
                )
            self._outside = variables_of(self.function)

    def formula_for(self, shapes: list[Any]) -> Formula:
        """From each argument's shape, or None for a number."""
        kinds = tuple("number" if shape is None else "field" if len(shape) else "point" for shape in shapes)
        formula, deriving = scalars.split(self.traced[0], tuple(shape is None for shape in shapes))
        return bound(formula, kinds + ("number",) * len(deriving.results))

    def deriving(self, numbers: str) -> Formula:
        """What is computed from the arguments that `numbers` names, and from nothing else."""
        if numbers not in self._deriving:
            is_number = tuple(key in _items(numbers) for key in self.names)
            self._deriving[numbers] = scalars.split(self.traced[0], is_number)[1]
        return self._deriving[numbers]

    def numbers(self, names: str, values: Any) -> "Numbers":
        if (deriving := self.deriving(names)).results:
            values = scalars.all_values(deriving, np.array(values, np.float64).tobytes())
        return Numbers(names, values)

    def fed(self, shapes: list[Any], steps: int) -> tuple[int, ...]:
        """Which of the tensors a step's results replace, from each argument's shape or None."""
        fields = [at for at, shape in enumerate(shapes) if shape][: self.state]
        if steps > 1:
            if min(len(self.traced[0].stored), len(fields)) < self.state:
                raise InputError(
                    f"With steps, {self.name} must take and return {self.state} field(s) or more."
                )
            for key, shape in zip(self.names[: fields[-1]], shapes, strict=False):
                if not shape and key not in self.usual_numbers:
                    raise InputError(
                        f"With steps, {key} of {self.name} may be state, but is not a field. If it is state, "
                        f"pass a field; if not, declare it as {key}: float."
                    )
        return tuple(sum(shape is not None for shape in shapes[:at]) for at in fields)

    def require_rank(self, shape: Shape) -> None:
        if len(shape) < (least := max(self.traced[1], 1)):
            raise InputError(f"{self.name} needs a field of {least} or more axes, not of shape {shape}.")

    def hashed(self) -> list[str]:
        return [repr(self.traced), *self.names, str(self.state)]


class Numbers(Floats):
    """A call's numbers, and those derived. With the same names they are equal, so they share a launch."""

    def __init__(self, names: str, values: Any) -> None:
        super().__init__(np.array(values, np.float64))
        self.names = names

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Numbers) and self.names == other.names

    def __hash__(self) -> int:
        return hash(self.names)


@dataclass(frozen=True, kw_only=True)
class CustomProblem(FormulaProblem):
    """The layout is that of the first field of the whole shape."""

    numbers: str | None = field(
        default=None, metadata=about("the arguments that are numbers, or none; by default those annotated so")
    )
    broadcast: str = field(
        default="none", metadata=about("fields that lack axes, as in depth:0x1x1,dt:scalar; 1 keeps an axis")
    )
    definition: ClassVar[Definition]
    _fed: ClassVar[tuple[int, ...]]  # set on each problem, and not one of its fields

    def __post_init__(self) -> None:
        names, name = self.definition.names, self.definition.name
        numbers = self.definition.usual_numbers if self.numbers is None else _items(self.numbers)
        masks = dict(item.partition(":")[::2] for item in _items(self.broadcast))
        if unknown := [key for key in (*numbers, *masks) if key not in names]:
            raise InputError(f"{name} has no argument {quoted(unknown[0])}; it has {listing(names)}.")
        for key, mask in masks.items():
            parts = mask.split("x")
            if key in numbers or (
                mask != "scalar" and (len(parts) != len(self.shape) or set(parts) - {"0", "1"})
            ):
                raise InputError(
                    f"broadcast needs a field, and scalar or a 0 or 1 for each axis: {key}:{mask}."
                )
        self._set("numbers", ",".join(key for key in names if key in numbers) or "none")
        self._set("broadcast", ",".join(f"{key}:{masks[key]}" for key in names if key in masks) or "none")
        self.definition.require_rank(self.shape if any(self.shapes.values()) else ())
        super().__post_init__()
        self._set("_fed", self.definition.fed([self.shapes.get(key) for key in names], self.steps))

    @cached_property
    def shapes(self) -> dict[str, Shape]:
        """Of each argument that is a tensor."""
        masks = dict(item.split(":") for item in _items(self.broadcast))
        whole = "x".join("1" * len(self.shape))
        return {
            key: ()
            if masks.get(key) == "scalar"
            else tuple(
                n if kept == "1" else 1
                for n, kept in zip(self.shape, masks.get(key, whole)[::2], strict=True)
            )
            for key in self.definition.names
            if key not in _items(str(self.numbers))
        }

    @cached_property
    def formula(self) -> Formula:
        return self.definition.formula_for([self.shapes.get(key) for key in self.definition.names])

    @property
    def rank(self) -> int:
        return self.definition.traced[1]

    @property
    def fed(self) -> tuple[int, ...]:
        return self._fed

    @classmethod
    def describe(cls, *inputs: Any, **options: Any) -> "CustomProblem":
        *tensors, numbers = inputs
        names = [key for key in cls.definition.names if key not in _items(numbers.names)]
        shape = common_shape(cls.definition.name, tensors)
        main = next((x for x in tensors if x.shape == shape), None)
        layout = layout_of(tensors[0].new_empty(()).expand(shape) if main is None else main)
        masks = [
            f"{key}:{format_value([int(n == m) for n, m in zip(_padded(x, shape), shape, strict=True)])}"
            if x.dim()
            else f"{key}:scalar"
            for key, x in zip(names, tensors, strict=True)
            if _padded(x, shape) != shape or not x.dim()
        ]
        layout |= {"strides": None, "offset": 0} if main is None else {}
        return cls(**layout, numbers=numbers.names, broadcast=",".join(masks) or "none", **options)

    def inputs(self, device: Any) -> tuple[Any, ...]:
        """Numbers without a default are small, as a time step is, and with steps so are coefficient fields.

        That keeps most formulas finite.
        """
        tensors = []
        for at, shape in enumerate(self.shapes.values()):
            like = self.field if shape == self.shape else TensorProblem(shape=shape, dtype=self.dtype)
            scale = 1 if at in self.fed else 1 / self.steps
            tensors.append(like.tensor(device, partial(self._fill, scale=scale)))
        drawn = (
            (1 + torch.rand(len(self.definition.names), dtype=torch.float64)) / max(8, 2 * self.steps)
        ).tolist()
        values = [
            default if isinstance(default := self.definition.defaults.get(key), Real) else value
            for key, value in zip(self.definition.names, drawn, strict=True)
            if key not in self.shapes
        ]
        return *tensors, self.definition.numbers(str(self.numbers), values)

    def _fill(self, x: Tensor, scale: float) -> None:
        """Among millions of points, some would be on a formula's jump or pole, where any rounding shows.

        So there the values repeat, with a prime period that no tile shares.
        """
        nodes = self.formula.nodes
        ops = {
            node.op for node in nodes if not (nodes[node.args[1].node] if node.op == "div" else node).uniform
        }
        fill_random(x)
        if ops.intersection(_PARTIAL):
            x.abs_()
        elif scale != 1:
            x.mul_(scale)
        if ops.intersection(_JUMPS) and len(x) > PERIOD:
            x.copy_(x[:PERIOD].repeat(len(x) // PERIOD + 1)[: len(x)])

    def bytes(self) -> int:
        read = {int(node.value) for node in self.formula.nodes if node.op in ("field", "point")}
        sizes = [math.prod(shape) for at, shape in enumerate(self.shapes.values()) if at in read]
        written = len(self.formula.stored) * math.prod(self.interior) + len(self.formula.totals)
        return (sum(sizes) + written) * self.itemsize


def _items(text: str) -> list[str]:
    return [] if text in ("", "none") else [item.strip() for item in text.split(",")]


def _padded(x: Tensor, shape: Shape) -> Shape:
    return (1,) * (len(shape) - x.dim()) + tuple(x.shape)


def common_shape(name: str, tensors: Any) -> Any:
    try:
        return tuple(torch.broadcast_tensors(*tensors)[0].shape)  # broadcast_shapes imports SymPy
    except RuntimeError:
        shapes = listing(tuple(x.shape) for x in tensors)
        raise InputError(f"The fields of {name} do not broadcast to one shape: {shapes}.") from None
