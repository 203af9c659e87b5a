"""A `logsumexp` of a long line keeps the terms that come late."""

import pytest
import torch
from torch.testing import assert_close

from tests.kernels.scan.test_columns import launched
from warptune.kernels.core import registry
from warptune.kernels.core.space import Space
from warptune.kernels.scan.rounding import MOST_STEPS


def space(shape, dim=0, **options):
    kernel = registry.get("scan")
    return Space(
        kernel, kernel.problem(shape=shape, dim=dim, op="logsumexp", **options), "cuda", arch="sm_90"
    )


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_the_longest_walk_that_is_allowed_is_within_tolerance_and_a_far_longer_one_is_not(gpu_device, dtype):
    def check(n):
        x = torch.zeros(n, 2, dtype=getattr(torch, dtype), device=gpu_device)
        found = launched(
            "scan", "whole_columns", x, knobs={"vector": 1, "run": 4, "num_warps": 2}, op="logsumexp"
        )
        rtol, atol = space((n, 2), dtype=dtype).problem.tolerance()
        assert_close(found[:, 0].double(), torch.arange(1.0, n + 1).double().log(), rtol=rtol, atol=atol)

    most = MOST_STEPS[getattr(torch, dtype).itemsize]
    check(most)
    with pytest.raises(AssertionError, match="not close"):
        check(8 * most)
    assert space((most, 2**18), dtype=dtype).order()[0] == "whole_columns"
    longer = space((most + 1, 2**18), dtype=dtype).order()
    assert longer[0] == "columns"
    assert "whole_columns" not in longer


@pytest.mark.parametrize("deterministic", [False, True])
@pytest.mark.parametrize("lines", [(1, 1), (64, 1), (1, 3), (1, 31), (1, 4097), (1, 2**16), (100, 1000)])
def test_the_longest_lines_still_have_a_config(lines, deterministic):
    rows, cols = lines
    assert space((rows, 2**36 // (rows * cols), cols), 1, deterministic=deterministic).order()
