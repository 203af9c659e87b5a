"""A scan with its own combiner and a fused map-reduce, both on the built-in variants.

Try: warptune tune segmented_sum shape=2^26 --module examples/operators.py
     warptune tune squared_distance shape=2^26 --module examples/operators.py
"""

import torch
import triton
import triton.language as tl

import warptune


@triton.jit
def restart(start1: tl.tensor, sum1: tl.tensor, start2: tl.tensor, sum2: tl.tensor) -> tl.tuple:
    """A run is (whether a segment starts in it, its sum since the last start). The order matters."""
    return tl.maximum(start1, start2), tl.where(start2 > 0, sum2, sum1 + sum2)


def sums_since_start(starts: torch.Tensor, x: torch.Tensor) -> torch.Tensor:
    totals = x.cumsum(0)
    positions = torch.ones_like(x, dtype=torch.int64).cumsum(0) - 1
    last_start = (positions * (starts > 0)).cummax(0).values
    return totals - (totals - x).gather(0, last_start)


def rare_starts(starts: torch.Tensor, x: torch.Tensor) -> None:
    """Segments have to span several tiles, or a config that loses its carry would pass."""
    starts.bernoulli_(max(8 / len(starts), 2e-5) if len(starts) > 8 else 0.5)


warptune.register_scan("segmented_sum", restart, (0, 0), reference=sums_since_start, fill=rare_starts)


@triton.jit
def add(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    return a + b


@triton.jit
def squared_gap(x: tl.tensor, y: tl.tensor) -> tl.tensor:
    return (x - y) * (x - y)


warptune.register_reduction(
    "squared_distance", add, 0, transform=squared_gap, reference=lambda x, y: (x - y).square().sum(0)
)

if __name__ == "__main__":
    device = "cuda" if torch.cuda.is_available() else "cpu"
    x = torch.arange(1.0, 7.0, device=device)
    starts = torch.tensor([1.0, 0, 0, 1, 0, 1], device=device)
    print("Segmented sums:", warptune.launch("segmented_sum", starts, x).tolist())
    print("Squared distance:", warptune.launch("squared_distance", x, starts).item())
