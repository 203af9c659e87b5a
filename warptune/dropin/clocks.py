"""Ways to time a config in the caller's process. Each gives microseconds."""

import math
import time
from typing import Any, Protocol

import torch
import triton

from warptune.dropin.runner import Rig
from warptune.kernels.core.hashing import source_hash
from warptune.kernels.core.space import Config
from warptune.tuner.workers.processes import Failure


class Clock(Protocol):
    """`method` is part of the fingerprint. Where it `repeats`, a time is one sample and not a summary."""

    repeats: bool

    @property
    def method(self) -> str: ...

    def time_us(self, rig: Rig, config: Config) -> float: ...


def clock_for(tuner: Any) -> Clock | None:
    """None in the interpreter, whose times mean nothing."""
    if tuner._do_bench is not None:
        return CallersClock(tuner)
    return None if triton.knobs.runtime.interpret else EventClock()


class CallersClock:
    """The `do_bench` given, or implied by `warmup`, `rep` or `use_cuda_graph`, as Triton calls it."""

    repeats = False

    def __init__(self, tuner: Any) -> None:
        self._tuner = tuner

    @property
    def method(self) -> str:
        tuner = self._tuner
        settings = [tuner.num_warmups, tuner.num_reps, tuner.use_cuda_graph]
        name = getattr(tuner._do_bench, "__name__", "")  # a hash leaves out Triton's own functions
        return f"do-bench-{source_hash([name, tuner._do_bench, settings])[:12]}"

    def time_us(self, rig: Rig, config: Config) -> float:
        tuner, call = self._tuner, rig.copies.call
        real, tuner.nargs = tuner.nargs, dict(zip(call.names, call.args, strict=False))
        try:
            timing = tuner._bench(*call.args, config=rig.configs[config], **call.kwargs)
        finally:
            tuner.nargs = real
        time_ms = float(timing[0] if isinstance(timing, list | tuple) else timing)
        if not math.isfinite(time_ms):
            raise Failure("out_of_resources", f"do_bench gave the time {time_ms}")
        return max(1e3 * time_ms, 1e-6)


class EventClock:
    """Device time from a cold L2, between two events.

    A CUDA graph would keep the host out of the interval, but capturing one breaks the calls that the
    caller's other threads make meanwhile. So the device is kept waiting until both events are queued.
    """

    repeats = True
    method = "queued-events-cold-l2"

    # About 0.2, 2 and 20 ms. A hook that waits for the device outlasts them all, and is timed with it.
    WAITS_CYCLES = (4 * 10**5, 4 * 10**6, 4 * 10**7)
    WARM_UP_S = 0.1
    COOLS_AFTER_S = 0.5

    def __init__(self) -> None:
        self._evictor: torch.Tensor | None = None
        self._last_used = -math.inf

    def time_us(self, rig: Rig, config: Config) -> float:
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        self._warm_up()
        for cycles in self.WAITS_CYCLES:
            rig.copies.restore()
            with rig.hooked(config) as launch:
                torch.cuda._sleep(cycles)
                self._flush()
                start.record()
                launch()
                end.record()
                host_was_late = start.query()
            end.synchronize()
            if not host_was_late:
                break
        self._last_used = time.monotonic()
        return max(round(start.elapsed_time(end) * 1e3, 3), 1e-3)

    def _flush(self) -> None:
        """Reads four times the L2. Writing would leave dirty lines, for the timed kernel to pay for."""
        if self._evictor is None:
            cache_bytes = torch.cuda.get_device_properties(torch.cuda.current_device()).L2_cache_size
            self._evictor = torch.ones(max(cache_bytes, 2**22), dtype=torch.float32, device="cuda")
        self._evictor.sum()

    def _warm_up(self) -> None:
        """An idle card drops its clocks."""
        began = time.monotonic()
        while began - self._last_used > self.COOLS_AFTER_S and time.monotonic() - began < self.WARM_UP_S:
            for _ in range(20):
                self._flush()
            torch.cuda.current_stream().synchronize()
