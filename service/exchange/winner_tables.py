"""Winners as the tables that an exported module or header looks configs up in."""

import functools
import logging
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from warptune.kernels.core import registry
from warptune.kernels.core.declarations import Kernel, Knob
from warptune.kernels.core.dtypes import ITEMSIZE
from warptune.kernels.core.errors import InputError, listing
from warptune.kernels.core.fields import MAX_SIZE, Field, Values, format_values
from warptune.kernels.core.ranges import Bounds, Divisors, Sizes, is_inside, sizes_of, with_sizes
from warptune.kernels.core.space import Config, Space
from warptune.service.descriptions import describe
from warptune.service.exchange.archive import Archive, label_of, subject_of
from warptune.service.exchange.configs import settings_of
from warptune.service.exchange.legality import Run, runs_of
from warptune.service.lookup import ranges
from warptune.service.lookup.answers import config_of
from warptune.service.records import KernelDescription, Result, module_mark
from warptune.service.store.failures import judged_alike, standing
from warptune.tuner.records import FAULTS, Device

_log = logging.getLogger("warptune")


class Option(NamedTuple):
    """A config, each axis's sizes at which it is `legal` (None for all), and the sizes that it `failed`."""

    variant: str
    knobs: dict[str, Knob]
    legal: list[list[Run]] | None
    failed: list[Sizes]


@dataclass(frozen=True)
class Table:
    """Winners that differ only in their `sizes`: those of a tuned range within `bounds`, or else all.

    `fixed` has the other fields. Those that it `needs` are not what leaving them out would mean. A row has a
    problem's sizes and the number of its config. `vector` elements fill 16 bytes. A range has `divisors`.
    """

    fixed: Values
    needs: list[str]
    sizes: list[str]
    defaults: dict[str, int]
    bounds: Bounds | None
    divisors: Divisors
    vector: int
    configs: list[Option]
    rows: list[tuple[Sizes, int]]


@dataclass(frozen=True)
class KernelTables:
    """By a device's name. Its ranges come first, the newest first."""

    fields: dict[str, Field] = field(default_factory=dict)
    tables: dict[str, list[Table]] = field(default_factory=dict)


def tables_of(archive: Archive, winners: Sequence[Result]) -> dict[str, KernelTables]:
    """By `label_of`. Of one problem's `winners`, the one to serve comes first."""
    devices, groups = {device.id: device for device in archive.devices}, defaultdict(list)
    for winner in winners:
        groups[label_of(winner), winner.fingerprint.device].append(winner)
    found: dict[str, KernelTables] = {}
    for (label, device), own in sorted(groups.items()):
        maker = _Maker(archive, own, devices[device])
        if not (tables := list(maker.tables())):
            continue
        kernel = found.setdefault(label, KernelTables())
        kernel.fields.update((x.name, x) for x in maker.description.fields if x.name not in kernel.fields)
        kernel.tables.setdefault(devices[device].name, []).extend(tables)
    return found


