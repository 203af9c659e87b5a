"""Tuning a range, and what is served from it. The times are a toy model's."""

import math
import random
from statistics import geometric_mean
from types import SimpleNamespace

import pytest
import torch

import warptune
from tests import ranged, tails
from tests.ranged import Product, Toy, blocks_us, product_us, served, tune
from tests.service.exchanging import run, stored
from tests.service.seeding import H100
from tests.source.conftest import branch, team  # noqa: F401 (fixtures)
from warptune import api, source
from warptune.kernels.core import registry
from warptune.kernels.core.errors import InputError, NoConfigError
from warptune.kernels.core.space import Space
from warptune.runtime import choosing
from warptune.service.jobs import attempt, tasks
from warptune.tuner.backends import devices
from warptune.tuner.records import Failure
from warptune.tuner.search import ranges
from warptune.tuner.search.divisors import divisors_of

BLOCKS = (8, 32, 128, 512)
RANGE = {"m": "1..600"}


def loss_at(m, kernel="toy_blocks"):
    times = {block: blocks_us(Product(m), block) for block in BLOCKS}
    return times[served(kernel, m=m).config["block"]] / min(times.values())


def searched():
    return [result for result in stored() if result.stage == "search"]


@pytest.mark.slow
def test_a_few_configs_are_nearly_the_best_at_unseen_sizes_and_each_compiles_once():
    toy = Toy(noise=0.005, width=15)
    tuned = tune("toy_product", {"m": range(1, 8193), "n": 2048}, toy)
    space, draw = Space(registry.get("toy_product"), Product(1), "cpu"), random.Random(0)
    fitting = [
        x
        for x in (c.knobs for c in space.ranked("tiled"))
        if x["stages"] * x["bk"] * (x["bm"] + x["bn"]) <= 114_000
    ]
    ratios = []
    for m in (round(8192 ** draw.random()) for _ in range(60)):
        answer, problem = served("toy_product", m=m, n=2048), Product(m, 2048)
        assert answer.config in [item.config for item in tuned.configs]
        ratios.append(product_us(problem, **answer.config) / min(product_us(problem, **x) for x in fitting))
    assert len(tuned.configs) <= 8
    assert geometric_mean(ratios) < 1.04
    assert len(toy.compiled) < 280
    assert toy.counts["checked"] > 4 * len(toy.compiled)


@pytest.mark.slow
def test_every_source_serves_the_best_on_both_sides_of_each_change(team):  # noqa: F811
    tuned = tune("toy_blocks", RANGE)
    team.elsewhere()
    assert [
        m for m in (1, 7, 33, 63, 64, 65, 80, 127, 129, 256, 257, 272, 511, 513, 600) if loss_at(m) > 1
    ] == []
    sizes = {winner.problem["m"] for winner in tuned.winners}
    unseen = served("toy_blocks", m=min(set(range(300, 600)) - sizes))
    assert (unseen.match, unseen.verified, unseen.time_us) == ("nearest", False, None)
    assert (unseen.chosen_by, unseen.expected_loss) == ("range", tuned.loss)
    assert served("toy_blocks", m=600).match == "exact"


def test_a_config_that_wins_only_between_two_anchors_is_found(monkeypatch):
    def model(problem, block):
        return {8: 10, 32: 5 if 150 < problem.m < 300 else 50}.get(block, 60)

    monkeypatch.setattr("warptune.tuner.search.grid.ANCHORS", (0.1, 1))
    monkeypatch.setattr("warptune.tuner.search.grid.ALIGNED_ANCHORS", (0.1, 1))
    tune("toy_blocks", RANGE, Toy(model))
    assert [served("toy_blocks", m=m).config["block"] for m in (99, 203, 224, 501)] == [8, 32, 32, 8]


def test_where_one_config_must_serve_all_the_slow_sizes_count_for_more():
    def model(problem, block):
        return problem.m**2 * (1 + 0.2 * (block != (8 if problem.m < 64 else 512)))

    assert [item.config["block"] for item in tune("toy_blocks", RANGE, Toy(model), configs=1).configs] == [
        512
    ]


