"""What the CUDA C++ scans share: the macros of states.cu, and the slots through which tiles look back."""

from typing import Any

import torch

from warptune.kernels.axis.operators import result_dtype
from warptune.kernels.axis.staging import carried_dtype, operator_macros
from warptune.kernels.core.dtypes import COMPLEX, ITEMSIZE

TICKET_WORDS = 16


def states_take(problem: Any) -> bool:
    """Halves are not made from float64, which would round them twice."""
    rounds_twice = problem.work_dtype == "float64" and itemsizes(problem)[0] == 2
    return not (problem.dtype in COMPLEX or problem.deterministic or rounds_twice)


def itemsizes(problem: Any) -> list[int]:
    """Of the output, and then of the inputs."""
    gates = [ITEMSIZE[problem.gate_dtype or problem.dtype]] if problem.op == "recurrence" else []
    out = ITEMSIZE[problem.out_dtype or result_dtype(problem.op, problem.dtype)]
    return [out, *gates, *[problem.itemsize] * (problem.operands - len(gates))]


def state_macros(problem: Any) -> dict[str, str]:
    return operator_macros(problem.op, problem.dtype) | {"Real": carried_dtype(problem)}


def new_status(problem: Any, slots: int, device: torch.device) -> torch.Tensor:
    """Fresh for every call, so that streams and graph replays never share flags."""
    return torch.zeros(TICKET_WORDS + slots * _slot_words(problem), dtype=torch.int64, device=device)


def slots_are_few(problem: Any, slots: int) -> bool:
    """Those of a large input stay under 2% of it."""
    return problem.numel < 2**24 or slots * 8 * _slot_words(problem) <= 0.019 * problem.numel * sum(
        itemsizes(problem)[1:]
    )


def _slot_words(problem: Any) -> int:
    return (2 + (problem.op == "recurrence")) * ITEMSIZE[carried_dtype(problem)] // 4
