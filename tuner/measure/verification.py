"""Runs a launch function on poisoned outputs and compares what it wrote with the reference."""

import random
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch

from warptune.kernels.core.declarations import Kernel, as_tuple
from warptune.kernels.core.errors import InputError
from warptune.tuner.measure.tolerances import comparable, default_tolerance, mismatch

GUARD_BYTES = 4096
GUARD = 0xA5


class Operands:
    """One problem's private inputs and guarded outputs."""

    def __init__(self, kernel: Kernel, problem: Any, address: str, seed: int) -> None:
        self._kernel, self._problem = kernel, problem
        with seeded(address, seed):
            self._inputs = as_tuple(kernel.inputs(problem, address))
            self._outputs = tuple(_guarded(output) for output in kernel.outputs(problem, address))

    def bind(self, launch: Callable[..., object], knobs: dict[str, Any]) -> Callable[[], object]:
        return lambda: launch(self._problem, *self._inputs, *self._outputs, **knobs)


class Judge:
    """As a kernel's last input, it takes the place of the reference and the tolerance."""

    def fault(self, run: Callable[[], object]) -> str | None:
        raise NotImplementedError


class Fixture(Operands):
    """Operands with their expected results."""

    def __init__(self, kernel: Kernel, problem: Any, address: str, seed: int) -> None:
        super().__init__(kernel, problem, address, seed)
        self._judge = next((item for item in self._inputs[-1:] if isinstance(item, Judge)), None)
        if self._judge is not None:
            return
        self._storages = [bytes_of(item) for item in self._inputs if isinstance(item, torch.Tensor)]
        self._pristine = [storage.clone() for storage in self._storages]
        self._written = (*self._outputs, *[self._inputs[position] for position in kernel.updates])
        expected = as_tuple(kernel.reference(problem, *self._inputs))
        shapes, wanted = ([tuple(item.shape) for item in items] for items in (expected, self._written))
        if shapes != wanted:
            raise InputError(
                f"The reference of {kernel.name} returns shapes {shapes}, but it writes {wanted}."
            )
        self._expected = [e.to(w, copy=True) for e, w in zip(expected, self._written, strict=True)]

    def fault(self, run: Callable[[], object]) -> str | None:
        """What `run` gets wrong, if anything."""
        if self._judge is not None:
            return self._judge.fault(run)
        for storage, pristine in zip(self._storages, self._pristine, strict=True):
            storage.copy_(pristine)
        for output, expected in zip(self._outputs, self._expected, strict=False):
            bytes_of(output).fill_(GUARD)
            if output.is_floating_point() or output.is_complex():
                output.copy_(torch.where(comparable(expected).isnan(), 0, torch.nan))
            else:
                comparable(output).copy_(~comparable(expected))
        run()
        for actual, expected in zip(self._written, self._expected, strict=True):
            allowed = tolerance(self._kernel, self._problem, expected)
            if (difference := mismatch(actual, expected, *allowed)) is not None:
                return difference
        for output in self._outputs:
            raw = bytes_of(output)
            if (torch.cat([raw[:GUARD_BYTES], raw[-GUARD_BYTES:]]) != GUARD).any():
                return "it wrote outside its output"
        updated = {bytes_of(item).data_ptr() for item in self._written}
        for storage, pristine in zip(self._storages, self._pristine, strict=True):
            if storage.data_ptr() not in updated and not torch.equal(storage, pristine):
                return "it changed an input"
        return None


def tolerance(kernel: Kernel, problem: Any, expected: torch.Tensor) -> tuple[float, float]:
    return default_tolerance(expected) if kernel.tolerance is None else kernel.tolerance(problem)


@contextmanager
def seeded(address: str, seed: int) -> Iterator[None]:
    """In a user's program, the random numbers that it draws afterwards are the same as without us."""
    generators = [torch.default_generator]
    if (device := torch.device(address)).type == "cuda":
        torch.cuda.init()
        generators.append(torch.cuda.default_generators[device.index or 0])
    states = [generator.get_state() for generator in generators]
    of_python, of_numpy = random.getstate(), np.random.get_state()
    for generator in generators:
        generator.manual_seed(seed)
    try:
        yield
    finally:
        for generator, state in zip(generators, states, strict=True):
            generator.set_state(state)
        random.setstate(of_python)
        np.random.set_state(of_numpy)


def bytes_of(tensor: torch.Tensor) -> torch.Tensor:
    return torch.empty(0, dtype=torch.uint8, device=tensor.device).set_(tensor.untyped_storage())


def _guarded(like: torch.Tensor) -> torch.Tensor:
    """The same layout and alignment, between two guard zones."""
    margin = GUARD_BYTES // like.itemsize
    storage = like.new_empty(like.untyped_storage().nbytes() // like.itemsize + 2 * margin)
    return storage.as_strided(like.shape, like.stride(), like.storage_offset() + margin)
