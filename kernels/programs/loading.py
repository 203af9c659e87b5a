"""Registers the program of a TOML file, with one variant."""

import dataclasses
from pathlib import Path
from typing import Any, NoReturn

from warptune.kernels.core import registry
from warptune.kernels.core.declarations import Variant
from warptune.kernels.core.errors import InputError
from warptune.kernels.core.fields import about, fields_of
from warptune.kernels.programs import sources
from warptune.kernels.programs.constraints import Constraint
from warptune.kernels.programs.declaration import Program
from warptune.kernels.programs.file import ProblemField, ProgramFile
from warptune.kernels.programs.sources import Sources

VARIANT = "program"


def _refuse(*_arguments: Any, **_options: Any) -> NoReturn:
    raise InputError("A program takes no tensors and cannot be launched; ask `best` for its config.")


class _Code(Sources):
    """As the variant's launch function, it gives the variant its hash."""

    __call__ = _refuse


def load(path: Path) -> None:
    file = ProgramFile(path)
    recipe, path = file.recipe, path.resolve()
    names = [*recipe.problem, *recipe.knobs]
    constraints = [
        Constraint(text, names, file.place(("constraints", at))) for at, text in enumerate(recipe.constraints)
    ]
    for name, values in recipe.knobs.items():
        with file.at("knobs", name):
            Variant(name=VARIANT, launch=_refuse, knobs={name: values})
    with file.at("knobs"):
        variant = Variant(
            name=VARIANT, launch=_refuse, knobs=recipe.knobs, constraints=constraints, backend=recipe.device
        )
    problem, (code, judge) = _problem(file), _sources(file, path.parent)
    with file.at("name"):
        program = Program(
            name=recipe.name,
            summary=recipe.summary,
            problem=problem,
            describe=_refuse,
            inputs=_refuse,
            output=_refuse,
            reference=_refuse,
            bytes=lambda _: 0,
            recipe=recipe,
            folder=path.parent,
            code=code,
            judge=judge,
        )
        registry.register_for(
            {"__name__": "_warptune_program", "__file__": str(path)},
            program,
            dataclasses.replace(variant, launch=code),
            replacing=lambda old: isinstance(old, Program),
        )


def _problem(file: ProgramFile) -> type:
    def made_of(fields: dict[str, ProblemField]) -> type:
        members = [(name, str if given.choices else int, _member(given)) for name, given in fields.items()]
        return dataclasses.make_dataclass("Problem", members, frozen=True, kw_only=True)

    for name, given in file.recipe.problem.items():
        with file.at("problem", name):
            if given.default is not None and given.default < 1 and given.role is None:
                raise InputError(
                    f'a size is 1 or more; write {name} = {{ default = {given.default}, role = "option" }}.'
                )
            (field,) = fields_of(made_of({name: given}))
            for value in given.choices or [field.default] * (not field.required):
                if field.parse(value) != value:
                    raise InputError(f"{name}={value} would be read as {field.parse(value)}; rename one.")
    return made_of(file.recipe.problem)


def _member(given: ProblemField) -> Any:
    default: Any = given.choices[0] if given.choices else given.default
    metadata = about(given.help, role=given.role, choices=given.choices)
    return dataclasses.field(default=dataclasses.MISSING if default is None else default, metadata=metadata)


def _sources(file: ProgramFile, folder: Path) -> tuple[_Code, Sources]:
    recipe, check = file.recipe, file.recipe.check
    choices = recipe.knobs | {name: field.choices for name, field in recipe.problem.items()}
    files = sources.of_commands(folder, [*recipe.build, recipe.run], choices)
    if recipe.sources is None:
        files |= sources.beside(folder)
    for at, pattern in enumerate(recipe.sources or ()):
        with file.at("sources", at):
            files |= sources.matching(folder, pattern)
    # Of this file only the commands count, so that a knob can gain a value and keep the other trials.
    files = {name: path for name, path in files.items() if not path.samefile(file.path)}
    code = _Code(files, recipe.model_dump(include={"build", "run", "env", "time"}))
    of_check = sources.of_commands(folder, [*check.build, check.run], choices) if check else {}
    return code, Sources(of_check, check and check.model_dump())
