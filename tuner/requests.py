"""What a worker process does: the only place where the tuner runs a candidate."""

import os
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import Any

import torch
import triton
from triton.runtime.cache import triton_key

from warptune.kernels import registry
from warptune.kernels.cuda import nvrtc
from warptune.kernels.declare import Kernel
from warptune.kernels.errors import InputError, WarptuneError
from warptune.kernels.fields import Values, format_values
from warptune.kernels.space import Config
from warptune.tuner import compiling, devices, forking, processes, timing
from warptune.tuner.checking import Fixture
from warptune.tuner.records import Device, Trial


class Requests:
    """Each public method is a request that the parent can make."""

    KEPT_GRAPHS = 16

    def __init__(self) -> None:
        self._fixture: Fixture | None = None
        self._timed: dict[Config, timing.Timed] = {}

    def load(
        self, name: str, origins: tuple[registry.Origin, ...], sources: dict[str, str], arrays: Any
    ) -> None:
        def stop_when_complete(kernel: Kernel) -> None:
            if kernel.name == name and registry.code_hashes(kernel) == sources:
                raise processes.DoneLoading

        processes.inside_worker = True
        for origin in origins:
            # The rest of a script is its own work, not to be done again in every worker.
            registry.on_register[:] = [stop_when_complete] if origin.module == "__main__" else []
            with suppress(processes.DoneLoading):
                registry.load_origin(origin)
        kernel = registry.kernels().get(name)
        found = registry.code_hashes(kernel) if kernel else {}
        if kernel is None or not sources.keys() <= found.keys():
            raise InputError(
                f"A worker process cannot find {name} and all its variants; "
                "call register at the top level of a .py file."
            )
        if any(found[key] != source for key, source in sources.items()):
            raise InputError(f"The code of {name} has changed since this process loaded it; start it again.")
        self._kernel: Kernel = kernel.reading(arrays)

    def reap(self, pid: int) -> int | None:
        ended, status = os.waitpid(pid, os.WNOHANG)
        return os.waitstatus_to_exitcode(status) if ended else None

    def build(self, values: Values, config: Config, device: Device) -> Trial:
        return compiling.build(self._kernel, self._kernel.problem(**values), config, device)

    def attach(self, address: str) -> None:
        self._local = devices.find_attached(address)
        if address != "cpu":
            torch.cuda.set_device(address)
        self._stopwatch = timing.stopwatch(address)

    def copy_gbps(self) -> float:
        return timing.copy_gbps(self._stopwatch, self._local.address, self._local.device.memory_bytes or 0)

    def prepare(self, values: Values, seed: int) -> None:
        self._fixture, self._timed = None, {}
        try:
            self._fixture = Fixture(self._kernel, self._kernel.problem(**values), self._local.address, seed)
        except torch.OutOfMemoryError:
            raise InputError(
                f"{self._kernel.name} {format_values(values)} and its reference do not fit in the free "
                f"memory of {self._local.device.id}; tune a smaller size, whose winner serves this one."
            ) from None

    def check(self, config: Config) -> None:
        if (fault := self._prepared().fault(self._bind(config))) is not None:
            raise processes.Failure("wrong", fault)

    def sample(self, config: Config, count: int) -> list[float]:
        if config not in self._timed:
            if len(self._timed) >= self.KEPT_GRAPHS:
                del self._timed[next(iter(self._timed))]
            run = self._bind(config)
            run()
            self._timed[config] = self._stopwatch.wrap(run)
        return [self._timed[config]() for _ in range(count)]

    def _prepared(self) -> Fixture:
        assert self._fixture is not None, "prepare comes first"
        return self._fixture

    def _bind(self, config: Config) -> Callable[[], object]:
        return self._prepared().bind(registry.variants(self._kernel)[config.variant].launch, config.knobs)


def _answer(request: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
    try:
        return request(*arguments)
    except (processes.Failure, WarptuneError) as error:
        return error
    except (triton.OutOfResources, torch.OutOfMemoryError) as error:
        return processes.Failure("out_of_resources", compiling.explain(error))
    except (triton.TritonError, nvrtc.CompileError) as error:
        return processes.Failure("compile_error", compiling.explain(error))
    except Exception as error:
        return processes.Failure("crashed", compiling.explain(error))


def _preload() -> None:
    """What every forked worker would otherwise do for itself."""
    registry.load_built_ins()
    triton_key()  # a hash of the compiler's own files, which Triton keeps


def serve(connection: Connection) -> None:
    requests = Requests()
    with suppress(EOFError, ConnectionError):
        while True:
            name, arguments = connection.recv()
            if name == "fork":
                _preload()
                connection = forking.fork(connection)
            else:
                connection.send(_answer(getattr(requests, name), arguments))
