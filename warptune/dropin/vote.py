"""Decides which configs are right: by a reference, or else by which of them agree."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

import torch

from warptune.dropin.arguments import Call
from warptune.dropin.comparing import Comparer, Difference, rounding_of
from warptune.dropin.launcher import Launcher
from warptune.dropin.skipping import Skipped, Skips
from warptune.dropin.start import Outputs, Start, same_bits
from warptune.kernels.core.declarations import call_declared
from warptune.kernels.core.errors import InputError, WarptuneError, listing, quoted
from warptune.kernels.core.space import Config
from warptune.runtime.verifying import plain_modes
from warptune.tuner.records import Failure

Reference = Callable[[dict[str, Any]], Mapping[str, Any]]

KEPT_OUTPUTS = 6
OVERRUN = "it wrote outside its arguments"


class DisagreementError(WarptuneError):
    """Nothing says which of the configs' different outputs is right."""


class BlindError(WarptuneError):
    """On this call's data a wrong config would look like a right one."""


@dataclass(eq=False)
class _Group:
    """Configs with the same outputs. `reasons` has how it differs from each group that came before."""

    members: list[Config]
    outputs: Outputs | None
    reasons: dict["_Group", Difference]


@dataclass(frozen=True)
class _Traits:
    """What is a fault only if other configs do without it.

    A run `spills` if it writes around an output of the reference's.
    """

    skipped: Skipped
    spills: bool


