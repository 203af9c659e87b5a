"""Finds the configs that skip elements which hold the answer already, as a zeroed output's often do.

Such a config agrees with the others, and is wrong on the next buffer. Skipping is no fault in a kernel that
relies on a zeroed output, which shows in what its other configs do.
"""

from collections import Counter
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass

import torch

from warptune.dropin.start import Outputs, Start
from warptune.kernels.core.space import Config


@dataclass(frozen=True, eq=False)
class _Mask:
    """The elements of an output that a run leaves alone. Equal masks are one object."""

    left: torch.Tensor


Skipped = dict[str, _Mask]


class Skips:
    """`exempt` are outputs that are added to, or whose layout follows the config."""

    def __init__(self, start: Start, labels: Collection[str]) -> None:
        self._start, self._labels = start, [label for label in start.markable if label in labels]
        self._masks: dict[str, list[_Mask]] = {label: [] for label in self._labels}
        self.by_config: dict[Config, Skipped] = {}
        self.exempt: set[str] = set()

    def unchanged(self, outputs: Outputs) -> Outputs:
        """The elements of which these outputs do not show whether they were written."""
        labels = (label for label in self._labels if label not in self.exempt)
        return {x: mask for x in labels if (mask := self._start.unchanged(x, outputs)).any()}

    def find(self, outputs: Outputs, run: Callable[[], Outputs]) -> Skipped:
        """Only where a run's `outputs` leave that open does it `run` again, on marked elements."""
        if not (unchanged := self.unchanged(outputs)):
            return {}
        self._start.reset(marking=unchanged)
        marked, found = run(), {}
        for label, mask in unchanged.items():
            if self._start.builds_on_marks(label, outputs, marked):
                self.exempt.add(label)
            elif (left := mask & self._start.still_marked(label, marked)).any():
                known = self._masks[label]
                if not any(torch.equal(left, other.left) for other in known):
                    known.append(_Mask(left))
                found[label] = next(other for other in known if torch.equal(left, other.left))
        return found

    def counts(self, skipped: Skipped) -> bool:
        return bool(skipped.keys() - self.exempt)

    def varies_in(self, voters: Sequence[Config]) -> list[str]:
        labels = (label for label in self._labels if label not in self.exempt)
        return [x for x in labels if len({self.by_config[config].get(x) for config in voters}) > 1]

    def fault(self, skipped: Skipped, voters: Sequence[Config], *, strictly: bool) -> str | None:
        """It is one to leave alone what a config writes that fills the output, or what two thirds write.

        Unless `strictly`, one that fills it does not count against a majority whose skipping follows the
        config, as that of blocks above a diagonal does.
        """
        for label, own in skipped.items():
            if label in self.exempt or not voters:
                continue
            votes = Counter(self.by_config[config].get(label) for config in voters)
            usual, most = votes.most_common(1)[0]
            follows_config = len(votes) > 2 and 2 * votes[None] < len(voters)
            if votes[None] and (strictly or not follows_config):
                usual = None
            elif most < 2 or 3 * most < 2 * len(voters):
                continue
            if own is not usual and (count := int((own.left & ~usual.left if usual else own.left).sum())):
                return f"it leaves {count:,} elements of {label} as they were, which other configs write"
        return None
