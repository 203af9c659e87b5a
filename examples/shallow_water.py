"""The shallow-water equations on a staggered grid: a hump collapses in a walled basin with an island.

Usage: python -m examples.shallow_water [CELLS_PER_SIDE] [STEPS] [PICTURE]

It draws the surface with matplotlib, and times the same step under torch.compile.
"""

import sys
import time
from collections.abc import Callable
from typing import Any

import torch
from matplotlib.figure import Figure

import warptune

# Lengths are in cells, and waves on the resting depth of one move a cell in unit time.
GRAVITY, DT, STEPS_A_CALL = 1.0, 0.4, 20


def physics(h: Any, u: Any, v: Any, wet: Any, dt: Any, at: Callable[[Any, int, int], Any]) -> Any:
    """The depth h lies in cells, u on their east faces and v on their north ones. `at` shifts a field."""

    def carried(q: Any, speed: Any, y: int, x: int) -> Any:
        return speed * torch.where(speed > 0, q - at(q, -y, -x), at(q, y, x) - q)

    v_at_u = (v + at(v, 0, 1) + at(v, -1, 0) + at(v, -1, 1)) / 4
    u_at_v = (u + at(u, 1, 0) + at(u, 0, -1) + at(u, 1, -1)) / 4
    du = GRAVITY * (at(h, 0, 1) - h) + carried(u, u, 0, 1) + carried(u, v_at_u, 1, 0)
    dv = GRAVITY * (at(h, 1, 0) - h) + carried(v, u_at_v, 0, 1) + carried(v, v, 1, 0)
    # Nothing crosses a face with a dry side. Outside the basin `wet` is zero, which makes the walls.
    u, v = wet * at(wet, 0, 1) * (u - dt * du), wet * at(wet, 1, 0) * (v - dt * dv)
    east, north = u * torch.where(u > 0, h, at(h, 0, 1)), v * torch.where(v > 0, h, at(h, 1, 0))
    return h - dt * (east - at(east, 0, -1) + north - at(north, -1, 0)), u, v


@warptune.custom_stencil(state=3)
def shallow_water(h: Any, u: Any, v: Any, wet: Any, dt: float) -> Any:
    h, u, v = physics(h, u, v, wet, dt, lambda e, y, x: e[y, x])
    return h, u, v, h.sum()


def shifted(e: torch.Tensor, y: int, x: int) -> torch.Tensor:
    return torch.nn.functional.pad(e, (-x, x, -y, y))


compiled_step = torch.compile(lambda h, u, v, wet: physics(h, u, v, wet, DT, shifted), fullgraph=True)


def with_warptune(h: Any, u: Any, v: Any, wet: Any) -> Any:
    return shallow_water(h, u, v, wet, DT, steps=STEPS_A_CALL)


def with_torch_compile(h: Any, u: Any, v: Any, wet: Any) -> Any:
    for _ in range(STEPS_A_CALL):
        h, u, v = compiled_step(h, u, v, wet)
    return h, u, v, h.sum()


def timed(advance: Callable[..., Any], h: torch.Tensor, wet: torch.Tensor, calls: int) -> Any:
    """The last depths, and their sum."""
    u, v = torch.zeros_like(h), torch.zeros_like(h)
    for _ in range(2):  # compiles, and waits
        advance(h, u, v, wet)[3].item()
    began = time.perf_counter()
    for _ in range(calls):
        h, u, v, volume = advance(h, u, v, wet)
    volume = volume.item()
    print(f"{advance.__name__}: {(time.perf_counter() - began) / (calls * STEPS_A_CALL) * 1e3:.3f} ms a step")
    return h, volume


def main(side: int | str = 0, steps: int | str = 0, picture: str = "shallow_water.png") -> None:
    device = "cuda" if torch.cuda.is_available() else "cpu"
    side = int(side) or (4096 if device == "cuda" else 512)
    calls = max((int(steps) or 3 * side // 2) // STEPS_A_CALL, 1)
    print(f"{side}^2 cells on {torch.cuda.get_device_name() if device == 'cuda' else 'the CPU'}")
    y, x = torch.meshgrid(*[torch.linspace(0, 1, side, device=device)] * 2, indexing="ij")
    wet = (torch.hypot(x - 0.62, y - 0.55) > 0.1).float()
    start = wet * (1 + 0.3 * torch.exp(-((x - 0.3) ** 2 + (y - 0.35) ** 2) / 0.003))
    (ours, volume), (theirs, _) = (
        timed(way, start, wet, calls) for way in (with_warptune, with_torch_compile)
    )

    figure = Figure(figsize=(6, 5), layout="constrained")
    axes, surface = figure.subplots(), torch.where(wet > 0, ours - 1, torch.nan).cpu()
    most = float(surface.nan_to_num().abs().max())
    image = axes.imshow(surface, origin="lower", cmap="RdBu_r", vmin=-most, vmax=most)
    axes.set(title=f"The surface after {calls * STEPS_A_CALL:,} steps", facecolor="grey")
    figure.colorbar(image, label="height over the resting depth")
    figure.savefig(picture)

    drift, difference = abs(volume / float(start.double().sum()) - 1), float((ours - theirs).abs().max())
    print(
        f"Drew {picture}. The volume drifted by {drift:.1e}, and the two depths differ by {difference:.1e}."
    )
    if not (drift < 1e-5 and difference < 1e-3):
        sys.exit("That is more than rounding.")


if __name__ == "__main__":
    main(*sys.argv[1:])
