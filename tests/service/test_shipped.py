"""The winners and models that come with the package."""

import json
import math
from contextlib import nullcontext
from dataclasses import replace
from itertools import islice
from types import SimpleNamespace

import pytest

from benchmarks import crew, ship, survey, transfer
from benchmarks.shipment import PROBLEMS, Files, key_of
from tests import tails
from tests.processes import ROOT
from tests.service import modelled
from tests.service.seeding import H100
from warptune.bench.cases import CASES, FORMULA_CASES
from warptune.bench.generated import generate
from warptune.bench.run import model_name
from warptune.kernels.core import registry
from warptune.service import shipped, tuning
from warptune.service.lookup.catalog import Catalog
from warptune.service.lookup.ranking import look_up
from warptune.service.records import Question
from warptune.service.shipped import shipments
from warptune.tuner.backends import devices
from warptune.tuner.backends.devices import Attached
from warptune.tuner.measure.local import LocalRunner


def test_every_listed_problem_has_a_winner_and_every_case_a_figure():
    timed = {case["id"] for case in json.loads((ROOT / "benchmarks/results/h100.json").read_text())["cases"]}
    listed = {(case.kernel, registry.get(case.kernel).parse(case.fields)) for case, _ in PROBLEMS}
    found = {(w.kernel, registry.get(w.kernel).parse(w.problem)) for w in shipments()[0].winners}
    assert listed <= found
    assert timed == {case.id for case in CASES + FORMULA_CASES}


def test_the_files_are_within_their_limit_and_no_model_is_fitted_to_a_benchmark():
    assert sum(file.stat().st_size for file in shipped.FOLDER.glob("h100.*")) <= ship.MOST_BYTES
    judged = {key_of(case) for case in (*CASES, *generate(transfer.SEED, "cuda"))}
    spaces = [order.space for order in islice(survey.orders(Attached(H100, "cuda:0", "", "", "")), 90)]
    assert {space.kernel.name for space in spaces} == set(registry.BUILT_IN)
    assert not judged & {survey.key_of(x.kernel.name, x.kernel.values(x.problem)) for x in spaces}


@pytest.mark.slow
def test_runs_add_up_and_drop_what_is_stale_and_a_new_install_answers_from_their_model(tmp_path, monkeypatch):
    """The times come from a formula."""
    waiting = modelled.problems(30, 0)

    def orders(local, kernels):
        return (tuning.Order.of("modelled", problem, local, survey.TRIALS) for problem in waiting[:count])

    def sample(runner, config, count):
        return [modelled.time_us(vars(runner._space.problem), config.knobs)] * count

    def run():
        ship.main([*place, "--generated", "--seconds=600"])
        return shipped.read(file)

    local, runner = devices.cpu(), LocalRunner("cpu")
    runner.deadline_s = 20.0
    session = SimpleNamespace(
        local=local, device=local.device, compiler=tails._NothingToCompile(), runner=runner
    )
    monkeypatch.setattr(crew, "open_session", lambda *_: nullcontext(session))
    monkeypatch.setattr(survey, "orders", orders)
    monkeypatch.setattr(LocalRunner, "prepare", lambda runner, space, seed: setattr(runner, "_space", space))
    monkeypatch.setattr(LocalRunner, "check", lambda *_: None)
    monkeypatch.setattr(LocalRunner, "sample", sample)
    (folder := tmp_path / "shipped").mkdir()
    place, file = ["--device=cpu", f"--folder={folder}"], folder / f"{model_name(local.device)}.json"

    count = 4
    first, *others = run().winners
    file.write_text(file.read_text().replace(first.checks, "older", 1))
    count = 30
    whole = run()
    ids = [winner.id for winner in whole.winners]
    assert (len(ids), first.id in ids, ids[:3]) == (30, False, [winner.id for winner in others])
    assert len(whole.fitted_to("modelled")) == sum(len(modelled.configs(problem)) for problem in waiting)
    answer = look_up(
        Catalog(None, (whole,)), Question("modelled", unseen := {"m": 4, "n": 1000}, "cpu")
    ).answer()
    assert (answer.chosen_by, answer.measured.origin) == ("model", "shipped")
    assert modelled.loss(unseen, answer.config) < 0.2
    models = whole.model("modelled")
    ship.main([f"--folder={folder}", "--fit"])
    assert shipped.read(file).model("modelled") == models


def test_a_changed_variant_drops_only_the_problems_that_it_takes(tmp_path):
    package, file = shipments()[0], tmp_path / "h100.json"
    source = registry.variants(registry.get("reduce"))["short"].source
    won = next(x for x in package.winners if x.kernel == "reduce" and x.variant == "one_pass")
    knobs = {"tile": 1024, "cols": 1, "num_warps": 4, "num_stages": 1}
    rivals = tuple(x.source for x in registry.variants(registry.get("reduce")).values() if x.source != source)
    problem = {"dtype": "float32", "dim": 1, "op": "sum"}
    winners = [
        replace(won, problem=problem | {"shape": (99999, n)}, config=knobs, rivals=met)
        for n, met in ((3, rivals), (4, (*rivals, source)), (100, rivals))
    ]
    file.write_bytes(shipped.to_json(replace(package, winners=winners)))
    kept = Files(file, package.device, "", {}).generated.values()
    assert [x.problem["shape"][1] for x in kept] == [4, 100]


def test_a_shipped_winner_serves_near_problems_and_leaves_far_ones_to_the_default():
    package = shipments()[0]
    problem = {"shape": (128, 128, 128), "footprint": (3, 3, 3)}
    own = [x for x in package.winners if x.kernel == "stencil" and problem.items() <= x.problem.items()]
    small = replace(package, winners=own)

    def answer(shipment, side, *others, **options):
        question = Question("stencil", problem | {"shape": (side,) * 3, **options}, "H100")
        return look_up(Catalog(None, (shipment, *others)), question).answer()

    assert answer(small, 160).chosen_by == "neighbour"
    far = answer(small, 512)
    assert (far.match, far.chosen_by) == ("heuristic", "default")
    assert far.expected_loss == json.loads(package.model("stencil"))["default_loss"] > 0
    assert answer(small, 512, deterministic=True).expected_loss is None
    toy = replace(own[0], id="toy", problem=own[0].problem | {"shape": (32,) * 3}, winner="overall")
    toys = replace(small, winners=[toy], reach=math.inf)
    assert answer(small, 512, toys).chosen_by == "default"
    users_file = replace(small, reach=math.inf)
    assert answer(users_file, 512).chosen_by == "neighbour"
