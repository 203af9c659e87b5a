"""A module for `--module`: two fake cards of one model, each with a lock and a worker of its own."""

from dataclasses import replace

from warptune.tuner import devices

if not devices.fakes:
    _cpu = devices.cpu()
    _card = replace(_cpu.device, id="fake-card", name="Fake Card", memory_bytes=2**28)
    devices.fakes += [replace(_cpu, device=_card, uuid=uuid) for uuid in ("fake-a", "fake-b")]
