"""Prints the lowest versions that pyproject.toml allows. torch and Triton need a GPU to be tested."""

import tomllib

from tests.processes import ROOT

for requirement in tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]:
    if not requirement.startswith(("torch", "triton")):
        print(requirement.partition(",<")[0].replace(">=", "=="))
print("nvidia-cuda-nvrtc-cu12==12.8.*")  # which comes with the torch that those CUDA bindings go with
