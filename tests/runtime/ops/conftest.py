import pytest
import torch
import triton


@pytest.fixture(autouse=True)
def real_variants(monkeypatch):
    """The interpreter would take minutes over gradcheck, and the operators are the same above any variant."""
    monkeypatch.setattr(triton.knobs.runtime, "interpret", False)
    torch.manual_seed(0)
