"""A program's TOML file, and the mistakes that one can have."""

import keyword
import math
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, BeforeValidator, Field

from warptune.kernels.core.declarations import Backend, Knob
from warptune.kernels.core.errors import listing, quoted
from warptune.kernels.core.toml_file import STRICT, Keys, TomlFile, key_of, unknown
from warptune.kernels.programs.templates import OUTPUT, SCRATCH, names_in

VERSION = 1
MICROSECONDS = {"s": 1e6, "ms": 1e3, "us": 1.0, "ns": 1e-3}


def _word(value: Any) -> str:
    if type(value) not in (str, int) or "\0" in str(value):
        raise ValueError(f"{quoted(value)} must be text, in quotes")
    return str(value)


def _command(value: Any) -> list[str]:
    if not (isinstance(value, list) and value and value[0]):
        raise ValueError('no shell reads it, so it is a list of arguments, such as ["gcc", "-O2", "heat.c"]')
    return [_word(word) for word in value]


def _commands(value: Any) -> list[list[str]]:
    several = isinstance(value, list) and value and isinstance(value[0], list)
    return [_command(command) for command in (value if several else [value])]


def _groups(pattern: str) -> re.Pattern[str]:
    try:
        return re.compile(pattern)
    except (re.error, RecursionError, OverflowError) as error:
        raise ValueError(f"it is no regular expression: {error}") from None


def _time(pattern: str) -> str:
    if len(_groups(pattern).groupindex.keys() & MICROSECONDS) != 1:
        raise ValueError(
            f"it needs one group named for its unit ({listing(MICROSECONDS)}), as in (?P<ms>\\S+)"
        )
    return pattern


def _output(pattern: str) -> str:
    if not _groups(pattern).groups:
        raise ValueError("it needs a group around each value to compare, as in checksum (\\S+)")
    return pattern


def _values(values: Any) -> list[Knob]:
    if not (isinstance(values, list) and values and all(isinstance(value, Knob) for value in values)):
        raise ValueError("it takes a list of numbers or strings, such as [8, 16, 32]")
    for value in values:
        if (isinstance(value, float) and not math.isfinite(value)) or not str(value).isprintable():
            raise ValueError(f"{quoted(value)} must be a finite number or printable text")
    return values


def _field(value: Any) -> Any:
    """Text has choices, since a problem may come in a request and ends up in a command."""
    if isinstance(value, list) and value:
        return {"choices": value}
    if not (type(value) is int or isinstance(value, dict)):
        raise ValueError('it takes a whole number as its default, or choices such as ["float", "double"]')
    return value if isinstance(value, dict) else {"default": value}


Command = Annotated[list[str], BeforeValidator(_command)]
Commands = Annotated[list[list[str]], BeforeValidator(_commands)]
Values = Annotated[list[Any], BeforeValidator(_values)]
Tolerance = Annotated[float, Field(ge=0, allow_inf_nan=False)]


class _Table(BaseModel):
    model_config = STRICT


class ProblemField(_Table):
    default: int | None = None
    choices: list[str] = []
    role: Literal["size", "layout", "option"] | None = None
    help: str = ""


class Check(_Table):
    output: Annotated[str, AfterValidator(_output)]
    file: str | None = None
    expected: Values | None = None
    build: Commands = []
    run: Command = []
    rtol: Tolerance | None = None
    atol: Tolerance | None = None


class Recipe(_Table):
    version: int
    name: str
    summary: str = ""
    device: Backend
    build: Commands = []
    run: Command
    time: Annotated[str, AfterValidator(_time)] | None = None
    sources: list[str] | None = None
    constraints: list[str] = []
    knobs: dict[str, Values] = {}
    problem: dict[str, Annotated[ProblemField, BeforeValidator(_field)]] = {}
    env: dict[str, Annotated[str, BeforeValidator(_word)]] = {}
    check: Check | None = None


def words_of(commands: Recipe | Check) -> list[str]:
    return [word for command in (*commands.build, commands.run) for word in command]


