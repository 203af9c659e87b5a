"""Kernel Tuner caches and T4 files, held against the `kernel_tuner` package itself."""

import gzip
import itertools
import json
import os
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime, timedelta, timezone
from pathlib import Path
from types import SimpleNamespace

import jsonschema
import kernel_tuner
import pytest
from kernel_tuner import file_utils, util

import warptune
from tests.conftest import both_databases
from tests.service.exchanging import TIMESTAMP, cache, run, saved, stored
from tests.service.seeding import described, result, serial, store_winner
from warptune import source
from warptune.service.exchange import files
from warptune.service.exchange.importing import Choice, import_file
from warptune.service.exchange.reading import read_recording
from warptune.service.lookup.catalog import Catalog
from warptune.service.store.results import Store

pytestmark = pytest.mark.filterwarnings("ignore:None of the tunable parameters specify thread block")

TEXT = json.dumps(cache())
ROWS = {"shape": (64, 4096), "dim": 1}


def with_entry(**fields):
    document = cache()
    document["cache"]["col,64"] |= fields
    return document


def t4(unit="miliseconds", **changes):
    first = {"configuration": {"block": 32}, "times": {"compilation": 5, "runtimes": [1, 2, 6]}}
    first |= {"invalidity": "correct", "correctness": 1} | changes
    return {"schema_version": "1.0.0", "metadata": {"timeunit": unit}, "results": [first]}


def outcomes(file):
    return {
        e.config: (e.status, e.time_us, e.samples_us, e.measured_at) for e in read_recording(file).entries
    }


def test_an_import_is_served_as_unverified_and_adds_nothing_twice(tmp_path):
    assert run("import", saved(tmp_path / "a.json", cache()))["added"] == 8
    again = run("import", saved(tmp_path / "a.json.gz", gzip.compress(TEXT.encode())))
    assert (again["results"], again["added"], len(stored())) == (8, 0, 8)
    answer = warptune.best("blur", {"problem_size": "512x256"}, device="A100")
    assert (answer.config, answer.time_us, answer.verified) == ({"block": 128, "layout": "row"}, 100, False)
    assert sorted(r.status for r in stored() if not r.time_us) == ["crashed", "out_of_resources"]


def test_a_file_just_written_in_tokyo_is_not_from_the_future(tmp_path):
    local = datetime.now(timezone(timedelta(hours=9))).replace(tzinfo=None)
    file = saved(tmp_path / "a.json", with_entry(timestamp=str(local)))
    assert [run("import", file)["added"] for _ in range(2)] == [8, 0]


def test_kernel_tuner_searches_our_export_and_we_read_the_t4_that_it_writes(tmp_path):
    run("import", original := saved(tmp_path / "in.json", cache()))
    run("export", out := tmp_path / "out.json", "--format", "kernel-tuner")
    assert outcomes(out) == outcomes(original)
    read = util.read_cache(out, open_cache=False)
    for name in ("device_name", "kernel_name", "problem_size", "tune_params_keys"):
        assert read[name] == cache()[name]
    params = cache()["tune_params"]
    results, env = kernel_tuner.tune_kernel(
        "blur", "blur", (512, 256), [], params, cache=str(out), simulation_mode=True, quiet=True, lang="C"
    )
    assert (len(results), env["best_config"]["block"], env["best_config"]["time"]) == (8, 128, 0.1)
    file_utils.store_output_file(str(theirs := tmp_path / "theirs.json"), results, params)
    assert outcomes(theirs) == outcomes(original)
    assert run("import", theirs, "problem_size=512x256", "--kernel", "blur", "--device", "A100")["added"] == 0


def test_kernel_tuner_can_append_to_our_export_and_be_interrupted(tmp_path, caplog):
    run("import", saved(tmp_path / "in.json", cache()))
    run("export", out := tmp_path / "out.json", "--format", "kernel-tuner")
    entries = util.read_cache(out, open_cache=True)["cache"]
    util.store_cache("row,96", {"layout": "row", "block": 96, "time": 0.05}, out, entries)
    assert run("import", out)["added"] == 1
    assert "interrupted run" in caplog.text
    assert warptune.best("blur", {"problem_size": (512, 256)}, device="A100").config["block"] == 96


def test_our_t4_meets_the_schema_and_needs_no_options_to_import(tmp_path):
    run("import", original := saved(tmp_path / "in.json", cache()))
    run("export", out := tmp_path / "out.json.gz", "--format", "t4")
    document = json.loads(gzip.decompress(out.read_bytes()))
    jsonschema.validate(document, file_utils.output_file_schema("results")[1])
    assert {"compilation", "compilation_time"} <= document["results"][0]["times"].keys()
    assert (outcomes(out), run("import", out)["added"]) == (outcomes(original), 0)


