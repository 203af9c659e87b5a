"""Made-up files in the form of vLLM's."""

import json
from urllib.parse import quote, quote_plus

import pytest

import warptune
from tests import ranged
from tests.service.conftest import http, serve, url  # noqa: F401 (fixtures)
from tests.service.exchanging import run, saved, stored
from warptune.kernels.core.errors import InputError
from warptune.service.exchange import file_names

NAME = "E=8,N=3584,device_name=NVIDIA_H100_80GB_HBM3,dtype=fp8_w8a8,block_shape=[128, 128].json"
PROBLEM = {"E": 8, "N": 3584, "dtype": "fp8_w8a8", "block_shape": "128x128"}
FILE = {"triton_version": "3.5.0"} | {
    str(m): {"BLOCK_SIZE_M": block, "GROUP_SIZE_M": 1, "num_warps": 4, "num_stages": 3}
    for m, block in [(1, 16), (24, 32), (256, 64), (4096, 128)]
}


def block(m, **problem):
    return warptune.best("moe", PROBLEM | {"M": m} | problem, device="H100").config["BLOCK_SIZE_M"]


def test_a_file_is_served_without_a_time_and_comes_back_as_it_was(tmp_path, monkeypatch):
    file = saved(tmp_path / NAME, FILE)
    assert [run("import", file, "--kernel=moe")["added"] for _ in range(2)] == [4, 0]
    answer = warptune.best("moe", PROBLEM | {"M": 24}, device="H100")
    assert (answer.match, answer.time_us, answer.verified, answer.device) == (
        "exact",
        None,
        False,
        "h100-80gb-hbm3",
    )
    assert answer.expected_loss is None
    assert [block(m) for m in (2, 30, 200, 9000)] == [16, 32, 64, 128]
    run("pin", "moe", "M=1", *(f"{name}={value}" for name, value in PROBLEM.items()), "--device=H100")
    run("export", tmp_path / "all.json")
    monkeypatch.setenv("WARPTUNE_DB", str(tmp_path / "other.db"))
    run("import", tmp_path / "all.json")
    run("export", tmp_path / "back.json", "--format=sizes")
    assert json.loads((tmp_path / "back.json").read_text()) == FILE
    for name in ("list.py", "table.csv", "table.hpp"):
        assert run("export", tmp_path / name)["results"] == 4


def test_files_of_other_layers_and_later_editions_join_it(tmp_path):
    run("import", saved(tmp_path / "E=4,N=64,device_name=NVIDIA_H100_80GB_HBM3.json", FILE), "--kernel=moe")
    run("import", saved(tmp_path / NAME, FILE), "--kernel=moe")
    later = FILE | {"24": FILE["24"] | {"BLOCK_SIZE_M": 256}}
    assert run("import", saved(tmp_path / NAME, later), "--kernel=moe")["added"] == 1
    assert (block(24), block(24, E=4, N=64, dtype=None, block_shape=None)) == (256, 32)
    run("import", saved(tmp_path / NAME, FILE), "--kernel=moe")
    assert block(24) == 32


@pytest.mark.parametrize(
    "stem",
    [NAME.removesuffix(".json"), "E=8,N=3584,device_name=NVIDIA_H100_80GB_HBM3"],
    ids=["long", "short"],
)
def test_the_second_product_of_a_layer_and_a_saved_copy_are_told_apart(tmp_path, stem):
    rest = {} if "dtype" in stem else {"dtype": None, "block_shape": None}
    for ending, size in [(" (1).json", 16), ("_down.json", 64)]:
        file = saved(tmp_path / (stem + ending), {"1": {"BLOCK_SIZE_M": size}})
        assert run("import", file, "--kernel=moe")["devices"] == ["h100-80gb-hbm3"]
    with pytest.raises(InputError, match="moe has no field group"):
        run("import", saved(tmp_path / f"{stem},group=2.json", {"1": {"BLOCK_SIZE_M": 8}}), "--kernel=moe")
    assert (block(1, **rest), block(1, down="True", **rest)) == (16, 64)


def test_a_later_file_may_leave_knobs_out(tmp_path):
    run("import", saved(tmp_path / NAME, FILE), "--kernel=moe")
    run("import", saved(tmp_path / NAME, {"7": {"BLOCK_SIZE_M": 8}}), "--kernel=moe")
    assert (block(7), block(24)) == (8, 32)


