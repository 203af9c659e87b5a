"""`check --from`, `POST /timings` and `init`.

Google Benchmark 1.7.1 and pytest-benchmark 5.3.1 wrote their files. nvbench needs a GPU, so its have made-up
times, laid out as its json_printer.cu writes them: before its JSON had a version, and in 1.0 and 1.1.
"""

import json
import sys
from contextlib import redirect_stdout
from io import StringIO

import pytest

import warptune
from tests.processes import ROOT
from tests.service.conftest import serve, store, url  # noqa: F401
from warptune.check import tools
from warptune.check.suite import SuiteFile
from warptune.cli import app
from warptune.service.store import tokens

FOLDER = ROOT / "tests/data/tools"


@pytest.fixture(autouse=True)
def inside(project, monkeypatch):
    project.commit()
    monkeypatch.chdir(project.folder)
    monkeypatch.setattr("sys.path", list(sys.path))


def command(*words):
    with redirect_stdout(StringIO()) as out, pytest.raises(SystemExit) as ended:
        app([str(word) for word in words])
    return ended.value.code, out.getvalue()


def check(document, *words, code):
    with open("results.json", "w") as file:
        json.dump(document, file)
    ended, text = command("check", "--from", "results.json", "--json", *words)
    assert ended == code, text
    run = json.loads(text)
    return run, {case["name"]: case for case in run["cases"]}


def sample(name):
    return json.loads((FOLDER / f"{name}.json").read_text())


def google(**times_ns):
    rows = [{"name": name, "real_time": time, "time_unit": "ns"} for name, time in times_ns.items()]
    return {"context": {}, "benchmarks": rows}


def nvbench(seconds, cards=("NVIDIA H100 80GB HBM3",)):
    def summary(tag, value):
        return {"tag": f"nv/cold/{tag}", "data": [{"name": "value", "type": "float64", "value": value}]}

    summaries = [
        summary("sample_size", "900"),
        summary("time/cpu/mean", "1"),
        summary("time/gpu/mean", str(seconds)),
        summary("time/gpu/stdev/relative", "0.004"),
    ]
    kinds = {
        "T=F32 Elements=2^20": {"summaries": summaries, "is_skipped": False},
        "T=F64 Elements=2^20": {"summaries": None, "is_skipped": True, "skip_reason": "No doubles."},
    }
    states = [
        {"name": f"Device={at} {x}", "device": at, **kinds[x]} for at in range(len(cards)) for x in kinds
    ]
    return {
        "meta": {"version": {"json": {"major": 1, "minor": 0}}},
        "devices": [{"id": at, "name": name} for at, name in enumerate(cards)],
        "benchmarks": [{"name": "copy", "states": states}],
    }


@pytest.mark.parametrize("name", ["google-repeated", "google-aggregates"])
def test_google_benchmark_is_read_in_any_unit_with_repetitions_or_aggregates(name):
    medians = {row["run_name"]: row for row in sample(name)["benchmarks"] if row["name"].endswith("_median")}
    run, cases = check(sample(name), code=1)
    assert {name: case["verdict"] for name, case in cases.items()} == {
        "BM_Sum/64": "new",
        "BM_Sum/4096": "new",
        "BM_Fill/real_time": "new",
        "BM_Bad": "wrong",
        "BM_Empty": "skipped",
    }
    for own, unit_us in (("BM_Sum/64", 1e-3), ("BM_Fill/real_time", 1e3)):
        assert cases[own]["time_us"] == pytest.approx(medians[own]["real_time"] * unit_us, rel=1e-3)
    assert (run["project"], run["branch"], cases["BM_Bad"]["reason"]) == (
        "my project",
        "main",
        "no input file",
    )
    assert check(sample(name), "--only", "BM_Sum*", code=0)[0]["partial"]


