"""The benchmark beside Kernel Tuner."""

import pytest
from kernel_tuner.searchspace import Searchspace

from benchmarks import convolution, filter_subject
from warptune.kernels.core.space import Config, Space
from warptune.tuner.measure.verification import Fixture

SPACE = Space(filter_subject.KERNEL, filter_subject.Image(37), "cuda")


def test_both_tuners_get_the_same_configs():
    theirs = Searchspace(filter_subject.KNOBS, filter_subject.RESTRICTIONS, 1024).list
    listed = {Config.of("tiled", dict(zip(filter_subject.KNOBS, values, strict=True))) for values in theirs}
    assert listed == set(SPACE.ranked("tiled"))
    assert len(listed) == 4362


@pytest.mark.gpu
@pytest.mark.parametrize("values", [(16, 2, 2, 1, 1, 1, 1), (32, 1, 1, 3, 0, 0, 0)])
def test_the_convolution_is_right(values):
    fixture = Fixture(SPACE.kernel, SPACE.problem, "cuda", 0)
    knobs = dict(zip(filter_subject.KNOBS, values, strict=True))
    assert fixture.fault(fixture.bind(filter_subject.launch, knobs)) is None


@pytest.mark.parametrize(("seconds", "us", "met"), [(30, 101, True), (30, 103, False), (40, 90, False)])
def test_the_target_needs_both_the_time_and_the_winner(seconds, us, met):
    theirs = [{"seconds": 50, "winner_us": 80}, {"seconds": 200, "winner_us": 125}]
    report = {"kernel_tuner": theirs, "warptune": [{"seconds": seconds, "winner_us": us}]}
    assert convolution.compare(report)["meets_target"] == met
