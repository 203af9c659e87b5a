"""The state that every config is checked from: the caller's data, changed so that it tells configs apart."""

from collections.abc import Callable

import torch

from warptune.dropin.access import Access
from warptune.dropin.arguments import Copies, parameter_of, span_of, storage_of, typed
from warptune.tuner.measure.tolerances import BITS
from warptune.tuner.measure.verification import bytes_of

Outputs = dict[str, torch.Tensor]

SCALE = 0.75


class Start:
    """A buffer from torch.empty often holds the last call's answer, which would hide a config that skips
    elements. So float outputs are scaled, and others that are only written are inverted. Zeros stay, for
    kernels that add to an output or leave part of it alone.

    A float input of nothing but zeros, infinities and NaNs gets random values. Integers may be indices or
    locks, and stay.
    """

    def __init__(self, copies: Copies, access: Access, prepare: Callable[[], None]) -> None:
        """`prepare` runs the hooks that come before a launch."""
        self._copies, originals = copies, copies.originals
        self.written = [label for label in originals if parameter_of(label) in access.written]
        read = [label for label in originals if parameter_of(label) in access.read]
        self._private = [label for label in originals if label not in copies.shared]
        self._changes: list[tuple[torch.Tensor, Callable[[torch.Tensor, torch.Generator], None]]] = []

        def meets(label: str, others: list[str]) -> bool:
            return any(_overlap(originals[label], originals[other]) for other in others)

        for label in self._private:
            x = copies.tensors[label]
            is_float = x.is_floating_point()
            if label not in self.written:
                if is_float and not _is_telling(x).any() and not meets(label, self.written):
                    self._changes.append((_unbroadcast(x), _fill))
            elif is_float:
                self._changes.append((_unbroadcast(x), _scale))
            elif not (_is_zero(x) or meets(label, read)):
                self._changes.append((_unbroadcast(x), _invert))
        self.reset()
        zeros = [label in self._private and _is_zero(copies.tensors[label]) for label in read]
        has_inputs = any(label not in self.written for label in read)
        self._reads_only_zeros, self._reads_zeros = has_inputs and all(zeros), any(zeros)
        prepare()
        self._before = {label: originals[label] for label in self._private}
        self._before |= {x: copies.tensors[x].clone() for x in self._private if self._has_changed(x)}
        views = {storage_of(originals[x]): x for x in self.written if x in self._private}
        self.surrounded = {f"the storage around {x}": x for x in views.values() if _is_part(originals[x])}
        for name, label in self.surrounded.items():
            self._before[name] = typed(bytes_of(originals[label]), originals[label].dtype)

    def reset(self) -> None:
        self._copies.restore(thoroughly=True)
        generator = torch.Generator(next((x.device for x, _ in self._changes), "cpu"))
        for tensor, change in self._changes:
            change(tensor, generator)

    def before(self, label: str) -> torch.Tensor:
        """Of a storage on loan, the pages that have changed."""
        if label in self._before:
            return self._before[label]
        original, loan = self._copies.originals[label], self._copies.loan(label)
        return loan.original().view(original.dtype) if loan else original

    def outputs(self) -> Outputs:
        """What has changed since, in the shapes of `before`."""
        found = {x: self._copies.tensors[x].clone() for x in self._private if self._has_changed(x)}
        for name, label in self.surrounded.items():
            if not same_bits(now := self._around(label), self._before[name]):
                found[name] = now
        for label in self._copies.shared:
            if (loan := self._copies.loan(label)) and not torch.equal(now := loan.current(), loan.original()):
                found[label] = now.view(self._copies.originals[label].dtype)
        return found

    def tells(self, changed: bool) -> bool:
        """Whether it can tell configs apart.

        If nothing has `changed`, an output may hold the answer still.
        """
        if not self.written:
            return True
        if changed or self._reads_only_zeros:
            return not self._reads_only_zeros
        return not self._reads_zeros and all(map(self._is_scaled_throughout, self.written))

    def _is_scaled_throughout(self, label: str) -> bool:
        x = self._copies.originals[label]
        return label in self._private and x.is_floating_point() and bool(_is_telling(x).all())

    def _around(self, label: str) -> torch.Tensor:
        """Its whole storage, with the changes that no argument shows: a kernel may reach beyond a view."""
        x, now = self._copies.originals[label], self._copies.whole(label).clone()
        for view in map(_unbroadcast, self._copies.originals.values()):
            if storage_of(view) == storage_of(x):
                layout = view.shape, view.stride(), view.storage_offset()
                _bits(typed(now, view.dtype).as_strided(*layout)).copy_(_bits(view))
        return typed(now, x.dtype)

    def _has_changed(self, label: str) -> bool:
        return not same_bits(self._copies.tensors[label], self._before[label])


def same_bits(one: torch.Tensor, other: torch.Tensor) -> bool:
    return torch.equal(_bits(one), _bits(other))


def _bits(x: torch.Tensor) -> torch.Tensor:
    return x.view(BITS[x.itemsize]) if x.itemsize in BITS else x


def _is_zero(x: torch.Tensor) -> bool:
    return not (x if x.is_floating_point() and x.itemsize > 1 else _bits(x)).any()


def _is_telling(x: torch.Tensor) -> torch.Tensor:
    """Which floats change when they are scaled or added to."""
    x = _unbroadcast(x)
    return x.isfinite() & (x != 0) if x.itemsize > 1 else _bits(x) != 0


def _is_part(x: torch.Tensor) -> bool:
    return _unbroadcast(x).nbytes != x.untyped_storage().nbytes()


def _overlap(one: torch.Tensor, other: torch.Tensor) -> bool:
    ours, theirs = span_of(one), span_of(other)
    return storage_of(one) == storage_of(other) and max(ours.start, theirs.start) < min(
        ours.stop, theirs.stop
    )


def _unbroadcast(x: torch.Tensor) -> torch.Tensor:
    """torch refuses to write to a broadcast."""
    return x[tuple(slice(None if step else 1) for step in x.stride())]


def _fill(x: torch.Tensor, generator: torch.Generator) -> None:
    """Below one, so that a value that is used as an index is still zero."""
    x.copy_(torch.rand(x.shape, generator=generator, device=generator.device) / 2 + 0.125)


def _scale(x: torch.Tensor, _generator: torch.Generator) -> None:
    """Zeros, signs, infinities and the order of values stay. torch has no arithmetic on one-byte floats."""
    if x.itemsize > 1:
        x.mul_(SCALE)
    else:
        x.copy_(x.float() * SCALE**2)


def _invert(x: torch.Tensor, _generator: torch.Generator) -> None:
    (x if x.dtype == torch.bool else _bits(x)).bitwise_not_()
