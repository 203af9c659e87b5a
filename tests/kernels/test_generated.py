"""The benchmark's generated problems."""

import pytest

from tests.kernels.test_contract import ON_GPU, space_of
from warptune.bench.generated import generate


def test_a_seed_repeats_and_another_differs():
    first, other = generate(1, "cuda"), generate(2, "cuda")
    assert first == generate(1, "cuda")
    assert not {case.problem for case in first} & {case.problem for case in other}
    assert {case.kernel for case in first} == set(ON_GPU) - {"linear_recurrence_backward"}


@pytest.mark.parametrize("seed", [0, *[pytest.param(n, marks=pytest.mark.slow) for n in (1, 2, 3)]])
def test_each_is_large_fits_a_card_and_has_a_legal_config(seed):
    for case in generate(seed, "cuda"):
        space = space_of(case.kernel, case.problem)
        assert 2**24 < space.kernel.bytes(space.problem) < 2**32, case
        assert space.order(), case
