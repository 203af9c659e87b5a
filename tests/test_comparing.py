import time
from dataclasses import make_dataclass
from itertools import count

import numpy as np
import pytest
import torch
from bs4 import BeautifulSoup

from warptune.comparing import compare


def ones(n):
    return (torch.ones(n),)


def taking(milliseconds, factor=2):
    def call(x):
        end = time.perf_counter() + milliseconds / 1000
        while time.perf_counter() < end:
            pass
        return factor * x

    return call


def faults(candidates, inputs=ones, **options):
    return {
        row.name: row.fault
        for row in compare(candidates, inputs=inputs, sizes=[8], seconds=0.01, **options).rows
    }


def test_the_right_are_ranked_and_a_wrong_or_failing_one_is_marked(tmp_path):
    candidates = {
        "slow": taking(8),
        "<b>$fast^{$": taking(0.1),
        "wrong": taking(0, 3),
        "raises": lambda x: x[99],
    }
    table = compare(candidates, inputs=ones, sizes=[8, 64], seconds=0.2)
    assert [(row.size, row.rank) for row in table.rows] == [
        (n, at) for n in (8, 64) for at in (2, 1, None, None)
    ]
    slow, fast, wrong, raises = table.rows[:4]
    assert slow.interval_us[0] < slow.time_us < slow.interval_us[1]
    assert (slow.time_us >= 8000, fast.speedup) == (True, pytest.approx(slow.time_us / fast.time_us))
    assert 1 < fast.speedup_interval[0] < fast.speedup < fast.speedup_interval[1]
    assert wrong.fault == "differs: 8 of 8 elements differ; at [0] it gave 3 for 2"
    assert (raises.fault.startswith("raised IndexError"), raises.time_us) == (True, None)
    assert wrong.fault in str(table).splitlines()[4]
    assert BeautifulSoup(table._repr_html_(), "html.parser").select("tr")[2]("td")[1].text == "<b>$fast^{$"
    figure = table.plot(tmp_path / "f.png")
    assert (tmp_path / "f.png").read_bytes()[:4] == figure._repr_png_()[:4] == b"\x89PNG"
    assert figure.axes[0].lines[0].get_xydata().tolist() == [[8, slow.time_us], [64, table.rows[4].time_us]]


def failing(at):
    """At size 8, its call number `at` spoils its argument and raises."""
    calls = count(1)

    def call(x):
        if len(x) == 8 and next(calls) == at:
            x.zero_()
            raise MemoryError("no room")
        return 2 * x

    return call


@pytest.mark.parametrize("at", [2, 3, 4, 9])
def test_one_that_raises_while_it_is_timed_fails_at_that_size_alone(at):
    seen = set()

    def right(x):
        seen.add(x[0].item())
        return 2 * x

    table = compare({"a": right, "b": failing(at), "c": right}, inputs=ones, sizes=[8, 4], seconds=0.01)
    assert [row.fault for row in table.rows] == ["", "raised MemoryError: no room", *[""] * 4]
    assert [bool(row.rank and row.time_us) for row in table.rows] == [True, False, *[True] * 4]
    assert seen == {1}


def test_a_reference_that_raises_costs_only_its_size(tmp_path):
    table = compare({"a": failing(4), "b": taking(0)}, inputs=ones, sizes=[8, 4], seconds=0.01)
    assert [(row.rank, row.speedup) for row in table.rows[:2]] == [(None, None), (1, None)]
    assert "reference" not in str(table).splitlines()[3]
    table = compare({"a": failing(1), "b": taking(0)}, inputs=ones, sizes=[8, 4], seconds=0.01)
    assert [row.fault[:13] for row in table.rows] == ["raised Memory", "not checked, ", "", ""]
    compare({"a": failing(1)}, inputs=ones, sizes=[8]).plot(tmp_path / "f.png")
    assert (tmp_path / "f.png").stat().st_size


def test_candidates_take_turns_so_that_a_slowing_machine_favours_none(monkeypatch):
    clock = [0.0, 1e6]

    def call(x):
        clock[1] *= 1.002
        clock[0] += clock[1]

    monkeypatch.setattr(time, "perf_counter_ns", lambda: clock[0])
    first, second = compare({"a": call, "b": call}, inputs=ones, sizes=[(2, 2)]).rows
    assert (first.rank, second.rank, second.speedup) == (1, 1, pytest.approx(1, abs=0.001))


