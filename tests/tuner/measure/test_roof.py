"""The roof of a made-up CPU, which copies 100 GB a second within its caches and 10 beyond them."""

from functools import partial
from types import SimpleNamespace

from warptune.tuner.backends import devices
from warptune.tuner.measure import timers
from warptune.tuner.workers.session import Session


def test_a_problem_that_fits_the_caches_is_held_to_a_copy_of_its_own_size(monkeypatch):
    def copiers(moved_bytes, address):
        return [lambda: moved_bytes / (100e3 if moved_bytes <= 2**22 else 10e3)]

    monkeypatch.setattr(timers, "copiers", copiers)
    runner = SimpleNamespace(
        copy_gbps=partial(timers.copy_gbps, SimpleNamespace(wrap=lambda run: run), "cpu", 2**34)
    )
    session = Session(devices.cpu(), None, runner)
    assert [session.roof_gbps(moved_bytes) for moved_bytes in (2**20, 2**26, 2**32)] == [100, 10, 10]
    assert session.device.copy_gbps == 10
