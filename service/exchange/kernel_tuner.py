"""Kernel Tuner's cache files. Their times are in milliseconds."""

import json
import re
from collections import Counter
from dataclasses import asdict, dataclass, field, replace
from typing import Any

from pydantic import BaseModel, ConfigDict, Field, StrictFloat

from warptune.kernels.core.declarations import as_tuple
from warptune.kernels.core.errors import InputError, quoted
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
    values_of,
)
from warptune.tuner.records import Status

MARK = "tune_params_keys"

_STATUSES: dict[str, Status] = {
    "InvalidConfig": "out_of_resources",
    "CompilationFailedConfig": "compile_error",
    "RuntimeFailedConfig": "crashed",
    "ErrorConfig": "crashed",
}
_ERRORS = {"out_of_resources": "InvalidConfig", "compile_error": "CompilationFailedConfig"}
# Kernel Tuner needs these of every entry, and we do not record them.
_OVERHEADS = ("compile_time", "verification_time", "benchmark_time", "strategy_time", "framework_time")
_OUTCOME = ("time", "times", "timestamp", "__error__", *_OVERHEADS)


class _Line(BaseModel):
    model_config = ConfigDict(extra="allow")

    time: StrictFloat | str | None = None
    times: list[Duration] = []
    timestamp: Timestamp | None = None
    error: str | None = Field(None, alias="__error__")


@dataclass
class _Cache:
    tune_params_keys: list[str]
    cache: dict[str, dict[str, Any]]
    device_name: str | None = None
    kernel_name: str = ""
    problem_size: Any = None
    objective: Any = "time"
    warptune: Labels = field(default_factory=Labels)


def read(document: Any) -> Recording:
    cache = validated(_Cache, document)
    variants = cache.warptune.variants or {UNNAMED: cache.tune_params_keys}
    labels = replace(
        cache.warptune, kernel=cache.kernel_name, device=cache.device_name or "", variants=variants
    )
    objectives = [name for name in as_tuple(cache.objective) if isinstance(name, str)]
    entries, unread = [], Counter(unread_in("the field", document, {*vars(cache), "tune_params"}))
    unread.update(unread_in("the objective", objectives, ["time"]))
    for key, line in validated(dict[str, _Line], cache.cache).items():
        row, where = cache.cache[key], f"the entry {quoted(key)}"
        config = labels.config(row, where)
        unread.update(unread_in("the value", labels.others(row, config), _OUTCOME))
        # Older files put the failure in the objective, which need not be the time.
        notes = (line.error, line.time, *map(row.get, objectives))
        if (error := next((note for note in notes if isinstance(note, str)), None)) is None:
            time_us = positive_us(None if line.time is None else float(line.time), line.times, 1e3, where)
            samples = samples_us(line.times, 1e3, unread)
            entries.append(Entry(config, "ok", "", time_us, samples, line.timestamp))
        elif error in _STATUSES:
            entries.append(Entry(config, _STATUSES[error], error, measured_at=line.timestamp))
        else:
            raise InputError(f"{where} has {quoted(error)}, which is neither a time nor a known failure")
    size = () if cache.problem_size is None else as_tuple(cache.problem_size)
    if all(re.fullmatch(r"[0-9]{1,15}(\.0)?", str(n)) for n in size):
        return Recording(labels, entries, tuple(int(float(n)) for n in size), unread)
    unread[f"the problem_size {quoted(cache.problem_size)}, which problem_size=... can give in numbers"] = 1
    return Recording(labels, entries, (), unread)


def write(recording: Recording) -> str:
    labels, names = recording.labels, recording.labels.parameters()
    if taken := set(names) & set(_OUTCOME):
        raise InputError(f"A Kernel Tuner cache cannot hold a knob named {min(taken)!r}; export to T4.")
    rows = [labels.flatten(entry.config) for entry in recording.entries]
    head = {
        "device_name": labels.device,
        "kernel_name": labels.kernel,
        "problem_size": recording.size or (1,),
        MARK: names,
        "tune_params": values_of(rows, names),
        "objective": "time",
        "warptune": asdict(labels),
    }
    cache = {
        ",".join(map(str, row.values())): row | _outcome(entry)
        for row, entry in zip(rows, recording.entries, strict=True)
    }
    if len(cache) < len(rows):
        raise InputError("Two configs would share one key of a Kernel Tuner cache; export to T4.")
    lines = ",\n".join(json.dumps({key: line})[1:-1] for key, line in cache.items())
    # To append, Kernel Tuner cuts off exactly these last three characters, so "cache" comes last.
    return f'{json.dumps(head)[:-1]}, "cache": {{\n{lines}}}\n}}'


def _outcome(entry: Entry) -> dict[str, Any]:
    outcome: dict[str, Any]
    if entry.time_us is None:
        outcome = dict.fromkeys(("time", "__error__"), _ERRORS.get(entry.status, "RuntimeFailedConfig"))
    else:
        outcome = {"time": to_ms(entry.time_us), "times": list(map(to_ms, entry.samples_us))}
    stamp = {"timestamp": str(entry.measured_at)} if entry.measured_at else {}
    return outcome | dict.fromkeys(_OVERHEADS, 0) | stamp