def test_every_call_finds_its_arguments_as_they_were_made():
    seen, x = set(), torch.ones(8)

    def in_place(x):
        seen.add(x[0].item())
        return x.mul_(2)

    found = faults({"a": in_place, "b": in_place, "idle": lambda x: 2 * x}, lambda n: x)
    assert (found["b"], seen, x[0]) == ("", {1}, 1)
    assert found["idle"].startswith("leaves an argument different")


def test_a_result_in_a_shared_buffer_or_a_returned_nothing_is_still_checked():
    out = torch.empty(8)
    assert faults({"a": lambda x: out.copy_(x), "b": lambda x: out.zero_()})["b"]
    filling = {"a": lambda x, out: np.copyto(out, x), "idle": lambda x, out: None}
    assert faults(filling, lambda n: (np.ones(n), np.zeros(n)))["idle"]


def test_results_of_any_kind_are_compared_by_the_narrower_dtype():
    found = faults(
        {
            "exact": lambda x: (x.double() / 3, "done"),
            "numpy": lambda x: (x.numpy() / 3, "done"),
            "half": lambda x: (x.half() / 3, "done"),
            "rounded": lambda x: (x.long() // 3, "done"),
            "label": lambda x: (x / 3, "gone"),
            "short": lambda x: x / 3,
            "shape": lambda x: (x[:1] / 3, "done"),
        }
    )
    assert [name for name, fault in found.items() if fault] == ["rounded", "label", "short", "shape"]
    near = {"a": lambda x: 1.0, "b": lambda x: 1.01}
    assert (bool(faults(near)["b"]), faults(near, tolerance=(0.02, 0))["b"]) == (True, "")


def test_dicts_and_dataclasses_are_compared_by_name():
    pair = make_dataclass("Pair", ["p", "q"])
    candidates = {
        "first": lambda x: {"p": x, "q": 2 * x},
        "reordered": lambda x: {"q": 2 * x, "p": x},
        "class": lambda x: pair(x, 2 * x),
        "swapped": lambda x: {"q": x, "p": 2 * x},
        "renamed": lambda x: {"p": x, "r": 2 * x},
    }
    assert [name for name, fault in faults(candidates).items() if fault] == ["swapped", "renamed"]


def test_gradients_and_lists_are_checked_and_restored():
    def backward(factor):
        return lambda x: (factor * x).sum().backward()

    steps = {"a": backward(2), "b": backward(2), "wrong": backward(3)}
    found = faults(steps, lambda n: torch.ones(n, requires_grad=True))
    assert (found["b"], bool(found["wrong"])) == ("", True)
    assert faults({"sort": list.sort, "idle": lambda x: None}, lambda n: [3, 1, 2])["idle"]
    assert faults({"a": list.pop, "b": list.pop}, lambda n: [3, 1, 2])["b"] == ""


@pytest.mark.parametrize("dtype", [torch.float8_e4m3fn, torch.uint32])
def test_dtypes_that_torch_does_not_mix_are_compared(dtype):
    found = faults({"a": torch.Tensor.long, "b": lambda x: x.to(dtype), "c": lambda x: (2 * x).to(dtype)})
    assert (found["b"], bool(found["c"])) == ("", True)


@pytest.mark.parametrize(
    ("changed", "message"),
    [
        ({"candidates": [abs]}, "functions by name"),
        ({"inputs": ones(4)}, "inputs must be a function"),
        ({"sizes": 4}, "at least one size"),
        ({"seconds": 0}, "positive number"),
        ({"tolerance": 0.1}, "rtol, atol"),
        ({"device": "V100"}, "No device 'V100'"),
    ],
)
def test_a_mistake_is_named(changed, message):
    with pytest.raises((ValueError, LookupError), match=message):
        compare(**{"candidates": {"a": abs}, "inputs": ones, "sizes": [4]} | changed)


@pytest.mark.slow
def test_jax_is_timed_until_its_result_is_there():
    jnp = pytest.importorskip("jax.numpy")
    candidates = {"waiting": lambda x: (x @ x).block_until_ready(), "returning": lambda x: x @ x}
    table = compare(candidates, inputs=lambda n: jnp.ones((n, n)), sizes=[1024], seconds=0.3)
    assert table.rows[1].speedup < 4


@pytest.mark.gpu
def test_on_a_gpu_the_device_s_time_counts():
    candidates = {"once": lambda x: x + 2, "twice": lambda x: x + 1 + 1}
    table = compare(candidates, inputs=lambda n: torch.ones(n, device="cuda"), sizes=[2**26])
    assert (table.rows[1].speedup, table.device.startswith("cpu")) == (pytest.approx(0.5, rel=0.15), False)