def test_the_loss_is_that_of_what_is_served_at_sizes_that_the_search_never_saw():
    tuned = tune("toy_blocks", RANGE, configs=1)
    held = [item.problem["m"] for item in tuned.held_back]
    assert len(tuned.configs) == 1
    assert len(held) >= 8
    assert not {*held} & {winner.problem["m"] for winner in tuned.winners}
    assert tuned.loss > 0.05
    assert 1 + tuned.loss == pytest.approx(geometric_mean(map(loss_at, held)), rel=0.01)
    assert (served("toy_blocks", m=1).match, served("toy_blocks", m=1).expected_loss) == ("exact", tuned.loss)


def test_one_config_alone_claims_no_loss(branch):  # noqa: F811
    lone = warptune.Variant(name="tiled", launch=ranged.doubled, knobs={"block": [8]}, backend="cpu")
    branch(registry.get("toy_blocks"), lone)
    tuned = tune("toy_blocks", {"m": "1..100"})
    assert (tuned.loss, tuned.summary) == (None, "1 config serves the range. No other was tried.")


def test_a_failure_counts_where_the_winner_has_become_illegal(branch, client):  # noqa: F811
    def model(problem, block):
        if (problem.m, block) == (16, 32):
            raise Failure("out_of_resources", "planted")
        return 1 + (block != (8 if problem.m > 10 else 32))

    tune("toy_blocks", {"m": "1..16"}, Toy(model))
    options = {"launch": ranged.doubled, "knobs": {"block": BLOCKS}, "backend": "cpu"}
    branch(
        registry.get("toy_blocks"),
        warptune.Variant(name="tiled", constraints=[ranged.holds_the_row], **options),
    )
    assert client.best("toy_blocks", {"m": 16}, device="cpu").config == {"block": 128}


@pytest.mark.slow
def test_it_resumes_and_its_progress_only_grows():
    def interrupt(trial, done, planned):
        if len(searched()) > 30:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        tune("toy_blocks", RANGE, progress=interrupt)
    before, steps = searched(), []
    tuned = tune("toy_blocks", RANGE, progress=lambda _, *step: steps.append(step))
    trials = [(x.problem["m"], x.config["block"]) for x in searched()]
    assert (tuned.resumed, len(trials) - len(set(trials))) == (4, 0)
    assert {x.id for x in before} < {x.id for x in searched()}
    assert steps == sorted(steps, key=lambda step: step[0])
    assert all(0 < done <= planned for done, planned in steps)
    assert tune("toy_blocks", RANGE, fresh=True).resumed == 0


def test_seconds_thin_the_sizes_and_the_whole_range_is_still_served(monkeypatch):
    toy = Toy()
    monkeypatch.setattr(ranges, "time", SimpleNamespace(monotonic=lambda: toy.counts["samples"]))
    tuned = tune("toy_product", {"m": "1..8192"}, toy, seconds=2000)
    assert toy.counts["samples"] < 3000
    assert (13 <= len(tuned.winners) < 50, len(tuned.held_back) >= 4) == (True, True)
    assert source.current().rank(api._question("toy_product", {"m": 2}, "cpu")).winners[0].result.serves


def test_the_seconds_hold_where_compiling_takes_them(monkeypatch):
    toy = Toy(width=1)
    monkeypatch.setattr(ranges, "time", SimpleNamespace(monotonic=lambda: len(toy.compiled)))
    tune("toy_product", {"m": "2..8192"}, toy, seconds=60)
    assert len(toy.compiled) < 60


def test_a_slow_start_leaves_the_seconds_to_the_search(monkeypatch):
    toy = Toy()
    clock = SimpleNamespace(monotonic=lambda: toy.counts["samples"] + 10**6 * bool(toy.counts["checked"]))
    monkeypatch.setattr(ranges, "time", clock)
    assert tune("toy_blocks", {"m": "1..100"}, toy, seconds=500).trials == len(BLOCKS)


def test_an_import_refuses_a_range_that_cannot_be(tmp_path):
    tune("toy_blocks", {"m": "1..2"})
    run("export", file := tmp_path / "all.json")
    file.write_text(file.read_text().replace('["m",1,2]', '["k",0,2]'))
    with pytest.raises(InputError, match="the range that it serves"):
        run("import", file)


