"""Exported look-ups, as Python and as C++, beside the answers that are served."""

import json
import runpy
import shutil
import subprocess
import sys
from dataclasses import replace

import pytest

import warptune
from tests.programs.conftest import program  # noqa: F401 (fixture)
from tests.ranged import Product, Toy, blocks_us, doubled, holds_the_row, served, tune
from tests.service.conftest import client, serve, url  # noqa: F401 (fixtures)
from tests.service.exchanging import run, stored
from tests.source.conftest import branch  # noqa: F401 (fixture)
from warptune.kernels.core import registry
from warptune.kernels.core.errors import NoConfigError, NotFoundError
from warptune.kernels.core.fields import MAX_SIZE
from warptune.service.exchange.legality import runs_of
from warptune.tuner.records import Failure

needs_gxx = pytest.mark.skipif(not shutil.which("g++"), reason="needs g++")
RANGE = {"m": "1..300"}


@pytest.fixture
def python(tmp_path):
    def export(*words):
        run("export", file := tmp_path / "winners.py", "--format=python", "--force", *words)
        return runpy.run_path(str(file))["best"]

    return export


@pytest.fixture
def cpp(tmp_path):
    """Prints from two units that include the header, of which one has another export too."""

    def printed(body):
        for name in ("winners.hpp", "again.h"):
            run("export", tmp_path / name, "--force")
        other = (tmp_path / "again.h").read_text().replace("namespace tuned::", "namespace tuned::again_")
        (tmp_path / "again.h").write_text(other)
        (tmp_path / "other.cpp").write_text('#include "winners.hpp"\n#include "again.h"\n')
        (tmp_path / "main.cpp").write_text(
            f'#include <iostream>\n#include "winners.hpp"\nint main() {{ {body} }}'
        )
        flags = ["-std=c++17", "-Wall", "-Wextra", "-Wpedantic", "-Wshadow", "-Wconversion", "-Werror"]
        subprocess.run(["g++", *flags, "main.cpp", "other.cpp"], cwd=tmp_path, check=True)
        return subprocess.check_output(tmp_path / "a.out", text=True)

    return printed


def block_served(kernel, m):
    try:
        answer = served(kernel, m=m)
    except (NoConfigError, ValueError):
        return 0
    return answer.config["block"]


@pytest.mark.slow
@needs_gxx
def test_both_look_ups_give_the_served_config_at_every_size_of_a_range(python, cpp):
    def short_of_room(problem, block):
        if block == 128 and problem.m > 150:
            raise Failure("out_of_resources", "planted")
        return blocks_us(problem, block)

    kernels = ["toy_blocks", "toy_rows", "toy_divided"]
    tune("toy_blocks", {"m": 102}, Toy(lambda p, block: block))
    tune("toy_blocks", RANGE, Toy(short_of_room))
    tune("toy_blocks", {"m": "40..60"}, Toy(lambda p, block: 1000 - block), fresh=True)
    tune("toy_rows", RANGE)
    tune("toy_divided", RANGE)
    run("pin", "toy_rows", "m=1", "--config", "block=32")
    expected = [block_served(kernel, m) for kernel in kernels for m in range(1, 301)]
    best = python()
    assert [best(kernel, m=m).config["block"] for kernel in kernels for m in range(1, 301)] == expected
    loop = """for (int m = 1; m <= 300; ++m) {{
        tuned::{0}::Problem p; p.m = m; std::cout << tuned::{0}::best(p)->block << ' '; }}"""
    assert list(map(int, cpp("".join(map(loop.format, kernels))).split())) == expected
    assert [best("toy_rows", m=m).match for m in (300, 298, 400)] == ["exact", "range", "nearest"]
    assert (best("toy_rows", m=513), best("toy_rows", m=8, dtype="float16"), best("other", m=8)) == (
        None,
    ) * 3


