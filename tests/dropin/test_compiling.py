"""What the interpreter cannot show, short of a GPU: real compilations, and the benchmark's kernels."""

import json
import subprocess
import sys

import pytest
import torch

from benchmarks import registered_subjects, time_to_winner  # noqa: F401 (the first registers)
from benchmarks.tuning_subjects import SUBJECTS, Size
from tests.processes import ROOT, environment
from warptune.kernels.core import registry
from warptune.kernels.core.space import Config, Space
from warptune.tuner.measure.verification import Fixture


def test_configs_compile_at_once_each_with_its_own_descriptor():
    command = [sys.executable, "-m", "tests.dropin.offline"]
    found = json.loads(subprocess.check_output(command, env=environment(), cwd=ROOT))
    assert "no 128" in found.pop("128")
    assert found == {str(size): [f"tensordesc<fp32[{size}]>", [7], 128] for size in (32, 64, 256)}


@pytest.mark.parametrize(("name", "n"), [("stencil", 9), ("matmul", 256)])
def test_the_benchmark_gives_every_tuner_the_same_right_configs(name, n, gpu_device):
    subject = SUBJECTS[name]
    kernel = registry.get(f"timed_{subject.jit.__name__}")
    space = Space(kernel, Size(n), "cuda")
    listed = [{knob: config.all_kwargs()[knob] for knob in subject.knobs} for config in subject.configs]
    assert {Config.of("listed", knobs) for knobs in listed} == set(space.ranked("listed"))
    assert len(listed) >= 300
    fixture, config = Fixture(kernel, space.problem, gpu_device, 0), next(space.ranked("listed"))
    assert fixture.fault(fixture.bind(space.variants["listed"].launch, config.knobs)) is None


def test_the_benchmark_holds_each_tuner_to_its_own_target():
    def part(seconds, winner_us):
        return {"seconds": seconds, "winner_us": winner_us, "relative_error": torch.finfo().eps}

    for registered, drop_in, verdicts in [
        (part(20, 102), part(40, 104), [True, False]),
        (part(30, 100), part(30, 100), [False, True]),
    ]:
        time_to_winner.compare({"triton": part(160, 100), "registered": registered, "drop_in": drop_in})
        assert [registered["meets_target"], drop_in["meets_target"]] == verdicts


@pytest.mark.slow
def test_configs_share_work_and_compile_to_the_same_code(tmp_path):
    def compiled(way):
        cold = environment() | {"TRITON_CACHE_DIR": str(tmp_path / way)}
        return json.loads(
            subprocess.check_output([sys.executable, "-m", "tests.dropin.sharing", way], env=cold, cwd=ROOT)
        )

    (*many, theirs), (*few, ours) = compiled("many"), compiled("one")
    assert (many, few, ours) == ([8, 8], [3, 6], theirs)
