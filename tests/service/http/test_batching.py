"""Questions that come together take their steps in a row, and each keeps its own outcome."""

import asyncio

import pytest

from warptune.kernels.core.errors import NoConfigError
from warptune.service.http.batching import Batcher


def test_each_step_is_taken_for_all_and_an_error_or_a_cancellation_ends_only_its_own():
    taken = []

    def steps(name, count):
        for step in range(count):
            taken.append(f"{name}{step}")
            yield
        if name == "b":
            raise NoConfigError("none builds")
        return name

    async def ask():
        batcher = Batcher()
        tasks = [asyncio.create_task(batcher.run(steps(*x))) for x in zip("zabc", (0, 2, 1, 3), strict=True)]
        await asyncio.sleep(0)
        tasks[0].cancel()
        return await asyncio.gather(*tasks[1:], return_exceptions=True)

    assert [*map(str, asyncio.run(ask()))] == ["a", "none builds", "c"]
    assert taken == ["a0", "b0", "c0", "a1", "c1", "c2"]


@pytest.mark.parametrize("query", ["shape=64x32", "&shape=64%2C+32&&shape=64,%2032", "sh%61pe=64x32&source"])
def test_a_query_is_read_without_the_route_however_it_is_spelt(http, monkeypatch, query):
    http.get("best?kernel=scan&device=H100&shape=8").raise_for_status()  # reads the kernel's winners
    monkeypatch.setattr("warptune.service.http.reading.look_up", None)
    assert http.get(f"best?kernel=scan&device=H100&{query}").json()["problem"]["shape"] == [64, 32]
