"""Seeded formulas, problems and configs, and an evaluation in plain torch that knows nothing of tracing."""

import random

import numpy as np
import torch

import warptune
from warptune.kernels.core.space import Config

BOUNDARIES = ("zero", "periodic", "valid", "reflect", "mirror", "nearest")
# None lets values grow fast, or jumps.
OPERATIONS = [
    lambda a, b: a + b,
    lambda a, b: a - 0.3 * b,
    lambda a, b: a * torch.tanh(b),
    lambda a, b: a / (1 + b**2),
    lambda a, b: torch.where(a > b, a, b) - torch.minimum(a, b),
    lambda a, b: torch.sqrt(1 + abs(a)) - torch.sin(b),
    lambda a, b: torch.clamp(a, -0.5, 1) * torch.sigmoid(b),
]


def formula(seed, rank):
    """A function of two fields and a number, with two fields and then any totals as results."""

    def function(u, v, dt: float):
        draw, values = random.Random(seed), [u, v]

        def shifted():
            return draw.choice(values[-3:] + [u])[
                tuple(draw.choice((-2, -1, 0, 0, 0, 1)) for _ in range(rank))
            ]

        for _ in range(draw.randint(2, 5)):
            values.append(draw.choice(OPERATIONS)(shifted(), shifted()))
        totals = [
            getattr(shifted(), kind)() for kind in draw.sample(["sum", "min", "max"], draw.randint(0, 2))
        ]
        return u + dt * values[-1], values[-2] - v, *totals

    return function


def case(seed):
    """A stencil, and the fields of a problem that it takes."""
    draw = random.Random(seed)
    rank, steps = draw.randint(1, 3), draw.choice((1, 1, 2, 3, 5))
    stencil = warptune.custom_stencil(formula(seed, rank), name=f"random{seed}", state=draw.randint(1, 2))
    names = [draw.choice(BOUNDARIES[: draw.choice((3, 6))]) for _ in range(rank)]
    shape = [draw.choice((1, 2, 5, 9)) for _ in range(rank - 1 + draw.choice((0, 0, 1, 2)))]
    shape.append(draw.choice((1, 3, 16, 37, 72, 140)))
    before, after = stencil.kernel.problem.definition.traced[0].reach
    for axis in range(-rank, 0):
        shape[axis] += steps * (before[axis] + after[axis]) * (names[axis] == "valid")
    whole = torch.empty([n + draw.choice((0, 0, 3)) for n in shape], device="meta")
    order = draw.choice([range(len(shape))] * 2 + [draw.sample(range(len(shape)), len(shape))])
    strides = torch.empty_permuted(whole.shape, list(order), device="meta").stride()
    mask = draw.choice([None, None, "x".join(draw.choice("01") for _ in shape)])
    return stencil, {
        "shape": shape,
        "strides": strides,
        "offset": draw.choice((0, 0, 1)),
        "dtype": draw.choice(("float32", "float64")),
        "boundary": ",".join(names),
        "steps": steps,
        "broadcast": f"v:{mask}" if mask else "none",
    }


def configs(space, variant, seed, count):
    """Those that fuse, share or stage come first, where there are any."""
    draw, knobs = random.Random(seed), space.variants[variant].knobs
    drawn = (Config.of(variant, {name: draw.choice(knobs[name]) for name in knobs}) for _ in range(600))
    legal = [config for config in drawn if space.allows(config)]
    legal.sort(
        key=lambda config: (
            -(config.knobs.get("fuse", 1) > 1) - config.knobs.get("share", 0) - config.knobs.get("stage", 0)
        )
    )
    return legal[:count]


class Rolled(torch.Tensor):
    """A field with so wide a margin that a shift can be a roll."""

    def __getitem__(self, shift):
        shift = shift if isinstance(shift, tuple) else (shift,)
        return self.roll([-d for d in shift], list(range(-len(shift), 0)))


def by_rolling(function, fields, numbers, boundaries, margin):
    """One step of a function that returns only fields. No boundary may be "valid"."""
    modes = {
        "zero": "constant",
        "periodic": "wrap",
        "reflect": "symmetric",
        "mirror": "reflect",
        "nearest": "edge",
    }
    wide = [x.numpy(force=True).astype(float) for x in torch.broadcast_tensors(*fields)]
    for axis, name in enumerate(boundaries, wide[0].ndim - len(boundaries)):
        widths = [(margin * (at == axis),) * 2 for at in range(wide[0].ndim)]
        wide = [np.pad(x, widths, modes[name]) for x in wide]
    results = function(*[torch.from_numpy(x).as_subclass(Rolled) for x in wide], *numbers)
    inner = (..., *[slice(margin, -margin)] * len(boundaries))
    return [
        x.as_subclass(torch.Tensor)[inner] for x in (results if isinstance(results, tuple) else [results])
    ]
