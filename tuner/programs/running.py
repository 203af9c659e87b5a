"""Runs a program's configs. The output of every run is checked, the timed ones too."""

import math
import os
import tempfile
from collections.abc import Mapping
from typing import Any

from warptune.kernels.core.errors import InputError
from warptune.kernels.core.space import Config, Space
from warptune.kernels.programs.file import Check, Recipe
from warptune.kernels.programs.templates import OUTPUT, SCRATCH, arguments, filled, names_in
from warptune.tuner.backends import devices
from warptune.tuner.measure.engine import Runner
from warptune.tuner.programs import outputs
from warptune.tuner.programs.building import BUILD_DEADLINE_S, ProgramCompiler, program_of
from warptune.tuner.programs.commands import Finished, read
from warptune.tuner.records import Failure, Trial


class ProgramRunner(Runner):
    """Each sample starts a process, however short a time it reports, so few are taken."""

    max_samples = 3

    def __init__(self, compiler: ProgramCompiler, local: devices.Attached, deadline_s: float) -> None:
        self._compiler, self._local, self.deadline_s = compiler, local, deadline_s
        self._expected: dict[Any, list[str]] = {}

    def prepare(self, space: Space, seed: int) -> None:
        self._program, self._problem = program_of(space), space.problem
        if (check := self._program.recipe.check) and self._problem not in self._expected:
            self._expected[self._problem] = self._reference(check)

    def check(self, built: Trial) -> None:
        self.sample(built.config, 1)

    def sample(self, config: Config, count: int) -> list[float]:
        recipe = self._program.recipe
        finished, found = self._run(recipe, vars(self._problem) | config.knobs, self.deadline_s)
        if recipe.check and (fault := outputs.mismatch(recipe.check, found, self._expected[self._problem])):
            raise Failure("wrong", fault)
        return [outputs.time_us(recipe.time, finished.printed) if recipe.time else finished.seconds * 1e6]

    def clocks_mhz(self) -> dict[str, int]:
        return devices.clocks_mhz(self._local)

    def _reference(self, check: Check) -> list[str]:
        if check.expected is not None:
            return [word for value in check.expected for word in filled("{it}", {"it": value}).split()]
        name = self._program.name
        try:  # a plain reference may be far slower than any config
            _, found = self._run(check, vars(self._problem), max(self.deadline_s, BUILD_DEADLINE_S))
        except Failure as failure:
            raise InputError(f"The reference of {name} failed: {failure.reason}.") from None
        if not found:
            raise InputError(f"The `output` pattern finds no value in what the reference of {name} wrote.")
        if any(math.isnan(outputs.number(word) or 0) for word in found):
            raise InputError(f"The reference of {name} gives NaN, which would tell no config from another.")
        return found

    def _run(
        self, commands: Recipe | Check, values: Mapping[str, Any], deadline_s: float
    ) -> tuple[Finished, list[str]]:
        """Also the values to check."""
        program, check = self._program, self._program.recipe.check
        output = self._compiler.output(program, commands.build, values)
        with tempfile.TemporaryDirectory(dir=self._compiler.folder, ignore_cleanup_errors=True) as scratch:
            values = {**values, OUTPUT: output, SCRATCH: scratch}
            command = arguments(commands.run, values)
            try:
                finished = self._compiler.commands.run(
                    command, program.folder, self._variables(values), deadline_s
                )
            finally:
                program.require_unchanged()
            if check is None:
                return finished, []
            text = finished.printed if check.file is None else _written(check.file, values)
            return finished, outputs.values(check, text)

    def _variables(self, values: Mapping[str, Any]) -> dict[str, str]:
        """The reference has no knobs, and goes without the variables that use one."""
        given = self._program.recipe.env.items()
        variables = {name: filled(text, values) for name, text in given if values.keys() >= {*names_in(text)}}
        if self._local.device.backend == "cuda":  # the card that is locked, and that the results will name
            index, visible = (
                int(self._local.address.partition(":")[2]),
                os.environ.get("CUDA_VISIBLE_DEVICES"),
            )
            variables["CUDA_VISIBLE_DEVICES"] = visible.split(",")[index].strip() if visible else str(index)
        return variables


def _written(name: str, values: Mapping[str, Any]) -> str:
    try:
        with open(filled(name, values), "rb") as file:
            return read(file)
    except OSError as error:
        raise Failure("wrong", f"{name} cannot be read after it: {error.strerror}") from None