@pytest.mark.slow
@needs_gxx
def test_a_programs_range_needs_neither_warptune_nor_triton(program, cpp, tmp_path):  # noqa: F811
    program(("pace == 2 or fault == 'none'", "pace == 3 or n <= 5"))
    tuned = warptune.tune("paced", {"n": "3..8"})
    assert [item.config["pace"] for item in tuned.configs] == [2, 3]
    run("export", tmp_path / "winners.py", "--format=python")
    code = """import winners
for p in [{'n': 1}, {'n': 5}, {'n': 6}, {}]: print(winners.best('paced', **p).config['pace'])"""
    printed = subprocess.check_output([sys.executable, "-ES", "-c", code], cwd=tmp_path, text=True)
    body = """using namespace tuned::paced;
        for (auto p : {Problem{1}, {5}, {6}, {}}) std::cout << best(p)->pace << ' ';"""
    assert printed.split() == cpp(body).split() == ["2", "2", "3", "3"]


@pytest.mark.slow
@needs_gxx
def test_winners_of_single_problems_keep_their_types_and_text(client, python, cpp):  # noqa: F811
    text = 'a"\\\n??/ é*/'
    fields = [
        {"name": "shape", "type": "ints"},
        {"name": "dtype", "type": "dtype", "default": "float32"},
        {"name": "new", "type": "bool", "default": False},
    ]
    knobs = {"int": [1, 2], "a.b": [0.5, 1], "note": [text, 3]}
    variants = [{"name": "one", "knobs": knobs}, {"name": "two", "knobs": {"int": [7]}}]
    client.register({"name": "my-blur", "fields": fields, "variants": variants})
    rows = [
        ({"shape": "64x64"}, "one", {"int": 1, "a.b": 0.5, "note": text}),
        ({"shape": "99x99"}, "one", {"int": 2, "a.b": 1, "note": 3}),
        ({"shape": "4096x64"}, "two", {"int": 7}),
        ({"shape": "70x64", "new": True}, "two", {"int": 7}),
    ]
    results = [{"problem": p, "variant": v, "config": c, "time_us": 1.0} for p, v, c in rows]
    client.upload("my-blur", {"name": "NVIDIA A100-SXM4-40GB"}, results)
    shapes = [(64, 64), (70, 64), (65, 65), (96, 96), (2000, 100), (9000, 7)]
    expected = [client.best("my-blur", {"shape": shape}, device="A100").config["int"] for shape in shapes]
    best = python()
    assert [best("my-blur", shape=shape).config["int"] for shape in shapes] == expected
    assert best("my-blur", shape=[64, 64], dtype="torch.float32") == ("one", rows[0][2], "exact")
    assert (best("my-blur", shape=(64, 64), new=True).variant, best("my-blur", shape=64)) == ("two", None)
    calls = "".join(f"p.shape = {{{m}, {n}}}; std::cout << best(p)->int_;" for m, n in shapes)
    body = f"""using namespace tuned::my_blur; Problem p; {calls}
        p.shape = {{64, 64}}; std::cout << *best(p)->note << *best(p)->a_b << !best(p, "another GPU");
        p.new_ = true; std::cout << best(p)->variant << (best(p)->match == tuned::Match::nearest);"""
    assert cpp(body) == "".join(map(str, expected)) + text + "0.51two1"


def test_constraints_that_cannot_be_applied_leave_only_what_was_measured(python, monkeypatch, caplog):
    tune("toy_rows", {"m": "1..40"})
    assert python()("toy_rows", m=41).config == {"block": 128}
    monkeypatch.delitem(registry._kernels, "toy_rows")
    best = python()
    assert "holds_the_row) are not here; give --module" in caplog.text
    assert (best("toy_rows", m=40).match, best("toy_rows", m=41)) == ("exact", None)


def variant(name="tiled", blocks=(8, 32, 128, 512), **more):
    options = {"launch": doubled, "knobs": {"block": blocks}, "backend": "cpu"}
    return warptune.Variant(name=name, **options | more)