def test_every_page_shows_it(tmp_path, http):  # noqa: F811
    run("import", saved(tmp_path / NAME, FILE), "--kernel=moe")
    problem = " ".join(f"{name}={value}" for name, value in (PROBLEM | {"M": 24}).items())
    for page in ("/", "/kernel", "/searches", "/search"):
        query = {"kernel": "moe"} | ({"problem": problem} if page == "/search" else {})
        reply = http.get(http.base_url.join(page), params=query)
        assert (reply.status_code, "moe" in reply.text or page == "/searches") == (200, True), page


def test_a_kernel_with_code_tries_them_first_and_keeps_its_own_winners(tmp_path):
    ranged.tune("toy_product", {"m": 1, "n": 64}, trials=1)
    config = {"bm": 256, "bn": 32, "bk": 32, "warps": 8, "stages": 2}
    file = saved(tmp_path / "N=64.json", {"1": config, "512": config})
    assert run("import", file, "--kernel=toy_product", "--device=cpu")["winners_declined"] == 1
    ranged.tune("toy_product", {"m": 512, "n": 64}, trials=3)
    assert config in [x.config for x in stored() if x.time_us and x.problem["m"] == 512]


@pytest.mark.parametrize(
    ("document", "words", "complaint"),
    [
        (FILE, [], "names no kernel"),
        (FILE | {"big": {}}, ["--kernel=moe"], "its key 'big' is not a size"),
        (FILE | {"8": 3}, ["--kernel=moe"], "the size 8 has 3"),
        (FILE | {"8": {"a": {}}}, ["--kernel=moe"], "the size 8 has"),
        ({"triton_version": "3.5.0"}, ["--kernel=moe"], "holds no configs"),
        (
            {"1": {"block": 9}},
            ["--kernel=toy_blocks", "--device=cpu", "dtype=float32"],
            "block=9 is not declared",
        ),
        ({"1": {"block": 8}}, ["--kernel=toy_blocks", "--device=cpu", "--key=k"], "--key takes m"),
    ],
)
def test_a_fault_is_named_and_nothing_is_stored(tmp_path, document, words, complaint):
    with pytest.raises(InputError, match=complaint):
        run("import", saved(tmp_path / NAME, document), *words)
    assert stored() == []


STEMS = [
    "E=8,N=3584,device_name=NVIDIA_H100_80GB_HBM3",
    "E=8,N=3584,device_name=NVIDIA_H20-3e,dtype=fp8_w8a8",
    "E=8,N=3584,device_name=NVIDIA_H200,dtype=fp8_w8a8_down",
    "device_name=NVIDIA H200,N=64",
    NAME.removesuffix(".json"),
]
MARKS = [" - Copy", " - Copy (2)", " copy", " copy 2", " (copy)", " (3rd copy)", "(1)", " (1) (2)", "_copy"]


@pytest.mark.parametrize("stem", STEMS)
def test_a_name_as_it_was_saved_reads_as_the_clean_one(stem):
    names = [f"{stem}{mark}.json" for mark in MARKS]
    names += [stem + ending for ending in (".json.txt", ".JSON.gz", ".json.1", ".json copy", ".txt", "")]
    names += [quote(f"{stem} copy.json"), quote_plus(stem), quote(quote(stem)), f"Copy of {stem}.json"]
    clean = file_names.read(f"{stem}.json")
    assert clean.doubt is None
    assert {name: file_names.read(name) for name in names} == dict.fromkeys(names, clean)


@pytest.mark.parametrize("stem", STEMS)
@pytest.mark.parametrize("mark", [" - Kopie", " (Kopie)", " 2", "-1", "_old", ".orig", " from Ann"])
def test_an_ending_that_may_be_a_mark_is_doubted(stem, mark):
    with pytest.raises(InputError, match="may be no part of"):
        file_names.read(f"{stem}{mark}.json").check([])


