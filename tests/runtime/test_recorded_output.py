"""Which outputs a warm call may allocate without the kernel's Python."""

from dataclasses import replace

import pytest
import torch

from warptune.kernels.core import registry
from warptune.runtime import modes
from warptune.runtime.replay import recorded_output

SCAN = registry.get("scan")
PROBLEM = SCAN.parse({"shape": "6x10", "dtype": "int8"})


def test_a_plain_allocation_is_repeated_with_its_layout(monkeypatch):
    monkeypatch.setattr(modes, "empty_on_gpu", lambda *layout: layout)
    assert recorded_output(SCAN, PROBLEM)() == ((6, 10), (10, 1), torch.int64)


@pytest.mark.parametrize(
    "output",
    [
        lambda _, device: torch.zeros(3, device=device),
        lambda _, device: torch.empty(3, device=device).fill_(1),
        lambda _, device: torch.empty(4, device=device)[1:],
        lambda _, device: torch.empty(3, device="cpu"),
    ],
)
def test_anything_more_is_left_to_the_kernel(output):
    assert recorded_output(replace(SCAN, output=output), PROBLEM) is None
