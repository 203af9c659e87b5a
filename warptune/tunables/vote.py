"""The drop-in's vote, on what a function returns as well as on what it writes to its arguments."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial
from numbers import Number
from typing import Any, Literal

import numpy as np
import torch
from torch.utils import _pytree as pytree

from warptune.dropin.access import Access
from warptune.dropin.arguments import storage_of
from warptune.dropin.comparing import Difference
from warptune.dropin.start import Outputs, Start, written_by
from warptune.dropin.vote import BlindError, Vote
from warptune.kernels.core.declarations import Knobs
from warptune.kernels.core.dtypes import dtype_name
from warptune.kernels.core.errors import InputError, listing
from warptune.kernels.core.space import Config
from warptune.runtime import arrays
from warptune.runtime.verifying import plain_modes
from warptune.tunables import blanks
from warptune.tunables.calls import is_array
from warptune.tunables.launcher import FunctionLauncher
from warptune.tuner.backends.failures import explain
from warptune.tuner.measure.tolerances import comparable, rtol_of
from warptune.tuner.measure.verification import seeded
from warptune.tuner.records import Failure

RESULT = "the result"
# One config that gives nothing but zeros may be wrong. When so many do, it is the data.
BLANK_CONFIGS = 3


class FunctionVote(Vote):
    """A reference judges the results, and the arguments that it changes too. The rest is voted on."""

    _launcher: FunctionLauncher

    def __init__(self, launcher: FunctionLauncher) -> None:
        super().__init__(launcher)
        self._judge, self._reference = launcher.tuner.warptune.options.reference, None
        self._sizes: list[tuple[torch.device, int]] = []
        self._echoes: set[str] = set()

    @property
    def against(self) -> Literal["reference", "configs"] | None:
        if self._judge is not None:
            return "reference"
        return None if self._leads_blank() else super().against

    def examine(self, config: Config, *alike: Config) -> None:
        super().examine(config, *alike)
        if len(self._groups) == 1 and len(self._groups[0].members) >= BLANK_CONFIGS:
            self._require_answer()

    def outvoted(self) -> dict[Config, str]:
        outvoted = super().outvoted()
        self._require_answer()
        return outvoted

    def doubts(self, config: Config) -> bool:
        unjudged = any(self._unjudged(group.outputs or {}) for group in self._groups)
        return unjudged or super().doubts(config)

    def fault(self, run: Callable[[], object]) -> str | None:
        """`run` returns the function's result."""
        config = next(iter(self._launcher.configs))
        with self._launcher.launching(run):
            try:
                outputs = self._run(config)
            except Failure as failure:
                if failure.status != "wrong":
                    raise
                return failure.reason
            for leader in self._leaders():
                if difference := self._difference(outputs, leader.outputs or {}):
                    return f"against other configs, {difference}"
            return self._fault_of(self._traits_of(outputs, partial(self._launch, config)))

    def call_with(self, knobs: Knobs) -> Any:
        return self._launcher.call_with(knobs)

    def _require_sight(self, changed: bool) -> None:
        if self._start.reads_only_zeros:
            raise self._blind("which are zeros")

    def _require_answer(self) -> None:
        if self._judge is None and self._leads_blank():
            raise self._blind("for which it gives only zeros, or what they hold already")

    def _leads_blank(self) -> bool:
        return any(group.outputs is not None and self._is_blank(group.outputs) for group in self._leaders())

    def _is_blank(self, outputs: Outputs) -> bool:
        return not any(
            not _is_result(label) or (label not in self._echoes and comparable(x).any())
            for label, x in outputs.items()
        )

    @cached_property
    def _start(self) -> Start:
        """Which arguments are outputs shows only in a run."""
        launcher, copies = self._launcher, self._copies
        for config in list(launcher.configs)[: launcher.tuner.warptune.options.trials]:
            with suppress(Failure):
                written = written_by(run := partial(self._call, config), copies, altered=False)
                break
        else:
            raise self._unable()
        self._sizes = [(x.device, x.nbytes) for _, x in _tensors_of(launcher.returned)]
        given = set(map(storage_of, copies.tensors.values()))
        self._echoes = {label for label, x in _tensors_of(launcher.returned) if storage_of(x) in given}
        with suppress(Failure):
            written |= written_by(run, copies, altered=True)
        start = Start(copies, Access(set(copies.tensors), written | copies.shared), lambda: None)
        try:
            run()
        except Failure:
            raise self._unable() from None
        finally:
            launcher.failed.pop(config, None)  # it runs on the caller's data
        return start

    def _unable(self) -> BlindError:
        error = self._launcher.first_error
        return self._blind(f"on copies of which it raises {explain(error) if error else 'an error'}")

    @cached_property
    def _answer(self) -> Outputs:
        """The reference's."""
        start, address = self._start, self._launcher.address
        start.reset()
        with plain_modes(address), seeded(address, 0):
            try:
                returned = self._launcher.call_anew(self._judge)
            except torch.OutOfMemoryError:
                raise
            except Exception as error:
                raise InputError(f"The reference of {self._name} raised {explain(error)}") from error
        answer = {label: x for label, x in start.outputs().items() if label in start.written}
        answer |= {label: x.clone() for label, x in _tensors_of(returned)}
        if not answer and not start.written:
            raise InputError(f"The reference of {self._name} returns nothing; it must return the result.")
        if self._is_blank(answer):
            raise self._blind("for which its reference gives only zeros, or what they hold already")
        return answer

    def _call(self, config: Config, fill: int = blanks.FILLS[0]) -> None:
        with self._launcher.hooks(config), blanks.filling(fill, self._sizes):
            self._launcher.launch(config)

    def _launch(self, config: Config, fill: int = blanks.FILLS[0]) -> Outputs:
        self._call(config, fill)
        return self._start.outputs() | {label: x.clone() for label, x in _tensors_of(self._launcher.returned)}

    def _run(self, config: Config) -> Outputs:
        answer = None if self._judge is None else self._answer
        outputs = super()._run(config)
        if text := self._unwritten(config, outputs):
            raise Failure("wrong", text)
        if answer is not None:
            ours = {label: x for label, x in outputs.items() if _is_result(label) or label in answer}
            if (difference := self._compare(ours, answer, exactly=False)) is not None:
                raise Failure("wrong", f"against the reference, {difference}")
        return outputs

    def _unwritten(self, config: Config, outputs: Outputs) -> str | None:
        """Configs that leave the same elements unwritten would agree."""
        first, second = blanks.FILLS
        masks = {label: blanks.holds(x, first) for label, x in outputs.items() if _is_result(label)}
        if any(mask.any() for mask in masks.values()):
            self._start.reset()
            again = self._launch(config, second)
            for label in (x for x in masks if x in again and again[x].shape == outputs[x].shape):
                if count := int((masks[label] & blanks.holds(again[label], second)).sum()):
                    return f"it leaves {count:,} elements of {label} unwritten"
        return None

    def _difference(self, actual: Outputs, expected: Outputs) -> Difference | None:
        for label in filter(_is_result, actual | expected):
            if difference := _misfit(label, actual, expected, exactly=True):
                return difference
        return self._compare(self._unjudged(actual), self._unjudged(expected), exactly=True)

    def _unjudged(self, outputs: Outputs) -> Outputs:
        return {label: x for label, x in outputs.items() if self._judge is None or label not in self._answer}

    def _compare(self, actual: Outputs, expected: Outputs, *, exactly: bool) -> Difference | None:
        """Unless `exactly`, `expected` is the reference's, whose dtypes may be others."""
        strict = replace(self._comparer, partials=False)
        for label in filter(_is_result, actual | expected):
            if difference := _misfit(label, actual, expected, exactly=exactly):
                return difference
            ours, theirs = actual[label], expected[label]
            comparer = replace(strict, rounding=max(strict.rounding, rtol_of(theirs.dtype)))
            dtype = ours.dtype if torch.can_cast(theirs.dtype, ours.dtype) else theirs.dtype
            ours, theirs = ours.to(dtype), theirs.to(ours.device, dtype).reshape(ours.shape)
            if difference := comparer.difference(label, ours, theirs, torch.zeros_like(theirs)):
                return difference
        actual, expected = (
            {k: x for k, x in side.items() if not _is_result(k)} for side in (actual, expected)
        )
        return self._first_difference(actual, expected, self._comparer if exactly else strict)


