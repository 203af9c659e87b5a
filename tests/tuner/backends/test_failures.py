"""What an exception means for a trial."""

import pytest
from triton.runtime.errors import PTXASError

from warptune.tuner.backends.failures import failure_of


@pytest.mark.parametrize(("code", "passing"), [(-9, True), (-15, True), (-11, False), (1, False)])
def test_a_compiler_that_was_ended_says_nothing_of_its_config(code, passing):
    error = PTXASError(f"`ptxas` failed with error code {code}\n`ptxas` stderr:\n")
    assert failure_of(error).out_of_memory == passing
