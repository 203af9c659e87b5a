"""The generated problems behind the shipped models, and the configs that each of them tries first."""

from collections import Counter, defaultdict
from collections.abc import Collection, Hashable, Iterable, Iterator
from contextlib import suppress
from itertools import count, islice
from random import Random

from warptune.bench.cases import BenchCase
from warptune.bench.generated import FAMILIES, SIZES
from warptune.bench.training import BACKWARD
from warptune.kernels.core.errors import InputError
from warptune.kernels.core.fields import Values
from warptune.kernels.core.space import Config, Space
from warptune.service import tuning
from warptune.service.lookup.answers import config_of
from warptune.service.lookup.distances import ProblemType
from warptune.service.records import Result
from warptune.tuner.backends.devices import Attached

# Of each problem's trials, up to this many are of configs that did well on others.
TRIALS, KNOWN = 36, 16
NEAR_BEST = 1.03
# A turn has half of a seed's problems of each kernel, but more of those whose best configs vary most.
PER_TURN = {"scan": 7, "stencil": 6, "window_sum": 5}
# A quarter of the problems are smaller than the generator's own, down to this power of two in bytes.
SMALLEST = 19
# A model answers only for options that it has met, so some problems have ones that the generator lacks.
OPTIONS = {
    "scan": ("reverse=1", "exclusive=1"),
    **dict.fromkeys(("linear_recurrence", BACKWARD), ("reverse=1", "initial=1")),
}


def orders(local: Attached, kernels: Collection[str] = ()) -> Iterator[tuning.Order]:
    """Without end, and the same in every run. No seed of `warptune bench --seed` gives these."""
    families = [
        *FAMILIES,
        *[(BACKWARD, 2, make) for name, _, make in FAMILIES if name == "linear_recurrence"],
    ]
    families = [family for family in families if not kernels or family[0] in kernels]
    low, high = SIZES[local.device.backend]
    for turn in count() if families else ():
        for kernel, share, make in families:
            for number in range(PER_TURN.get(kernel, max(share // 2, 1))):
                draw = Random(f"survey {turn} {kernel} {number}")
                size = 2 ** draw.uniform(*draw.choice([*[(low, high)] * 3, (SMALLEST, low)]))
                # A layout may not exist at so small a size.
                with suppress(InputError, ZeroDivisionError):
                    words = [make(draw, round(size))[1].replace("argmax", draw.choice(("argmax", "argmin")))]
                    words += [option for option in OPTIONS.get(kernel, ()) if draw.random() < 0.12]
                    case = BenchCase("", kernel, " ".join(words))
                    yield tuning.Order.of(kernel, case.fields, local, TRIALS)


def key_of(kernel: str, values: Values) -> Hashable:
    return kernel, tuple(values.items())


class Survey:
    """The configs that were near the best on each problem so far."""

    def __init__(self, trials: Iterable[Result]) -> None:
        self._near: dict[Hashable, tuple[Result, list[Config]]] = {}
        self.add(trials)

    def add(self, trials: Iterable[Result]) -> None:
        by_problem: dict[Hashable, list[Result]] = defaultdict(list)
        for trial in sorted((x for x in trials if x.time_us), key=lambda x: x.time_us or 0):
            by_problem[key_of(trial.kernel, trial.problem)].append(trial)
        for key, own in by_problem.items():
            limit = NEAR_BEST * (own[0].time_us or 0)
            self._near[key] = own[0], [config_of(x) for x in own if (x.time_us or 0) <= limit]

    def promising(self, space: Space) -> list[Config]:
        """Near the best most often, above all on near problems with the same options, whose builds serve."""
        kernel = space.kernel
        problem_type = ProblemType(kernel.name, kernel.fields, kernel)
        place, votes = problem_type.place_of(space.problem), Counter[Config]()
        for best, near in self._near.values():
            other = problem_type.stored_place(best.problem) if best.kernel == kernel.name else None
            if other is not None and len(other.sizes) == len(place.sizes):
                weight = (4 if other.options == place.options else 1) / (1 + place.distance(other))
                votes.update({config: weight / rank for rank, config in enumerate(near, 1)})
        return list(islice(filter(space.allows, (config for config, _ in votes.most_common())), KNOWN))
