"""A module for `--module`: two fake cards of one model, each with a lock and a worker of its own."""

from dataclasses import replace

from warptune.dropin import selection
from warptune.tuner.backends import devices

_cpu = devices.cpu()
_model = replace(_cpu.device, id="fake-card", name="Fake Card", memory_bytes=2**28)
CARDS = [replace(_cpu, device=_model, uuid=uuid) for uuid in ("fake-a", "fake-b")]


def add(setattr=setattr):
    """Attaches them after the real devices. Under Triton's interpreter, the drop-in measures on the first."""
    real = [item for item in devices.attached() if item not in CARDS]
    setattr(devices, "attached", lambda: [*real, *CARDS])
    if real[0].address == "cpu":
        setattr(selection, "measuring_device", lambda: CARDS[0])


if __name__ != "tests.fake_cards":
    add()
