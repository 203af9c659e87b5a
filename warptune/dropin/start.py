"""The state that every config is checked from: the caller's data, changed so that it tells configs apart."""

from collections.abc import Callable, Iterable

import torch

from warptune.dropin.access import Access
from warptune.dropin.arguments import Copies, parameter_of, span_of, storage_of, typed
from warptune.tuner.measure.tolerances import BITS, comparable, differing
from warptune.tuner.measure.verification import bytes_of

Outputs = dict[str, torch.Tensor]

SCALE = 0.75
# Below one, so that a value that is used as an index is still zero.
MARK = 0.4375


class Start:
    """A buffer from torch.empty often holds the last call's answer, which would hide a config that skips
    elements. So float outputs are scaled, and others that are only written are inverted. Zeros stay, for
    kernels that add to an output or leave part of it alone. A further run can have those marked.

    A float input of nothing but zeros, infinities and NaNs gets random values. Integers may be indices or
    locks, and stay.
    """

    def __init__(self, copies: Copies, access: Access, prepare: Callable[[], None]) -> None:
        """`prepare` runs the hooks that come before a launch."""
        self._copies, originals = copies, copies.originals
        self.written = [label for label in originals if parameter_of(label) in access.written]
        read = [label for label in originals if parameter_of(label) in access.read]
        self._private = [label for label in originals if label not in copies.shared]
        self._changes: list[tuple[torch.Tensor, Callable[[torch.Tensor, torch.Generator], object]]] = []

        def meets(label: str, others: list[str]) -> bool:
            return any(_overlap(originals[label], originals[other]) for other in others)

        views = {storage_of(originals[x]): x for x in self.written if x in self._private}
        self.surrounded = {f"the storage around {x}": x for x in views.values() if _is_part(originals[x])}
        around = {}
        for name, label in self.surrounded.items():
            around[name] = typed(bytes_of(originals[label]), originals[label].dtype)
            if not any(storage_of(originals[x]) == storage_of(originals[label]) for x in read):
                around[name] = self._mark_around(label)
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
        self.reads_only_zeros, self._reads_zeros = has_inputs and all(zeros), any(zeros)
        prepare()
        self._before = {label: originals[label] for label in self._private} | around
        self._before |= {x: copies.tensors[x].clone() for x in self._private if self._has_changed(x)}
        self._read = {label for label in self.written if meets(label, read)}
        self.markable: Outputs = {}
        for label in self.written:
            if label in self._private and (mask := self._markable(label)) is not None and mask.any():
                self.markable[label] = mask

    def reset(self, marking: Iterable[str] = ()) -> None:
        self._copies.restore(thoroughly=True)
        generator = torch.Generator(next((x.device for x, _ in self._changes), "cpu"))
        for tensor, change in self._changes:
            change(tensor, generator)
        for label in marking:
            x = _bits(_unbroadcast(self._copies.tensors[label]))
            x.copy_(self._marks(label).where(self.markable[label], x))

    def unchanged(self, label: str, outputs: Outputs) -> torch.Tensor:
        """The markable elements that a run has left with the value that they had."""
        before, after = (_unbroadcast(x, self._copies.originals[label]) for x in self._pair(label, outputs))
        return self.markable[label] & ~differing(comparable(after), comparable(before), 0, 0)

    def still_marked(self, label: str, marked: Outputs) -> torch.Tensor:
        return self._bits_after(label, marked) == self._marks(label)

    def builds_on_marks(self, label: str, outputs: Outputs, marked: Outputs) -> bool:
        """Whether what a run has put in place of zeros depends on them, as when it adds."""
        if label not in self._read:
            return False
        moved = self._bits_after(label, outputs) != self._bits_after(label, marked)
        return bool((moved & self.markable[label] & ~self.unchanged(label, outputs)).any())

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
            if not same_bits(
                now := self._around(label, self._copies.whole(label).clone()), self._before[name]
            ):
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
        if changed or self.reads_only_zeros:
            return not self.reads_only_zeros
        return not self._reads_zeros and all(map(self._is_scaled_throughout, self.written))

    def _markable(self, label: str) -> torch.Tensor | None:
        """The elements that may hold the answer still. Of an output that is read, only a float's zeros."""
        x = _unbroadcast(self._before[label], self._copies.originals[label])
        if x.is_floating_point():
            return (
                comparable(x) == 0
                if label in self._read
                else (comparable(x) == 0) | ~comparable(x).isfinite()
            )
        return None if label in self._read or x.is_complex() else torch.ones_like(x, dtype=torch.bool)

    def _marks(self, label: str) -> torch.Tensor:
        x = _unbroadcast(self._before[label], self._copies.originals[label])
        return _mark_of(x) if x.is_floating_point() else _bits(x) ^ 1

    def _pair(self, label: str, outputs: Outputs) -> tuple[torch.Tensor, torch.Tensor]:
        return self._before[label], outputs.get(label, self._before[label])

    def _bits_after(self, label: str, outputs: Outputs) -> torch.Tensor:
        return _bits(_unbroadcast(self._pair(label, outputs)[1], self._copies.originals[label]))

    def _is_scaled_throughout(self, label: str) -> bool:
        x = self._copies.originals[label]
        return label in self._private and x.is_floating_point() and bool(_is_telling(x).all())

    def _mark_around(self, label: str) -> torch.Tensor:
        """From now on the zeros around its views are marked, or a zero written there would not show."""
        x = self._copies.originals[label]
        whole = typed(self._copies.whole(label), x.dtype)
        raw = self._copies.whole(label).clone()
        bits = _bits(typed(raw, x.dtype))
        bits.masked_fill_(bits == 0, _mark_of(x) if x.is_floating_point() else 1)
        marked = self._around(label, raw)
        self._changes.append((whole, lambda target, _: target.copy_(marked)))
        return marked

    def _around(self, label: str, now: torch.Tensor) -> torch.Tensor:
        """Its storage as it is `now`, less the changes within views: a kernel may reach beyond them."""
        x = self._copies.originals[label]
        for view in map(_unbroadcast, self._copies.originals.values()):
            if storage_of(view) == storage_of(x):
                layout = view.shape, view.stride(), view.storage_offset()
                _bits(typed(now, view.dtype).as_strided(*layout)).copy_(_bits(view))
        return typed(now, x.dtype)

    def _has_changed(self, label: str) -> bool:
        return not same_bits(self._copies.tensors[label], self._before[label])


