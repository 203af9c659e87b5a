import pytest

from tests import emulator
from tests.conftest import HAS_GPU
from warptune.kernels.cuda.kernel import CudaKernel


@pytest.fixture(autouse=True)
def cuda_kernels_run_anywhere(monkeypatch):
    if not HAS_GPU:
        monkeypatch.setattr(CudaKernel, "run", emulator.run)
