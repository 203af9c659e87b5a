"""Fields and declarations."""

from dataclasses import dataclass, replace

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import warptune
from tests import planted
from warptune.kernels.core import registry
from warptune.kernels.core.fields import format_values

SCAN = registry.get("scan")


@pytest.mark.parametrize("dtype", ["fp32", "Float32", "torch.float32", " f32 ", torch.float32])
@pytest.mark.parametrize(
    "shape", ["4096x1000", "4096,1000", "(4096, 1000)", "2^12 X 1e3", "4_096x1000", torch.Size([4096, 1000])]
)
def test_spellings_of_one_problem(dtype, shape):
    given = {
        "shape": shape,
        "dtype": dtype,
        "dim": "-1",
        "strides": "1000x1",
        "offset": 4,
        "op": "SUM",
        "reverse": "False",
    }
    assert SCAN.parse(given) == SCAN.parse({"shape": [4096, 1000], "dim": 1})


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({}, "needs the parameter shape"),
        ({"shape": 8, "axis": 0}, "no parameter 'axis'; it takes shape, dtype"),
        ({"shape": "-5"}, "outside the range 1 to"),
        ({"shape": "4x0"}, "outside the range 1 to"),
        ({"shape": "9^99"}, "outside the range 1 to"),
        ({"shape": "2^30x2^30"}, "beyond any device's memory"),
        ({"shape": "1,000,000"}, "without thousands separators"),
        ({"shape": "4.5"}, "whole number"),
        ({"shape": "4x"}, "whole number"),
        ({"shape": 8, "dim": 1}, "choose from -1 to 0"),
        ({"shape": 8, "dtype": "complex64"}, "choose from float16, bfloat16"),
        ({"shape": 8, "op": "mean"}, "choose from sum, prod, min, max, logsumexp"),
        ({"shape": 8, "op": "logsumexp", "dtype": "int32"}, "does not take int32"),
        ({"shape": 8, "reverse": "maybe"}, "use true or false"),
        ({"shape": 8, "strides": "1x1"}, "one stride for each axis"),
    ],
)
def test_bad_problems_get_one_sentence(given, message):
    with pytest.raises(warptune.WarptuneError, match=message) as caught:
        SCAN.parse(given)
    assert "\n" not in str(caught.value)


@settings(derandomize=True, max_examples=300, deadline=None, database=None)
@given(st.sampled_from(["shape", "strides", "dim", "offset"]), st.text("0123456789x,^e-+_*(). ", max_size=12))
def test_any_text_is_refused_or_reads_back_as_itself(name, text):
    try:
        problem = SCAN.parse({"shape": "8x8", name: text})
    except warptune.WarptuneError:
        return
    assert (
        SCAN.parse(dict(word.split("=") for word in format_values(SCAN.values(problem)).split())) == problem
    )


def test_bad_declarations_are_refused():
    @dataclass(frozen=True)
    class Clashing:
        device: str

    with pytest.raises(ValueError, match="may not be named 'device'"):
        replace(SCAN, problem=Clashing)

    @dataclass(frozen=True)
    class ZeroSize:
        dim: int = 0

    with pytest.raises(ValueError, match="counts as a size"):
        replace(SCAN, problem=ZeroSize)
    with pytest.raises(ValueError, match=r"<lambda> \(.*line \d+\) raised AttributeError"):
        replace(SCAN, bytes=lambda problem: problem.size).parse({"shape": 8})
    with pytest.raises(ValueError, match="already registered"):
        warptune.register(planted.declare("scan"))
    with pytest.raises(ValueError, match="already has a variant 'serial'"):
        warptune.register("scan", warptune.Variant(name="serial", launch=planted.paced))
    with pytest.raises(ValueError, match="distinct numbers or strings"):
        warptune.Variant(name="v", launch=planted.paced, knobs={"block": []})
    with pytest.raises(ValueError, match="cannot name a variant"):
        warptune.Variant(name="a b", launch=planted.paced)
