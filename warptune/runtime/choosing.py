"""The configs to try for a real call, best first. Look-ups are shared by problems of about one size."""

import time
import warnings
from collections.abc import Hashable, Iterator
from functools import partial
from typing import Any

import torch
import triton

from warptune import api, control
from warptune.client import ServerError
from warptune.kernels.core import registry
from warptune.kernels.core.declarations import Kernel
from warptune.kernels.core.errors import NotFoundError, WarptuneError
from warptune.kernels.core.fields import format_values
from warptune.kernels.core.space import Config, Space
from warptune.service.lookup.catalog import Catalog
from warptune.service.lookup.distances import Place, ProblemType
from warptune.service.lookup.ranking import Lookup
from warptune.service.records import Candidate
from warptune.service.shipped import shipments
from warptune.service.tuning import question_for
from warptune.settings import settings
from warptune.tuner.backends import compiling, devices
from warptune.tuner.search import defaults

RETRY_AFTER_S = 60.0

_buckets: dict[Hashable, tuple[list[Candidate], dict[Config, str]]] = {}
_down_until: dict[tuple[str, str | None], float] = {}
api.on_tuned.append(_buckets.clear)


def configs(kernel: Kernel, problem: Any, device: torch.device) -> Iterator[Config]:
    """Each is legal and compiles. The stored winners come first, and the untuned defaults last."""
    local = devices.gpu(device.index) if device.type == "cuda" else devices.cpu()
    if triton.knobs.runtime.interpret and registry.variants(kernel, "cuda"):
        # Triton's interpreter runs the GPU variants anywhere, and has no results of its own.
        # It cannot run one in CUDA C++, and then the device's own variants follow.
        space = Space(kernel, problem, "cuda")
        yield next(space.ranked(space.order()[0]))
    space = Space(kernel, problem, local.device.backend)
    problem_type = ProblemType(kernel.name, kernel.fields, kernel)
    place = problem_type.place(kernel.values(problem))
    candidates, failed = _known(kernel, place, local)
    build = partial(compiling.build_unless_failed, failed, space, local.device)

    def closeness(candidate: Candidate) -> tuple[bool, float]:
        return candidate.match == "other_device", place.distance(
            problem_type.stored_place(candidate.problem) or place
        )

    for candidate in sorted(candidates, key=closeness):
        config = Config.of(candidate.variant, candidate.config)
        if space.allows(config) and config not in failed:
            if (built := build(config)).status == "ok":
                yield config
            else:
                set_aside(kernel, config, built.reason)
    reason = ""
    for variant in space.order():
        if (built := defaults.pick(space, variant, build)).status == "ok":
            yield built.config
        else:
            reason = f"; {built.config}: {built.reason}"
    raise WarptuneError(f"No config of {kernel.name} {format_values(place.values)} works here{reason}.")


def set_aside(kernel: Kernel, config: Config, reason: str) -> None:
    warnings.warn(
        f"warptune set aside {kernel.name}'s config {config}: {reason}", RuntimeWarning, stacklevel=2
    )


def may_keep(device: torch.device) -> bool:
    """A tune that a graph capture put off must still happen later."""
    return not (_capturing(device.type) and settings().on_miss == "tune")


def _capturing(backend: str) -> bool:
    return backend == "cuda" and torch.cuda.is_current_stream_capturing()


def _known(
    kernel: Kernel, place: Place, local: devices.Attached
) -> tuple[list[Candidate], dict[Config, str]]:
    chosen = settings()
    key = (
        kernel,
        local.device.id,
        chosen.db,
        chosen.url,
        chosen.configs,
        chosen.on_miss,
        place if chosen.on_miss == "error" else place.bucket,
    )
    if key in _buckets:
        return _buckets[key]
    known, reachable = _look_up(kernel, place, local)
    missed = not any(c.match == "exact" or (c.pinned and c.match == "stale") for c in known[0][:1])
    if missed and reachable and chosen.on_miss == "error":
        raise NotFoundError(
            f"WARPTUNE_ON_MISS=error, and this is not tuned on {local.device.id}: "
            f"warptune tune {kernel.name} {format_values(place.values)}"
        )
    if missed and reachable and chosen.on_miss == "tune":
        if _capturing(local.device.backend):
            return known
        try:
            known = api.tune(kernel, place.values, device=local.address).candidates, {}
        except ServerError as error:
            _go_on_without(error)
    if missed and reachable and chosen.on_miss == "queue":
        try:
            control.queue(kernel.name, place.values, local)
        except WarptuneError as error:
            _go_on_without(error)
    if reachable:
        _buckets[key] = known
    return known


def _go_on_without(error: WarptuneError) -> None:
    warnings.warn(f"{error} warptune goes on without it.", RuntimeWarning, stacklevel=2)


def _look_up(
    kernel: Kernel, place: Place, local: devices.Attached
) -> tuple[tuple[list[Candidate], dict[Config, str]], bool]:
    """Candidates and known failures, and whether the store or server answered."""
    chosen, question = settings(), question_for(kernel, place.values, local)
    if (fixed := api.frozen()) is not None:
        return (Lookup(fixed, question).candidates(), {}), True
    source = (chosen.db, chosen.url)
    reachable = time.monotonic() >= _down_until.get(source, 0.0)
    if reachable:
        try:
            if (client := api.server(retries=0)) is not None:
                return (api.ask(client, question, local).candidates, {}), True
            lookup = Lookup(api.catalog(), question)
            return (lookup.candidates(), lookup.failures()), True
        except NotFoundError:
            pass  # the server has never seen this kernel
        except WarptuneError as error:
            if source not in _down_until:
                _go_on_without(error)
            _down_until[source], reachable = time.monotonic() + RETRY_AFTER_S, False
    return (Lookup(Catalog(None, shipments()), question).candidates(), {}), reachable