def test_pytest_benchmark_gives_one_history_with_or_without_its_samples_and_an_outlier():
    name, document = "test_speed.py::test_sum[1000]", sample("pytest")
    run, cases = check(document, code=0)
    assert (run["device"], cases[name]["time_us"]) == ("cpu-amd-epyc-2-cores", pytest.approx(16.03, abs=0.01))
    assert check(document, "--only", name, code=0)[1][name]["verdict"] == "pass"
    stats = document["benchmarks"][1]["stats"]
    del stats["data"]
    assert check(document, "--only", name, code=0)[1][name]["change"] == pytest.approx(0, abs=1e-4)
    stats["median"] *= 1.3
    assert check(document, "--only", name, code=1)[1][name]["change"] == pytest.approx(0.3, abs=1e-3)


def test_nvbench_is_judged_by_its_gpu_time_on_the_card_that_it_names(project):
    name, cards = "copy T=F32 Elements=2^20", ("NVIDIA H100 80GB HBM3", "NVIDIA L4", "NVIDIA L4")
    run, cases = check(nvbench(2e-4), code=0)
    assert (run["device"], cases[name]["time_us"]) == ("h100-80gb-hbm3", 200)
    assert cases["copy T=F64 Elements=2^20"]["reason"] == "No doubles."
    with pytest.raises(ValueError, match="h100-80gb-hbm3, l4; choose one with --device"):
        check(nvbench(2e-4, cards), code=2)
    with pytest.raises(LookupError, match="no device 'L4'"):
        check(nvbench(2e-4), "--device", "L4", code=2)
    assert check(google(a=1), "--device", "H100", code=0)[0]["device"] == run["device"]
    assert check(nvbench(9e-4, cards), "--device", "L4", code=0)[1][name]["verdict"] == "new"
    assert check(nvbench(2.07e-4), "--no-record", code=0)[1][name]["verdict"] == "pass"
    project.commit()
    check(nvbench(2.07e-4, cards), "--device", "H100", "--threshold", "2%", code=1)
    (found,) = json.loads(command("regressions", "--json")[1])
    assert (found["name"], found["before_us"], found["bad_commit"]) == (
        name,
        200,
        project.git("rev-parse", "HEAD"),
    )


@pytest.mark.parametrize("name", ["nvbench-unversioned", "nvbench-1"])
def test_each_format_of_nvbench_gives_the_same_cases(name):
    cases = tools.read(FOLDER / f"{name}.json").timings["a10g"][:5]
    assert [(x.name, x.time_us, x.stddev_us, x.count, x.skipped, x.failed) for x in cases] == [
        ("fill", 200, pytest.approx(0.8), 900, None, None),
        ("sort rows T=F32 Row Length=2^20", 1.5e6, 0, 3, None, None),
        ("sort rows T=F64 Row Length=2^20", None, 0, 1, "No doubles.", None),
        ("sort rows T=I8 Row Length=2^20", None, 0, 1, None, "Unexpected error: out of memory"),
        ("spin", 190, 0, 2600, None, None),
    ]


def test_nvbench_loses_no_state_and_puts_those_without_a_gpu_on_the_cpu():
    document = sample("nvbench-1")
    cases = check(document, "--device", "A10G", code=1)[1]
    assert (cases["hot"]["verdict"], cases["hot"]["reason"]) == ("skipped", "nvbench gave it no time.")
    assert [cases[f"decay Rate=0.33333{end}"]["time_us"] for end in ("", " #2")] == [100, 300]
    for nonsense in (0, -1207959552):
        document["benchmarks"][-1]["states"][0]["device"] = nonsense
        run, cases = check(document, "--device", "cpu", code=0)
        assert (run["device"][:4], list(cases), cases["parse"]["time_us"]) == ("cpu-", ["parse"], 1000)


def test_programs_whose_benchmarks_have_one_name_are_kept_apart_by_name():
    check(nvbench(2e-4), "--name", "reduce", code=0)
    assert check(nvbench(9e-4), "--name", "sort", code=0)[0]["cases"][0]["verdict"] == "new"
    check(nvbench(9e-4), "--name", "reduce", code=1)
    with pytest.raises(ValueError, match=r"two cases are named .copy T=F32.*--name"):
        check(nvbench(2e-4), "--from", "results.json", code=2)


