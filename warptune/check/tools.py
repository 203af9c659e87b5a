"""Reads the JSON of pytest-benchmark, Google Benchmark and nvbench."""

import json
import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from warptune.check.reports import one_line
from warptune.kernels.core.errors import InputError, listing, quoted
from warptune.service.history.records import Environment
from warptune.service.history.timings import Timing
from warptune.tuner.backends.models import device_id

MAX_BYTES = 2**28
IQR_TO_SIGMA = 1 / 1.349
# A hundredth of a nanosecond. Less is a loop that the compiler removed, and its time is noise.
LEAST_US = 1e-5
_UNITS_US = {"ns": 1e-3, "us": 1.0, "ms": 1e3, "s": 1e6}
# Before its JSON had a version, nvbench kept states and summaries in objects, by their titles.
_TAGS_OF_TITLES = {
    "Average GPU Time (Cold)": "nv/cold/time/gpu/mean",
    "GPU Relative Standard Deviation (Cold)": "nv/cold/time/gpu/stdev/relative",
    "Number of Samples (Cold)": "nv/cold/sample_size",
    "Average GPU Time (Batch)": "nv/batch/time/gpu/mean",
    "Number of Samples (Batch)": "nv/batch/sample_size",
}

# A case's device, if the file names it, and the fields of its `Timing`.
Entry = tuple[str | None, dict[str, Any]]


@dataclass(frozen=True)
class Results:
    """`timings` are by device id. None stands for a CPU that the file does not name."""

    tool: str
    environment: Environment
    timings: dict[str | None, list[Timing]]


def read(path: Path) -> Results:
    document = _document(path)
    for key, (tool, reader) in _READERS.items():
        if key in document:
            timings = defaultdict(list)
            try:
                for device, fields in reader(document):
                    timings[device].append(_timing(path, fields))
                about = document[key] if isinstance(document[key], dict) else {}
                compiler = about.get("python_version", "") and f"python {about['python_version']}"
                host = about.get("node") or about.get("host_name") or ""
            except (LookupError, TypeError, AttributeError, ArithmeticError, ValueError) as error:
                if isinstance(error, InputError):
                    raise
                fault = f"it lacks {error}" if isinstance(error, KeyError) else error
                raise InputError(f"{path} is not as {tool} writes it: {fault}.") from None
            return Results(tool, Environment(compiler=compiler, host=str(host)), dict(timings))
    raise InputError(f"{path} is not the JSON of {listing(tool for tool, _ in _READERS.values())}.")


def _document(path: Path) -> dict[str, Any]:
    try:
        if path.stat().st_size > MAX_BYTES:
            raise InputError(f"{path} is over the limit of {MAX_BYTES // 2**20} MiB.")
        content = path.read_bytes()
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}.") from None
    try:
        document = json.loads(content)
    except (ValueError, RecursionError) as error:
        cause = error if content.strip() else "it is empty, as when no benchmark ran"
        raise InputError(f"{path} is not whole JSON: {cause}.") from None
    return document if isinstance(document, dict) else {}


def _timing(path: Path, fields: dict[str, Any]) -> Timing:
    fields = {name: one_line(x) if isinstance(x, str) else x for name, x in fields.items()}
    if 0 <= min(fields.get("samples_us") or [fields.get("time_us", math.inf)]) < LEAST_US:
        fields = {
            "name": fields["name"],
            "skipped": "It took no measurable time, as if it was optimised away.",
        }
    try:
        return Timing(**fields)
    except ValidationError as error:
        fault = error.errors()[0]
        raise InputError(
            f"{path}, {quoted(fields['name'])}: {fault['msg']}, not {quoted(fault['input'])}."
        ) from None


def _pytest(document: dict[str, Any]) -> Iterator[Entry]:
    """It leaves out a test that was skipped or raised. Only --benchmark-json keeps the samples."""
    cpu = document["machine_info"].get("cpu") or {}
    brand = cpu.get("brand_raw") or cpu.get("brand")
    device = "cpu-" + device_id(f"{brand}, {cpu.get('count')} cores") if brand else None
    for benchmark in document["benchmarks"]:
        name, stats = benchmark.get("fullname") or benchmark["name"], benchmark["stats"]
        if samples := [1e6 * seconds for seconds in stats.get("data") or () if seconds]:
            yield device, {"name": name, "samples_us": samples}
        else:
            spread = IQR_TO_SIGMA * stats["iqr"] if "iqr" in stats else stats["stddev"]
            yield (
                device,
                {
                    "name": name,
                    "time_us": 1e6 * stats["median"],
                    "stddev_us": 1e6 * spread,
                    "count": stats["rounds"],
                },
            )