class Vote:
    """Every config runs once from the same state, and what it wrote is compared."""

    def __init__(self, launcher: Launcher) -> None:
        self._launcher, self._copies, options = launcher, launcher.copies, launcher.tuner.warptune.options
        self._reference: Reference | None = options.reference
        knobs = [config.kwargs for config in launcher.configs.values()]
        rounding = rounding_of(launcher.access, self._copies.call, knobs)
        self._comparer = Comparer(options.tolerance, rounding, partials=self._reference is None)
        self._name = launcher.tuner.warptune.identity.name
        self._expected: Outputs | None = None
        self._groups: list[_Group] = []
        self._traits: dict[Config, _Traits] = {}
        self._known_faults: dict[Config, str] | None = None

    @property
    def call(self) -> Call:
        """On the copies."""
        return self._copies.call

    @property
    def against(self) -> Literal["reference", "configs"] | None:
        """What the configs that passed were compared with, if anything."""
        if self._reference is not None:
            return "reference" if self._expected else None
        leaders = self._leaders()
        return "configs" if len(leaders) == 1 and leaders[0].outputs and leaders[0].members[1:] else None

    def examine(self, config: Config, *alike: Config) -> None:
        """Raises `Failure` if it is wrong whatever others do. `alike` are known to agree with it."""
        self.consult()
        outputs = self._run(config)
        if self._expected is not None:
            if (difference := self._difference(outputs, self._expected)) is not None:
                raise Failure("wrong", f"against the reference, {difference}")
        elif not self._groups:
            self._require_sight(bool(outputs))
        traits = self._traits_of(outputs, lambda: self._launch(config))
        self._traits |= dict.fromkeys((config, *alike), traits)
        self._skips.by_config[config], self._known_faults = traits.skipped, None
        if self._expected is not None:
            return
        reasons = {}
        for group in self._groups:
            if group.outputs is not None:
                if (difference := self._difference(outputs, group.outputs)) is None:
                    group.members += [config, *alike]
                    for label in self._skips.varies_in(self._voters(group)):
                        if label not in outputs | group.outputs:  # which may be partial results
                            raise self._blind(f"for which it writes only zeros to {label}")
                    return
                is_side_result = difference.label in self._copies.tensors and len(outputs | group.outputs) > 1
                if difference.blank and is_side_result:
                    raise self._blind(f"for which it writes only zeros to {difference.label}")
                reasons[group] = difference
        self._groups.append(_Group([config, *alike], outputs, reasons))
        holding = [group for group in self._groups if group.outputs is not None]
        if len(holding) > KEPT_OUTPUTS:
            min(holding, key=lambda group: len(group.members)).outputs = None

    def trusts(self, config: Config) -> bool:
        """So far, of one that has passed `examine`."""
        if config in self._faults():
            return False
        return self._reference is not None or any(config in group.members for group in self._leaders())

    def doubts(self, config: Config) -> bool:
        """Whether one that has passed `examine` does what others may yet show to be a fault."""
        traits = self._traits[config]
        return traits.spills or self._skips.counts(traits.skipped)

    def needs_witness(self, skippers: int) -> bool:
        """Whether `fault`, with a reference, has to know more configs. So many `skippers` are enough."""
        assert self._expected is not None, "consult comes first"
        seen = list(self._traits)
        if self._around and all(self._traits[config].spills for config in seen):
            return True
        is_open = len(seen) < skippers and bool(self._skips.unchanged(self._expected))
        return is_open and all(map(self.doubts, seen))

    def outvoted(self) -> dict[Config, str]:
        """The configs outside the largest group, each with how it differs.

        Where the layout of an output follows the config, it takes more than half of them to say so.
        """
        if not (leaders := self._leaders()):
            return self._faults()
        first, voters = leaders[0], sum(len(group.members) for group in self._groups)
        differences = {
            group: group.reasons.get(first) or first.reasons.get(group)
            for group in self._groups
            if group is not first
        }
        rivals = leaders[1:] or [
            group
            for group, how in differences.items()
            if how and how.relaid and 2 * len(first.members) <= voters
        ]
        if rivals:
            one, other = (self._launcher.configs[group.members[0]] for group in (first, rivals[0]))
            raise DisagreementError(
                f"The configs of {self._name} disagree, and no answer has enough "
                f"votes; between ({one}) and ({other}), {differences[rivals[0]] or 'the outputs differ'}. "
                "Give it a reference=, which names the outputs that count, or a wider tolerance=."
            )
        return self._faults() | {
            config: f"against {len(first.members)} configs that agree, {how or 'its outputs differ'}"
            for group, how in differences.items()
            for config in group.members
        }

    def fault(self, run: Callable[[], object]) -> str | None:
        """How a launch that is made elsewhere differs from the reference, or from the largest group."""

        def launch() -> Outputs:
            run()
            return self._start.outputs()

        self._start.reset()
        outputs = launch()
        if self._copies.overrun():
            return OVERRUN
        agreed = self._expected if self._expected is not None else self._leaders()[0].outputs or {}
        if (difference := self._difference(outputs, agreed)) is not None:
            return f"{difference.text}, in {difference.label}"
        return self._fault_of(self._traits_of(outputs, launch))

    def consult(self) -> None:
        """Asks the reference, once, about the state that a config will start from."""
        if self._reference is None or self._expected is not None:
            return
        self._start.reset()
        self._launcher.reset()
        tensors = self._copies.tensors
        with plain_modes(next((x.device.type for x in tensors.values() if not x.is_cpu), "cpu")):
            given = call_declared(self._reference, self._copies.call.named)
        if not (isinstance(given, Mapping) and given.keys() <= tensors.keys()):
            found = f"the keys {listing(given)}" if isinstance(given, Mapping) else type(given).__name__
            raise InputError(
                f"reference must return a dict of expected tensors, with keys among {listing(tensors)}; "
                f"it gave {found}."
            )
        expected = {}
        for label, value in given.items():
            like, value = tensors[label], torch.as_tensor(value).detach()
            if value.shape != like.shape and (value.numel(), like.numel()) != (1, 1):
                raise InputError(
                    f"reference gives {quoted(label)} the shape {tuple(value.shape)}, "
                    f"but the argument has {tuple(like.shape)}."
                )
            expected[label] = value.to(like, copy=True).reshape(like.shape)
        if expected:
            expected |= self._as_pages({x: expected[x] for x in expected.keys() & self._copies.shared})
            befores = {label: self._start.before(label) for label in expected}
            self._require_sight(any(not same_bits(_extended(expected[k], x), x) for k, x in befores.items()))
        self._expected = expected

    def _as_pages(self, lent: Outputs) -> Outputs:
        """Tensors on loan are compared by the pages that change."""
        if not lent:
            return {}
        self._start.reset()
        for label, value in lent.items():
            self._copies.tensors[label].copy_(value)
        changed = self._start.outputs()
        return {label: changed.get(label, self._start.before(label)) for label in lent}

    @cached_property
    def _start(self) -> Start:
        return Start(self._copies, self._launcher.access, self._launcher.prepare)

    @cached_property
    def _skips(self) -> Skips:
        """An output that the author resets is known to rely on that."""
        labels = self._copies.tensors if self._expected is None else self._expected
        reset = self._launcher.tuner.reset_to_zero
        return Skips(self._start, [label for label in labels if label not in reset])

    @property
    def _around(self) -> list[str]:
        return [name for name, label in self._start.surrounded.items() if label in (self._expected or ())]

    def _require_sight(self, changed: bool) -> None:
        if not self._start.tells(changed):
            raise self._blind("which are zeros or hold the answer already")

    def _blind(self, why: str) -> BlindError:
        return BlindError(f"The configs of {self._name} cannot be checked on these arguments, {why}.")

    def _run(self, config: Config) -> Outputs:
        self._start.reset()
        outputs = self._launch(config)
        if self._copies.overrun():
            raise Failure("wrong", OVERRUN)
        return outputs

    def _launch(self, config: Config) -> Outputs:
        with self._launcher.hooks(config):
            self._launcher.launch(config)
            return self._start.outputs()  # before a post_hook puts anything back

    def _traits_of(self, outputs: Outputs, launch: Callable[[], Outputs]) -> _Traits:
        return _Traits(self._skips.find(outputs, launch), any(name in outputs for name in self._around))

    def _fault_of(self, traits: _Traits) -> str | None:
        if traits.spills and not all(other.spills for other in self._traits.values()):
            return OVERRUN
        if not self._skips.counts(traits.skipped):
            return None
        voters = self._voters(next(iter(self._leaders()), None))
        return self._skips.fault(traits.skipped, voters, strictly=self._reference is not None)

    def _faults(self) -> dict[Config, str]:
        if self._known_faults is None:
            found = {config: self._fault_of(traits) for config, traits in self._traits.items()}
            self._known_faults = {config: text for config, text in found.items() if text}
        return self._known_faults

    def _voters(self, group: _Group | None) -> list[Config]:
        """Those that have run here, and passed the reference or are of the group."""
        ran = self._skips.by_config
        return [config for config in (group.members if group else ran) if config in ran]

    def _difference(self, actual: Outputs, expected: Outputs) -> Difference | None:
        return self._first_difference(actual, expected, self._comparer)

    def _first_difference(self, actual: Outputs, expected: Outputs, comparer: Comparer) -> Difference | None:
        blank = None
        for label in expected if self._expected is not None else expected | actual:
            before = self._start.before(label)
            ours, theirs = (_extended(side.get(label, before), before) for side in (actual, expected))
            if (found := comparer.difference(label, ours, theirs, before)) is None:
                continue
            if found.excused:
                self._skips.exempt.add(label)
            elif found.blank:
                blank = blank or found
            else:
                return found
        return blank

    def _leaders(self) -> list[_Group]:
        most = max((len(group.members) for group in self._groups), default=0)
        return [group for group in self._groups if len(group.members) == most]


def _extended(x: torch.Tensor, before: torch.Tensor) -> torch.Tensor:
    """With the pages of a loan that only later configs have changed."""
    return x if x.shape == before.shape else torch.cat([x, before[len(x) :]])
