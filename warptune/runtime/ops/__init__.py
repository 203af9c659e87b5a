"""The functions as torch operators, with their gradients. Importing this defines `torch.ops.warptune`."""

from warptune.runtime.ops.formulas import CUSTOM_STENCIL
from warptune.runtime.ops.galerkin import GALERKIN_MATVEC
from warptune.runtime.ops.reductions import DOT, DOTS, REDUCE
from warptune.runtime.ops.registered import launch
from warptune.runtime.ops.scans import LINEAR_RECURRENCE, SCAN
from warptune.runtime.ops.stencils import STENCIL, STENCIL_DOTS, WINDOW_SUM

__all__ = [
    "CUSTOM_STENCIL",
    "DOT",
    "DOTS",
    "GALERKIN_MATVEC",
    "LINEAR_RECURRENCE",
    "REDUCE",
    "SCAN",
    "STENCIL",
    "STENCIL_DOTS",
    "WINDOW_SUM",
    "launch",
]
