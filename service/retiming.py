"""Times the config that is served for a problem, without searching."""

from warptune.kernels.space import Config, Space
from warptune.service.catalog import Catalog, describe
from warptune.service.lookup import Lookup, NoConfigError
from warptune.service.records import Result
from warptune.service.tuning import question_for
from warptune.tuner import statistics
from warptune.tuner.processes import Failure
from warptune.tuner.records import Trial
from warptune.tuner.session import Session


def time_served(catalog: Catalog, session: Session, space: Space, result_id: str) -> Result:
    """Checks it first, and stores the trial under `result_id`, once. Only a failure moves a winner."""
    store, local, kernel = catalog.writable, session.local, space.kernel
    values = kernel.values(space.problem)
    if (result := store.by_id([result_id]).get(result_id)) is None:
        store.save_kernel(describe(kernel))
        store.save_device(session.device, local.driver, local.compiler)
        served = Lookup(catalog, question_for(kernel, values, local)).answer()
        trial = _measure(session, space, Config.of(served.variant, served.config))
        roof_us = kernel.bytes(space.problem) / (session.device.copy_gbps or float("inf")) / 1e3
        measured = ("status", "reason", "time_us", "samples_us", "launches", "clocks_mhz", "measured_at")
        result = Result(
            **{name: getattr(trial, name) for name in measured},
            id=result_id,
            kernel=kernel.name,
            problem=values,
            fingerprint=local.fingerprint(space.variants[served.variant].source),
            variant=served.variant,
            config=served.config,
            stage="bench",
            share_of_roof=round(roof_us / trial.time_us, 9) if trial.time_us else None,
            checks=kernel.checks,
            timeout_s=session.runner.deadline_s,
        )
        store.add(result)
    if result.status != "ok":
        config = Config.of(result.variant, result.config)
        raise NoConfigError(f"The served config {config} failed ({result.status}): {result.reason}.")
    return result


def _measure(session: Session, space: Space, config: Config) -> Trial:
    built, runner = session.compiler.submit(space, config).result(), session.runner
    if built.status != "ok":
        return built
    runner.prepare(space, 0)
    try:
        runner.check(built)
        samples = runner.sample(config, 1)
        while not statistics.timed_enough(samples, None):
            samples += runner.sample(config, 2)
    except Failure as failure:
        return Trial(config, failure.status, failure.reason, launches=built.launches)
    return Trial(config, "ok", "", tuple(samples), built.launches, runner.clocks_mhz())
