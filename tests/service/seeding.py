"""Made-up results, for tests of what the store and lookup do with them."""

from dataclasses import replace
from uuid import uuid4

from warptune.kernels.core import registry
from warptune.service.descriptions import describe
from warptune.service.records import Result
from warptune.tuner.backends.devices import TIMING
from warptune.tuner.records import Device, Fingerprint, now

H100 = Device(
    "h100-80gb-hbm3", "NVIDIA H100 80GB HBM3", "cuda", 32, 132, "sm_90", 80 * 2**30, 50 * 2**20, 3000.0
)
H200 = replace(H100, id="h200", name="NVIDIA H200")


def serial(tile):
    return {"tile": tile, "cols": 1, "num_warps": 4, "num_stages": 1}


def result(
    problem, config, *, kernel="scan", variant="serial", device=H100, source=None, driver="580", **fields
):
    code = registry.get(kernel)
    source = source or registry.variants(code)[variant].source
    defaults = {
        "status": "ok",
        "stage": "final",
        "checks": code.checks,
        "time_us": 10.0,
        "share_of_roof": 0.9,
        "samples_us": (9.0, 10.0, 11.0),
    }
    return Result(
        id=uuid4().hex,
        kernel=kernel,
        problem=code.values(code.parse(problem)),
        fingerprint=Fingerprint(device.id, driver, "triton 3.6.0", source, TIMING[device.backend]),
        variant=variant,
        config=config,
        launches=(),
        clocks_mhz={"sm": 1980},
        measured_at=now(),
        **defaults | fields,
    )


def set_winners(store, results):
    with store.changing() as connection:
        store.set_winners(connection, results)


def described(store):
    return [item.description for known in store.descriptions().values() for item in known]


def store_winner(store, problem, config, *, device=H100, winner="overall", **fields):
    found = result(problem, config, device=device, winner=winner, **fields)
    store.save_kernel(describe(registry.get(found.kernel)))
    store.save_device(device, found.fingerprint.driver, found.fingerprint.compiler)
    store.add(found)
    set_winners(store, [found])
    return found


CARD = {"name": "NVIDIA A100-SXM4-40GB", "arch": "sm_80"}
SAXPY = {
    "name": "saxpy",
    "fields": [{"name": "n", "type": "int"}, {"name": "tile", "type": "ints", "default": "8x8"}],
    "variants": [{"name": "blocked", "knobs": {"block": [1, 128, 256, 512]}}, {"name": "library"}],
}


def timing(block, time_us, n=1000, **more):
    """Of SAXPY, as another language's program uploads it."""
    choice = (
        {"variant": "blocked", "config": {"block": block}} if block else {"variant": "library", "config": {}}
    )
    return {"problem": {"n": n}, **choice, "time_us": time_us, **more}