def _google(document: dict[str, Any]) -> Iterator[Entry]:
    """By `real_time`, which is also where a manual time goes. A fit of complexity is no benchmark."""
    by_name = defaultdict(list)
    for row in document["benchmarks"]:
        if row.get("aggregate_name") not in ("BigO", "RMS"):
            by_name[row.get("run_name") or row["name"]].append(row)
    for name, rows in by_name.items():
        yield None, {"name": name, **_of_repetitions(rows)}


def _of_repetitions(rows: list[dict[str, Any]]) -> dict[str, Any]:
    def time_us(row: dict[str, Any]) -> float:
        if (unit := row.get("time_unit", "ns")) not in _UNITS_US:
            raise ValueError(f"the time_unit {quoted(unit)} is none of {listing(_UNITS_US)}")
        return row["real_time"] * _UNITS_US[unit]

    for flag, outcome, message in (
        ("error_occurred", "failed", "error_message"),
        ("skipped", "skipped", "skip_message"),
    ):
        for row in (row for row in rows if row.get(flag)):
            return {outcome: row.get(message) or ""}
    if samples := [time_us(row) for row in rows if row.get("run_type") != "aggregate"]:
        return {"samples_us": samples}
    named = {row["aggregate_name"]: row for row in rows}
    middle = named.get("median") or named["mean"]
    stddev_us = time_us(named["stddev"]) if "stddev" in named else 0
    return {"time_us": time_us(middle), "stddev_us": stddev_us, "count": middle.get("repetitions") or 1}


def _nvbench(document: dict[str, Any]) -> Iterator[Entry]:
    """Of several cards of one model, the first that ran a state counts."""
    if (major := document.get("meta", {}).get("version", {}).get("json", {}).get("major", 1)) > 1:
        raise ValueError(f"its version {major} is newer than this warptune reads")
    models = {card["id"]: device_id(card["name"]) for card in document["devices"] or ()}
    first_card: dict[tuple[str | None, str], str] = {}
    seen = Counter[tuple[str | None, str]]()
    for benchmark in document["benchmarks"] or ():
        states = benchmark["states"] or []
        for title, state in states.items() if isinstance(states, dict) else ((x["name"], x) for x in states):
            # A state that ran on no GPU has a `device` too, which means nothing. Its name tells.
            card, _, axes = title.partition(" ")
            on_gpu = card == f"Device={state.get('device')}"
            device, card, axes = (models[state["device"]], card, axes) if on_gpu else (None, "", title)
            key = device, (name := f"{benchmark['name']} {axes}".strip())
            if first_card.setdefault(key, card) == card:
                seen[key] += 1  # names can repeat, since they have only five digits of a float
                yield device, {"name": name + f" #{seen[key]}" * (seen[key] > 1), **_of_state(state)}


def _of_state(state: dict[str, Any]) -> dict[str, Any]:
    """Cold times where there are any. Numbers may be text, and an exception is written as a skip.

    The noise of a few samples is infinite or null, and the mean of none is NaN.
    """
    if state.get("is_skipped"):
        reason = state.get("skip_reason") or ""
        return {"failed" if reason.startswith("Unexpected error") else "skipped": reason}
    if isinstance(summaries := state["summaries"] or [], dict):
        values = {tag: summaries[x]["value"]["value"] for x, tag in _TAGS_OF_TITLES.items() if x in summaries}
    else:
        values = {
            summary["tag"]: item["value"]
            for summary in summaries
            for item in summary.get("data") or ()
            if item["name"] == "value"
        }
    for kind, clock in (("cold", "gpu"), ("batch", "gpu"), ("cpu_only", "cpu")):
        if (mean := values.get(f"nv/{kind}/time/{clock}/mean")) is not None:
            if math.isnan(time_us := 1e6 * float(mean)):
                break  # a batch's time, with its warm caches, would pass for a gain
            noise = float(values.get(f"nv/{kind}/time/{clock}/stdev/relative") or 0)
            return {
                "time_us": time_us,
                "stddev_us": noise * time_us if math.isfinite(noise) else 0,
                "count": int(values.get(f"nv/{kind}/sample_size") or 1),
            }
    return {"skipped": "nvbench gave it no time."}


# By a key that only that tool writes.
_READERS: dict[str, tuple[str, Callable[[dict[str, Any]], Iterator[Entry]]]] = {
    "machine_info": ("pytest-benchmark", _pytest),
    "context": ("google-benchmark", _google),
    "devices": ("nvbench", _nvbench),
}
