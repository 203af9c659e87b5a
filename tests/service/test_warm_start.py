"""Which stored trials steer a new search."""

import math

from tests.service.seeding import H100, H200, result, serial, store_winner
from warptune.kernels.core import registry
from warptune.service import tuning
from warptune.service.descriptions import describe
from warptune.service.lookup.catalog import Catalog
from warptune.service.results import ProblemResults, StoredResults
from warptune.tuner.backends import devices
from warptune.tuner.backends.devices import Attached

ROWS = {"shape": (4096, 4096), "dim": 1}


def related(store):
    own, local = result(ROWS, serial(256)), Attached(H100, "cuda:0", "", "580", "triton 3.6.0")
    known = ProblemResults(StoredResults(Catalog(store)), describe(registry.get("scan")), own.problem, local)
    runs = known.related(known.rank())
    return [sorted(trial.time_us or math.inf for trial in run) for run in runs]


def test_stale_trials_come_first_then_other_devices_then_the_nearest_size(store):
    store_winner(store, ROWS, serial(512), time_us=1.0, samples_us=(1.0,))
    assert related(store) == []
    for rows in (2**20, 2**13):
        store_winner(store, ROWS | {"shape": (rows, 4096)}, serial(1024), samples_us=(float(rows),))
    assert related(store) == [[2**13], [2**20]]
    store_winner(store, ROWS, serial(1024), source="edited", samples_us=(2.0,))
    failure = {"status": "crashed", "time_us": None, "share_of_roof": None, "samples_us": ()}
    store.add(result(ROWS, serial(2048), source="edited", **failure))
    store_winner(store, ROWS, serial(1024), device=H200, samples_us=(3.0,))
    assert related(store) == [[2, math.inf], [3], [2**13]]


def test_the_exhaustive_sampler_has_no_budget_unless_given_one():
    def trials(**options):
        return tuning.Order.of(registry.get("scan"), ROWS, devices.cpu(), **options).budget.trials

    assert (trials(), trials(sampler="exhaustive"), trials(sampler="exhaustive", trials=5)) == (
        60,
        math.inf,
        5,
    )
