"""Tunes a CUDA C++ file as it is: a template, two-dimensional blocks and __constant__ weights.

Try: warptune tune convolution size=4096 --module examples/convolution.py
"""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

import warptune

FILE = Path(__file__).with_name("convolution.cu")
convolve = warptune.CudaKernel("convolve<float, 7>", FILE, options=["--use_fast_math"])


@dataclass(frozen=True)
class Convolution:
    size: int


def describe(image: torch.Tensor, weights: torch.Tensor) -> Convolution:
    if weights.shape != (7, 7) or image.shape != (len(image),) * 2 or not image.is_contiguous():
        raise ValueError("convolution takes a square, contiguous image and 7 x 7 weights.")
    return Convolution(len(image) - 6)


def inputs(p: Convolution, device: Any) -> tuple[torch.Tensor, ...]:
    return torch.randn(p.size + 6, p.size + 6, device=device), torch.randn(7, 7, device=device)


def reference(p: Convolution, image: torch.Tensor, weights: torch.Tensor) -> Any:
    wide = image.double()
    return sum(weights[i, j] * wide[i : i + p.size, j : j + p.size] for i in range(7) for j in range(7))


def staged(p: Convolution, image: Any, weights: Any, out: Any, **knobs: int) -> None:
    block = knobs["block_x"], knobs["block_y"]
    grid = -(-p.size // block[0]), -(-p.size // (block[1] * knobs["tile_y"]))
    convolve[grid, block](out, image, p.size, constants={"weights": weights}, **knobs)


kernel = warptune.Kernel(
    name="convolution",
    problem=Convolution,
    describe=describe,
    inputs=inputs,
    output=lambda p, device: torch.empty(p.size, p.size, device=device),
    reference=reference,
    bytes=lambda p: 8 * p.size**2,
)
knobs = {"block_x": [16, 32, 64], "block_y": [2, 4, 8, 16], "tile_y": [1, 2, 4, 8]}
warptune.register(kernel, warptune.Variant(name="staged", launch=staged, knobs=knobs, replayable=True))
