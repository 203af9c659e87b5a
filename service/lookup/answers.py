"""Picks from a ranking, wherever that came from. This is the part of lookup that needs the kernel's code."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import islice
from typing import Any, NamedTuple

from warptune.kernels.core.declarations import Kernel
from warptune.kernels.core.errors import InputError, NoConfigError, NotFoundError
from warptune.kernels.core.fields import Values, format_values
from warptune.kernels.core.space import Config, Space
from warptune.service.records import Answer, Candidate, ChosenBy, Ranked, Ranking, Result, Tried
from warptune.tuner.records import Device, Trial
from warptune.tuner.search import defaults
from warptune.tuner.search.listed import ListedSpace

# Once the winners and each variant's pick have failed, how many more configs one call may try.
LAST_RESORTS = 64
# How many candidates an answer lists where the kernel's constraints have been applied.
LISTED = 4


class Pick(NamedTuple):
    """A config that builds. It is an untuned one where nothing is `ranked`."""

    built: Trial
    ranked: Ranked | None


def config_of(item: Result | Tried | Answer) -> Config:
    return Config.of(item.variant, item.config)


def choices(
    ranking: Ranking, space: Space | ListedSpace | None, build: Callable[[Config], Trial]
) -> Iterator[Pick]:
    """The configs to launch, best first: legal, never failed on this problem, and built.

    It ends by raising.
    """
    failed = {
        config_of(x): Trial(config_of(x), x.status, x.reason) for x in ranking.tried if x.status != "ok"
    }
    faults, offered = [], set()

    def attempt(config: Config) -> Trial:
        if (built := failed.get(config) or build(config)).status != "ok":
            faults.append(built)
        return built

    for ranked in ranking.winners:
        config = config_of(ranked.result)
        if (space is None or space.allows(config)) and (built := attempt(config)).status == "ok":
            yield Pick(built, ranked)
    if space is not None:
        for variant in space.order():
            if (built := defaults.pick(space, variant, attempt)).status == "ok":
                offered.add(built.config)
                yield Pick(built, None)
        others = (
            c for name in space.order() for c in space.ranked(name) if c not in failed and c not in offered
        )
        before = len(faults)
        for config in islice(others, LAST_RESORTS):
            if (built := attempt(config)).status == "ok":
                yield Pick(built, None)
            elif len(faults) - before >= defaults.SHORTLIST:
                break
    asked = f"{ranking.kernel} {format_values(ranking.problem)}"
    if space is None and not (faults := faults or list(failed.values())):
        raise NotFoundError(
            f"Nothing like {asked} has been tuned, and its code is not here to suggest a default."
        )
    cause = f"; {faults[0].config}: {faults[0].reason or faults[0].status}" if faults else ""
    raise NoConfigError(f"No config of {asked} works on {ranking.device.id}{cause}.")


def has_passed(ranking: Ranking, choice: Pick) -> bool:
    """Whether warptune has checked the config on this very problem, under today's fingerprint."""
    if choice.ranked and choice.ranked.match == "exact" and choice.ranked.result.verified:
        return True
    return any(item.status == "ok" and config_of(item) == choice.built.config for item in ranking.tried)


def answer(ranking: Ranking, space: Space | None) -> Answer:
    """The first choice, and how well it matches. An exact winner is known to build."""
    own = {config_of(x.result): x for x in reversed(ranking.winners) if x.match in ("exact", "stale")}

    def build(config: Config) -> Trial:
        known = own.get(config)
        if known and (space is None or known.match == "exact"):
            return Trial(config, launches=known.result.launches, id=known.result.id)
        if space is None:
            return Trial(config)
        from warptune.tuner.backends import compiling  # with Triton, which a kernel's code has loaded by now

        return compiling.build(space.kernel, space.problem, config, ranking.device)

    built, ranked = choice = next(choices(ranking, space, build))
    exact = ranked.result if ranked and ranked.match == "exact" else None
    exact = ranked.pin.as_measured if exact and ranked and ranked.pin else exact
    fingerprint = ranking.fingerprints.get(built.config.variant)
    return Answer(
        kernel=ranking.kernel,
        problem=ranking.problem,
        device=ranking.device.id,
        variant=built.config.variant,
        config=ranked.result.config if ranked else built.config.knobs,
        match=ranked.match if ranked else "heuristic",
        differs=ranked.differs if ranked else [],
        launches=built.launches,
        time_us=exact.time_us if exact else None,
        share_of_roof=exact.share_of_roof if exact else None,
        fingerprint=ranked.fingerprint if ranked and fingerprint else fingerprint,
        measured=ranked.result if ranked else None,
        checked=space is not None or exact is not None,
        verified=has_passed(ranking, choice),
        pin=ranked.pin if ranked and ranked.match in ("exact", "stale") else None,
        candidates=list(islice(_candidates(ranking, space), LISTED if space else None)),
        chosen_by=_chosen_by(ranked),
        expected_loss=_expected_loss(ranked) if ranked else ranking.default_loss,
    )


def _candidates(ranking: Ranking, space: Space | None) -> Iterator[Candidate]:
    failed = {config_of(item) for item in ranking.tried if item.status != "ok"}
    for x in ranking.winners:
        if (config := config_of(x.result)) not in failed and (space is None or space.allows(config)):
            yield Candidate(x.result.variant, x.result.config, x.match, x.result.problem, x.pin is not None)


def _chosen_by(ranked: Ranked | None) -> ChosenBy:
    if ranked is None:
        return "default"
    if ranked.match in ("exact", "stale"):
        return "pin" if ranked.pin else "tuning"
    return "range" if ranked.in_range else "model" if ranked.predicted else "neighbour"


def _expected_loss(ranked: Ranked) -> float | None:
    if ranked.match != "exact":
        return ranked.expected_loss
    if ranked.result.time_us is None:
        return None
    if ranked.pin:
        return round(ranked.pin.cost, 3)
    # A range's winner has only beaten the range's other few.
    return ranked.result.serves.loss if ranked.result.serves else 0.0


def space_of(kernel: Kernel, values: Values, device: Device, variant: str | None = None) -> Space:
    return space_for(kernel, kernel.problem(**values), device, variant)


def space_for(kernel: Kernel, problem: Any, device: Device, variant: str | None = None) -> Space:
    if kernel.bytes(problem) > (device.memory_bytes or 0):
        check_fits(kernel, problem, device)
    return Space(kernel, problem, device.backend, variant, device.arch)


def check_fits(kernel: Kernel, problem: Any, device: Device) -> None:
    """Counts the storage of the inputs and outputs, which for a view is not the bytes it moves."""
    if device.memory_bytes is None:
        return
    needed = kernel.bytes(problem)
    with suppress(Exception):  # an input builder that needs real data leaves the estimate at `bytes`
        arguments = (*kernel.inputs(problem, "meta"), *kernel.outputs(problem, "meta"))
        needed = sum(x.untyped_storage().nbytes() for x in arguments if hasattr(x, "untyped_storage"))
    if needed > device.memory_bytes:
        raise InputError(
            f"{kernel.name} {format_values(kernel.values(problem))} needs {needed / 2**30:,.1f} GiB, "
            f"and {device.id} has {device.memory_bytes / 2**30:,.1f} GiB."
        )
