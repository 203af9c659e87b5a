"""A formula as a graph, in which an expression and all its shifts are one node."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import NamedTuple

Offset = tuple[int, int, int]
HERE: Offset = (0, 0, 0)

# Leaves. A `field` and a `point`, which is a tensor of no axes, count together, and `number`s by themselves.
# `inside` is 1 in the field and 0 beyond a "zero" boundary.
UNIFORM = ("constant", "number", "point")
TOTALS = ("sum", "min", "max")


def plus(a: Offset, b: Offset) -> Offset:
    return a[0] + b[0], a[1] + b[1], a[2] + b[2]


def minus(a: Offset, b: Offset) -> Offset:
    return a[0] - b[0], a[1] - b[1], a[2] - b[2]


class Ref(NamedTuple):
    """A node, some way along the last three axes."""

    node: int
    offset: Offset = HERE


class Node(NamedTuple):
    """`value` is a leaf's number, or a constant as text. A `uniform` node is the same everywhere."""

    op: str
    args: tuple[Ref, ...]
    value: int | str
    uniform: bool


class Result(NamedTuple):
    """`kind` is "field", one of `TOTALS`, or "next_sum" for a sum that shares the output before it."""

    kind: str
    ref: Ref


@dataclass(frozen=True)
class Formula:
    """Each node comes after its arguments, and some result needs it."""

    nodes: tuple[Node, ...]
    results: tuple[Result, ...]

    def __hash__(self) -> int:
        return self._hash

    @cached_property
    def _hash(self) -> int:
        return hash((self.nodes, self.results))

    @cached_property
    def boxes(self) -> list[tuple[Offset, Offset]]:
        """For each node, the lowest and highest offsets at which one point's results need it."""
        corners: list[list[Offset]] = [[] for _ in self.nodes]
        for _, ref in self.results:
            corners[ref.node].append(ref.offset)
        boxes = []
        for node, met in zip(reversed(self.nodes), reversed(corners), strict=True):
            boxes.append(box := (HERE, HERE) if node.uniform else box_of(met))
            for ref in node.args:
                corners[ref.node] += [plus(corner, ref.offset) for corner in box]
        return boxes[::-1]

    @cached_property
    def reach(self) -> tuple[Offset, Offset]:
        """How far before and after a point its results read."""
        low, high = box_of([HERE, *[corner for box in self.boxes for corner in box]])
        return minus(HERE, low), high

    @cached_property
    def totals(self) -> list[Result]:
        return [result for result in self.results if result.kind != "field"]

    @cached_property
    def stored(self) -> list[Ref]:
        return [ref for kind, ref in self.results if kind == "field"]

    @cached_property
    def outputs(self) -> list[tuple[int, ...] | None]:
        """The shape of each output of totals, and None for a field."""
        shapes: list[tuple[int, ...] | None] = []
        for kind, _ in self.results:
            if kind == "next_sum":
                shapes[-1] = (1 + (shapes[-1] or (1,))[0],)
            else:
                shapes.append(None if kind == "field" else ())
        return shapes


def box_of(offsets: Iterable[Offset]) -> tuple[Offset, Offset]:
    z, y, x = zip(*offsets, strict=True)
    return (min(z), min(y), min(x)), (max(z), max(y), max(x))


class Builder:
    def __init__(self) -> None:
        self.nodes: list[Node] = []
        self._known: dict[object, Ref] = {}

    def add(self, op: str, *args: Ref, value: int | str = 0) -> Ref:
        """What differs from an earlier node only by a shift is that node, shifted."""
        moving = [ref.offset for ref in args if not self.nodes[ref.node].uniform]
        anchor = moving[0] if moving else HERE
        key = (op, value, *[self.shifted(ref, minus(HERE, anchor)) for ref in args])
        if key not in self._known:
            self._known[key] = Ref(len(self.nodes), anchor)
            self.nodes.append(Node(op, args, value, not moving if args else op in UNIFORM))
        first = self._known[key]
        return Ref(first.node, minus(anchor, first.offset))

    def constant(self, value: float) -> Ref:
        return self.add("constant", value=repr(float(value)))

    def shifted(self, ref: Ref, offset: Offset) -> Ref:
        return ref if self.nodes[ref.node].uniform else Ref(ref.node, plus(ref.offset, offset))

    def copy(
        self,
        formula: Formula,
        rewrite: Callable[[Node, list[Ref]], Ref | None] = lambda node, args: None,
        turn: Callable[[Offset], Offset] = lambda offset: offset,
    ) -> list[Result]:
        """Adds a formula, with the nodes for which `rewrite` gives others replaced."""
        new: list[Ref] = []
        for node in formula.nodes:
            args = [self.shifted(new[ref.node], turn(ref.offset)) for ref in node.args]
            new.append(rewrite(node, args) or self.add(node.op, *args, value=node.value))
        return [Result(kind, self.shifted(new[ref.node], turn(ref.offset))) for kind, ref in formula.results]

    def formula(self, results: Sequence[Result]) -> Formula:
        used = {ref.node for _, ref in results}
        for at in reversed(range(len(self.nodes))):
            used.update(ref.node for ref in self.nodes[at].args if at in used)
        places = {old: new for new, old in enumerate(sorted(used))}

        def moved(ref: Ref) -> Ref:
            return Ref(places[ref.node], ref.offset)

        return Formula(
            tuple(self.nodes[at]._replace(args=tuple(map(moved, self.nodes[at].args))) for at in places),
            tuple(Result(kind, moved(ref)) for kind, ref in results),
        )


