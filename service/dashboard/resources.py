"""What stops an SM holding more blocks. A launch records one resource, though several often tie."""

import functools
from collections.abc import Mapping, Sequence
from contextlib import suppress
from operator import itemgetter
from typing import Any

from warptune.kernels.core.errors import WarptuneError
from warptune.service.dashboard import wording
from warptune.tuner.backends.occupancy import occupancy

_FACTS = itemgetter("threads", "registers", "shared_bytes", "blocks_per_sm", "limited_by")


def limits(launch: Mapping[str, Any], arch: str | None) -> str:
    return _limits(arch or "", *_FACTS(launch))


@functools.lru_cache(4096)
def _limits(arch: str, threads: int, registers: int, shared_bytes: int, blocks: int, recorded: str) -> str:
    names: Sequence[str] = [recorded]
    with suppress(WarptuneError):  # an architecture that is not known here
        fit = occupancy(arch, threads, registers, shared_bytes)
        if fit.blocks_per_sm == blocks and fit.occupancy < 1:
            names = [name for name, allowed in fit.limits.items() if allowed == blocks]
    return wording.spaced(wording.listed(names))
