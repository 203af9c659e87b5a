"""The bodies of requests that write. The limits that all bodies share are in `http/bodies.py`."""

import re
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, AwareDatetime, BaseModel, ConfigDict, Field

from warptune.kernels.core.declarations import Backend, Knob
from warptune.kernels.core.fields import Role
from warptune.service import limits
from warptune.service.history.records import RegressionState
from warptune.service.records import JobKind, KernelDescription, Result
from warptune.tuner.records import Device, Status

# Thirty years. A bound keeps every sum and ratio of times finite.
MIN_US, MAX_US = 1e-6, 1e15


def printable(text: str) -> str:
    if not text.isprintable():
        raise ValueError("it must be printable text")
    return text


def is_prose(text: str) -> bool:
    """Any space and any emoji, but nothing that drives a terminal or reorders the text around it."""
    return not re.search(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]", text)


def _prose(text: str) -> str:
    return text if is_prose(text) else printable(text)


Line = Annotated[str, Field(max_length=200), AfterValidator(printable)]
Source = Annotated[str, Field(pattern=r"^[A-Za-z0-9_.+-]{1,64}$")]
Name = Annotated[str, Field(pattern=r"^[A-Za-z][A-Za-z0-9_.-]{0,63}$")]
Microseconds = Annotated[float, Field(ge=MIN_US, le=MAX_US, strict=True)]
Problem = Annotated[dict[str, Any], Field(max_length=limits.FIELDS, examples=[{"shape": "4096x1000"}])]


class Form(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)


class Body(Form):
    """A whole request."""


class FieldForm(Form):
    """Without a default it is required. Integers are sizes unless `role` says otherwise."""

    name: Name
    type: Literal["int", "ints", "bool", "dtype", "text"]
    role: Role | None = None
    default: Any = None
    choices: Annotated[list[Line], Field(max_length=limits.KNOB_VALUES)] = []
    help: Line = ""


class VariantForm(Form):
    """`source` is any version of its code, such as a commit. Results under another are stale."""

    name: Name
    knobs: Annotated[
        dict[Name, Annotated[list[Knob], Field(min_length=1, max_length=limits.KNOB_VALUES)]],
        Field(max_length=limits.KNOBS),
    ] = {}
    backend: Backend = "cuda"
    source: Source = "1"
    summary: Line = ""


class KernelForm(Body):
    name: Name
    summary: Line = ""
    fields: Annotated[list[FieldForm], Field(max_length=limits.FIELDS)]
    variants: Annotated[list[VariantForm], Field(min_length=1, max_length=limits.VARIANTS)]


class ModelForm(Form):
    """A device model by its full name, as the driver gives it. It is added if it is new."""

    name: Line
    arch: Annotated[str, Field(pattern=r"^sm_[0-9]{2,3}$")] | None = None


class TimingForm(Form):
    """A config that ran gives `time_us`, or `samples_us` for their median. One that failed gives neither."""

    problem: Problem
    variant: Name
    config: dict[str, Knob]
    status: Status = "ok"
    reason: str = ""
    time_us: Microseconds | None = None
    samples_us: Annotated[list[Microseconds], Field(max_length=limits.SAMPLES)] = []
    measured_at: AwareDatetime | None = None


class UploadForm(Body):
    kernel: Name
    device: Line | ModelForm
    driver: Line = ""
    compiler: Line = ""
    source: Source | None = None
    results: Annotated[list[TimingForm], Field(min_length=1, max_length=limits.RESULTS)]


class TuningForm(Body):
    """What `warptune tune` sends. Results marked `winner` won a race against those in `rivals`, by id."""

    kernel: KernelDescription
    device: Device
    results: Annotated[list[Result], Field(max_length=limits.RESULTS)]
    rivals: Annotated[list[str], Field(max_length=limits.RESULTS)] = []


class JobForm(Body):
    """`sweep` lists values for some fields, and each combination is a problem. The budget is per problem.

    A tune's sizes may be ranges, as `1..8192`, which at most `configs` configs are to serve.
    """

    kernel: Name
    problem: Problem = {}
    sweep: dict[str, Annotated[list[Any], Field(min_length=1)]] = {}
    device: Line | None = None
    kind: JobKind = "tune"
    trials: Annotated[int, Field(ge=1, le=limits.TRIALS, strict=True)] | None = None
    seconds: Annotated[float, Field(gt=0, le=limits.SECONDS, strict=True)] | None = None
    fresh: bool = False
    configs: Annotated[int, Field(ge=1, le=limits.TRIALS, strict=True)] | None = None


class PinForm(Body):
    """Pins the `config` given, or the `previous` winner, or else what is served now."""

    kernel: Name
    problem: Problem
    device: Line | None = None
    variant: Name | None = None
    config: dict[str, Any] | None = None
    previous: bool = False
    source: str | None = None
    note: Annotated[str, Field(max_length=200), AfterValidator(_prose)] = ""


class RegressionForm(Body):
    """A note alone acknowledges. The state `open` takes that back. Either is added to the trail."""

    state: RegressionState = "acknowledged"
    note: str = ""