def written_by(run: Callable[[], object], copies: Copies, *, altered: bool) -> set[str]:
    """The labels that a run changes. If the floats are `altered`, each in its own way, no output holds the
    answer already."""
    copies.restore(thoroughly=True)
    private = {label: x for label, x in copies.tensors.items() if label not in copies.shared}
    for number, x in enumerate(map(_unbroadcast, private.values()) if altered else ()):
        if x.is_floating_point() and _is_telling(x).any():
            x.copy_(comparable(x) * (0.9 - number % 20 / 32))
        elif x.is_floating_point():
            _fill(x, torch.Generator(x.device).manual_seed(number))
    before = {label: x.clone() for label, x in private.items()}
    run()
    return {label for label, x in private.items() if not same_bits(x, before[label])}


def same_bits(one: torch.Tensor, other: torch.Tensor) -> bool:
    return torch.equal(_bits(one), _bits(other))


def _bits(x: torch.Tensor) -> torch.Tensor:
    return x.view(BITS[x.itemsize]) if x.itemsize in BITS else x


def _mark_of(x: torch.Tensor) -> torch.Tensor:
    return _bits(torch.full((), MARK, device=x.device).to(x.dtype))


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


def _unbroadcast(x: torch.Tensor, like: torch.Tensor | None = None) -> torch.Tensor:
    """torch refuses to write to a broadcast. A clone of one has lost the strides of what it is `like`."""
    return x[tuple(slice(None if step else 1) for step in (x if like is None else like).stride())]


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
