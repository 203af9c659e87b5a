"""Registers `galerkin_matvec`."""

from typing import Any

from warptune.kernels.built_in import kernel_of
from warptune.kernels.cpu.variant import threaded
from warptune.kernels.declare import Variant
from warptune.kernels.integers import next_power_of_2
from warptune.kernels.product_tensor.cpu import gram_threaded
from warptune.kernels.product_tensor.multiply import direct, gram
from warptune.kernels.product_tensor.problem import GalerkinProblem, describe
from warptune.kernels.registry import register


def block_fits_basis(problem: Any, knobs: Any) -> bool:
    return knobs["block"] <= max(next_power_of_2(problem.size), 16)


def threads_have_work(problem: Any, knobs: Any) -> bool:
    return 1 <= knobs["block"] * knobs["entries"] // (32 * knobs["num_warps"]) <= 16


def gram_fits_registers(problem: Any, knobs: Any) -> bool:
    """A tile of G and a slab of terms, each of at most 64 values a thread."""
    largest = max(knobs["block"] ** 2, 8 * next_power_of_2(problem.size))
    return 2 <= largest // (32 * knobs["num_warps"]) <= 64 and problem.size <= 512


def _prefer(problem: Any) -> str:
    return "gram" if problem.size > 4 else "direct"


def _start_gram(problem: Any) -> dict[str, int]:
    block = min(max(next_power_of_2(problem.size), 16), 32)
    return {"block": block, "entries": 32, "num_warps": block // 8, "num_stages": 1}


register(
    kernel_of(
        "galerkin_matvec", "stochastic Galerkin CRS matrix times vector", GalerkinProblem, describe, _prefer
    ),
    Variant(
        name="direct",
        summary="applies the tensor to every matrix entry",
        launch=direct,
        replayable=True,
        knobs={"block": (4, 8, 16, 32, 64), "entries": (4, 8, 16, 32), "num_warps": (1, 2, 4, 8)},
        constraints=(block_fits_basis, threads_have_work),
        start=lambda problem: {
            "block": min(next_power_of_2(problem.size), 16),
            "entries": 32,
            "num_warps": 2,
        },
    ),
    Variant(
        name="gram",
        summary="sums a row's entries by a small matrix product, then applies the tensor once",
        launch=gram,
        replayable=True,
        knobs={
            "block": (16, 32, 64, 128),
            "entries": (16, 32),
            "num_warps": (1, 2, 4, 8),
            "num_stages": (1, 2),
        },
        constraints=(block_fits_basis, gram_fits_registers),
        start=_start_gram,
    ),
    threaded(gram_threaded, "applies the tensor once for every 32 entries of a row", lanes=(8, 16, 32)),
)
