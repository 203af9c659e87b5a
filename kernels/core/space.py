"""The legal configs of one problem."""

import itertools
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

from warptune.kernels.core import registry
from warptune.kernels.core.architectures import ARCHITECTURES, asked_about
from warptune.kernels.core.declarations import Kernel, Knob, Knobs, Variant, call_declared, name_of
from warptune.kernels.core.errors import InputError, NotFoundError, listing, quoted
from warptune.kernels.core.fields import format_values

# In a list of Triton's configs, the value of a knob that only others set.
UNSET = "unset"
_HOMES = {"cuda": "NVIDIA GPUs", "rocm": "ROCm GPUs", "cpu": "the CPU"}

Items = tuple[tuple[str, Knob], ...]


@dataclass(frozen=True)
class Config:
    """A variant and its knob values."""

    variant: str
    items: Items

    @classmethod
    def of(cls, variant: str, knobs: Knobs) -> "Config":
        return cls(variant, tuple(sorted(knobs.items())))

    @property
    def knobs(self) -> dict[str, Knob]:
        return dict(self.items)

    def __str__(self) -> str:
        return f"{self.variant} {format_values(self.knobs)}".strip()


class Space:
    """The configs of a problem on one backend and `arch`, optionally of one variant alone."""

    def __init__(
        self, kernel: Kernel, problem: Any, backend: str, only: str | None = None, arch: str | None = None
    ) -> None:
        self._arch, self._architecture = arch, ARCHITECTURES.get(arch or "")
        self.kernel, self.problem, self._backend = kernel, problem, backend
        self.variants = registry.variants(kernel, backend)
        self._allowed: dict[tuple[str, Items], bool] = {}
        self._starts: dict[str, Knobs] = {}
        if not self.variants:
            homes = sorted({_HOMES[variant.backend] for variant in registry.variants(kernel).values()})
            raise InputError(
                f"{kernel.name} has no variant for {_HOMES[backend]}; it runs on {listing(homes)}."
            )
        if only is not None:
            if only not in self.variants:
                where = f" for {_HOMES[backend]}" if only in registry.variants(kernel) else ""
                raise NotFoundError(
                    f"{kernel.name} has no variant {quoted(only)}{where}; "
                    f"its variants{' there' if where else ''} are {listing(self.variants)}."
                )
            self.variants = {only: self.variants[only]}

    def allows(self, config: Config) -> bool:
        if (allowed := self._allowed.get(key := (config.variant, config.items))) is None:
            allowed = self._allowed[key] = self._is_legal(config)
        return allowed

    def _is_legal(self, config: Config) -> bool:
        if (variant := self.variants.get(config.variant)) is None or not _declares(variant, config.items):
            return False
        if self._pin is not None:
            return config == self._pin
        return self._objection(variant, dict(config.items)) is None

    def ranked(self, name: str) -> Iterator[Config]:
        """A variant's legal configs, nearest to its starting point first."""
        if self._pin is None:
            return self._ranked(self.variants[name])
        return iter([self._pin] if self._pin.variant == name else [])

    def order(self) -> list[str]:
        """The variants that have a legal config, the kernel's preference first."""
        names = [name for name in self._preference() if next(self.ranked(name), None) is not None]
        if not names:
            raise InputError(self._why_empty())
        return names

    def start(self, name: str) -> Knobs:
        """The knob values that a variant declares as its starting point, which may be none."""
        return self._start(self.variants[name])

    def preferred(self) -> str | None:
        return self._preferred

    @property
    def is_pinned(self) -> bool:
        """Whether the kernel allows this problem only one config."""
        return bool(self.kernel.pinned and self.kernel.pinned(self.problem))

    def position(self, config: Config) -> tuple[int, ...]:
        """Each knob's index among its declared values."""
        knobs = config.knobs
        return tuple(
            values.index(knobs[name]) for name, values in self.variants[config.variant].knobs.items()
        )

    def steps(self, config: Config) -> list[Config]:
        """The legal configs that differ from it in one knob, by one place among its declared values."""
        knobs, declared = config.knobs, self.variants[config.variant].knobs
        moved = (
            Config.of(config.variant, knobs | {name: value})
            for (name, values), at in zip(declared.items(), self.position(config), strict=True)
            for value in values[max(at - 1, 0) : at + 2]
        )
        return [other for other in moved if other != config and self.allows(other)]

    @cached_property
    def _preferred(self) -> str | None:
        return self._ask(self.kernel.prefer) if self.kernel.prefer else None

    @cached_property
    def _pin(self) -> Config | None:
        if not self.is_pinned:
            return None
        everyone = Space(self.kernel, self.problem, self._backend, arch=self._arch)
        firsts = (next(self._ranked(everyone.variants[name]), None) for name in everyone._preference())
        return next(filter(None, firsts), None)

    def _preference(self) -> list[str]:
        first = self.preferred()
        return sorted(self.variants, key=lambda name: name != first)

    def _start(self, variant: Variant) -> Knobs:
        if variant.name not in self._starts:
            try:
                self._starts[variant.name] = self._ask(variant.start) if variant.start else {}
            except InputError:
                # It need not cope with a problem that its constraints rule out.
                if None in self._objections(variant):
                    raise
                self._starts[variant.name] = {}
        return self._starts[variant.name]

    def _objections(self, variant: Variant) -> Iterator[str | None]:
        """For each of its configs."""
        for point in itertools.product(*variant.knobs.values()):
            yield self._objection(variant, dict(zip(variant.knobs, point, strict=True)))

    def _ranked(self, variant: Variant) -> Iterator[Config]:
        start = self._start(variant)
        centres = tuple(
            values.index(start[name]) if start.get(name) in values else (len(values) - 1) // 2
            for name, values in variant.knobs.items()
        )
        for point in _nearest_first(variant, centres):
            knobs = dict(zip(variant.knobs, point, strict=True))
            if self._objection(variant, knobs) is None:
                yield Config.of(variant.name, knobs)

    def _objection(self, variant: Variant, knobs: Knobs) -> str | None:
        token = asked_about.set(self._architecture or asked_about.get())
        try:
            for rule in variant.constraints:
                if not call_declared(rule, self.problem, knobs):
                    return name_of(rule)
            return None
        finally:
            asked_about.reset(token)

    def _ask(self, declared: Callable[[Any], Any]) -> Any:
        token = asked_about.set(self._architecture or asked_about.get())
        try:
            return call_declared(declared, self.problem)
        finally:
            asked_about.reset(token)

    def _why_empty(self) -> str:
        problem = f"{self.kernel.name} {format_values(self.kernel.values(self.problem))}"
        if self._pin is not None:
            return f"The only config allowed for {problem} is {self._pin}."
        reasons = []
        for variant in self.variants.values():
            counts = Counter(self._objections(variant))
            reasons.append(f"in {variant.name}, " + listing(f"{r} rejected {n}" for r, n in counts.items()))
        return f"No config is legal for {problem}: {'; '.join(reasons)}."


@lru_cache(maxsize=4096)
def _declares(variant: Variant, items: Items) -> bool:
    declared = variant.knobs
    return dict(items).keys() == declared.keys() and all(value in declared[name] for name, value in items)


@lru_cache(maxsize=16)
def _nearest_first(variant: Variant, centres: tuple[int, ...]) -> list[tuple[Knob, ...]]:
    knobs = list(variant.knobs.values())
    steps = [
        [(at - centre) ** 2 for at in range(len(values))]
        for values, centre in zip(knobs, centres, strict=True)
    ]
    pairs = zip(map(sum, itertools.product(*steps)), itertools.product(*knobs), strict=True)
    return [point for _, point in sorted(pairs, key=lambda pair: pair[0])]
