"""Keeps the store's models up with its trials. A tune does so as it ends, and a server in the background."""

from collections import Counter
from collections.abc import Iterable, Iterator

from warptune.kernels.core import registry
from warptune.kernels.core.errors import warn
from warptune.kernels.core.hashing import digest
from warptune.service.descriptions import describe
from warptune.service.lookup import fitting
from warptune.service.lookup.answers import config_of
from warptune.service.lookup.catalog import Catalog, problem_type_of
from warptune.service.lookup.criteria import Criteria
from warptune.service.lookup.model import MODEL, Model
from warptune.service.records import KernelDescription, Result
from warptune.service.store import models
from warptune.service.store.failures import RUN_FAILURES
from warptune.tuner.records import Device

# A model is fitted again when its tuned problems have grown by this factor, to this many of the last trials.
GROWTH, MOST_TRIALS = 1.25, 12_000


def learn(catalog: Catalog, description: KernelDescription) -> None:
    """Fits and stores the kernel's models that are due. Where a fit fails, winners serve as before."""
    catalog = catalog.refreshed()
    for device, count in _due(catalog, description):
        sources = [variant.source for variant in description.variants]
        stored = models.trials(catalog.writable, description.name, device.id, sources, MOST_TRIALS)
        try:
            model = fitted(
                description, device, [*catalog.shipped_trials(description.name, device.id), *stored], count
            )
        except (
            Exception
        ) as error:  # a declaration may raise on a stored problem, and an upload holds anything
            warn(f"warptune could not fit a model of {description.name}, and goes on without: {error}")
            model = Model.of(description, problem_type_of(description), device, count)
        content = MODEL.dump_json(model).decode()
        models.save(catalog.writable, model.kernel, model.device, model.basis, content)


def learn_all(catalog: Catalog) -> None:
    """Of every stored kernel: under its code here, and the latest description of each of its senders."""
    catalog = catalog.refreshed()
    for name, stored in catalog.cache.kernels.items():
        latest = {item.owner: item.description for item in reversed(stored)}
        here = [describe(code)] if (code := registry.loaded().get(name)) else []
        # More than the store keeps would be fitted, and dropped, over and over.
        for description in [*here, *(x for x in latest.values() if x not in here)][: models.KEPT // 2]:
            learn(catalog, description)


def fitted(description: KernelDescription, device: Device, trials: Iterable[Result], count: int) -> Model:
    """`count` problems have winners."""
    problem_type = problem_type_of(description)
    empty = Model.of(description, problem_type, device, count)
    return fitting.fit(empty, problems_of(description, device, trials), problem_type, device)


def problems_of(
    description: KernelDescription, device: Device, trials: Iterable[Result]
) -> list[fitting.Measured]:
    """With the trials of today's code, but not of a config where it was wrong, crashed or hung."""
    criteria = Criteria(description, device, "", "")
    own = [x for x in trials if criteria.counts(x) and (x.stage != "imported" or description.external)]
    failed = {(config_of(x), digest(x.problem)) for x in own if x.status in RUN_FAILURES}
    unsound = frozenset(config for config, _ in failed)

    def has_passed(trial: Result) -> bool:
        config = config_of(trial)
        return trial.status == "ok" and not (config in unsound and (config, digest(trial.problem)) in failed)

    return fitting.measured(filter(has_passed, own), problem_type_of(description), device, unsound)


def _due(catalog: Catalog, description: KernelDescription) -> Iterator[tuple[Device, int]]:
    """Each device with its number of tuned problems, of which the store must have enough of its own."""
    index, sources = catalog.cache.index(problem_type_of(description)), set(description.sources.values())
    tuned, stored = Counter[str](), Counter[str]()
    for entries in index.by_problem():
        current = [x.result for x in entries if x.result.fingerprint.source in sources]
        tuned.update({x.fingerprint.device for x in current})
        stored.update({x.fingerprint.device for x in current if x.origin == "store"})
    for device in catalog.devices():
        ours = Criteria(description, device, "", "").sources
        own = [x for x in index.models if (x.device, x.sources) == (device.id, ours)]
        before = max((x.problems for x in own if x.holds_for(description)), default=0)
        if stored[device.id] >= fitting.FEWEST_PROBLEMS and tuned[device.id] >= GROWTH * before:
            yield device, tuned[device.id]