@pytest.mark.parametrize("edit", [{"constraints": [holds_the_row]}, {"blocks": (32, 128)}])
def test_a_winner_that_is_no_longer_legal_is_left_out(python, branch, edit):  # noqa: F811
    tune("toy_blocks", {"m": 100}, Toy(lambda p, block: abs(block - 128) + 1))
    tune("toy_blocks", {"m": 50}, Toy(lambda p, block: block))
    branch(registry.get("toy_blocks"), variant(**edit))
    assert python()("toy_blocks", m=50) == ("tiled", {"block": 128}, "nearest")


def test_a_winner_that_has_failed_under_newer_code_is_left_out(python, branch):  # noqa: F811
    def broken(problem, block):
        raise Failure("wrong", "planted")

    tune("toy_blocks", {"m": 50})
    branch(registry.get("toy_blocks"), variant(launch=lambda *_, block: None))
    with pytest.raises(NoConfigError):
        tune("toy_blocks", {"m": 50}, Toy(broken))
    with pytest.raises(NotFoundError, match="Every winner is stale, has failed"):
        python()


def test_a_winner_of_older_code_is_left_out(python, branch, caplog):  # noqa: F811
    for m in (50, 500):
        tune("toy_blocks", {"m": m})
    branch(registry.get("toy_blocks"), variant(launch=lambda *_, block: None))
    tune("toy_blocks", {"m": 500})
    assert python()("toy_blocks", m=50).match == "nearest"
    assert "has changed since 1 of its problems were tuned" in caplog.text


def test_a_config_that_was_wrong_at_one_size_is_given_only_where_it_won(python, caplog):
    for m in (50, 1001):
        tune("toy_faulty", {"m": m})
    best = python()
    assert [best("toy_faulty", m=m).config["fault"] for m in (50, 49)] == ["tail", "none"]
    assert "fault=tail failed on toy_faulty m=1001" in caplog.text


@pytest.fixture
def from_file(tmp_path, monkeypatch):
    """What `toy_faulty` gets from an export that is named in WARPTUNE_CONFIGS."""

    def ask(m, *words):
        run("export", file := tmp_path / f"{len(words)}.json", *words)
        with monkeypatch.context() as patch:
            patch.setenv("WARPTUNE_CONFIGS", str(file))
            return served("toy_faulty", m=m).config

    return ask


def test_an_export_of_some_problems_keeps_its_winners_failures_on_others(python, from_file):
    wrong = tune("toy_faulty", {"m": 64}).config
    tune("toy_faulty", {"m": 65})
    assert wrong["fault"] == "tail"
    words = ["--kernel=toy_faulty", "m=64"]
    assert python(*words)("toy_faulty", m=65) is None
    assert wrong not in (from_file(65, *words), from_file(65, "--winners", *words))


@pytest.mark.parametrize("is_first", [False, True])
def test_an_import_never_overrules_a_failure(python, from_file, tmp_path, is_first):
    def fails(problem, block, fault):
        raise Failure("wrong", "planted")

    def import_it():
        (file := tmp_path / "sizes.json").write_text(json.dumps({"65": wrong}))
        run("import", file, "--kernel=toy_faulty", "--key=m", "--device=cpu")

    def fail():
        with pytest.raises(NoConfigError):
            tune("toy_faulty", {"m": 65}, Toy(fails))

    wrong = tune("toy_faulty", {"m": 64}).config
    for step in (import_it, fail) if is_first else (fail, import_it):
        step()
    assert [x.problem["m"] for x in stored() if x.winner] == [64]
    assert python()("toy_faulty", m=65) is None
    for words in ([], ["--winners"]):
        with pytest.raises(NoConfigError):
            from_file(65, *words)


def wrong_at(size):
    def model(problem, block):
        if (problem.m, block) == (size, 512):
            raise Failure("wrong", "planted")
        return 1000 - block

    return Toy(model)


def test_a_failure_counts_under_its_own_checks_alone(python, branch):  # noqa: F811
    ours = registry.get("toy_blocks")
    theirs = replace(ours, reference=lambda p, x: x.double() + x)
    for kernel, wrong in ((ours, 211), (theirs, 0)):
        branch(kernel, variant())
        for m in (200, 211):
            tune("toy_blocks", {"m": m}, wrong_at(wrong))
    for words in ([], ["--winners"]):
        assert python(*words)("toy_blocks", m=199).config == {"block": 512}
    branch(ours, variant())
    assert python()("toy_blocks", m=199).config == {"block": 128}


