"""How often a scan may round its running value along one line."""

from collections.abc import Callable
from typing import Any

from warptune.kernels.scan.states import itemsizes

# By the bytes of a result. Twice as many steps can put a line of equal terms beyond its tolerance.
MOST_STEPS = {4: 2**15, 2: 2**17}


def keeps_small_terms(steps: Callable[[Any, Any], int], problem: Any, knobs: Any) -> bool:
    """Step k of a `logsumexp` adds about 1 / k to a float32 that is over 8.

    Like steps round the same way, so the error grows as the square of their number.
    """
    if problem.op != "logsumexp" or problem.work_dtype != "float32":
        return True
    return steps(problem, knobs) <= MOST_STEPS[itemsizes(problem)[0]]