class _Maker:
    """Of one kernel on one device."""

    def __init__(self, archive: Archive, winners: list[Result], device: Device) -> None:
        first, self._winners, self._device = winners[0], winners, device
        code = registry.find(first.kernel)
        known = [*([describe(code)] if code else []), *archive.kernels]
        self.description = max(
            (item for item in known if item.name == first.kernel),
            key=lambda item: (
                module_mark(item.checks) == module_mark(first.checks),
                first.variant in item.sources if code and item is known[0] else item.takes(first),
            ),
        )
        # Of each variant, also one that was added to a kernel and is not loaded now.
        own = [x for x in reversed(known) if x.name == first.kernel]
        self._rules = {v.name: v.constraints for x in (*own, self.description) for v in x.variants}
        self._code: Kernel | None = code if self.description is known[0] else None
        place = label_of(first), device.id
        self._trials = [x for x in archive.results if (label_of(x), x.fingerprint.device) == place]
        # All trials of each config that has ever failed.
        self._doubted: dict[Config, list[Result]] = defaultdict(list)
        failed = {config_of(trial) for trial in self._trials if trial.status != "ok"}
        for trial in self._trials:
            if (config := config_of(trial)) in failed:
                self._doubted[config].append(trial)
        self._untold: set[str] = set()
        self._faults: dict[Config, Result] = {}

    def tables(self) -> Iterator[Table]:
        description, spans = self.description, defaultdict[Hashable, list[Bounds]](list)
        for tuned in ranges.tables(description.fields, self._trials):
            for own in self._alike(tuned.winners):
                if all(_is_current(description, winner) for winner in own):
                    ends = {name: (low, high) for name, low, high in tuned.range.bounds}
                    bounds = tuple(ends[name] for name in self._sizes(own[0]))
                    spans[self._group(own[0])].append(bounds)
                    table = self._table(own, bounds, [bounds])
                    yield replace(table, divisors=tuned.range.divisors_of(table.sizes))
        fresh = [winner for winner in self._winners if not self._is_stale(winner)]
        for own in self._alike(list(filter(self._may_serve, fresh))):
            yield self._table(own, None, spans[self._group(own[0])])
        self._warn(len({*map(subject_of, self._winners)} - {*map(subject_of, fresh)}))

    def _warn(self, stale: int) -> None:
        name = self.description.name
        if stale:
            _log.warning(
                f"{name} has changed since {stale} of its problems were tuned. They are left out; tune again."
            )
        for config, fault in self._faults.items():
            _log.warning(
                f"{config} failed on {name} {format_values(fault.problem)} ({fault.status}). "
                "The export offers it only at the sizes that it won, and in any range where it never failed."
            )
        if self._untold:
            is_here = all(map(self._has_code, self._untold))
            cause = "follow no simple rule" if is_here else "are not here; give --module to apply them"
            rules = {rule for variant in self._untold for rule in self._rules[variant]}
            _log.warning(
                f"The constraints of {name} ({listing(sorted(rules))}) {cause}. "
                "The export offers the configs concerned only at the sizes that they won."
            )

    def _is_stale(self, winner: Result) -> bool:
        """Only the code can tell. It has passed nowhere as it is now, and an export checks nothing."""
        return self._has_code(winner.variant) and not (
            winner.fingerprint.source == self.description.sources[winner.variant]
            and judged_alike(winner.checks, self.description.checks)
        )

    def _has_code(self, variant: str) -> bool:
        return self._code is not None and variant in self.description.sources

    def _space(self, values: Values) -> Space | None:
        """None for a problem that the kernel does not take."""
        assert self._code is not None
        try:
            problem = self._code.parse(values)
        except InputError:
            return None
        return Space(self._code, problem, self._device.backend, arch=self._device.arch)

    def _failed(self, winners: Sequence[Result]) -> list[Result]:
        """The failures of these winners' one config, under their code and checks or today's."""
        today = self.description.checks
        sources = {self.description.sources.get(winners[0].variant), *(x.fingerprint.source for x in winners)}
        checks = {today, *(x.checks for x in winners if x.checks)}
        trials = (
            x
            for x in self._doubted.get(config_of(winners[0]), ())
            if x.fingerprint.source in sources and any(judged_alike(x.checks, own) for own in checks)
        )
        return standing(trials, lambda x: (x.fingerprint.source, x.checks or today, *x.problem.items()))

    def _may_serve(self, winner: Result) -> bool:
        """Its own problem, on which it may have failed since, or where a constraint may now bar it."""
        if any(failure.problem == winner.problem for failure in self._failed([winner])):
            return False
        if self.description.drop_in or not self._has_code(winner.variant):
            return True
        return (space := self._space(winner.problem)) is not None and space.allows(config_of(winner))

    def _alike(self, results: Sequence[Result]) -> list[list[Result]]:
        groups = defaultdict(list)
        for result in results:
            groups[self._group(result)].append(result)
        return list(groups.values())

    def _group(self, result: Result) -> tuple[object, ...]:
        return *sorted(self._fixed(result).items()), *self._sizes(result)

    def _fixed(self, result: Result) -> Values:
        sizes = {item.name for item in self.description.fields if item.role == "size"}
        return {name: x for name, x in result.problem.items() if x is not None and name not in sizes}

    def _sizes(self, result: Result) -> dict[str, int]:
        return sizes_of(self.description.fields, result.problem)

    def _table(self, winners: list[Result], bounds: Bounds | None, tuned: Sequence[Bounds]) -> Table:
        """Within the ranges that are `tuned`, constraints are asked about most closely."""
        first, fields = winners[0], self.description.fields
        names, group = list(self._sizes(first)), self._group(first)
        won: dict[Config, list[Result]] = {}
        for winner in winners:
            won.setdefault(config_of(winner), []).append(winner)

        def sizes(result: Result) -> Sizes:
            return tuple(self._sizes(result).values())

        def is_ours(failure: Result) -> bool:
            return self._group(failure) == group and (not bounds or is_inside(sizes(failure), bounds))

        @functools.cache
        def space(at: Sizes) -> Space | None:
            return self._space(with_sizes(first.problem, dict(zip(names, at, strict=True))))

        def legal(config: Config) -> list[list[Run]] | None:
            def allows(at: Sizes) -> bool | None:
                return None if (found := space(at)) is None else found.allows(config)

            rules, has_code = self._rules.get(config.variant), self._has_code(config.variant)
            # A drop-in's list is pruned where it is launched, and making its calls may take real memory.
            if not (rules and names) or (self.description.drop_in and not (bounds and has_code)):
                return None
            whole = bounds or ((1, MAX_SIZE),) * len(names)
            runs = runs_of(allows, whole, list(map(sizes, won[config])), tuned) if has_code else None
            if runs is None:
                self._untold.add(config.variant)
                return [[] for _ in names]
            return runs

        def option(config: Config) -> Option:
            failed = list(filter(is_ours, self._failed(won[config])))
            # Nothing checks what an export gives, so one that was wrong anywhere keeps only what it won.
            if faults := [x for x in failed if x.status in FAULTS]:
                self._faults[config] = faults[0]
            runs: list[list[Run]] | None = [[] for _ in names] if faults else legal(config)
            return Option(config.variant, settings_of(config.knobs), runs, sorted({*map(sizes, failed)}))

        numbers = {config: number for number, config in enumerate(won)}
        dtype = next((first.problem.get(item.name) for item in fields if item.type == "dtype"), None)
        return Table(
            fixed=self._fixed(first),
            needs=[name for name in self._fixed(first) if not self._may_omit(first.problem, name)],
            sizes=names,
            defaults=sizes_of(fields, {item.name: item.default for item in fields}),
            bounds=bounds,
            divisors=(),
            vector=max(16 // ITEMSIZE.get(str(dtype), 1), 1),
            configs=list(map(option, won)),
            rows=list(dict.fromkeys((sizes(winner), numbers[config_of(winner)]) for winner in winners)),
        )

    def _may_omit(self, problem: Values, name: str) -> bool:
        """A drop-in's fields have no defaults, and any may be left out."""
        if self.description.drop_in:
            return True
        if self._code is None:
            return any((item.name, item.default) == (name, problem[name]) for item in self.description.fields)
        try:
            others = {key: value for key, value in problem.items() if key != name}
            return bool(self._code.parse(others) == self._code.parse(problem))
        except InputError:
            return False


def _is_current(description: KernelDescription, winner: Result) -> bool:
    same = (description.sources.get(winner.variant), description.checks or winner.checks)
    return description.takes(winner) and same == (winner.fingerprint.source, winner.checks)
