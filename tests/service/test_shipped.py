"""The winners that come with the package."""

import json

from benchmarks.ship import PROBLEMS
from tests.processes import ROOT
from warptune.kernels.core import registry
from warptune.service.shipped import shipments


def test_every_listed_problem_has_a_winner_unless_its_case_has_no_figure_either():
    timed = {case["id"] for case in json.loads((ROOT / "benchmarks/results/h100.json").read_text())["cases"]}
    listed = {(case.kernel, registry.get(case.kernel).parse(case.fields)): case.id for case, _ in PROBLEMS}
    found = {(w.kernel, registry.get(w.kernel).parse(w.problem)) for w in shipments()[0].winners}
    assert {problem for problem, name in listed.items() if name in {"", *timed}} <= found <= listed.keys()
