"""Answers that trace a launch share a thread, and one that compiles holds up no other."""

import asyncio
import threading

from warptune.kernels.core.errors import NoConfigError
from warptune.service.http.tracing import Tracer


def test_each_of_a_batch_gets_its_own_answer_or_error():
    def refuse():
        raise NoConfigError("none builds")

    async def ask():
        tracer = Tracer()
        return await asyncio.gather(*map(tracer.run, (lambda: 1, refuse, lambda: 3)), return_exceptions=True)

    first, second, third = asyncio.run(ask())
    assert (first, str(second), third) == (1, "none builds", 3)


def test_a_slow_one_holds_up_neither_its_batch_nor_later_ones():
    compiled, calls = threading.Event(), []

    def quick():
        calls.append(None)
        return "quick"

    async def ask():
        tracer = Tracer()
        answers = (quick, lambda: compiled.wait(30), quick)
        before, slow, after = (asyncio.create_task(tracer.run(answer)) for answer in answers)
        assert [await before, await after, await tracer.run(quick)] == ["quick"] * 3
        assert not slow.done()
        compiled.set()
        assert await slow

    asyncio.run(ask())
    assert len(calls) == 3