def test_a_failure_outside_a_range_does_not_empty_it(python):
    tune("toy_blocks", {"m": 5000}, toy := wrong_at(5000))
    tune("toy_blocks", {"m": "100..200"}, toy)
    best = python()
    assert [best("toy_blocks", m=m).config["block"] for m in (150, 202)] == [512, 128]


def is_not_700(problem, knobs):
    return knobs["block"] == 8 or problem.m != 700


def is_odd(problem, knobs):
    return knobs["block"] == 8 or problem.m % 2 == 1


def leaves_no_tail_of_one(problem, knobs):
    return knobs["block"] == 8 or problem.m % 100 != 1


@pytest.mark.parametrize(
    ("rule", "most"), [(is_not_700, 2000), (is_odd, 2000), (leaves_no_tail_of_one, 100_000)]
)
def test_a_constraint_holds_at_every_size_of_a_range(python, branch, caplog, rule, most):  # noqa: F811
    branch(registry.get("toy_blocks"), variant(blocks=(8, 32), constraints=[rule]))
    tune("toy_blocks", {"m": f"600..{most}"}, Toy(lambda p, block: 100 - block))
    best, sizes = python(), [*range(690, 710), *range(most - 110, most)]
    given = {m: best("toy_blocks", m=m) for m in sizes}
    allowed = [m for m in sizes if rule(Product(m), {"block": 32})]
    assert [m for m in sizes if given[m] and given[m].config == {"block": 32}] == allowed
    assert not caplog.text


def test_a_variant_that_is_not_loaded_keeps_its_constraints(python, branch, caplog):  # noqa: F811
    kernel = registry.get("toy_blocks")
    branch(kernel, variant("added", constraints=[holds_the_row]))
    tune("toy_blocks", {"m": 5}, Toy(lambda p, block: block))
    branch(kernel, variant())
    tune("toy_blocks", {"m": 500})
    best = python()
    assert "give --module" in caplog.text
    assert [best("toy_blocks", m=m).variant for m in (5, 9)] == ["added", "tiled"]


def test_a_part_of_a_range_does_not_serve_all_of_it(tmp_path):
    tune("toy_blocks", {"m": "1..8"})
    for words, ranged in [("m=8", False), ("n=4096", True), ("--variant=tiled", True)]:
        run("export", file := tmp_path / "part.json", "--force", "--winners", "--kernel=toy_blocks", words)
        assert {bool(x["serves"]) for x in json.loads(file.read_text())["results"]} == {ranged}


@pytest.mark.parametrize(
    ("allows", "bounds", "runs"),
    [
        (lambda at: at[0] <= 5000, [(1, MAX_SIZE)], [[(1, 5000, 1)]]),
        (lambda at: at[0] % 64 == 0 and at[0] > 100, [(1, 10**9)], [[(128, 10**9, 64)]]),
        (lambda at: at[0] not in (7, 8), [(1, 99)], [[(1, 6, 1), (9, 99, 1)]]),
        (lambda at: at[0] % 4 == 3, [(1, 10**9)], [[(3, 10**9 - 1, 4)]]),
        (lambda at: at[0] % 8 == 0 or at[0] == 1, [(1, 99)], [[(1, 1, 8), (8, 96, 8)]]),
        (lambda at: at[1] >= 30, [(1, 10**6)] * 2, [[(1, 10**6, 1)], [(30, 10**6, 1)]]),
        (lambda at: at[0] * at[1] < 10**6, [(1, 10**6)] * 2, None),
        (lambda at: at[0] % 1000 < 900, [(1, 10**7)], None),
    ],
)
def test_constraints_become_runs_of_sizes_or_nothing(allows, bounds, runs):
    assert runs_of(allows, bounds, [(128,) * len(bounds) if bounds[0][1] > 99 else (1,)]) == runs
