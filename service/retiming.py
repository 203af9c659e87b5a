"""Times the config that is served for a problem, without searching."""

from dataclasses import replace

from warptune.kernels.core.space import Config, Space
from warptune.service.lookup.catalog import Catalog, describe
from warptune.service.lookup.ranking import Lookup, NoConfigError
from warptune.service.records import Result
from warptune.service.tuning import as_result, question_for
from warptune.tuner.measure import statistics
from warptune.tuner.records import Trial
from warptune.tuner.workers.processes import Failure
from warptune.tuner.workers.session import Session


def time_served(catalog: Catalog, session: Session, space: Space, result_id: str) -> Result:
    """Checks it first, and stores the trial under `result_id`, once. Only a failure moves a winner."""
    store, local, kernel = catalog.writable, session.local, space.kernel
    values = kernel.values(space.problem)
    if (result := store.by_id([result_id]).get(result_id)) is None:
        store.save_kernel(describe(kernel))
        store.save_device(session.device, local.driver, local.compiler)
        served = Lookup(catalog, question_for(kernel, values, local)).answer()
        trial = _measure(session, space, Config.of(served.variant, served.config))
        result = replace(as_result(session, space, trial), id=result_id, stage="bench")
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
