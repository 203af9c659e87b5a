"""A 15 x 15 convolution of a 4096 x 4096 image, as each tuner is told of it.

The knobs and their limits are those of the convolution in the Auto-Tuning Association's benchmark_hub.
"""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

import warptune

FILE = Path(__file__).with_name("filter.cu")
SIZE, WIDTH = 4096, 15
KNOBS = {
    "block_size_x": list(range(16, 257, 16)),
    "block_size_y": [1, 2, 4, 8, 16],
    "tile_size_x": [1, 2, 3, 4],
    "tile_size_y": [1, 2, 3, 4],
    "read_only": [0, 1],
    "use_padding": [0, 1],
    "use_shmem": [0, 1],
}
RESTRICTIONS = [
    "block_size_x * block_size_y <= 1024",
    "use_padding == 0 or (use_shmem == 1 and block_size_x % 32 != 0)",
    "use_shmem == 0 or (block_size_x * tile_size_x + 14) * (block_size_y * tile_size_y + 14) < 12288",
]

_filter = warptune.CudaKernel("filter", FILE)


@dataclass(frozen=True)
class Image:
    """A search's seed follows its problem, so each `run` has its own."""

    size: int = SIZE
    run: int = 1


def inputs(p: Image, device: Any) -> tuple[torch.Tensor, ...]:
    side = p.size + WIDTH - 1
    return torch.randn(side, side, device=device), torch.randn(WIDTH, WIDTH, device=device)


def reference(p: Image, image: torch.Tensor, weights: torch.Tensor) -> Any:
    wide, span = image.double(), range(WIDTH)
    return sum(weights[i, j] * wide[i : i + p.size, j : j + p.size] for i in span for j in span)


def allowed(p: Image, k: Any) -> bool:
    """The same as `RESTRICTIONS`."""
    staged = (k["block_size_x"] * k["tile_size_x"] + 14) * (k["block_size_y"] * k["tile_size_y"] + 14)
    return bool(
        k["block_size_x"] * k["block_size_y"] <= 1024
        and (not k["use_padding"] or (k["use_shmem"] and k["block_size_x"] % 32))
        and (not k["use_shmem"] or staged < 12288)
    )


def launch(p: Image, image: Any, weights: Any, out: Any, **knobs: int) -> None:
    block = knobs["block_size_x"], knobs["block_size_y"]
    grid = -(-p.size // (block[0] * knobs["tile_size_x"])), -(-p.size // (block[1] * knobs["tile_size_y"]))
    _filter[grid, block](out, image, p.size, constants={"weights": weights}, **knobs)


KERNEL = warptune.Kernel(
    name="timed_filter",
    problem=Image,
    describe=lambda image, weights: Image(len(image) - WIDTH + 1),
    inputs=inputs,
    output=lambda p, device: torch.empty(p.size, p.size, device=device),
    reference=reference,
    bytes=lambda p: 8 * p.size**2,
)
warptune.register(KERNEL, warptune.Variant(name="tiled", launch=launch, knobs=KNOBS, constraints=[allowed]))
