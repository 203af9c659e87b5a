import pytest
import torch
import triton

from tests.tails import forget
from warptune.kernels.core import registry


@pytest.fixture(autouse=True)
def real_variants():
    """The interpreter would take minutes over gradcheck, and the operators are the same above any variant."""
    registry.load_built_ins()
    forget()
    torch.manual_seed(0)
    with triton.knobs.runtime.scope():
        triton.knobs.runtime.interpret = False
        yield
    forget()
