"""A call of each function, and the same in plain torch."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import pairwise

import pytest
import torch
import torch.nn.functional as F

import warptune
from tests.conftest import HAS_GPU

DEVICE = "cuda" if HAS_GPU else "cpu"
SCANS = {
    "sum": torch.cumsum,
    "prod": torch.cumprod,
    "min": lambda x, dim: x.cummin(dim).values,
    "max": lambda x, dim: x.cummax(dim).values,
    "logsumexp": torch.logcumsumexp,
}
REDUCTIONS = {"sum": torch.sum, "mean": torch.mean, "prod": torch.prod, "min": torch.amin, "max": torch.amax}
SEGMENTS = [0, 0, 2, 2, 3, 6, 6]
LAPLACIAN = [[0, 1, 0], [1, -4, 2], [0, 1, 0]]
# It has no symmetry, so that a gradient with two axes swapped is wrong.
TENSOR = warptune.ProductTensor.from_entries([0, 1, 2, 0], [1, 1, 0, 2], [2, 0, 0, 2], [1.0, -2.0, 3.0, 0.5])
BASIS = warptune.ProductTensor.from_basis("hermite", 1, 2)


@dataclass
class Case:
    """A length of None in `shapes` may be any."""

    ours: Callable
    theirs: Callable
    shapes: list

    def inputs(self, length=5, batch=(), grad=False):
        shapes = [(*batch, *(n or length for n in shape)) for shape in self.shapes]
        return [torch.randn(s, dtype=torch.float64, device=DEVICE, requires_grad=grad) for s in shapes]


def recurrence(a, b, initial=0):
    states = [initial]
    for gain, value in zip(a.expand_as(b), b, strict=True):
        states.append(gain * states[-1] + value)
    return torch.stack(states[1:])


def by_segment(function, *tensors, offsets=None):
    """Along the first axis."""
    offsets = offsets or SEGMENTS
    pieces = [[x[first:end] for x in tensors] for first, end in pairwise(offsets) if first < end]
    return torch.cat([function(*piece) for piece in pieces])


def in_complex(function):
    """Of real tensors whose last axis holds the two parts."""
    return lambda *tensors: torch.view_as_real(function(*[torch.complex(*x.unbind(-1)) for x in tensors]))


def correlation(x, weights, boundary="zero"):
    weights = torch.as_tensor(weights).to(x)
    edges = [n // 2 * (boundary != "valid") for n in reversed(weights.shape) for _ in range(2)]
    padded = F.pad(x[None], edges, "circular" if boundary == "periodic" else "constant")
    return F.conv2d(padded, weights[None, None])[0]


def stencil_dots(r, weights, boundary):
    s = correlation(r, weights, boundary)
    r = r[:, 1:-1] if boundary == "valid" else r
    return torch.stack([(r * r).sum(), (r * s).sum(), (s * s).sum()])


def galerkin(tensor, values, x):
    row_ptr, cols = (torch.tensor(v, device=x.device) for v in ([0, 2, 2, 5], [3, 0, 1, 1, 0]))
    return warptune.galerkin_matvec(tensor, row_ptr, cols, values, x)


def dense_galerkin(tensor, values, x):
    *indices, entries = tensor.entries()
    dense = torch.zeros(3, 3, 3, dtype=x.dtype).index_put(indices, entries).to(x.device)
    terms = torch.einsum("ijk,ej,ek->ei", dense, values, x[[3, 0, 1, 1, 0]])
    return torch.stack([terms[:2].sum(0), 0 * terms[0], terms[2:].sum(0)])


CASES = {
    **{
        f"scan {op}": Case(lambda x, op=op: warptune.scan(x, 0, op=op), partial(f, dim=0), [(None, 3)])
        for op, f in SCANS.items()
    },
    **{
        f"reduce {op}": Case(lambda x, op=op: warptune.reduce(x, 0, op=op), partial(f, dim=0), [(None, 3)])
        for op, f in REDUCTIONS.items()
    },
    "reduce all": Case(lambda x: warptune.reduce(x, op="prod"), torch.prod, [(None, 3)]),
    "recurrence": Case(lambda a, b: warptune.linear_recurrence(a, b, 0), recurrence, [(None, 3)] * 2),
    "recurrence reversed": Case(
        lambda a, b: warptune.linear_recurrence(a, b, 0, reverse=True),
        lambda a, b: recurrence(a.flip(0), b.flip(0)).flip(0),
        [(None, 3)] * 2,
    ),
    **{
        f"segmented {op}": Case(
            lambda x, op=op: warptune.scan(x, 0, op=op, segments=SEGMENTS),
            partial(by_segment, partial(f, dim=0)),
            [(6, None)],
        )
        for op, f in SCANS.items()
    },
    "recurrence from a state": Case(
        lambda a, b, h: warptune.linear_recurrence(a, b, 0, initial=h),
        recurrence,
        [(3,), (None, 2, 3), (2, 1)],
    ),
    "recurrence in segments": Case(
        lambda a, b, h: warptune.linear_recurrence(
            a, b, 0, reverse=True, initial=h, segments=torch.tensor(SEGMENTS, device=b.device)
        ),
        lambda a, b, h: by_segment(lambda a, b: recurrence(a.flip(0), b.flip(0), h).flip(0), a, b),
        [(6, 1), (6, None), (None,)],
    ),
    "recurrence in complex": Case(
        in_complex(lambda a, b, h: warptune.linear_recurrence(a, b, 0, initial=h)),
        in_complex(lambda a, b, h: recurrence(a, b, h)),
        [(None, 3, 2), (None, 3, 2), (3, 2)],
    ),
    **{
        f"{op} of two axes": Case(
            lambda x, op=op: warptune.reduce(x, (-1, 0), op=op, keepdim=True),
            lambda x, f=f: f(f(x, 0, keepdim=True), 2, keepdim=True),
            [(None, 2, 3)],
        )
        for op, f in REDUCTIONS.items()
    },
    "dot": Case(lambda x, y: warptune.dot(x, y), torch.dot, [(None,)] * 2),
    "dot with itself": Case(lambda x: warptune.dot(x, x), lambda x: x @ x, [(None,)]),
    "dots": Case(
        lambda r, s: warptune.dots([(r, r), (r, s)]), lambda r, s: torch.stack([r @ r, r @ s]), [(None,)] * 2
    ),
    "window": Case(lambda x: warptune.window_sum(x, 2), lambda x: correlation(x, [[1] * 5]), [(3, None)]),
    "host weights": Case(
        lambda x: warptune.stencil(x, LAPLACIAN), lambda x: correlation(x, LAPLACIAN), [(None, 4)]
    ),
    **{
        f"{ours.__name__} {boundary}": Case(
            lambda x, w, ours=ours, boundary=boundary: ours(x, w, boundary=boundary),
            partial(theirs, boundary=boundary),
            [(None, 4), (1, 3)],
        )
        for ours, theirs in ((warptune.stencil, correlation), (warptune.stencil_dots, stencil_dots))
        for boundary in ("zero", "periodic", "valid")
    },
    **{
        name: Case(lambda v, x, c=c: galerkin(c, v, x), partial(dense_galerkin, c), [(5, 3), (None, 3)])
        for name, c in (("galerkin", TENSOR), ("galerkin basis", BASIS))
    },
}
ONE_OF_EACH = [
    *("scan prod", "reduce max", "recurrence", "dot", "dots", "window"),
    *("host weights", "stencil valid", "stencil_dots periodic", "galerkin"),
    *("segmented logsumexp", "recurrence in segments", "recurrence in complex", "mean of two axes"),
]


def cases(names=CASES, quick=("recurrence",)):
    slow = pytest.mark.slow
    return pytest.mark.parametrize(
        "case", [pytest.param(CASES[name], id=name, marks=() if name in quick else slow) for name in names]
    )
