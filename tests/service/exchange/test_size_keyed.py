"""Made-up files in the form of vLLM's."""

import json

import pytest

import warptune
from tests import ranged
from tests.service.conftest import http, serve, url  # noqa: F401 (fixtures)
from tests.service.exchanging import run, saved, stored
from warptune.kernels.core.errors import InputError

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
