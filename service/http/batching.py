"""Lets requests that came together take each step of their work in a row."""

import asyncio
from collections.abc import Generator
from typing import Any, TypeVar

Outcome = TypeVar("Outcome")
# Work that never waits. It yields between its steps, and returns its outcome.
Steps = Generator[None, None, Outcome]


class _Work:
    __slots__ = ("error", "outcome", "steps")

    def __init__(self, steps: Steps[Any]) -> None:
        self.steps = steps
        self.outcome: Any = None
        self.error: Exception | None = None

    def advance(self) -> bool:
        """Whether it has another step."""
        try:
            next(self.steps)
        except StopIteration as end:
            self.outcome = end.value
        except Exception as error:
            self.error = error
        else:
            return True
        return False


class Batcher:
    """A step is much quicker while its code is in the processor's cache. Use it on the event loop alone."""

    def __init__(self) -> None:
        self._pending: list[_Work] = []

    async def run(self, steps: Steps[Outcome]) -> Outcome:
        self._pending.append(own := _Work(steps))
        await asyncio.sleep(0)  # for the requests that came with this one
        batch, self._pending = self._pending, []
        while batch:
            batch = [*filter(_Work.advance, batch)]
        if own.error is not None:
            raise own.error
        return own.outcome
