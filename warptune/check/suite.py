"""Reads a suite file, and says where in it a mistake is."""

import re
import shlex
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, BeforeValidator, Field

from warptune.kernels.core.errors import quoted
from warptune.kernels.core.fields import format_values, read_words
from warptune.kernels.core.toml_file import STRICT, Keys, TomlFile, key_of, unknown

VERSION = 1
MAX_CASES = 500
MAX_NAME = 200


def fraction(value: Any) -> float:
    number = value
    if isinstance(value, str) and (match := re.fullmatch(r"\s*(\d*\.?\d+)\s*%\s*", value, re.ASCII)):
        number = float(match[1]) / 100
    elif isinstance(value, bool) or not isinstance(value, int | float):
        raise ValueError(f'{quoted(value)} is no threshold; write "2%" or 0.02')
    elif value >= 1:
        raise ValueError(f'{quoted(value)} could be a percentage or a factor; write "2%" or 0.02')
    if not 0.001 <= number <= 10:
        raise ValueError(f"{quoted(value)} is outside the range 0.1% to 1000%")
    return number


def _line(text: str) -> str:
    if not (0 < len(text := text.strip()) <= MAX_NAME and text.isprintable()):
        raise ValueError(f"it must be 1 to {MAX_NAME} printable characters")
    return text


def _path(text: str) -> str:
    if not text.isprintable():
        raise ValueError(f"{quoted(text)} is no file name; write paths with /")
    return text


def _fields(problem: Any) -> Any:
    return read_words(shlex.split(problem)) if isinstance(problem, str) else problem


def _knobs(config: dict[str, Any]) -> dict[str, Any]:
    for name, value in config.items():
        if not isinstance(value, int | float | str):
            raise ValueError(f"the knob {quoted(name)} takes one value, not {quoted(value)}")
    return config


Threshold = Annotated[float, BeforeValidator(fraction)]
Line = Annotated[str, AfterValidator(_line)]


class _Table(BaseModel):
    model_config = STRICT


class Listed(_Table):
    """One [[case]]."""

    kernel: Line
    problem: Annotated[dict[str, Any], BeforeValidator(_fields)] = {}
    name: Line | None = None
    variant: Line | None = None
    config: Annotated[dict[str, Any], AfterValidator(_knobs)] | None = None
    threshold: Threshold | None = None
    retired: bool = False

    @property
    def title(self) -> str:
        variant = f" ({self.variant})" if self.variant else ""
        return self.name or f"{self.kernel} {format_values(self.problem)}{variant}".strip()[:MAX_NAME]


class Suite(_Table):
    version: int
    project: Line | None = None
    name: Line | None = None
    base_branch: Line | None = None
    device: Line | None = None
    threshold: Threshold = 0.05
    modules: list[Annotated[str, AfterValidator(_path)]] = []
    case: Annotated[list[Listed], Field(max_length=MAX_CASES)] = []


class SuiteFile(TomlFile):
    def __init__(self, path: Path) -> None:
        super().__init__(path, "suite", VERSION, "[[case]]")
        self.suite = self.read(Suite)

    @property
    def modules(self) -> list[Path]:
        return [(self.path.parent / name).resolve() for name in self.suite.modules]

    def place(self, keys: Keys) -> str:
        case = f" (case {keys[1] + 1})" if keys[0] == "case" and keys[1:] and isinstance(keys[1], int) else ""
        return super().place(keys) + case

    def explain(self, fault: Any) -> str:
        key = key_of(fault)
        if fault["type"] == "extra_forbidden":
            if key in Suite.model_fields:
                return f"{quoted(key)} is for the whole suite; move it above the first [[case]]."
            return unknown("key", key, (Listed if len(fault["loc"]) > 1 else Suite).model_fields)
        if key == "case" and fault["type"] != "too_long":
            return "each case starts with a line [[case]], in double brackets."
        return super().explain(fault)
