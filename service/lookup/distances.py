"""How far one problem is from another, for a kernel with or without its code."""

import functools
import math
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from warptune.kernels.core.declarations import Kernel, as_tuple
from warptune.kernels.core.dtypes import ITEMSIZE
from warptune.kernels.core.errors import InputError
from warptune.kernels.core.fields import Field, Values, parse_values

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
        apart = LAYOUT_PENALTY * sum(a != b for a, b in zip(self.layout, other.layout, strict=True))
        differences = zip(DIVISIBILITY_PENALTIES, self.divisibility, other.divisibility, strict=True)
        return 1e-6 + apart + sum(penalty for penalty, a, b in differences if a != b)


class Places:
    """Places with the same options, for `Place.distance` to all of them at once."""

    def __init__(self, places: Sequence[Place]) -> None:
        self._logs = np.log2(np.array([place.sizes for place in places], dtype=float).T.copy())
        kinds: dict[Hashable, tuple[int, Place]] = {}
        for place in places:
            kinds.setdefault((place.layout, place.divisibility), (len(kinds), place))
        self._examples = [place for _, place in kinds.values()]
        self._kinds = np.array([kinds[place.layout, place.divisibility][0] for place in places])

    def distances(self, origin: Place) -> np.ndarray:
        squares = np.zeros(len(self._kinds))
        for logs, size in zip(self._logs, origin.sizes, strict=True):
            squares += (logs - math.log2(size)) ** 2
        return np.sqrt(squares) + np.array([origin.penalty(place) for place in self._examples])[self._kinds]


@dataclass(frozen=True)
class ProblemType:
    """Places one kernel's problems."""

    name: str
    fields: tuple[Field, ...]
    code: Kernel | None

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
    roles: dict[str, list[Hashable]] = {"size": [], "axis": [], "layout": [], "option": []}
    for field in problem_type.fields:
        roles[field.role].append(values[field.name])
    code = problem_type.code
    axis: list[Hashable] = []
    if code is not None and code.axes is not None:
        sizes = tuple(code.axes(problem))
    else:
        sizes = tuple(n for value in roles["size"] if value is not None for n in as_tuple(value))
        axis = roles["axis"]
    # Strides count by the order they put the axes in; their values change with every size.
    layout = tuple(
        tuple(sorted(range(len(value)), key=value.__getitem__)) if isinstance(value, tuple) else value
        for value in roles["layout"]
    )
    dtype = next((values[field.name] for field in problem_type.fields if field.type == "dtype"), None)
    innermost = sizes[-1] if sizes else 0
    divisibility = (innermost * ITEMSIZE.get(str(dtype), 1) % 16 == 0, innermost % 16 == 0)
    return Place(tuple(values.items()), (*roles["option"], *axis, len(sizes)), sizes, layout, divisibility)
