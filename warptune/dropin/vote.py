"""Decides which configs are right: by a reference, or else by which of them agree."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Literal

import torch

from warptune.dropin.launcher import Launcher
from warptune.kernels.core.declarations import call_declared
from warptune.kernels.core.errors import InputError, WarptuneError, listing, quoted
from warptune.kernels.core.space import Config
from warptune.tuner.measure.tolerances import BITS, comparable, default_tolerance, mismatch
from warptune.tuner.records import Failure

Outputs = dict[str, torch.Tensor]
Reference = Callable[[dict[str, Any]], Mapping[str, Any]]

SCALE = 0.75
KEPT_OUTPUTS = 6


class DisagreementError(WarptuneError):
    """Nothing says which of the configs' different outputs is right."""


@dataclass(eq=False)
class _Group:
    """Configs with the same outputs. `reasons` has how it differs from each group that came before."""

    members: list[Config]
    outputs: Outputs | None
    reasons: dict["_Group", str]


class Vote:
    """Every config runs once from the same state, and what it wrote is compared.

    That state is the caller's, except that float outputs are scaled. A buffer from torch.empty often
    holds the last call's answer, which would hide a config that skips elements. Filling it with NaN
    instead would break the kernels that add to an output, or leave part of it zero.
    """

    def __init__(self, launcher: Launcher) -> None:
        self._launcher, self._copies = launcher, launcher.copies
        self._reference: Reference | None = launcher.tuner.reference
        self._tolerance: tuple[float, float] | None = launcher.tuner.tolerance
        self._started = False
        self._written: list[str] = []
        self._zeroed: list[str] = []
        self._expected: Outputs = {}
        self._groups: list[_Group] = []

    @property
    def against(self) -> Literal["reference", "configs"] | None:
        """What the configs that passed were compared with, if anything."""
        if self._reference is not None:
            return "reference" if self._expected else None
        leaders = self._leaders()
        return "configs" if leaders and leaders[0].outputs and len(leaders[0].members) > 1 else None

    def examine(self, config: Config, *alike: Config) -> None:
        """Raises `Failure` if it is wrong whatever others do. `alike` are known to agree with it."""
        if not self._started:
            self._start(config)
        outputs = self._run(config)
        if self._reference is not None:
            if (difference := self._difference(outputs, self._expected)) is not None:
                raise Failure("wrong", f"against the reference, {difference}")
            return
        reasons = {}
        for group in self._groups:
            if group.outputs is not None:
                if (difference := self._difference(outputs, group.outputs)) is None:
                    group.members += [config, *alike]
                    return
                reasons[group] = difference
        self._groups.append(_Group([config, *alike], outputs, reasons))
        holding = [group for group in self._groups if group.outputs is not None]
        if len(holding) > KEPT_OUTPUTS:
            min(holding, key=lambda group: len(group.members)).outputs = None

    def trusts(self, config: Config) -> bool:
        """So far, of one that has passed `examine`."""
        return self._reference is not None or any(config in group.members for group in self._leaders())

    def outvoted(self) -> dict[Config, str]:
        """The configs outside the largest group, each with how it differs."""
        if not (leaders := self._leaders()):
            return {}
        first = leaders[0]

        def difference(group: _Group) -> str:
            return group.reasons.get(first) or first.reasons.get(group, "its outputs differ")

        if len(leaders) > 1:
            one, other = (self._launcher.configs[group.members[0]] for group in leaders[:2])
            raise DisagreementError(
                f"The configs of {self._launcher.tuner.base_fn.__name__} disagree, and no answer has the "
                f"most votes; between ({one}) and ({other}), {difference(leaders[1])}. Give autotune a "
                "reference=, which names the outputs that count, or a wider tolerance=."
            )
        return {
            config: f"against {len(first.members)} configs that agree, {difference(group)}"
            for group in self._groups
            for config in group.members
            if group is not first
        }

    def agreed(self) -> Outputs:
        """The outputs that a right config leaves."""
        self.outvoted()
        return self._expected if self._reference is not None else self._leaders()[0].outputs or {}

    def consult(self) -> None:
        """Asks the reference, about the state that a config will start from."""
        self._written = list(self._ask())
        for label, expected in self._expected.items():
            # Integers may be indices or locks, for which zero is the one safe value.
            tensor = self._copies.originals[label]
            if not tensor.is_floating_point() and _is_plain(tensor) and torch.equal(tensor, expected):
                self._zeroed.append(label)
        if self._written:
            self._ask()
        self._started = True

    def reset(self) -> None:
        """Puts the copies into the state that every config starts from."""
        self._copies.restore()
        for label in self._written:
            _scale(self._copies.tensors[label], SCALE)
        for label in self._zeroed:
            self._copies.tensors[label].zero_()

    def _start(self, probe: Config) -> None:
        if self._reference is not None:
            self.consult()
            return
        # Which tensors are outputs shows only when none of them can hold the answer already.
        self._copies.restore()
        floats = {label: x for label, x in self._copies.tensors.items() if x.is_floating_point()}
        for number, tensor in enumerate(floats.values()):
            _scale(tensor, 0.6 + 0.35 / (number + 1))
        before = {label: _checksum(x) for label, x in floats.items()}
        with self._launcher.hooks(probe):
            self._launcher.launch(probe)
            self._written = [label for label, x in floats.items() if _checksum(x) != before[label]]
        self._started = True

    def _ask(self) -> Outputs:
        assert self._reference is not None
        self.reset()
        call, tensors = self._copies.call, self._copies.tensors
        self._launcher.tuner.pre_hook(
            call.named | next(iter(self._launcher.configs.values())).all_kwargs(), reset_only=True
        )
        given = call_declared(self._reference, call.named)
        if not (isinstance(given, Mapping) and given.keys() <= tensors.keys()):
            found = f"the keys {listing(given)}" if isinstance(given, Mapping) else type(given).__name__
            raise InputError(
                f"reference must return a dict of expected tensors, with keys among {listing(tensors)}; "
                f"it gave {found}."
            )
        self._expected = {}
        for label, value in given.items():
            like, expected = tensors[label], torch.as_tensor(value).detach()
            if expected.shape != like.shape and (expected.numel(), like.numel()) != (1, 1):
                raise InputError(
                    f"reference gives {quoted(label)} the shape {tuple(expected.shape)}, "
                    f"but the argument has {tuple(like.shape)}."
                )
            self._expected[label] = expected.to(like, copy=True).reshape(like.shape)
        return self._expected

    def _run(self, config: Config) -> Outputs:
        self.reset()
        tensors, originals = self._copies.tensors, self._copies.originals
        with self._launcher.hooks(config):
            self._launcher.launch(config)  # and read before a post_hook puts anything back
            changed = self._written
            if self._reference is None:
                changed = [
                    label
                    for label, x in tensors.items()
                    if label in changed or not torch.equal(_bits(x), _bits(originals[label]))
                ]
            outputs = {label: tensors[label].clone() for label in changed}
        if self._copies.overrun():
            raise Failure("wrong", "it wrote outside its arguments")
        return outputs

    def _difference(self, actual: Outputs, expected: Outputs) -> str | None:
        for label in {**expected, **actual}:
            original = self._copies.originals[label]
            ours, theirs = (side.get(label, original) for side in (actual, expected))
            if (found := mismatch(ours, theirs, *self._allowed(theirs, original))) is not None:
                return f"in {label} {found}"
        return None

    def _allowed(self, expected: torch.Tensor, original: torch.Tensor) -> tuple[float, float]:
        if self._tolerance is not None and original.is_floating_point():
            return self._tolerance
        after, before = comparable(expected), comparable(original)
        return default_tolerance(expected, (after != before) & (after != before * SCALE))

    def _leaders(self) -> list[_Group]:
        most = max((len(group.members) for group in self._groups), default=0)
        return [group for group in self._groups if len(group.members) == most]


def _is_plain(x: torch.Tensor) -> bool:
    """No broadcast, which torch refuses to write to."""
    return all(step or size == 1 for size, step in zip(x.shape, x.stride(), strict=True))


def _scale(x: torch.Tensor, factor: float) -> None:
    """Zeros, signs, infinities and the order of values stay. torch has no arithmetic on one-byte floats."""
    if x.is_floating_point() and x.itemsize > 1 and _is_plain(x):
        x.mul_(factor)


def _bits(x: torch.Tensor) -> torch.Tensor:
    return x.view(BITS[x.itemsize]) if x.itemsize in BITS else x


def _checksum(x: torch.Tensor) -> int:
    return int(_bits(x).sum())
