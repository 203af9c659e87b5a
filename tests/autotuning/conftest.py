from dataclasses import replace

import pytest

from tests.service.conftest import serve, url  # noqa: F401 (fixtures)
from warptune.tuner import devices


@pytest.fixture
def card(monkeypatch):
    """Lets the interpreter's results be stored, as those of a made-up device. A GPU is used as it is."""
    cpu = devices.cpu()
    fake = replace(cpu, device=replace(cpu.device, id="fake-card", name="Fake Card"), uuid="fake")
    monkeypatch.setattr(devices, "fakes", [fake])