@lru_cache(maxsize=256)
def bound(formula: Formula, kinds: tuple[str, ...]) -> Formula:
    """With each argument as a field, a point or a number."""
    builder = Builder()

    def rewrite(node: Node, _: list[Ref]) -> Ref | None:
        if node.op != "field":
            return None
        kind = kinds[at := int(node.value)]
        return builder.add(kind, value=sum((k == "number") == (kind == "number") for k in kinds[:at]))

    return builder.formula(builder.copy(formula, rewrite))


@lru_cache(maxsize=256)
def lowered(formula: Formula) -> Formula:
    """As kernels compute it. Products are fused into sums here and nowhere else, so configs agree in bits."""
    builder = Builder()

    def simpler(node: Node, args: list[Ref]) -> Ref | None:
        one = builder.constant(1)
        if node.op == "sigmoid":
            return builder.add(
                "div", one, builder.add("add", one, builder.add("exp", builder.add("neg", *args)))
            )
        if node.op == "div" and not node.uniform and builder.nodes[args[1].node].uniform:
            return builder.add("mul", args[0], builder.add("div", one, args[1]))
        return None

    formula, builder = builder.formula(builder.copy(formula, simpler)), Builder()
    uses = Counter(ref.node for node in formula.nodes for ref in node.args)

    def fused(node: Node, args: list[Ref]) -> Ref | None:
        # Both sides of a difference of fluxes must round alike, or a level field would not stay level.
        if node.op not in ("add", "sub") or node.uniform or node.args[0].node == node.args[1].node:
            return None
        for side in (1, 0):
            term = formula.nodes[at := node.args[side].node]
            scaled = any(formula.nodes[ref.node].uniform for ref in term.args)
            if term.op == "mul" and not term.uniform and (uses[at] == 1 or scaled):
                a, b = [
                    builder.shifted(ref, args[side].offset) for ref in builder.nodes[args[side].node].args
                ]
                return builder.add("fma" if node.op == "add" else ("fms", "fnma")[side], a, b, args[1 - side])
        return None

    return builder.formula(builder.copy(formula, fused))


@lru_cache(maxsize=256)
def repeated(formula: Formula, steps: int, fed: tuple[int, ...], masked: bool, last: bool) -> Formula:
    """Several steps as one formula. Its first stored results become the fields `fed`, rounded as in memory.

    `masked` makes them zero outside the field. Unless it is the `last` pass, it gives those results alone.
    """
    builder = Builder()
    state: dict[object, Ref] = {}
    for _ in range(steps):
        results = builder.copy(formula, lambda node, _: state.get(node.value) if node.op == "field" else None)
        kept = [result for result in results if result.kind == "field"][: len(fed)]
        for field, (_, ref) in zip(fed, kept, strict=True):
            state[field] = builder.add("stored", ref)
            if masked:
                state[field] = builder.add("where", builder.add("inside"), state[field], builder.constant(0))
    return builder.formula(results if last else kept)


@lru_cache(maxsize=256)
def turned(formula: Formula, axes: tuple[int | None, ...]) -> Formula:
    """With its offsets along these of its axes, and along none for None."""

    def turn(offset: Offset) -> Offset:
        z, y, x = (0 if axis is None else offset[axis] for axis in axes)
        return z, y, x

    builder = Builder()
    return builder.formula(builder.copy(formula, turn=turn))