@pytest.mark.parametrize("format", ["kernel-tuner", "t4"])
def test_several_variants_travel_in_one_file_without_stale_trials(store, tmp_path, monkeypatch, format):
    store_winner(store, ROWS, serial(512), driver="570")
    store_winner(store, ROWS, serial(256), source="edited")
    kept = [
        store_winner(store, ROWS, serial(1024)),
        store_winner(store, ROWS, serial(2048) | {"waves": 2}, variant="reduce_then_scan", time_us=12.0),
    ]
    run("export", out := tmp_path / "out.json", "--format", format)
    if format == "kernel-tuner":
        found, _ = kernel_tuner.interface.tune_cache(str(out), quiet=True, lang="C")
        assert {(item["variant"], item["waves"]) for item in found} == {
            ("serial", None),
            ("reduce_then_scan", 2),
        }
    monkeypatch.setenv("WARPTUNE_DB", f"sqlite:///{tmp_path / 'other.db'}")
    run("import", out)
    assert {(r.variant, r.time_us, r.verified): (r.problem, r.config) for r in stored()} == {
        (r.variant, r.time_us, False): (r.problem, r.config) for r in kept
    }


def test_imported_timings_never_displace_a_verified_winner(store, tmp_path):
    winner = store_winner(store, ROWS, serial(1024))
    faster = cache(tune_params_keys=list(serial(0)), cache={"k": serial(2048) | {"time": 0.001}})
    run(
        "import",
        saved(tmp_path / "in.json", faster),
        "shape=64x4096",
        "dim=-1",
        "--kernel=scan",
        "--device=H100",
    )
    assert warptune.best("scan", ROWS, device="H100").measured.id == winner.id
    assert {(r.variant, r.problem == result(ROWS, {}).problem) for r in stored()} == {("serial", True)}


@pytest.mark.parametrize(
    "data",
    [
        TEXT.encode("utf-8-sig"),
        json.dumps(cache(), indent=2).replace("\n", "\r\n").encode("utf-16"),
        TEXT[:-2].encode() + b",",
        TEXT[:-2].encode() + b",\r\n",
        TEXT[:-1].encode(),
        gzip.compress(TEXT[:-2].encode()),
        TEXT.replace("+00:00", "").encode(),
    ],
    ids=range(7),
)
def test_a_cache_reads_the_same_however_it_was_saved_or_stopped(tmp_path, data):
    assert outcomes(saved(tmp_path / "odd", data)) == outcomes(saved(tmp_path / "clean.json", cache()))


@pytest.mark.parametrize(
    ("document", "expected"),
    [
        (t4(), ("ok", 3000)),
        (t4("Microseconds", times={"compilation_time": 5, "runtimes": [4]}), ("ok", 4)),
        (t4(measurements=[{"name": "time", "value": 2, "unit": "s"}]), ("ok", 2e6)),
        (t4(correctness=0), ("wrong", None)),
        (t4(invalidity="timeout"), ("timed_out", None)),
    ],
)
def test_t4_units_and_failures(tmp_path, document, expected):
    (entry,) = read_recording(saved(tmp_path / "in.json", document)).entries
    assert (entry.status, entry.time_us) == expected


@pytest.mark.parametrize("format", ["kernel-tuner", "t4"])
@pytest.mark.parametrize(
    "tiles", [[(1, 2), (2, 1)], [None, 4, "null", "json:null", 'json:"json:null"', "json:4", "[1,2]"]]
)
def test_tuples_and_none_come_back_as_kernel_tuner_wrote_them(tmp_path, caplog, format, tiles):
    params = {"block": [1, 2], "tile": tiles}
    options = SimpleNamespace(tune_params=params, simulation_mode=False, objective="time")
    runner = SimpleNamespace(get_device_info=lambda: SimpleNamespace(name="NVIDIA A10"))
    file = str(tmp_path / "in.json")
    entries = util.process_cache(file, SimpleNamespace(kernel_name="f", problem_size=64), options, runner)
    overheads = dict.fromkeys(["compile_time", "benchmark_time", "verification_time"], 1.5)
    for time, (block, tile) in enumerate(itertools.product(*params.values()), 1):
        line = {"block": block, "tile": tile, "time": time, "times": [time], "timestamp": TIMESTAMP}
        util.store_cache(f"{block},{tile}", line | overheads, file, entries)
    util.close_cache(file)
    if format == "t4":
        lines = [line | {"framework_time": 0, "strategy_time": 0} for line in entries.values()]
        file_utils.store_output_file(file, lines, params)

    assert run("import", file, "problem_size=64", "--kernel=f", "--device=NVIDIA A10")["added"] == len(
        entries
    )
    assert caplog.text == ""
    assert run("replay", file, "--seeds=1", "--sampler=random")["ratio_to_optimum"] == 1
    run("export", out := tmp_path / "out.json", "--format", format)
    if format == "t4":
        found = [(r["configuration"], r["times"]["runtimes"]) for r in json.loads(out.read_text())["results"]]
        assert sorted(found, key=lambda pair: pair[1]) == [
            (r["configuration"], r["times"]["runtimes"])
            for r in json.loads(Path(file).read_text())["results"]
        ]
    else:
        ours, theirs = (util.read_cache(name, open_cache=False)["cache"] for name in (out, file))
        assert {key: (line["tile"], line["time"]) for key, line in ours.items()} == {
            key: (line["tile"], line["time"]) for key, line in theirs.items()
        }