def test_only_the_base_branch_moves_the_baseline_and_a_benchmark_leaves_by_retiring(project):
    check(google(a=100, b=100), code=0)
    project.git("switch", "--create", "topic")
    assert not check(google(a=200, b=100), code=1)[0]["moves_baseline"]
    project.git("switch", "main")
    assert check(google(a=100), code=1)[1]["b"]["verdict"] == "vanished"
    assert list(check(google(c=5), "--name", "another program", code=0)[1]) == ["c"]
    assert list(check(google(a=100), "--retire", "b", code=0)[1]) == ["a"]
    assert "100 ns" in command("check", "--from", "results.json")[1]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_results_that_a_windows_shell_saved_read_the_same(tmp_path, encoding):
    (tmp_path / "saved.json").write_text(json.dumps(sample("pytest"), indent=1), encoding, newline="\r\n")
    assert tools.read(tmp_path / "saved.json") == tools.read(FOLDER / "pytest.json")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "it is empty"),
        ('{"context": {}, "benchmarks": [', "is not whole JSON"),
        ("[1]", "is not the JSON of pytest-benchmark, google-benchmark, nvbench"),
        ('{"context": {}, "benchmarks": []}', "no benchmark"),
        ('{"context": {}, "benchmarks": [{"name": "a"}]}', "it lacks 'real_time'"),
        (json.dumps(google(a=-1)), "'a': Input should be greater"),
        (json.dumps(google(a=float("nan"))), "'a': Input should be a finite number"),
        (json.dumps(google(a=1)).replace('"ns"', '"min"'), "time_unit 'min' is none of"),
        (json.dumps(google(**{f"b{n}": 1 for n in range(1001)})), "a run takes 1,000"),
        ('{"meta": {"version": {"json": {"major": 2}}}, "devices": null}', "version 2 is newer"),
    ],
    ids=range(10),
)
def test_bad_results_are_refused_by_name(project, text, message):
    (project.folder / "bad.json").write_text(text)
    with pytest.raises(warptune.WarptuneError, match=message):
        command("check", "--from", "bad.json")


def test_a_report_never_overwrites_the_results(project):
    check(google(a=1), code=0)
    with pytest.raises(ValueError, match="would overwrite"):
        command("check", "--from", "results.json", "--junit", "results.json")
    assert (project.folder / "results.json").read_text()


def test_the_server_judges_raw_timings(url, store):  # noqa: F811
    client = warptune.Client(url, tokens.create(store, "builder", "ci"))

    def judge(*samples, **about):
        return client.judge("solver", "H100", [{"name": "step", "samples_us": samples}], **about)

    assert judge(100, 101, 99, commit="v1").cases[0].verdict == "new"
    assert judge(100, 5000, 100.2, 99.9, 100, commit="v2").outcome == "pass"
    assert judge(120, branch="topic").outcome == "fail"
    assert list(client.regressions()) == []
    slow = judge(120, 121, commit="v3", id="once")
    assert judge(120, 121, commit="v3", id="once") == slow
    with pytest.raises(ValueError, match="Another run has the id"):
        judge(130, commit="v4", id="once")
    (found,) = client.regressions(project="solver")
    assert (found.device, found.good_commit, found.bad_commit, found.run) == (
        "h100-80gb-hbm3",
        "v2",
        "v3",
        "once",
    )
    for cases, message in [
        ([{"name": "a"}], "exactly one of"),
        ([{"name": "a", "time_us": 1}] * 2, "two cases"),
    ]:
        with pytest.raises(ValueError, match=message):
            client.judge("solver", "H100", cases)
    assert len(list(client.runs())) == 4


def test_init_writes_a_suite_once(project):
    with pytest.raises(warptune.WarptuneError, match="shape"):
        command("init", "scan")
    assert command("init")[0] == 0
    suite = SuiteFile(project.folder / "warptune.toml").suite
    assert (suite.project, suite.case[0].title) == (None, "scan shape=1024x1024")
    with pytest.raises(ValueError, match="exists"):
        command("init", "reduce", "shape=8")


@pytest.mark.slow
def test_a_suite_that_init_wrote_for_a_users_kernel_runs(project):
    assert project.cli("init", "twice", "n=1", "--module", "own.py").returncode == 0
    assert project.check("--device", "cpu", code=0)[1][1]["verdict"] == "new"
