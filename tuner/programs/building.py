"""Builds a program's configs, several at once. Those with the same build commands share one build."""

import os
import shutil
import threading
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any

from warptune.kernels.core.hashing import digest
from warptune.kernels.core.space import Config, Space
from warptune.kernels.programs.declaration import Program
from warptune.kernels.programs.templates import OUTPUT, SCRATCH, arguments
from warptune.tuner.measure.engine import Compiler
from warptune.tuner.programs.commands import Commands
from warptune.tuner.records import Failure, Trial

BUILD_DEADLINE_S = 600.0
MAX_BUILDS = 16


def program_of(space: Space) -> Program:
    assert isinstance(space.kernel, Program), "the session was opened for programs"
    return space.kernel


class ProgramCompiler(Compiler):
    """Builds stay in `folder`, where another process finds them. None runs while a program is timed."""

    overlaps = False

    def __init__(self, folder: Path, relocate: Callable[[str], str] = str) -> None:
        self.folder, self.commands = folder, Commands(folder, relocate)
        self.width = min(len(os.sched_getaffinity(0)), MAX_BUILDS)
        self._threads = ThreadPoolExecutor(self.width)
        self._queued: dict[Future[Trial], tuple[Space, Config]] = {}
        self._locks: dict[Path, threading.Lock] = {}
        self._failed: dict[Path, Failure] = {}

    def submit(self, space: Space, config: Config) -> Future[Trial]:
        future: Future[Trial] = Future()
        self._queued[future] = space, config
        return future

    def finish(self) -> None:
        self._build_now(list(self._queued))

    def next_built(self, pending: Sequence[Future[Trial]], settled: Mapping[Config, Trial]) -> Future[Trial]:
        """A batch at a time, so that trials land, and a time budget can end the search, between batches."""
        if not any(future.done() for future in pending):
            self._build_now(pending[: 2 * self.width])
        return next(future for future in pending if future.done())

    def build(self, space: Space, config: Config) -> Trial:
        program = program_of(space)
        try:
            self.output(program, program.recipe.build, vars(space.problem) | config.knobs)
        except Failure as failure:
            return failure.trial(config)
        return Trial(config)

    def output(self, program: Program, commands: Sequence[Sequence[str]], values: Mapping[str, Any]) -> Path:
        """What the commands make of these values, built now unless it was before."""
        placeless = [arguments(command, {**values, OUTPUT: "\0", SCRATCH: "\0\0"}) for command in commands]
        folder = self.folder / digest(
            [program.name, program.code.hashed(), program.judge.hashed(), placeless]
        )
        output, scratch, done = folder / OUTPUT / program.name, folder / SCRATCH, folder / "done"
        with self._locks.setdefault(folder, threading.Lock()):
            if commands and folder not in self._failed and not done.exists():
                shutil.rmtree(folder, ignore_errors=True)  # of a process that was killed
                for part in (output.parent, scratch):
                    part.mkdir(parents=True)
                try:
                    self._make(program, commands, {**values, OUTPUT: output, SCRATCH: scratch})
                    done.touch()
                except Failure as failure:
                    status = "compile_error" if failure.status == "crashed" else failure.status
                    self._failed[folder] = Failure(status, f"while building: {failure.reason}")
                program.require_unchanged()
        if folder in self._failed:
            raise self._failed[folder]
        return output

    def close(self) -> None:
        self.commands.close()
        self._threads.shutdown(cancel_futures=True)

    def _make(self, program: Program, commands: Sequence[Sequence[str]], values: Mapping[str, Any]) -> None:
        for command in commands:
            self.commands.run(arguments(command, values), program.folder, {}, BUILD_DEADLINE_S)
        if not values[OUTPUT].exists():
            raise Failure("compile_error", "nothing was written at {output}")

    def _build_now(self, futures: Sequence[Future[Trial]]) -> None:
        orders = {future: self._queued.pop(future) for future in futures}
        builds = {
            future: self._threads.submit(self.build, *order)
            for future, order in orders.items()
            if not future.cancelled()
        }
        for future, build in builds.items():
            future.set_result(build.result())
