"""What an import does to the names of devices."""

from dataclasses import replace

import pytest

import warptune
from tests.service.exchanging import cache, run, saved
from warptune import source
from warptune.kernels.core.errors import InputError
from warptune.tuner.backends import models


@pytest.fixture(params=["sizes", "kernel-tuner"])
def imported(request, tmp_path):
    def devices(name, *words):
        if request.param == "sizes":
            file = saved(tmp_path / f"E=8,device_name={name.replace(' ', '_')}.json", {"1": {"BLOCK": 16}})
        else:
            file = saved(tmp_path / "cache.json", cache(device_name=name))
        return run("import", file, "--kernel=other", *words)["devices"]

    return devices


def scan(device):
    answer = warptune.best("scan", {"shape": "2^27"}, device=device)
    return answer.device, answer.match, answer.config, answer.launches


def test_a_short_name_in_a_file_is_the_card_that_it_means_elsewhere(imported, caplog):
    before = scan("H100")
    assert imported("NVIDIA H100") == ["h100-80gb-hbm3"]
    assert "taken to be the NVIDIA H100 80GB HBM3" in caplog.text
    assert imported("NVIDIA H100", "--device=NVIDIA H100 96GB") == ["h100-96gb"]
    assert imported("NVIDIA A100") == ["a100-sxm4-80gb"]
    assert scan("H100") == before


@pytest.mark.parametrize(
    ("short", "names"),
    [
        ("H100", ["NVIDIA H100 PCIe", "NVIDIA H100 NVL"]),
        ("H200", ["NVIDIA H200 NVL", "NVIDIA H200"]),
        ("A100", ["NVIDIA A100-SXM4-40GB", "NVIDIA A100-SXM4-80GB"]),
    ],
)
def test_imported_models_leave_another_kernels_answer_as_it_was(imported, short, names):
    catalog = source.database().catalog
    before = scan(short), catalog.device(short)
    for name in names:
        assert imported(name) == [catalog.device(name).id] == [models.device_id(name)]
    assert (scan(short), catalog.device(short)) == before


def test_a_full_name_is_not_taken_from_a_measured_card_that_goes_by_it(imported):
    catalog = source.database().catalog
    catalog.store.save_device(models.common("H200 NVL"), "", "")
    with pytest.raises(InputError, match="short for h200-nvl here; give --device"):
        imported("NVIDIA H200")
    assert imported("NVIDIA H200", "--device=NVIDIA H200 SXM") == ["h200-sxm"]
    assert catalog.device("H200").id == "h200-nvl"


def test_a_measured_card_with_a_short_name_keeps_its_files(imported):
    card = replace(models.common("H100"), id="h100", name="NVIDIA H100")
    source.database().catalog.store.save_device(card, "", "")
    assert imported("NVIDIA H100") == ["h100"]