@pytest.mark.parametrize(
    "device",
    ["NVIDIA H100 PCIe", "NVIDIA_GeForce_RTX_4090_D", "Intel(R)_Arc(TM)_B580", "NVIDIA_A30_MIG_1g.6gb"],
)
def test_a_real_name_is_not_doubted(device):
    assert file_names.read(f"device_name={device}.json") == file_names.FileName(
        {}, device.replace("_", " "), None
    )


def test_a_doubtful_name_is_refused_until_the_command_settles_it(tmp_path):
    file = saved(tmp_path / f"{STEMS[0]} - Kopie.json", FILE)
    with pytest.raises(InputError, match=r"' - Kopie' in its name .* give --device"):
        run("import", file, "--kernel=moe")
    for name in (f"my {NAME}", NAME.replace(",", "_")):
        with pytest.raises(InputError, match="not KEY=VALUE with commas between"):
            run("import", saved(tmp_path / name, FILE), "--kernel=moe")
    assert run("import", file, "--kernel=moe", "--device=H100")["devices"] == ["h100-80gb-hbm3"]


def sizes(folder, *words):
    run("export", folder / "back.json", "--format=sizes", "--force", "--kernel=moe", *words)
    return json.loads((folder / "back.json").read_text())


def test_values_saved_as_text_or_fractions_take_their_knobs_type(tmp_path):
    kept = {"mode": "16", "scale": 1.0, "hint": None}
    clean = {
        "1": {"BLOCK_SIZE_K": 128, "unroll": 2, "even": True, "num_stages": 3} | kept,
        "2": {"BLOCK_SIZE_K": 12, "unroll": 4, "even": False} | kept,
    }
    spoilt = {
        "1": clean["1"] | {"BLOCK_SIZE_K": "128", "unroll": "2", "num_stages": 3.0},
        "2": clean["2"] | {"BLOCK_SIZE_K": 12.0, "even": "false", "num_stages": None},
    }
    run("import", saved(tmp_path / NAME, spoilt), "--kernel=moe")
    expected = clean | {"2": clean["2"] | {"num_stages": 3}}
    assert json.dumps(sizes(tmp_path), sort_keys=True) == json.dumps(expected, sort_keys=True)
    assert run("import", saved(tmp_path / NAME, clean), "--kernel=moe")["added"] == 0


@pytest.mark.parametrize("value", [None, 12.5, "big", True])
def test_a_tile_that_is_no_whole_number_is_refused(tmp_path, value):
    with pytest.raises(InputError, match=f"size 1 has {json.dumps(value)} for BLOCK_SIZE_K, where a whole"):
        run("import", saved(tmp_path / NAME, {"1": {"BLOCK_SIZE_K": value}}), "--kernel=moe")


def test_text_is_read_as_the_number_that_a_kernel_declares(tmp_path):
    file = saved(tmp_path / "a.json", {"1": {"block": "8"}})
    run("import", file, "--kernel=toy_blocks", "--device=cpu")
    assert [result.config for result in stored()] == [{"block": 8}]


def test_a_look_up_takes_the_spellings_of_the_files_name(tmp_path):
    run(
        "import",
        saved(tmp_path / NAME.replace(".json", ",per_channel_quant=True_down.json"), FILE),
        "--kernel=moe",
    )
    run("import", saved(tmp_path / NAME, {"24": {"BLOCK_SIZE_M": 8}}), "--kernel=moe")
    for shape in ("[128,128]", "[128, 128]", "128x128", [128, 128]):
        assert [
            block(24, block_shape=shape, down=x, per_channel_quant=x) for x in ("true", True, "False")
        ] == [32, 32, 8]


def test_none_chooses_the_file_that_lacked_a_field(tmp_path):
    plain = {"1": {"BLOCK_SIZE_M": 8}}
    run("import", saved(tmp_path / f"{STEMS[0]}.json", plain), "--kernel=moe")
    run(
        "import", saved(tmp_path / f"{STEMS[0]},dtype=int8.json", {"1": {"BLOCK_SIZE_M": 16}}), "--kernel=moe"
    )
    with pytest.raises(InputError, match="choose with dtype=VALUE, or dtype=None"):
        sizes(tmp_path, "--key=M")
    assert sizes(tmp_path, "--key=M", "dtype=None") == sizes(tmp_path, "--key=M", "dtype=none") == plain
    assert sizes(tmp_path, "--key=M", "dtype=int8") != plain
