"""Made-up results of every kind that a page must show."""

import random
from dataclasses import replace
from datetime import timedelta
from itertools import islice
from uuid import uuid4

from tests.service import histories
from tests.service.seeding import H100, H200, result, serial, set_winners, store_winner
from warptune.kernels.core import registry
from warptune.kernels.core.space import Space
from warptune.service.descriptions import describe
from warptune.service.exchange import uploads
from warptune.service.forms import JobForm, KernelForm, PinForm, UploadForm
from warptune.service.history.records import Environment
from warptune.service.jobs import submissions
from warptune.service.lookup import pinning
from warptune.service.lookup.catalog import Catalog
from warptune.service.shipped import shipments
from warptune.tuner.backends.occupancy import occupancy
from warptune.tuner.records import Launch, now

# Markup for a page, for an attribute, for a shell and for ECharts's templates.
HOSTILE = """<img src=x onerror=alert(1)>'"$(id) {b|c}{value}&amp;"""
SEARCHED = {"shape": "4000x1000", "dim": 1}
TOOLCHAIN = shipments()[0].winners[0].fingerprint


def launches(config):
    threads, registers = 32 * config["num_warps"], min(24 + config["tile"] // config["num_warps"] // 16, 255)
    shared = 4 * config["tile"] * (config.get("num_stages", 1) - 1)
    fit = occupancy("sm_90", threads, registers, shared)
    return (
        Launch(
            "_scan", (4000,), threads, shared, registers, 0, fit.blocks_per_sm, fit.occupancy, fit.limited_by
        ),
    )


def current(found):
    """Under the driver and compiler of the shipped results, which so stay exact."""
    return replace(found, fingerprint=replace(TOOLCHAIN, source=found.fingerprint.source))


def search(store, problem=SEARCHED, each=20, default_us=30.0):
    """As `tune` stores one, ending in a race. Returns the winner and the default."""
    scan, chance, began = registry.get("scan"), random.Random(1), now() - timedelta(hours=1)
    space, tried = Space(scan, scan.parse(problem), "cuda"), []
    for name in ("serial", "lookback"):
        for config in islice(space.ranked(name), 0, 3 * each, 3):
            time_us = (
                12 + abs(config.knobs["tile"] - 1024) / 200 + 6 * chance.random() + 3 * (name != "serial")
            )
            fields = {"time_us": time_us, "share_of_roof": 11 / time_us, "stage": "search", "variant": name}
            tried.append(replace(result(problem, config.knobs, **fields), launches=launches(config.knobs)))
    tried[0] = replace(tried[0], time_us=29.0, share_of_roof=11 / 29)
    for at, status in ((3, "wrong"), (5, "out_of_resources"), (-2, "crashed")):
        tried[at] = replace(
            tried[at], status=status, reason=f"{status} {HOSTILE}", time_us=None, share_of_roof=None
        )
    default = tried[0]
    tried.insert(0, tried.pop(5))  # it failed to build while the default was being chosen
    passed = sorted((item for item in tried if item.status == "ok"), key=lambda item: item.time_us)
    second = next(item for item in passed if item.variant != passed[0].variant)
    finalists = ((passed[0], "overall", 12.0), (second, "variant", 16.0), (default, None, default_us))
    race = [
        replace(item, id=uuid4().hex, stage="final", winner=rank, time_us=time_us, share_of_roof=11 / time_us)
        for item, rank, time_us in finalists
    ]
    every = [
        current(replace(x, measured_at=began + timedelta(seconds=at))) for at, x in enumerate(tried + race)
    ]
    store.save_kernel(describe(scan))
    store.save_device(H100, TOOLCHAIN.driver, TOOLCHAIN.compiler)
    store.add(*every)
    set_winners(store, every[-3:-1])
    return every[-3], every[-1]


def uploaded(catalog):
    """A kernel without code, whose variants have two knobs, one and none. Its winner is pinned."""
    variants = [
        {"name": "tiled", "knobs": {"mode": ["plain", HOSTILE, "__proto__"], "block": [64, 128]}},
        {"name": "single", "knobs": {"block": [64, 128]}},
        {"name": "library"},
    ]
    fields = [{"name": "n", "type": "int"}, {"name": "label", "type": "text", "default": "none"}]
    uploads.register(catalog, KernelForm(name="foreign", summary=HOSTILE, fields=fields, variants=variants))
    configs = [
        ("tiled", {"mode": mode, "block": n}) for mode in (HOSTILE, "plain", "__proto__") for n in (64, 128)
    ]
    configs += [("single", {"block": 64}), ("single", {"block": 128}), ("library", {})]
    problems = [{"n": 1000, "label": HOSTILE}, {"n": 64000, "label": ""}]
    results = [
        {
            "problem": problem,
            "variant": variant,
            "config": config,
            "time_us": (5.0 + at) * problem["n"] / 1000,
        }
        for problem in problems
        for at, (variant, config) in enumerate(configs)
    ]
    results[3] |= {"status": "wrong", "time_us": None, "reason": HOSTILE}
    uploads.take_timings(
        catalog, UploadForm(kernel="foreign", device={"name": f"Card {HOSTILE}"}, results=results)
    )
    device = next(device.id for device in catalog.devices() if device.id.startswith("card"))
    pinning.pin(catalog, PinForm(kernel="foreign", problem=problems[0], device=device, note=HOSTILE), "ann")
    return device


def history(store):
    """One case: 100 us for twelve runs, a new driver from the seventh, and then 110 us with another tile."""
    branch = histories.Branch(store)
    branch.check(*[100] * 6, noise=0.003)
    later = {"environment": Environment(driver=HOSTILE, compiler="triton 3.6.0"), "branch": HOSTILE}
    branch.check(*[100] * 6, noise=0.003, **later)
    for time_us in (110, 110.2, 109.9):
        slow = {
            "name": f"rows {HOSTILE}",
            "config": {"tile": HOSTILE},
            "reason": HOSTILE,
            "baseline_us": 100.0,
        }
        branch.record(histories.case(time_us, "regression", change=time_us / 100 - 1, **slow), **later)
    return branch


def furnish(store):
    catalog = Catalog(store, shipments(), serving=True)
    search(store)
    store_winner(store, {"shape": 4096}, serial(512), device=H200, source="older")
    uploaded(catalog)
    history(store)
    submissions.submit(catalog, JobForm(kernel="scan", sweep={"shape": [64, 128]}, device="H100"), "ann")
