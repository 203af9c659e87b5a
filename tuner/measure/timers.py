"""Timeres. Each turns a function into one that runs it and returns microseconds."""

import time
from collections.abc import Callable
from statistics import median
from typing import Protocol

import torch

from warptune.kernels.cpu.copying import cpu_copies

Timed = Callable[[], float]


class Timer(Protocol):
    def wrap(self, run: Callable[[], object]) -> Timed:
        """`run` must have been called once already, so that it has nothing left to compile."""


class GraphTimer:
    """Device time from a cold L2.

    The flush, the start event, the launches and the end event are one CUDA graph, so the host has no
    part in the interval. The flush reads rather than writes: dirty lines would bill their write-back
    to the timed kernel.
    """

    WARM_UP_S = 0.15
    COOLS_AFTER_S = 0.5

    def __init__(self, address: str) -> None:
        cache_bytes = torch.cuda.get_device_properties(address).L2_cache_size
        self._evictor = torch.ones(max(cache_bytes, 2**22), dtype=torch.float32, device=address)  # 4 x L2
        self._sink = self._evictor.sum()
        self._stream = torch.cuda.Stream(address)
        self._last_used = 0.0

    def wrap(self, run: Callable[[], object]) -> Timed:
        start, end = (torch.cuda.Event(enable_timing=True, external=True) for _ in range(2))
        graph = torch.cuda.CUDAGraph()
        torch.cuda.synchronize()
        # Not torch.cuda.graph(), which collects garbage and empties the allocator every time.
        with torch.cuda.stream(self._stream):
            graph.capture_begin()
            try:
                self._flush()
                start.record()
                run()
                end.record()
            finally:
                graph.capture_end()

        def timed(_holds_its_tensors: object = run) -> float:
            self._warm_up()
            graph.replay()
            torch.cuda.synchronize()
            self._last_used = time.monotonic()
            return round(start.elapsed_time(end) * 1e3, 3)

        timed()  # the first replay uploads the graph
        return timed

    def _flush(self) -> None:
        torch.sum(self._evictor, dim=0, out=self._sink)

    def _warm_up(self) -> None:
        """An idle card drops its clocks."""
        began = time.monotonic()
        while began - self._last_used > self.COOLS_AFTER_S and time.monotonic() - began < self.WARM_UP_S:
            for _ in range(20):
                self._flush()
            torch.cuda.synchronize()


class WallTimer:
    """For CPU variants, where the host is the device."""

    def wrap(self, run: Callable[[], object]) -> Timed:
        def timed() -> float:
            start = time.perf_counter_ns()
            run()
            return (time.perf_counter_ns() - start) / 1e3

        return timed


def timer(address: str) -> Timer:
    return WallTimer() if address == "cpu" else GraphTimer(address)


def copiers(moved_bytes: int, address: str) -> list[Callable[[], object]]:
    """Copies that read and write `moved_bytes` in all. The fastest is the roof.

    In a graph the driver's own is the quicker when small, and a fifth slower than a kernel's when large.
    """
    if address == "cpu":
        return cpu_copies(max(moved_bytes // 8, 1))
    source = torch.rand(max(moved_bytes // 8, 1), device=address)
    target = torch.mul(source, 1)
    return [lambda: target.copy_(source), lambda: torch.mul(source, 1, out=target)]


def copy_gbps(watch: Timer, address: str, memory_bytes: int) -> float:
    """The roof: bytes read plus bytes written a second, in a copy far larger than the caches."""
    moved = min(2**28 if address == "cpu" else 2**30, memory_bytes // 8)
    times = [median(timed() for _ in range(15)) for timed in map(watch.wrap, copiers(moved, address))]
    return round(moved / min(times) / 1e3, 1)
