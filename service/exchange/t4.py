"""T4, the Open Autotuning Results Schema, version 1."""

import json
from collections import Counter
from dataclasses import asdict, dataclass, field, replace
from typing import Any, Literal

from warptune.kernels.core.declarations import as_tuple
from warptune.kernels.core.errors import InputError, listing, quoted
from warptune.service.exchange.files import validated
from warptune.service.exchange.recording import (
    UNNAMED,
    Duration,
    Entry,
    Labels,
    Recording,
    Timestamp,
    positive_us,
    samples_us,
    to_ms,
    unread_in,
)
from warptune.tuner.records import Status

VERSION = "1.0.0"

_STATUSES: dict[str, Status] = {
    "correct": "ok",
    "timeout": "timed_out",
    "compile": "compile_error",
    "runtime": "crashed",
    "correctness": "wrong",
    "constraints": "out_of_resources",
}
_INVALIDITIES = {status: name for name, status in _STATUSES.items()}
_MICROSECONDS = {
    **dict.fromkeys(("s", "seconds"), 1e6),
    **dict.fromkeys(("ms", "milliseconds", "miliseconds"), 1e3),  # as older Kernel Tuners spell it
    **dict.fromkeys(("us", "microseconds"), 1.0),
    **dict.fromkeys(("ns", "nanoseconds"), 1e-3),
}


@dataclass
class _Times:
    runtimes: list[Duration] = field(default_factory=list)


@dataclass
class _Measurement:
    name: str = ""
    value: Any = None
    unit: str = ""


@dataclass
class _Result:
    configuration: dict[str, Any]
    times: _Times
    invalidity: Literal["correct", "timeout", "compile", "runtime", "correctness", "constraints"]
    correctness: float
    measurements: list[_Measurement] = field(default_factory=list)
    timestamp: Timestamp | None = None
    objectives: Any = "time"


@dataclass
class _Metadata:
    timeunit: str = "milliseconds"
    warptune: Labels = field(default_factory=Labels)


@dataclass
class _File:
    results: list[_Result]
    metadata: _Metadata = field(default_factory=_Metadata)


def read(document: dict[str, Any]) -> Recording:
    if str(version := document.get("schema_version", VERSION)).partition(".")[0] != "1":
        raise InputError(f"it has T4 schema version {quoted(version)}, and only version 1 is read")
    file = validated(_File, document)
    labels, scale = file.metadata.warptune, _scale(file.metadata.timeunit)
    if not labels.variants:
        names = dict.fromkeys(name for result in file.results for name in result.configuration)
        labels = replace(labels, variants={UNNAMED: list(names)})
    entries, unread = [], Counter(unread_in("the field", document, {*vars(file), "schema_version"}))
    unread.update(unread_in("the metadata", document.get("metadata", ()), vars(file.metadata)))
    for index, (result, given) in enumerate(zip(file.results, document["results"], strict=True)):
        entries.append(entry := _entry(result, labels, scale, f"results.{index}", unread))
        time = _time(result)
        unread.update(unread_in("the measurement", (m.name for m in result.measurements if m is not time)))
        unread.update(unread_in("the objective", as_tuple(result.objectives), ["time"]))
        unread.update(unread_in("the parameter", labels.others(result.configuration, entry.config)))
        unread.update(unread_in("the value", given, vars(result)))
    return Recording(labels, entries, unread=unread)


def _entry(result: _Result, labels: Labels, scale: float, where: str, unread: Counter[str]) -> Entry:
    config, status = labels.config(result.configuration, where), _STATUSES[result.invalidity]
    if status != "ok" or not result.correctness:
        status = "wrong" if status == "ok" else status
        return Entry(config, status, f"T4 invalidity: {_INVALIDITIES[status]}", measured_at=result.timestamp)
    stated = _time(result)
    if stated.value is not None and not (type(stated.value) in (int, float) and abs(stated.value) < 1e18):
        raise InputError(f"{where} is marked correct, but its time is {quoted(stated.value)}")
    unit = _scale(stated.unit) if stated.unit and stated.value is not None else scale
    time_us = positive_us(stated.value, result.times.runtimes, unit, where)
    return Entry(
        config, "ok", "", time_us, samples_us(result.times.runtimes, scale, unread), result.timestamp
    )


def _time(result: _Result) -> _Measurement:
    return next((item for item in result.measurements if item.name.lower() == "time"), _Measurement())


def _scale(unit: str) -> float:
    if unit.strip().lower() not in _MICROSECONDS:
        raise InputError(f"its time unit {quoted(unit)} is none of {listing(_MICROSECONDS)}")
    return _MICROSECONDS[unit.strip().lower()]


def write(recording: Recording) -> str:
    metadata = {"timeunit": "milliseconds", "warptune": asdict(recording.labels)}
    head = json.dumps({"schema_version": VERSION, "metadata": metadata})
    lines = ",\n".join(json.dumps(_result(entry, recording.labels)) for entry in recording.entries)
    return f'{head[:-1]}, "results": [\n{lines}\n]}}\n'


def _result(entry: Entry, labels: Labels) -> dict[str, Any]:
    # The schema says compilation_time where Kernel Tuner's files say compilation. We record neither.
    overheads = ("compilation_time", "compilation", "framework", "search_algorithm", "validation")
    time = [{"name": "time", "value": to_ms(entry.time_us), "unit": "ms"}] if entry.time_us else []
    return {
        **({"timestamp": str(entry.measured_at)} if entry.measured_at else {}),
        "configuration": labels.flatten(entry.config),
        "times": dict.fromkeys(overheads, 0) | {"runtimes": list(map(to_ms, entry.samples_us))},
        "invalidity": _INVALIDITIES[entry.status],
        "correctness": int(entry.status == "ok"),
        "measurements": time,
        "objectives": ["time"],
    }
