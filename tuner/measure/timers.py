"""The timer of each kind of device. It turns a function into one that runs it and returns microseconds."""

import time
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from statistics import median
from typing import Protocol

import torch

from warptune.kernels.cpu.copying import cpu_copies
from warptune.tuner.backends.cuda import clocks_mhz

Run = Callable[[], object]
Timed = Callable[[], float]
Around = Callable[[], AbstractContextManager[object]]


class Timer(Protocol):
    def wrap(self, run: Run, around: Around = nullcontext) -> Timed:
        """`run` must have been called once, so that it has nothing left to compile. `around` is not timed."""


class CudaTimer:
    """Device time from a cold L2: a flush, an event, the launches, an event.

    The device gets all of those before it starts, so the host has no part in the interval. They go as one
    CUDA graph, but in a `shared` process, where capturing one would make the random numbers and
    synchronisations of the caller's other threads raise. There they queue behind a wait. On an H100 the two
    agree within 0.15 us or 0.3% for one launch, and each further launch reads up to 0.7 us more when queued.

    The flush reads rather than writes: dirty lines would bill their write-back to the timed kernel.
    """

    WARM_UP_S = 0.15
    COOLS_AFTER_S = 0.5
    # About 0.2, 2 and 20 ms. A hook that waits for the device outlasts them all, and is timed with it.
    WAITS_CYCLES = (4 * 10**5, 4 * 10**6, 4 * 10**7)

    def __init__(self, address: str, *, shared: bool = False) -> None:
        card = torch.cuda.get_device_properties(address)
        count = max(card.L2_cache_size, 2**22)  # of floats, so four times the cache
        self._evictor = torch.ones(count, dtype=torch.float32, device=address)
        self._sink = self._evictor.sum()
        self._stream = None if shared else torch.cuda.Stream(address)
        self._last_used = 0.0
        self._uuid, self._warm_clocks = f"GPU-{card.uuid}", dict[str, int]()

    def wrap(self, run: Run, around: Around = nullcontext) -> Timed:
        start, end = (torch.cuda.Event(enable_timing=True, external=True) for _ in range(2))

        def interval() -> None:
            self._flush()
            start.record()
            run()
            end.record()

        graph = None if self._stream is None else self._capture(interval)

        def timed() -> float:
            self._warm_up()
            for cycles in self.WAITS_CYCLES:
                with around():
                    if graph is None:
                        torch.cuda._sleep(cycles)
                        interval()
                    else:
                        graph.replay()
                    host_was_late = graph is None and start.query()
                torch.cuda.current_stream().synchronize()
                if not host_was_late:
                    break
            self._last_used = time.monotonic()
            return max(round(start.elapsed_time(end) * 1e3, 3), 1e-3)

        if graph is not None:
            timed()  # the first replay uploads the graph
        return timed

    def _capture(self, interval: Run) -> torch.cuda.CUDAGraph:
        """Not with torch.cuda.graph(), which collects garbage and empties the allocator every time."""
        graph = torch.cuda.CUDAGraph()
        torch.cuda.synchronize()
        with torch.cuda.stream(self._stream):
            graph.capture_begin()
            try:
                interval()
            finally:
                graph.capture_end()
        return graph

    def _flush(self) -> None:
        torch.sum(self._evictor, dim=0, out=self._sink)

    def _warm_up(self) -> None:
        """An idle card may drop its clocks."""
        began = time.monotonic()
        if began - self._last_used <= self.COOLS_AFTER_S:
            return
        if self._warm_clocks and clocks_mhz(self._uuid) == self._warm_clocks:
            return
        while time.monotonic() - began < self.WARM_UP_S:
            for _ in range(20):
                self._flush()
            torch.cuda.current_stream().synchronize()
        self._warm_clocks = clocks_mhz(self._uuid)


class CpuTimer:
    """Wall time with warm caches."""

    def wrap(self, run: Run, around: Around = nullcontext) -> Timed:
        def timed() -> float:
            with around():
                start = time.perf_counter_ns()
                run()
                return (time.perf_counter_ns() - start) / 1e3

        return timed


def timer(address: str, *, shared: bool = False) -> Timer:
    """A process is `shared` if it is the user's program, and not one of warptune's own."""
    return CpuTimer() if address == "cpu" else CudaTimer(address, shared=shared)


def copiers(moved_bytes: int, address: str) -> list[Callable[[], object]]:
    """Copies that read and write `moved_bytes` in all. The fastest is the roof.

    In a graph the driver's own is the quicker when small, and a fifth slower than a kernel's when large.
    """
    if address == "cpu":
        return cpu_copies(max(moved_bytes // 8, 1))
    source = torch.rand(max(moved_bytes // 8, 1), device=address)
    target = torch.mul(source, 1)
    return [lambda: target.copy_(source), lambda: torch.mul(source, 1, out=target)]


def copy_gbps(watch: Timer, address: str, memory_bytes: int, moved_bytes: int | None = None) -> float:
    """The roof: bytes read plus bytes written a second, in a copy far larger than the caches.

    A CPU is timed with warm caches, so there a problem's roof is a copy of its own `moved_bytes`.
    """
    moved = min(2**28 if address == "cpu" else 2**30, memory_bytes // 8, moved_bytes or memory_bytes)
    times = [median(timed() for _ in range(15)) for timed in map(watch.wrap, copiers(moved, address))]
    return round(moved / min(times) / 1e3, 1)
