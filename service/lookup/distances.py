"""How far one problem is from another, for a kernel with or without its code."""

import functools
import math
import operator
import typing
from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from itertools import compress

from warptune.kernels.core.declarations import Kernel, as_tuple
from warptune.kernels.core.dtypes import ITEMSIZE
from warptune.kernels.core.errors import InputError
from warptune.kernels.core.fields import Field, Role, Values, parse_values

# In doublings of size: a result with the same layout is preferred until it is four times further off.
LAYOUT_PENALTY = 2.0
# For an innermost size that is, or is not, whole 16-byte vectors; and a multiple of 16 elements.
DIVISIBILITY_PENALTIES = (2.0, 0.5)


@dataclass(frozen=True)
class Place:
    """A problem in canonical form. Only places with the same `options` can be compared."""

    items: tuple[tuple[str, Hashable], ...]
    options: tuple[Hashable, ...]
    sizes: tuple[int, ...]
    layout: tuple[Hashable, ...]
    divisibility: tuple[bool, bool]

    @property
    def values(self) -> Values:
        return dict(self.items)

    @property
    def logs(self) -> list[float]:
        return [*map(math.log2, self.sizes)]

    @property
    def bucket(self) -> Hashable:
        """Shared by problems within a factor of two that would launch alike."""
        return self.options, self.layout, self.divisibility, tuple((n - 1).bit_length() for n in self.sizes)

    def distance(self, other: "Place") -> float:
        if self.items == other.items:
            return 0.0
        return math.dist(self.logs, other.logs) + self.penalty(other)

    def penalty(self, other: "Place") -> float:
        """The part of the distance that is not size. It is above zero, to put the very same problem first."""
        total = 1e-6 + LAYOUT_PENALTY * sum(map(operator.ne, self.layout, other.layout))
        return total + sum(
            compress(DIVISIBILITY_PENALTIES, map(operator.ne, self.divisibility, other.divisibility))
        )


@dataclass(frozen=True)
class ProblemType:
    """Places one kernel's problems."""

    name: str
    fields: tuple[Field, ...]
    code: Kernel | None

    def __hash__(self) -> int:
        """Without the fields, which are slow to hash and seldom differ."""
        return hash((self.name, self.code))

    @functools.cached_property
    def roles(self) -> dict[str, list[str]]:
        """The names of the fields of each role, and as "dtype" those of that type."""
        roles = {role: [x.name for x in self.fields if x.role == role] for role in typing.get_args(Role)}
        return roles | {"dtype": [field.name for field in self.fields if field.type == "dtype"]}

    def place(self, given: Mapping[str, object]) -> Place:
        if self.code is None:
            return _place(self, parse_values(self.name, self.fields, given), None)
        return self.place_of(self.code.parse(given))

    def place_of(self, problem: object) -> Place:
        """For a kernel with its code."""
        return _place(self, {field.name: getattr(problem, field.name) for field in self.fields}, problem)

    def takes(self, given: Mapping[str, object]) -> bool:
        try:
            return bool(self.place(given))
        except InputError:
            return False

    def stored_place(self, values: Values) -> Place | None:
        """None for a problem that today's declaration of the kernel no longer takes."""
        return _stored_place(self, tuple(values.items()))


@functools.lru_cache(maxsize=2**17)
def _stored_place(problem_type: ProblemType, items: tuple[tuple[str, Hashable], ...]) -> Place | None:
    try:
        return problem_type.place(dict(items))
    except InputError:
        return None


def _place(problem_type: ProblemType, values: Values, problem: object) -> Place:
    roles, code, value_of = problem_type.roles, problem_type.code, values.__getitem__
    options = [*map(value_of, roles["option"])]
    if code is not None and code.axes is not None:
        sizes = tuple(code.axes(problem))
    else:
        given = map(value_of, roles["size"])
        sizes = tuple(n for value in given if value is not None for n in as_tuple(value))
        options += map(value_of, roles["axis"])
    layout = tuple(map(_as_layout, map(value_of, roles["layout"])))
    dtype = next(map(value_of, roles["dtype"]), None)
    innermost = sizes[-1] if sizes else 0
    divisibility = (innermost * ITEMSIZE.get(str(dtype), 1) % 16 == 0, innermost % 16 == 0)
    return Place(tuple(values.items()), (*options, len(sizes)), sizes, layout, divisibility)


def _as_layout(value: Hashable) -> Hashable:
    """Strides count by the order they put the axes in; their values change with every size."""
    return tuple(sorted(range(len(value)), key=value.__getitem__)) if isinstance(value, tuple) else value