class ProgramFile(TomlFile):
    def __init__(self, path: Path) -> None:
        super().__init__(path, "program", VERSION, "[table]")
        self.recipe = self.read(Recipe)
        for keys, message in self._mistakes():
            raise self.error(keys, message)

    def explain(self, fault: Any) -> str:
        key, table = key_of(fault), fault["loc"][0] if fault["loc"][1:] else None
        if fault["type"] == "extra_forbidden" or table in ("knobs", "problem", "env"):
            if key in Recipe.model_fields and table:
                return _misplaced(key)
            if fault["type"] == "extra_forbidden":
                model = Check if table == "check" else ProblemField if table else Recipe
                return unknown("key", key, model.model_fields)
        if fault["type"] in ("model_type", "dict_type"):
            return f"{key} is a table, which starts with a line [{key}]."
        return super().explain(fault)

    def _mistakes(self) -> Iterator[tuple[Keys, str]]:
        recipe, check = self.recipe, self.recipe.check
        names = [*recipe.problem, *recipe.knobs]
        declared = [(table, name) for table in ("problem", "knobs") for name in getattr(recipe, table)]
        for keys in declared:
            name = keys[1]
            if not re.fullmatch(r"[A-Za-z]\w*", name, re.ASCII) or keyword.iskeyword(name):
                yield (
                    keys,
                    f"{quoted(name)} cannot be a name; use letters, digits and _, and no Python keyword.",
                )
            if [*names, OUTPUT, SCRATCH].count(name) > 1:
                yield keys, f"{{{name}}} already stands for something else; choose another name."
        for name, field in recipe.problem.items():
            if field.choices and field.default is not None:
                yield ("problem", name), f"{name} has choices, so the first of them is its default."
        for name, text in recipe.env.items():
            if not re.fullmatch(r"[^=\0]+", name):
                yield ("env", name), f"{quoted(name)} cannot name a variable."
            if (name, recipe.device) == ("CUDA_VISIBLE_DEVICES", "cuda"):
                yield (
                    ("env", name),
                    f"warptune sets {name} to the card it tunes on; choose that with --device.",
                )
            yield from _unknown_names(("env", name), [text], [*names, SCRATCH])
        yield from _in_commands((), recipe, names)
        used = names_in(*words_of(recipe), *recipe.env.values())
        for keys in declared:
            if (name := keys[1]) not in used:
                unused = f"{{{name}}} is in no command and no variable, so it would change nothing."
                yield keys, _misplaced(name) if name in Recipe.model_fields else unused
        if check is None:
            return
        if (check.expected is None) == (not check.run) or (check.build and not check.run):
            yield ("check",), "[check] needs either the `expected` values or a `run` that prints them."
        if check.file is not None and names_in(check.file) != [SCRATCH]:
            yield ("check", "file"), "the file must be in {scratch}, or an earlier run's could pass for it."
        yield from _in_commands(("check",), check, list(recipe.problem))


def _in_commands(table: Keys, commands: Recipe | Check, names: list[str]) -> Iterator[tuple[Keys, str]]:
    built = [word for command in commands.build for word in command]
    yield from _unknown_names((*table, "build"), built, [*names, OUTPUT, SCRATCH])
    yield from _unknown_names((*table, "run"), commands.run, [*names, *[OUTPUT] * bool(built), SCRATCH])
    for key, words in (("build", built), ("run", commands.run)):
        if built and OUTPUT not in names_in(*words):
            yield (*table, key), f"{key} must use {{output}}, the path that each config is built at."


def _unknown_names(keys: Keys, texts: list[str], known: list[str]) -> Iterator[tuple[Keys, str]]:
    for text in texts:
        for name in names_in(text):
            if not name:
                yield keys, f"{quoted(text)} has a brace with no name; write {{{{ or }}}} for a plain one."
            elif name not in known:
                yield keys, f"in {quoted(text)}, {unknown('name', name, known)}"


def _misplaced(key: str) -> str:
    return f"{quoted(key)} is for the whole program; move it above the first [table]."
