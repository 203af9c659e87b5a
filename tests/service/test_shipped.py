"""The winners that come with the package."""

from benchmarks.ship import PROBLEMS
from warptune.kernels.core import registry
from warptune.service.shipped import shipments


def test_every_listed_problem_has_a_winner():
    found = {(w.kernel, registry.get(w.kernel).parse(w.problem)) for w in shipments()[0].winners}
    assert {(case.kernel, registry.get(case.kernel).parse(case.fields)) for case, _ in PROBLEMS} == found
