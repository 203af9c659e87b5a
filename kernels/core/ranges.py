"""A problem with ranges for some sizes, as in `shape=1..8192x4096`, and the gap between two of its sizes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from warptune.kernels.core.errors import InputError, listing, quoted
from warptune.kernels.core.fields import Field, Values, axes_of, format_value, parse_values

Sizes = tuple[int, ...]
Bounds = tuple[tuple[int, int], ...]
# For each axis, the powers of two that set their multiples apart from other sizes, in rising order.
Divisors = tuple[tuple[int, ...], ...]

# Triton compiles other code for a size that is a multiple of this, and whole vectors fit it in every dtype.
ALIGNMENT = 16
# So a multiple of a divisor is as far from a size that is none as from a size four times its own.
ALIGNMENT_GAP = 4.0
# Those that a constraint may be found to ask for.
DIVISORS = (2, 4, 8, 16, 32, 64, 128, 256)
MAX_RANGES = 4
ONLY_FOR_RANGES = "configs is for a tune of a range of sizes, such as n=1..8192; one problem has one winner."


@dataclass(frozen=True)
class RangedProblem:
    """`given` has each range's low end. `places` has each range's field, and its axis if that is a shape."""

    given: Values
    places: tuple[tuple[str, int | None], ...]
    bounds: Bounds

    @classmethod
    def of(cls, kernel: str, fields: Sequence[Field], given: object) -> "RangedProblem | None":
        """None for a single problem. A range is `1..8192`, with both ends, or a Python `range`."""
        if not isinstance(given, Mapping):
            return None
        lows, places, bounds = dict(given), [], []
        for field in fields:
            if field.type not in ("int", "ints") or (value := given.get(field.name)) is None:
                continue
            is_shape = field.type == "ints"
            parts = list(axes_of(value) if is_shape and not isinstance(value, range) else [value])
            for axis, part in enumerate(parts):
                if isinstance(part, range) or (isinstance(part, str) and ".." in part):
                    _require_size(field, fields)
                    places.append((field.name, axis if is_shape else None))
                    bounds.append(_ends(field, part))
                    parts[axis] = bounds[-1][0]
                    lows[field.name] = tuple(parts) if is_shape else parts[0]
        if len(places) > MAX_RANGES:
            raise InputError(f"This problem has {len(places)} ranges; the limit is {MAX_RANGES}.")
        if not places:
            return None
        values = parse_values(kernel, fields, lows)
        return cls({name: values[name] for name in values if name in lows}, tuple(places), tuple(bounds))

    def at(self, sizes: Sequence[Any]) -> Values:
        values = dict(self.given)
        for (name, axis), size in zip(self.places, sizes, strict=True):
            values[name] = size if axis is None else (*values[name][:axis], size, *values[name][axis + 1 :])
        return values

    def sizes(self, values: Mapping[str, Any]) -> Sizes:
        return tuple(values[name] if axis is None else values[name][axis] for name, axis in self.places)

    @property
    def names(self) -> list[str]:
        """Of its ranges, as `sizes_of` has them."""
        return [name if axis is None else f"{name}.{axis}" for name, axis in self.places]

    @property
    def typed(self) -> Values:
        """With its ranges as text."""
        values = self.at([f"{low}..{high}" for low, high in self.bounds])
        return values | {name: format_value(values[name]) for name, _ in self.places}


def spelled(value: Any) -> Any:
    """A field's value with any Python `range` in it as text, which JSON can hold."""
    if isinstance(value, list | tuple):
        return [range_text(item) if isinstance(item, range) else item for item in value]
    return range_text(value) if isinstance(value, range) else value


def range_text(value: range) -> str:
    if value.step != 1 or not value:
        raise InputError(f"{value} cannot be a range of sizes, which needs a size in it and a step of 1.")
    return f"{value.start}..{value.stop - 1}"


def _require_size(field: Field, fields: Sequence[Field]) -> None:
    if field.role != "size":
        sizes = listing(item.name for item in fields if item.role == "size")
        raise InputError(f"{field.name} is no size, so it takes no range; the sizes are {sizes}.", field.name)


def _ends(field: Field, part: range | str) -> tuple[int, int]:
    text = range_text(part) if isinstance(part, range) else part
    ends = text.split("..")
    if len(ends) != 2 or not all(map(str.strip, ends)):
        raise InputError(f"{field.name} has {quoted(text)}; a range has two ends, as in 1..8192.", field.name)
    low, high = map(field.integer, ends)
    if low > high:
        raise InputError(f"{field.name} has the range {low}..{high}; put the smaller end first.", field.name)
    return low, high


def sizes_of(fields: Sequence[Field], values: Mapping[str, Any]) -> dict[str, int]:
    """A problem's sizes by name. Those of a shape are `shape.0`, `shape.1` and so on."""
    sizes: dict[str, int] = {}
    for name in (field.name for field in fields if field.role == "size"):
        if isinstance(value := values.get(name), tuple):
            sizes |= {f"{name}.{axis}": size for axis, size in enumerate(value)}
        elif value is not None:
            sizes[name] = value
    return sizes


def with_sizes(values: Mapping[str, Any], sizes: Mapping[str, int]) -> Values:
    """The problem with other sizes, named as `sizes_of` names them."""
    return {
        name: tuple(sizes.get(f"{name}.{axis}", size) for axis, size in enumerate(value))
        if isinstance(value, tuple)
        else sizes.get(name, value)
        for name, value in values.items()
    }


def is_inside(sizes: Sizes, bounds: Bounds) -> bool:
    return all(low <= size <= high for size, (low, high) in zip(sizes, bounds, strict=True))


def plain_divisors(axes: int) -> Divisors:
    """Those of a kernel whose constraints ask for no others."""
    return ((ALIGNMENT,),) * axes


def gap(first: Sequence[int], second: Sequence[int], divisors: Divisors) -> float:
    """A ratio of sizes, 1 or more. It only multiplies and divides, so an exported table rounds alike."""
    ratio = 1.0
    for one, other, own in zip(first, second, divisors, strict=True):
        ratio *= one / other if one > other else other / one
        for divisor in own:
            if (one % divisor == 0) != (other % divisor == 0):
                ratio *= ALIGNMENT_GAP
    return ratio
