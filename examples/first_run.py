"""What `make run` does before it serves: tunes one problem of each family, if there is a GPU."""

import subprocess
import sys

import torch

PROBLEMS = [
    "scan shape=2^26",
    "reduce shape=8192x8192 dim=0",
    "window_sum shape=2^26 radius=16",
    "galerkin_matvec rows=24^3 variables=3 degree=3",
]

if not torch.cuda.is_available() or torch.version.hip:
    print("There is no NVIDIA GPU here, and the built-in kernels need one, so nothing is tuned.")
    print("The server still answers from the shipped H100 results and from your database.")
else:
    for problem in PROBLEMS:
        subprocess.run(
            [sys.executable, "-m", "warptune", "tune", *problem.split(), "--trials", "24"], check=True
        )
