"""Trains a small gated recurrent model under torch.compile, on each of three recurrences.

The task is to repeat, at every position, the last token that was not blank. Each layer is a minimal GRU:
h[t] = (1 - z[t]) h[t-1] + z[t] v[t], where z and v depend on the input alone.

Usage: python -m examples.gated_model [warptune] [accelerated-scan] [torch]
"""

import sys
import time
from collections.abc import Callable
from importlib.util import find_spec

import torch
from torch import Tensor, nn

import warptune

Recurrence = Callable[[Tensor, Tensor], Tensor]

TOKENS = 16
ON_GPU = torch.cuda.is_available()
DEVICE, BATCH, LENGTH, WIDTH = ("cuda", 8, 4096, 512) if ON_GPU else ("cpu", 8, 64, 32)
WARM_STEPS, TIMED_STEPS = 10, 140


def with_warptune(a: Tensor, b: Tensor) -> Tensor:
    return warptune.linear_recurrence(a, b, dim=1)


# Inductor cannot compile accelerated-scan's own function. As operators, its kernels break no graph either.
@torch.library.custom_op("accelerated::forward", mutates_args=())
def their_forward(a: Tensor, b: Tensor) -> Tensor:
    from accelerated_scan.scalar import forward_scan

    forward_scan[a.shape[:2]](a, b, h := torch.empty_like(b), a.shape[2], enable_fp_fusion=False)
    return h


@torch.library.custom_op("accelerated::backward", mutates_args=())
def their_backward(a: Tensor, h: Tensor, gradient: Tensor) -> tuple[Tensor, Tensor]:
    from accelerated_scan.scalar import backward_scan

    by_a, by_b = torch.empty_like(a), torch.empty_like(h)
    backward_scan[a.shape[:2]](a, h, gradient, by_b, by_a, a.shape[2], enable_fp_fusion=False)
    return by_a, by_b


their_forward.register_fake(lambda a, b: torch.empty_like(b))
their_backward.register_fake(lambda a, h, gradient: (torch.empty_like(a), torch.empty_like(h)))
their_forward.register_autograd(
    lambda ctx, gradient: their_backward(*ctx.saved_tensors, gradient.contiguous()),
    setup_context=lambda ctx, inputs, output: ctx.save_for_backward(inputs[0], output),
)


def with_accelerated_scan(a: Tensor, b: Tensor) -> Tensor:
    """Its time axis must be the innermost."""
    return their_forward(a.mT.contiguous(), b.mT.contiguous()).mT


def with_torch(a: Tensor, b: Tensor) -> Tensor:
    """In logarithms, the usual way with torch's own scans. It needs positive values, and loses digits."""
    decay = a.log().cumsum(1)
    return (decay + (b.log() - decay).logcumsumexp(1)).exp()


RECURRENCES = {"warptune": with_warptune, "accelerated-scan": with_accelerated_scan, "torch": with_torch}


class Layer(nn.Module):
    def __init__(self, recurrence: Recurrence) -> None:
        super().__init__()
        self.recurrence, self.norm = recurrence, nn.LayerNorm(WIDTH)
        self.inward, self.outward = nn.Linear(WIDTH, 2 * WIDTH), nn.Linear(WIDTH, WIDTH)

    def forward(self, x: Tensor) -> Tensor:
        z, v = (0.001 + 0.998 * self.inward(self.norm(x)).sigmoid()).chunk(2, -1)
        return x + self.outward(self.recurrence(1 - z, z * v))


def sample() -> tuple[Tensor, Tensor]:
    tokens = torch.randint(1, TOKENS, (BATCH, LENGTH), device=DEVICE)
    tokens *= torch.rand(BATCH, LENGTH, device=DEVICE) < 0.2
    latest = (torch.arange(LENGTH, device=DEVICE) * (tokens > 0)).cummax(1).values
    return tokens, tokens.gather(1, latest)


def train(name: str) -> float:
    torch.manual_seed(0)
    layers = [Layer(RECURRENCES[name]) for _ in range(2)]
    model = nn.Sequential(nn.Embedding(TOKENS, WIDTH), *layers, nn.LayerNorm(WIDTH), nn.Linear(WIDTH, TOKENS))
    optimiser = torch.optim.Adam(model.to(DEVICE).parameters(), 0.3 / WIDTH, fused=True)

    @torch.compile(fullgraph=True)
    def loss_of(tokens: Tensor, targets: Tensor) -> Tensor:
        return nn.functional.cross_entropy(model(tokens).flatten(0, 1), targets.flatten())

    def steps(batches: list[tuple[Tensor, Tensor]]) -> list[float]:
        losses = []
        for batch in batches:
            optimiser.zero_grad()
            (loss := loss_of(*batch)).backward()
            optimiser.step()
            losses.append(loss.detach())
        return torch.stack(losses).tolist()

    batches = [sample() for _ in range(WARM_STEPS + TIMED_STEPS)]
    first = steps(batches[:WARM_STEPS])[0]
    began = time.perf_counter()
    last = steps(batches[WARM_STEPS:])[-1]
    each_ms = (time.perf_counter() - began) / TIMED_STEPS * 1e3
    print(f"{name}: {each_ms:.2f} ms a step; the loss fell from {first:.4f} to {last:.4f}")
    return last


def main(names: list[str]) -> None:
    if unknown := set(names) - set(RECURRENCES):
        sys.exit(f"Choose from {', '.join(RECURRENCES)}, not {', '.join(sorted(unknown))}.")
    torch.set_float32_matmul_precision("high")
    usable = [
        name
        for name in RECURRENCES
        if name != "accelerated-scan" or (ON_GPU and find_spec("accelerated_scan"))
    ]
    print(f"{BATCH} x {LENGTH} x {WIDTH} on {torch.cuda.get_device_name() if ON_GPU else 'the CPU'}")
    if not all(loss < 0.3 for loss in [train(name) for name in names or usable]):
        sys.exit("A model did not learn.")


if __name__ == "__main__":
    main(sys.argv[1:])
