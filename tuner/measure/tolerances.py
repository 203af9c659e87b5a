"""How far a result may be from the expected one."""

import numpy as np
import torch

# By a float's bytes. Configs add in different orders and round between steps, so a few roundings is too few.
RTOL = {1: 0.25, 2: 1e-2, 4: 1e-4, 8: 1e-10}
RTOL_BFLOAT16 = 4e-2
BITS = {1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64}


def rtol_of(dtype: torch.dtype) -> float:
    if not (dtype.is_floating_point or dtype.is_complex):
        return 0.0
    return RTOL_BFLOAT16 if dtype == torch.bfloat16 else RTOL[dtype.itemsize // (1 + dtype.is_complex)]


def default_tolerance(expected: torch.Tensor, written: torch.Tensor | None = None) -> tuple[float, float]:
    """`(rtol, atol)`: a share of an element, or of the mean size of the `written` ones, or else the non-
    zero."""
    if not (rtol := rtol_of(expected.dtype)):
        return 0.0, 0.0
    values = comparable(expected)
    counted = values.isfinite() & (values != 0 if written is None else written)
    total = values.abs().where(counted, 0).sum(dtype=torch.float64)
    return rtol, rtol * float(total / counted.sum().clamp(min=1))


def differing(actual: torch.Tensor, expected: torch.Tensor, rtol: float, atol: float) -> torch.Tensor:
    """Of `comparable` tensors. NaN equals NaN."""
    if rtol or atol:
        wide = torch.promote_types(expected.dtype, torch.float32)
        return ~torch.isclose(actual.to(wide), expected.to(wide), rtol, atol, equal_nan=True)
    return (actual != expected) & ~(actual.isnan() & expected.isnan())


def mismatch(actual: torch.Tensor, expected: torch.Tensor, rtol: float, atol: float) -> str | None:
    """Says how many elements differ, and where the first one is."""
    actual, expected = comparable(actual), comparable(expected)
    if not (bad := differing(actual, expected, rtol, atol)).any():
        return None
    first = tuple(map(int, np.unravel_index(int(bad.flatten().byte().argmax()), tuple(bad.shape))))
    return (
        f"{int(bad.sum()):,} of {bad.numel():,} elements differ; "
        f"at {list(first)} it gave {actual[first].item():.9g} for {expected[first].item():.9g}"
    )


def comparable(x: torch.Tensor) -> torch.Tensor:
    """In a dtype that torch can compare."""
    if x.is_floating_point():
        return x.float() if x.itemsize == 1 else x
    return x.view(BITS[x.itemsize]) if x.dtype in (torch.uint16, torch.uint32, torch.uint64) else x
