"""Which values of a formula one thread computes, carries from plane to plane, or gets from its neighbours."""

import functools
import itertools
from collections.abc import Container, Iterator
from dataclasses import dataclass

from warptune.kernels.formula.graph import HERE, Formula, Offset, Ref, box_of, plus

# A node at a position.
Value = tuple[int, Offset]


@dataclass(frozen=True, eq=False)
class Schedule:
    """For a thread that gives a `patch` of results at a time. Each list has a set of positions for a node.

    `carried` values were computed a patch earlier along z. `borrowed` ones are another thread's, so threads
    within `margins` of a block's edge, before and after on y and x, give no results. `warm_up` is the number
    of planes that a march passes before its first result.
    """

    formula: Formula
    patch: Offset
    computed: list[set[Offset]]
    carried: list[set[Offset]]
    borrowed: list[set[Offset]]
    margins: tuple[tuple[int, int], tuple[int, int]]
    warm_up: int

    def home(self, at: Offset) -> Offset:
        """A position as the thread that owns it sees it."""
        return at[0], at[1] % self.patch[1], at[2] % self.patch[2]

    def at(self, ref: Ref, at: Offset) -> Value:
        return ref.node, HERE if self.formula.nodes[ref.node].uniform else plus(at, ref.offset)

    def needs(self, value: Value) -> list[Value]:
        node, at = value
        if at in self.borrowed[node]:
            return [(node, self.home(at))]
        return [] if at in self.carried[node] else [self.at(ref, at) for ref in self.formula.nodes[node].args]

    def missing(self, wanted: Value, known: Container[Value]) -> Iterator[Value]:
        """What the caller must add to `known`, in turn. Depth first, which keeps few values alive."""
        pending = [wanted]
        while pending:
            if (value := pending.pop()) in known:
                continue
            if lacking := [need for need in self.needs(value) if need not in known]:
                pending += [value, *reversed(lacking)]
            else:
                yield value

    @functools.cached_property
    def operations(self) -> int:
        return sum(map(len, self.computed))

    @functools.cached_property
    def kept(self) -> int:
        return sum(map(len, self.carried))

    @functools.cached_property
    def moves(self) -> int:
        """The carried values that only pass from one variable to the next."""
        return sum(plus(at, (self.patch[0], 0, 0)) in places for places in self.carried for at in places)

    @functools.cached_property
    def reads(self) -> dict[int, set[Offset]]:
        """By the node of each field."""
        return {at: self.computed[at] for at, node in enumerate(self.formula.nodes) if node.op == "field"}

    @functools.cached_property
    def read_boxes(self) -> dict[int, tuple[Offset, Offset]]:
        return {at: box_of(places) for at, places in self.reads.items()}

    @functools.cached_property
    def lent(self) -> list[tuple[int, Offset]]:
        return sorted({(node, self.home(at)) for node, places in enumerate(self.borrowed) for at in places})


def points(patch: Offset) -> list[Offset]:
    return list(itertools.product(range(patch[0]), range(patch[1]), range(patch[2])))


@functools.lru_cache(maxsize=256)
def shareable(formula: Formula) -> frozenset[int]:
    """The computed nodes that are themselves used at several places of a plane."""
    uses: list[set[tuple[int, int]]] = [set() for _ in formula.nodes]
    for ref in [ref for node in formula.nodes for ref in node.args] + [ref for _, ref in formula.results]:
        uses[ref.node].add(ref.offset[1:])
    return frozenset(at for at, node in enumerate(formula.nodes) if node.args and len(uses[at]) > 1)


@functools.lru_cache(maxsize=1024)
def schedule(
    formula: Formula, patch: Offset, carry: bool, share: bool, limit: int = 2**30
) -> Schedule | None:
    """None if it takes more than `limit` operations.

    A march computes each value when it is needed or, if that carries no more, as soon as it can.
    """
    late = _schedule(formula, patch, carry, share, limit, {})
    if late is None or not late.warm_up:
        return late
    early = _schedule(formula, patch, carry, share, limit, _leads(formula))
    return early if early is not None and early.kept <= late.kept else late


def _leads(formula: Formula) -> dict[int, int]:
    """The furthest plane at which each node can be computed from the planes that are read anyway."""
    leads: dict[int, int] = {}
    for at, node in enumerate(formula.nodes):
        if node.op == "field":
            leads[at] = formula.boxes[at][1][0]
        elif limits := [leads[ref.node] - ref.offset[0] for ref in node.args if ref.node in leads]:
            leads[at] = min(limits)
    return leads


def _schedule(
    formula: Formula, patch: Offset, carry: bool, share: bool, limit: int, leads: dict[int, int]
) -> Schedule | None:
    needed, carried, borrowed = ([set[Offset]() for _ in formula.nodes] for _ in range(3))
    shared = shareable(formula) if share else frozenset()
    for _, ref in formula.results:
        needed[ref.node] |= {plus(at, ref.offset) for at in points(patch)}
    for index, node in reversed(list(enumerate(formula.nodes))):
        places = {HERE} if node.uniform else needed[index]
        if index in shared:
            homes = {(z, y % patch[1], x % patch[2]) for z, y, x in places}
            places, borrowed[index] = homes, places - homes
        if carry and not node.uniform and node.op != "inside":
            places, carried[index] = _newest(places, patch[0], leads.get(index))
        needed[index] = places
        if (limit := limit - len(places)) < 0:
            return None
        for ref in node.args:
            dz, dy, dx = ref.offset
            needed[ref.node].update([(z + dz, y + dy, x + dx) for z, y, x in places])
    low, high = box_of([HERE, *[corner for index in shared for corner in formula.boxes[index]]])
    y, x = ((-(low[axis] // patch[axis]), -(-high[axis] // patch[axis])) for axis in (1, 2))
    warm_up = max(high[0] - low[0] for low, high in formula.boxes) if carry else 0
    return Schedule(formula, patch, needed, carried, borrowed, (y, x), warm_up)


def _newest(places: set[Offset], planes: int, lead: int | None) -> tuple[set[Offset], set[Offset]]:
    """The `planes` of each column from `lead` on, or else its last; and all from its first up to those."""
    columns: dict[tuple[int, int], list[int]] = {}
    for z, y, x in places:
        columns.setdefault((y, x), []).append(z)
    new, old = set[Offset](), set[Offset]()
    for (y, x), zs in columns.items():
        first_new = max(zs) + 1 - planes if lead is None else lead
        new.update((z, y, x) for z in range(first_new, first_new + planes))
        old.update((z, y, x) for z in range(min(zs), first_new))
    return new, old
