import pytest


def slow_except(quick, cases):
    """The cases of a test, of which `make test` runs only the quick ones. Most of the time is compiling."""
    return [
        pytest.param(
            *(case if isinstance(case, tuple) else [case]), marks=() if case in quick else pytest.mark.slow
        )
        for case in cases
    ]
