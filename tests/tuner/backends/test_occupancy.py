import csv
import json
from pathlib import Path

import pytest

from warptune.kernels.core.architectures import ARCHITECTURES
from warptune.tuner.backends.occupancy import arch_name, occupancy

DATA = Path(__file__).parents[2] / "data"


def test_matches_every_row_of_nvidias_calculator():
    rows = list(csv.DictReader((DATA / "occupancy.csv").read_text().splitlines()))
    assert len(rows) == 1500
    for row in rows:
        fit = occupancy(row["cc"], int(row["threads"]), int(row["regs"]), int(row["dynamic_smem_bytes"]))
        assert fit.blocks_per_sm == int(row["active_blocks_per_sm"]), row


@pytest.mark.parametrize(
    ("arch", "facts"), json.loads((DATA / "occupancy_devices.json").read_text())["devices"].items()
)
def test_limits_of_each_architecture(arch, facts):
    assert occupancy(arch, 32, 16, 0).blocks_per_sm == facts["maxBlocksPerMultiprocessor"]
    assert occupancy(arch, 256, 16, 0).warps_per_sm * 32 == facts["maxThreadsPerMultiprocessor"]
    most = facts["sharedMemPerBlockOptin"]
    assert [occupancy(arch, 32, 16, shared).blocks_per_sm for shared in (most, most + 1)] == [1, 0]
    assert ARCHITECTURES[arch].shared_unit == facts["smemGranularity"]


@pytest.mark.parametrize(
    ("launch", "resource"),
    [
        ((1024, 16, 0), "warps"),
        ((32, 16, 0), "blocks"),
        ((256, 128, 0), "registers"),
        ((64, 32, 60_000), "shared_memory"),
    ],
)
def test_names_the_limiting_resource(launch, resource):
    assert occupancy("sm_90", *launch).limited_by == resource


def test_architectures_are_read_as_people_write_them():
    assert {arch_name(text) for text in ("sm_90", "SM90", "sm_90a", "90", "9.0")} == {"sm_90"}
    with pytest.raises(LookupError, match="sm_70, sm_72"):
        arch_name("sm_61")