UNUSED = {
    "the problem_size 'callable'": cache(problem_size="callable"),
    "the problem_size [512, '8*block']": cache(problem_size=[512, "8*block"]),
    "the field 'notes'": cache(notes="cold cache"),
    "the objective 'GFLOP/s'": cache(objective="GFLOP/s"),
    "the value 'energy'": with_entry(energy=3.5),
    "a sample of no time (2 times)": with_entry(times=[0, 1, 0]),
    "the value 'layout' (8 times)": cache(tune_params_keys=["block"]),
    "a config that has a later one (4 times)": cache(tune_params_keys=["block"]),
    "the repeated key 'row,32'": TEXT.replace('"col,32"', '"row,32"').encode(),
    "the measurement 'GB/s'": t4(measurements=[{"name": "Time", "value": 2}, {"name": "GB/s", "value": 1}]),
    "the objective 'energy'": t4(objectives=["energy"]),
    "the value 'power'": t4(power=300),
    "the metadata 'host'": t4() | {"metadata": {"host": "a"}},
}


@pytest.mark.parametrize("message", UNUSED)
def test_what_is_not_read_is_named_in_one_warning(tmp_path, caplog, message):
    read_recording(saved(tmp_path / "in.json", UNUSED[message]))
    (warning,) = caplog.messages
    assert message in warning


def test_a_size_that_is_written_as_text_or_with_a_point_is_read(tmp_path):
    assert read_recording(saved(tmp_path / "in.json", cache(problem_size=["512", 256.0]))).size == (512, 256)


BAD = {
    "it is empty": b" \n",
    r"not JSON \(expecting value at line 1": b"block,time\n32,1.5\n",
    "not utf-8 text": b'{"a": "caf\xe9"}',
    "gzip data is damaged or cut short": gzip.compress(TEXT.encode())[:-20],
    "nested too deeply": b"[" * 100_000,
    "not a Kernel Tuner cache, a T4 file, configs keyed by size or a warptune export": [1, 2],
    "Kernel Tuner cache that is damaged, or was interrupted within an entry": TEXT[:-30].encode(),
    "holds no results": cache(cache={}),
    "lacks 'tune_params_keys'": {"cache": {}},
    "'row,32' lacks the parameter 'tile'": cache(tune_params_keys=["block", "tile"]),
    "'col,64' has a time of -1000 us": with_entry(time=-1),
    "'col,64' has a time of nan us": with_entry(time=float("nan")),
    "'col,64' has '1,5', which is neither": with_entry(time="1,5"),
    "'col,64' has neither a time nor a failure": with_entry(time=None, times=[]),
    "'col,64.times.1' is 'x'": with_entry(times=[1, "x"]),
    "'col,64.timestamp' is 'Monday'": with_entry(timestamp="Monday"),
    "must lie between 2000 and now": with_entry(timestamp="2999-01-01 00:00:00"),
    r"'col,64' has \[{'a': 1}\] for 'block'": with_entry(block=[{"a": 1}]),
    r"has 'a\\x00' for 'layout'": with_entry(layout="a\0"),
    "'block' is both 64 and 64.0": with_entry(block=64.0),
    "names no device; say which": cache(device_name=""),
    "'add<float>' cannot name a kernel; give --kernel": cache(kernel_name="add<float>"),
    "0 of the variants of scan": cache(kernel_name="scan"),
    "'theirs', which is not known here": cache(kernel_name="theirs", warptune={"problem": {"n": 4}}),
    "names no kernel": t4(),
    "time unit 'cycles'": t4("cycles"),
    "schema version '2.0.0'": t4() | {"schema_version": "2.0.0"},
    "'results.0.invalidity' is 'maybe'": t4(invalidity="maybe"),
}


