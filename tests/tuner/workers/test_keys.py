"""Workers must agree on the keys of Triton's cache, or the runner compiles again what the pool has built."""

import os
import subprocess
import sys

import pytest

from tests.processes import ROOT

SCRIPT = """
import sys
from warptune.kernels.scan import lookback, walk
from warptune.tuner.backends import triton_internals

triton_internals.preload()
kernels = [walk._scan_chunks, lookback._scan_lookback]
print(sorted(kernel.cache_key for kernel in kernels[:: int(sys.argv[1])]))
"""


@pytest.mark.slow
def test_a_kernels_key_does_not_follow_what_was_hashed_before():
    compiled = os.environ | {"TRITON_INTERPRET": "0"}
    forward, backward = (
        subprocess.check_output([sys.executable, "-c", SCRIPT, step], cwd=ROOT, env=compiled)
        for step in ("1", "-1")
    )
    assert forward == backward
