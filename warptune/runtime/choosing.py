"""The configs to launch for a real call, best first, and what a call does when its problem is not tuned."""

from collections.abc import Hashable, Iterator
from typing import Any

import torch
import triton

from warptune import api, source
from warptune.kernels.core import registry
from warptune.kernels.core.declarations import Kernel
from warptune.kernels.core.errors import NotFoundError, WarptuneError
from warptune.kernels.core.fields import format_values
from warptune.kernels.core.space import Config, Space
from warptune.runtime.buckets import Bucket
from warptune.runtime.verifying import Verifier, set_aside
from warptune.service.descriptions import describe
from warptune.service.lookup.answers import choices, config_of
from warptune.service.lookup.distances import ProblemType
from warptune.service.records import Ranked, Ranking
from warptune.service.results import ProblemResults
from warptune.settings import settings
from warptune.source.fallback import go_on_without
from warptune.tuner.backends import compiling, devices
from warptune.tuner.records import Trial

_buckets: dict[Hashable, Bucket] = {}
api.on_tuned.append(_buckets.clear)
# The buckets that this process has tuned or queued.
_requested: set[Hashable] = set()


class Choosing:
    """`lasting` turns false if a graph capture puts off a tune or a check, which a later call must make."""

    def __init__(self, kernel: Kernel, problem: Any, device: torch.device) -> None:
        self._kernel, self._problem, self._settings = kernel, problem, settings()
        self._local = devices.gpu(device.index) if device.type == "cuda" else devices.cpu()
        self._capturing = device.type == "cuda" and torch.cuda.is_current_stream_capturing()
        self._type = ProblemType(kernel.name, kernel.fields, kernel)
        self._place = self._type.place_of(problem)
        self.lasting = True

    def configs(self) -> Iterator[Config]:
        """Each is legal, compiles and is right on this problem. It ends by raising."""
        kernel, local = self._kernel, self._local
        if triton.knobs.runtime.interpret and registry.variants(kernel, "cuda"):
            # Triton's interpreter runs the GPU variants anywhere, and has no results of its own.
            # It cannot run one in CUDA C++, and then the device's own variants follow.
            space = Space(kernel, self._problem, "cuda")
            yield next(space.ranked(space.order()[0]))
        space = Space(kernel, self._problem, local.device.backend, arch=local.device.arch)
        key = self._key()
        if (bucket := _buckets.get((key, self._settings.on_miss))) and bucket.serves(self._place):
            if config := bucket.known_choice(self._place, space):
                yield config
        else:
            bucket = None
        self._source = source.for_calls()
        known = ProblemResults(self._source, describe(kernel), self._place.values, local)
        ranking = bucket.ranking(self._place) if bucket else self._ranking(known, key)
        bucket = _buckets.get((key, self._settings.on_miss)) if ranking.neighbours is not None else None
        # What a problem with results of its own launches says nothing of the others.
        outcomes = bucket.built if bucket and bucket.serves(self._place) else {}
        verifier = Verifier(known, space, ranking, may_run=not self._capturing)
        borrowed = {config_of(item.result) for item in ranking.winners}
        won_here = {config_of(item.result) for item in ranking.winners if "device" not in item.differs}

        def build(config: Config) -> Trial:
            built = compiling.build(kernel, self._problem, config, local.device)
            if built.status != "ok" and config in borrowed:
                outcomes[config] = False
                if built.status != "out_of_resources" or config in won_here:
                    set_aside(kernel, config, built.reason)
            return built

        for choice in choices(ranking, space, lambda config: verifier.failed.get(config) or build(config)):
            admitted = verifier.admits(choice)
            self.lasting &= not verifier.put_off
            if admitted:
                outcomes[choice.built.config] = True
                yield choice.built.config
                outcomes[choice.built.config] = False

    def _key(self) -> Hashable:
        chosen, variants = self._settings, tuple(registry.variants(self._kernel).values())
        return (
            self._kernel,
            variants,
            self._local.device.id,
            chosen.db,
            chosen.url,
            chosen.configs,
            self._place.bucket,
        )

    def _ranking(self, known: ProblemResults, key: Hashable) -> Ranking:
        file, policy = source.exported(), self._settings.on_miss
        ranking = file.rank(known.question) if file else known.rank()
        if self._source.is_whole and not any(map(_is_own, ranking.winners[:1])):
            ranking = self._on_miss(known, ranking, key)
        if policy != "error" and self.lasting and self._source.is_whole and ranking.neighbours is not None:
            _buckets[key, policy] = Bucket(ranking, self._type, self._place)
        return ranking

    def _on_miss(self, known: ProblemResults, ranking: Ranking, key: Hashable) -> Ranking:
        policy, name, local = self._settings.on_miss, self._kernel.name, self._local
        if policy == "error":
            raise NotFoundError(
                f"WARPTUNE_ON_MISS=error, and this is not tuned on {local.device.id}: "
                f"warptune tune {name} {format_values(known.values)}"
            )
        if policy == "borrow" or self._covers(ranking):
            return ranking
        if policy == "tune" and self._settings.configs:  # what was tuned since is not in the file
            ranking = known.rank()
        if (key, policy) in _requested or self._covers(ranking):
            return ranking
        if policy == "tune" and self._capturing:
            self.lasting = False
            return ranking
        _requested.add((key, policy))
        try:
            if policy == "queue":
                source.current(retries=0).submit(name, known.values, device=local.device.id)
                return ranking
            api.tune(self._kernel, known.values, device=local.address)
        except WarptuneError as error:
            go_on_without((key, policy), error)
        return known.rank()

    def _covers(self, ranking: Ranking) -> bool:
        """Whether a problem of this bucket has been tuned here, under today's fingerprint."""
        return any(
            set(item.differs) <= self._place.values.keys()
            and (place := self._type.stored_place(item.result.problem)) is not None
            and place.bucket == self._place.bucket
            for item in ranking.winners
            if not item.predicted
        )


def _is_own(item: Ranked) -> bool:
    return item.match == "exact" or item.in_range or (item.match == "stale" and item.pin is not None)