def test_a_config_that_is_wrong_at_any_size_serves_none():
    tuned = tune("toy_faulty", RANGE)
    assert {x.status for x in tuned.failures} == {"wrong"}
    assert {x.config["fault"] for x in (*tuned.winners, served("toy_faulty", m=400))} == {"none"}


def wrong_at_one_size(problem, block):
    if (problem.m, block) == (434, 512):
        raise Failure("wrong", "planted")
    return 1000 - block


@pytest.mark.slow
@pytest.mark.parametrize("fresh", [False, True])
def test_a_fault_that_was_found_at_a_size_between_counts_too(team, fresh):  # noqa: F811
    toy = Toy(wrong_at_one_size)
    tune("toy_blocks", {"m": 434}, toy)
    tuned = tune("toy_blocks", {"m": "400..440"}, toy, fresh=fresh)
    assert [item.config["block"] for item in tuned.configs] == [128]
    assert [x.problem["m"] for x in tuned.failures] == [434]
    for elsewhere in ({"m": "435..440"}, {"m": "400..440", "n": 8}):
        assert [x.config["block"] for x in tune("toy_blocks", elsewhere, toy).configs] == [512]


def test_a_fresh_tune_checks_its_choice_wherever_that_was_wrong():
    for m in (434, 422, 426):
        tune("toy_blocks", {"m": m}, Toy(lambda p, block: wrong_at_one_size(Product(434), block)))
    tuned = tune("toy_blocks", {"m": "400..440"}, Toy(wrong_at_one_size), fresh=True)
    assert [item.config["block"] for item in tuned.configs] == [128]
    tuned = tune("toy_blocks", {"m": "400..440"}, Toy(lambda p, block: 1000 - block), fresh=True)
    assert [item.config["block"] for item in tuned.configs] == [512]


@pytest.mark.parametrize(
    ("rule", "bounds", "divisors"),
    [
        (lambda p, k: k["block"] == 8 or p.m % 256 == 0, [(1100, 1400)], [(16, 256)]),
        (lambda p, k: k["block"] == 8 or p.n % 2 == 0, [(1, 99), (1, 99)], [(16,), (2, 16)]),
        (lambda p, k: k["block"] == 8 or k["block"] / 2 < p.m <= k["block"], [(1, 8192)], [(16,)]),
    ],
)
def test_only_the_divisors_that_a_constraint_asks_for_are_found(branch, rule, bounds, divisors):  # noqa: F811
    options = {"launch": ranged.doubled, "knobs": {"block": BLOCKS}, "backend": "cpu"}
    branch(registry.get("toy_blocks"), warptune.Variant(name="tiled", constraints=[rule], **options))
    kernel = registry.get("toy_blocks")
    assert list(divisors_of(bounds, lambda sizes: Space(kernel, Product(*sizes), "cpu"))) == divisors


