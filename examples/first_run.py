"""What `make run` does before it serves: tunes one problem of each family on the GPU, or else on the CPU."""

import sys

import torch

from warptune import WarptuneError
from warptune.cli import app

ON_GPU = [
    "scan shape=2^26",
    "reduce shape=8192x8192 dim=0",
    "window_sum shape=2^26 radius=16",
    "galerkin_matvec rows=24^3 variables=3 degree=3",
]
ON_CPU = [
    "scan shape=2^22",
    "reduce shape=2048x2048 dim=0",
    "stencil shape=128x128x256 footprint=3x3x3",
    "galerkin_matvec rows=12^3 variables=3 degree=3",
]

has_gpu = torch.cuda.is_available() and not torch.version.hip
if not has_gpu:
    print(
        "There is no NVIDIA GPU here, so the CPU is tuned. The shipped H100 results are served beside it.\n"
    )
try:
    for problem in ON_GPU if has_gpu else ON_CPU:
        app(["tune", *problem.split(), "--trials", "24" if has_gpu else "10"], standalone_mode=False)
except WarptuneError as error:
    sys.exit(f"warptune: {error}")
