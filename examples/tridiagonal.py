"""Solves a batch of tridiagonal systems with two scans: a[i] x[i-1] + b[i] x[i] + c[i] x[i+1] = d[i].

Elimination turns row i into x[i] = p[i] x[i+1] + q[i], where (p, q, 1)[i] is a matrix times (p, q, 1)[i-1],
up to a factor. Products of those matrices have seven entries, and are a scan. Substituting back is a
recurrence. There is no pivoting, so the systems should be diagonally dominant.

Try: python examples/tridiagonal.py
     warptune tune eliminate shape=4096x4096 --module examples/tridiagonal.py
"""

import sys

import torch
import triton
import triton.language as tl

import warptune


@triton.jit
def row_matrix(a: tl.tensor, b: tl.tensor, c: tl.tensor, d: tl.tensor) -> tl.tuple:
    """The entries pp, p1, qp, qq, q1, wp and w1, where w is the third row."""
    return 0.0, -c, 0.0, -a, d, a, b


@triton.jit
def product(
    pp: tl.tensor, p1: tl.tensor, qp: tl.tensor, qq: tl.tensor, q1: tl.tensor, wp: tl.tensor, w1: tl.tensor,
    PP: tl.tensor, P1: tl.tensor, QP: tl.tensor, QQ: tl.tensor, Q1: tl.tensor, WP: tl.tensor, W1: tl.tensor,
) -> tl.tuple:  # fmt: skip
    """The later matrix, in capitals, times the earlier one. It is scaled, so that it cannot overflow."""
    scale = 1 / (WP * p1 + W1 * w1)
    return (
        (PP * pp + P1 * wp) * scale,
        (PP * p1 + P1 * w1) * scale,
        (QP * pp + QQ * qp + Q1 * wp) * scale,
        QQ * qq * scale,
        (QP * p1 + QQ * q1 + Q1 * w1) * scale,
        (WP * pp + W1 * wp) * scale,
        tl.zeros_like(scale) + 1,
    )


@triton.jit
def coefficients(
    pp: tl.tensor, p1: tl.tensor, qp: tl.tensor, qq: tl.tensor, q1: tl.tensor, wp: tl.tensor, w1: tl.tensor
) -> tl.tuple:
    return p1 / w1, q1 / w1


def eliminate_in_turn(*rows: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    p, q = torch.zeros_like(rows[0]), torch.zeros_like(rows[0])
    for i, (a, b, c, d) in enumerate(zip(*rows, strict=True)):
        pivot = b + a * p[i - 1]
        p[i], q[i] = -c / pivot, (d - a * q[i - 1]) / pivot
    return p, q


def dominant(a: torch.Tensor, b: torch.Tensor, c: torch.Tensor, d: torch.Tensor) -> None:
    """Only just, so that a row still depends on rows far before it."""
    a.abs_().neg_()
    c.abs_().mul_(-0.01)
    b.copy_(-1.001 * (a + c))


warptune.register_scan(
    "eliminate",
    product,
    (1, 0, 0, 1, 0, 0, 1),
    transform=row_matrix,
    finish=coefficients,
    outputs=2,
    reference=eliminate_in_turn,
    fill=dominant,
    tolerance=lambda problem: (min(1e4 * torch.finfo(getattr(torch, problem.dtype)).eps, 0.02),) * 2,
)


def solve(a: torch.Tensor, b: torch.Tensor, c: torch.Tensor, d: torch.Tensor, dim: int = -1) -> torch.Tensor:
    """Each line along `dim` is one system. The first a and the last c play no part."""
    p, q = warptune.launch("eliminate", a, b, c, d, dim=dim)
    return warptune.linear_recurrence(p, q, dim, reverse=True)


if __name__ == "__main__":
    a, c, d = torch.randn(3, 64, 1000, device="cuda" if torch.cuda.is_available() else "cpu")
    b = a.abs() + c.abs() + 0.1
    x = torch.nn.functional.pad(solve(a, b, c, d), (1, 1))
    residual = a * x[:, :-2] + b * x[:, 1:-1] + c * x[:, 2:] - d
    print(f"64 systems of 1,000 rows; the largest residual is {residual.abs().max():.1e}.")
    sys.exit(not residual.abs().max() < 1e-3)
