"""What a formula makes of its numbers alone is computed before the kernel, in float64 as Python would."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np
import torch
from torch import Tensor

from warptune.kernels.formula.evaluation import _computed
from warptune.kernels.formula.graph import Builder, Formula, Node, Ref, Result, bound

# They are passed by value, and a kernel's parameters have 4 KiB.
MAX_DERIVED = 256


@lru_cache(maxsize=256)
def split(formula: Formula, is_number: tuple[bool, ...]) -> tuple[Formula, Formula]:
    """The formula with such expressions as further arguments, and the one that derives them from numbers."""
    scalar: list[bool] = []
    for node in formula.nodes:
        own = is_number[int(node.value)] if node.op == "field" else True
        scalar.append(own and all(scalar[ref.node] for ref in node.args))
    used = [ref for node, known in zip(formula.nodes, scalar, strict=True) if not known for ref in node.args]
    wanted = {ref.node for ref in used} | {ref.node for _, ref in formula.results}
    derived = [at for at in sorted(wanted) if scalar[at] and formula.nodes[at].args][:MAX_DERIVED]
    places = {formula.nodes[at]: place for place, at in enumerate(derived, len(is_number))}
    builder = Builder()

    def as_argument(node: Node, _: list[Ref]) -> Ref | None:
        return builder.add("field", value=places[node]) if node in places else None

    deriving = Formula(formula.nodes, tuple(Result("field", Ref(at)) for at in derived))
    kinds = tuple("number" if number else "field" for number in is_number)
    return builder.formula(builder.copy(formula, as_argument)), bound(deriving, kinds)


def with_derived(deriving: Formula, numbers: Sequence[Tensor]) -> list[Tensor]:
    """Each is a float64 tensor of no axes on the CPU."""
    values: list[Tensor] = []
    for node in deriving.nodes:
        if node.op == "constant":
            values.append(torch.full((), float(node.value), dtype=torch.float64, device="cpu"))
        elif node.op == "number":
            values.append(numbers[int(node.value)])
        else:
            values.append(_computed(node.op, [values[ref.node] for ref in node.args]))
    return [*numbers, *[values[ref.node] for _, ref in deriving.results]]


@lru_cache(maxsize=256)
def all_values(deriving: Formula, numbers: bytes) -> list[float]:
    """From float64s as bytes, in which the two zeros differ. Most calls repeat their numbers."""
    given = torch.from_numpy(np.frombuffer(numbers).copy())
    return [x.item() for x in with_derived(deriving, given.unbind())]
