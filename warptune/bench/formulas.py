"""The stencil functions of the `own-` cases, as a modeller writes them."""

from typing import Any

import torch

from warptune.custom import custom_stencil

# Central differences of eighth order for a second derivative.
SECOND = (-205 / 72, 8 / 5, -1 / 5, 8 / 315, -1 / 560)


@custom_stencil(name="bench.diffusion")
def diffusion(u: Any, coeff: Any) -> Any:
    """Fourth-order horizontal diffusion with a flux limiter."""
    lap = 4 * u - (u[1, 0] + u[-1, 0] + u[0, 1] + u[0, -1])
    along_x, along_y = lap[0, 1] - lap, lap[1, 0] - lap
    along_x = torch.where(along_x * (u[0, 1] - u) > 0, 0, along_x)
    along_y = torch.where(along_y * (u[1, 0] - u) > 0, 0, along_y)
    return u - coeff * (along_x - along_x[0, -1] + along_y - along_y[-1, 0])


@custom_stencil(name="bench.variable")
def variable(u: Any, k: Any) -> Any:
    """div(k grad u), with k averaged to the faces."""
    total = 0
    for z, y, x in ((1, 0, 0), (0, 1, 0), (0, 0, 1)):
        flux = 0.5 * (k + k[z, y, x]) * (u[z, y, x] - u)
        total = total + (flux - flux[-z, -y, -x])
    return total


@custom_stencil(name="bench.wave")
def wave(u: Any, previous: Any, velocity: Any, dt: float) -> Any:
    """A leapfrog step of the acoustic wave equation."""
    lap = 3 * SECOND[0] * u
    for d, weight in enumerate(SECOND[1:], 1):
        lap = lap + weight * (u[d, 0, 0] + u[-d, 0, 0] + u[0, d, 0] + u[0, -d, 0] + u[0, 0, d] + u[0, 0, -d])
    return 2 * u - previous + (velocity * dt) ** 2 * lap
