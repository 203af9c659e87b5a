"""The untuned choice: the occupancy model's pick among the configs nearest a variant's starting point."""

from collections.abc import Callable
from itertools import islice

from warptune.kernels.core.space import Config, Space
from warptune.tuner.records import Launch, Trial
from warptune.tuner.search.listed import ListedSpace

Build = Callable[[Config], Trial]

SHORTLIST, FURTHER = 6, 24
# A spill this small comes and goes with the compiler's version, and costs less than leaving the start.
SMALL_SPILL_BYTES = 32


def shortlist(space: Space | ListedSpace, variant: str) -> list[Config]:
    return list(islice(space.ranked(variant), SHORTLIST))


def has_start(space: Space | ListedSpace, variant: str) -> bool:
    return isinstance(space, Space) and space.variants[variant].start is not None


def pick(space: Space | ListedSpace, variant: str, build: Build) -> Trial:
    """The best build: one that launches, then without spills, then with the most resident warps.

    A declared starting point is believed if it spills little, and a config near it if it spills nothing and
    shares its SM.
    """
    trusted = has_start(space, variant)
    builds: list[Trial] = []
    for config in shortlist(space, variant):
        is_good = _is_roomy if builds else _spills_little
        builds.append(built := build(config))
        if built.status == "ok" and all(map(is_good, built.launches)) and (trusted or not built.launches):
            return built
    if all(built.status == "out_of_resources" for built in builds):
        # The start suits a larger card, so look further afield.
        others = list(space.ranked(variant))[SHORTLIST:]
        spread = map(build, others[:: len(others) // FURTHER + 1])
        builds.append(next((built for built in spread if built.status == "ok"), builds[0]))
    return max(builds, key=_merit)


def default(space: Space | ListedSpace, build: Build) -> Trial:
    """The pick of the first variant, in the kernel's order of preference, that builds."""
    for variant in space.order():
        if (built := pick(space, variant, build)).status == "ok":
            break
    return built


def _spills_little(launch: Launch) -> bool:
    return launch.spill_bytes <= SMALL_SPILL_BYTES


def _is_roomy(launch: Launch) -> bool:
    return not launch.spill_bytes and launch.blocks_per_sm > 1


def _merit(built: Trial) -> tuple[bool, bool, float]:
    spills = any(launch.spill_bytes for launch in built.launches)
    return built.status == "ok", not spills, min((launch.occupancy for launch in built.launches), default=0.0)