def _is_result(label: str) -> bool:
    return label.startswith(RESULT)


def _tensors_of(returned: Any) -> Iterator[tuple[str, torch.Tensor]]:
    for path, x in pytree.tree_flatten_with_path(returned)[0]:
        label = RESULT + pytree.keystr(path)
        if isinstance(x, torch.Tensor):
            yield label, x.detach().resolve_conj().resolve_neg()
        elif is_array(x) or isinstance(x, Number | np.generic):
            yield label, arrays.borrowed(x if is_array(x) else np.array(x))[0]
        elif x is not None:
            raise InputError(
                f"A {type(x).__name__} in {label} cannot be checked. Return tensors, NumPy or CuPy arrays, "
                "numbers, or tuples, lists and dicts of them."
            )


def _misfit(label: str, actual: Outputs, expected: Outputs, *, exactly: bool) -> Difference | None:
    """How two results differ in more than their values."""

    def form(x: torch.Tensor) -> str:
        return f"{dtype_name(x.dtype)} {tuple(x.shape)}"

    if label not in actual or label not in expected:
        ours, theirs = (listing(x for x in side if _is_result(x)) for side in (actual, expected))
        return Difference(RESULT, f"it gave [{ours}] for [{theirs}]")
    x, y = actual[label], expected[label]
    fits = form(x) == form(y) if exactly else x.shape == y.shape or x.numel() == y.numel() == 1
    return None if fits else Difference(label, f"it gave {form(x)} for {form(y)}")