def test_sizes_that_constraints_set_apart_each_get_their_own_best():
    tuned = tune("toy_divided", {"m": "500..1500"}, Toy(lambda p, block: 1000 - block))
    assert tuned.winners[0].serves.divisors == {"m": (4, 16, 64)}
    sizes = range(900, 1030)
    best = [max(block for block in BLOCKS if m % (block // 8) == 0) for m in sizes]
    assert [served("toy_divided", m=m).config["block"] for m in sizes] == best
    assert tuned.loss == 0


def test_a_range_where_nothing_passes_stores_no_winner():
    def broken(problem, block):
        raise Failure("wrong", "planted")

    with pytest.raises(NoConfigError, match=r"No config of toy_blocks m=1\.\.600 .*planted"):
        tune("toy_blocks", RANGE, Toy(broken))
    assert not any(result.winner for result in stored())


def test_a_standing_winner_yields_only_to_a_config_that_beats_it():
    def favouring(best):
        return Toy(lambda p, block: 10 - (block == best) + (p.m == 600) * (block != 8) * 5)

    tune("toy_blocks", {"m": 600}, favouring(8))
    tune("toy_blocks", {"m": 1}, favouring(32))
    tuned = tune("toy_blocks", RANGE, favouring(128), configs=1, fresh=True)
    assert [(x.problem["m"], x.config["block"]) for x in tuned.kept] == [(600, 8)]
    assert [served("toy_blocks", m=m).config["block"] for m in (1, 599, 600, 598)] == [128, 128, 8, 128]


def test_equal_configs_keep_their_places_in_later_tunes():
    def winners(seed):
        toy = Toy(lambda p, block: 10, noise=0.01)
        toy._random.seed(seed)
        return {x.problem["m"]: x.config for x in tune("toy_blocks", {"m": "1..20"}, toy, fresh=True).winners}

    first = winners(0)
    assert [m for m, config in winners(1).items() if config != first[m]] == []
    tune("toy_blocks", {"m": 20}, Toy(lambda p, block: 10), fresh=True)
    assert served("toy_blocks", m=20).measured.serves is not None


@pytest.mark.slow
def test_constraints_pins_and_a_newer_range_come_first():
    tuned = tune("toy_rows", RANGE)
    assert [served("toy_rows", m=m).config["block"] for m in (8, 9, 32, 33, 128, 129, 512)] == [
        8,
        32,
        32,
        128,
        128,
        512,
        512,
    ]
    assert max(x.problem["m"] for x in tuned.winners) <= 512
    api.pin("toy_rows", {"m": 1}, "cpu", config={"block": 32})
    assert [served("toy_rows", m=m).config["block"] for m in (1, 2)] == [32, 8]
    tune("toy_blocks", RANGE)
    tune("toy_blocks", {"m": "200..400"}, Toy(lambda p, block: block), fresh=True)
    assert [served("toy_blocks", m=m).config["block"] for m in (222, 378, 590)] == [8, 8, 512]


def test_an_edit_ends_a_range(branch):  # noqa: F811
    tune("toy_blocks", RANGE)
    question = api._question("toy_blocks", {"m": 398}, "cpu")
    assert source.current().rank(question).winners[0].in_range
    edited = warptune.Variant(
        name="tiled", launch=lambda *_, block: None, knobs={"block": BLOCKS}, backend="cpu"
    )
    branch(registry.get("toy_blocks"), edited)
    ranking = source.current().rank(api._question("toy_blocks", {"m": 398}, "cpu"))
    assert not any(item.in_range for item in ranking.winners)


@pytest.mark.slow
def test_two_ranges_at_once():
    toy = Toy(lambda p, block: 10 + abs(math.log2(block / (8 if p.m * p.n < 4096 else 512))))
    tuned = tune("toy_blocks", {"m": "1..1024", "n": "1..1024"}, toy)
    assert sorted(item.config["block"] for item in tuned.configs) == [8, 512]
    found = [
        served("toy_blocks", m=m, n=n).config["block"] for m, n in [(6, 22), (704, 2), (90, 912), (998, 70)]
    ]
    assert found == [8, 8, 512, 512]


@pytest.mark.slow
@pytest.mark.parametrize("kernel", ["toy_blocks", "toy_promised"])
def test_calls_launch_what_is_served_and_count_as_tuned(kernel, monkeypatch):
    tune(kernel, RANGE)
    sizes = [*range(250, 280), 70, 64, 130]
    expected = [served(kernel, m=m).config for m in sizes]
    if kernel == "toy_blocks":
        monkeypatch.setenv("WARPTUNE_ON_MISS", "error")
    asked, rank = [], choosing.ProblemResults.rank
    monkeypatch.setattr(choosing.ProblemResults, "rank", lambda self: asked.append(1) or rank(self))
    launched = []
    for m in sizes:
        warptune.launch(kernel, torch.ones(m))
        launched.append(tails.calls[-1])
    assert launched == expected
    checked = {x.problem["m"] for x in stored() if x.stage == "check"}
    assert (len(asked) < 20 and not checked) if kernel == "toy_promised" else 270 in checked


@pytest.mark.parametrize(
    ("problem", "options", "complaint"),
    [
        ({"m": "8..1"}, {}, "put the smaller end first"),
        ({"m": "1.."}, {}, "a range has two ends"),
        ({"m": "1...8"}, {}, "where a whole number belongs"),
        ({"m": "1-8"}, {}, r"is written 1\.\.8192"),
        ({"m": "0..8"}, {}, "m"),
        ({"m": range(1, 64, 2)}, {}, "a step of 1"),
        ({"m": "1..8", "k": 3}, {}, "has no parameter 'k'"),
        ({"m": "1..8"}, {"configs": 0}, "configs=0 must be"),
        ({"m": 8}, {"configs": 2}, "is for a tune of a range"),
        ({"m": "600..900"}, {}, "holds_the_row rejected"),
    ],
)
def test_a_mistake_is_named_before_any_work(problem, options, complaint):
    with pytest.raises(InputError, match=complaint):
        warptune.tune("toy_rows", problem, device="cpu", **options)
    with pytest.raises(InputError, match="only a tune takes a range"):
        served("toy_rows", m="1..8")


def test_a_job_tunes_a_range(client, http, store, database, monkeypatch):
    local, toy = devices.cpu(), Toy()
    store.save_device(local.device, local.driver, local.compiler)
    monkeypatch.setattr(attempt, "open_session", lambda *_, **__: ranged.session(toy))
    monkeypatch.setattr(attempt, "_stop_after", lambda seconds: None)
    job = client.submit("toy_blocks", {"m": range(1, 601)}, device=local.device.id, configs=2)
    assert client.submit("toy_blocks", {"m": "1..6e2"}, device=local.device.id, configs=2).id == job.id
    (task,) = tasks.unfinished(store.database, local.device.id)
    attempt.run(database, tasks.claim(store.database, task, "worker", ["toy_blocks"]), local.uuid, [])
    job = client.job(job.id)
    assert (job.state, job.progress, job.configs, job.tasks[0].problem) == ("done", 1, 2, RANGE), job.reason
    assert job.tasks[0].summary.startswith("2 configs serve the range. At ")
    assert job.tasks[0].result.id == client.best("toy_blocks", {"m": 600}, device=local.device.id).measured.id
    page = http.get(http.base_url.join(f"/job?id={job.id}")).text
    assert "2 configs serve" in page
    assert f"up to {ranges.DEFAULT_TRIALS} trials" in page
    with pytest.raises(InputError, match="only a tune takes a range"):
        client.submit("toy_blocks", RANGE, device=local.device.id, kind="bench")


@pytest.mark.parametrize(
    ("asked", "cause"),
    [
        ({"problem": {"shape": "1..8192x64", "dim": 5}}, "dim"),
        ({"problem": {"shape": "1..8192x64"}, "sweep": {"dim": [1, 5]}}, "dim"),
        ({"problem": {"shape": "1..8192x64", "dtype": "float7"}}, "dtype='float7' is not supported"),
        ({"problem": {"shape": "1..2^24x4096"}}, "GiB, and"),
        ({"problem": {"shape": "8x8", "rows": "1..9"}, "configs": 2}, "no parameter 'rows'"),
    ],
)
def test_a_range_with_a_bad_field_is_refused_when_posted(client, http, store, asked, cause):
    store.save_device(H100, "580", "triton 3.6")
    reply = http.post("jobs", json={"kernel": "scan", "device": H100.id} | asked)
    assert reply.status_code == 422
    assert cause in reply.json()["detail"]
    assert not tasks.unfinished(store.database, H100.id)
    assert client.submit("scan", {"shape": "1..8192x64"}, device=H100.id).state == "waiting"


@pytest.mark.slow
def test_the_command_tunes_a_built_in_kernel_in_real_workers():
    tuned = run("tune", "reduce", "shape=1..40x64", "dim=1", "--device=cpu", "--trials=3", "--configs=2")
    assert (tuned["problem"]["shape"], len(tuned["configs"]) <= 2) == ("1..40x64", True)
    configs = [(item["variant"], item["config"]) for item in tuned["configs"]]
    for rows in (1, 2, 18, 38):
        ranking = source.current().rank(api._question("reduce", {"shape": (rows, 64), "dim": 1}, "cpu"))
        first = ranking.winners[0]
        assert first.in_range or first.match == "exact"
        assert (first.result.variant, first.result.config) in configs