@pytest.mark.parametrize("message", BAD)
def test_a_bad_file_names_the_cause_and_imports_nothing(tmp_path, message):
    with pytest.raises(warptune.WarptuneError, match=f"Cannot .* .*bad.json: .*{message}"):
        run("import", saved(tmp_path / "bad.json", BAD[message]))
    store = source.database().catalog.store
    assert (stored(), described(store), store.devices()) == ([], [], [])


def test_the_size_limit_counts_what_a_file_unpacks_to(tmp_path, monkeypatch):
    monkeypatch.setattr(files, "MAX_MIB", 1)
    padded = TEXT.encode().ljust(2**20)
    assert run("import", saved(tmp_path / "fits.gz", gzip.compress(padded)))["added"] == 8
    for data in (padded + b" ", gzip.compress(padded) * 2000):
        with pytest.raises(warptune.WarptuneError, match="limit of 1 MiB, after decompression"):
            run("import", saved(tmp_path / "large", data))


def test_a_file_without_a_size_needs_one_only_if_its_kernel_has_sizes(tmp_path):
    run("import", saved(tmp_path / "a.json", cache()))
    sizeless = saved(tmp_path / "b.json", cache(problem_size="callable"))
    with pytest.raises(warptune.WarptuneError, match="needs the parameter problem_size"):
        run("import", sizeless)
    run("import", sizeless, "--kernel", "other")
    assert warptune.best("other", {}, device="A100").config["block"] == 128


def test_other_knobs_of_one_kernel_need_a_variant_of_their_own(tmp_path):
    run("import", saved(tmp_path / "a.json", cache()))
    other = saved(tmp_path / "b.json", cache(tune_params_keys=["n"], cache={"1": {"n": 1, "time": 0.01}}))
    with pytest.raises(warptune.WarptuneError, match="or a new one, with --variant"):
        run("import", other)
    run("import", other, "--variant", "flat")
    assert warptune.best("blur", {"problem_size": (512, 256)}, device="A100").variant == "flat"


@pytest.mark.skipif("BENCHMARK_HUB" not in os.environ, reason="set BENCHMARK_HUB to a folder of its files")
def test_a_published_cache_and_its_t4_twin(tmp_path):
    folder = Path(os.environ["BENCHMARK_HUB"])
    assert run("import", original := folder / "convolution_A100.json.gz")["added"] == 4362
    naming = ("problem_size=4096x4096", "--kernel=convolution_kernel", "--device=A100")
    assert run("import", folder / "convolution_A100.t4.json.gz", *naming)["added"] == 0
    run("export", out := tmp_path / "out.json", "--format", "kernel-tuner")
    assert outcomes(out) == outcomes(original)
    assert (
        util.read_cache(out, False)["cache"].keys() == json.loads(files.read_text(original))["cache"].keys()
    )


def test_an_import_yields_to_a_verified_winner_of_another_size(store, tmp_path):
    neighbour = store_winner(store, ROWS | {"shape": (64, 8192)}, serial(1024))
    theirs = cache(tune_params_keys=list(serial(0)), cache={"k": serial(2048) | {"time": 0.001}})
    run("import", saved(tmp_path / "in.json", theirs), "shape=64x4096", "--kernel=scan", "--device=H100")
    assert warptune.best("scan", ROWS, device="H100").measured.id == neighbour.id


@both_databases
def test_parts_of_a_cache_imported_at_once_give_the_winner_that_they_give_in_turn(tmp_path, database):
    whole, ready = cache(), threading.Barrier(4)
    parts = [
        whole | {"cache": {key: line for key, line in whole["cache"].items() if line["block"] == block}}
        for block in (128, 32, 64, 256)
    ]

    def take(number):
        catalog, file = Catalog(Store(database)), saved(tmp_path / f"{number}.json", parts[number])
        known = catalog.now()  # each has read the descriptions before any writes
        ready.wait(60)
        import_file(known, file, Choice())
        catalog.store.database.close()

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(take, range(4)))
    assert run("best", "blur", "problem_size=512x256", "--device", "A100")["config"] == {
        "layout": "row",
        "block": 128,
    }
    assert run("kernels", "blur")["variants"][0]["knobs"]["block"] == [32, 64, 128, 256]
