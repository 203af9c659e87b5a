"""Turns a suite into entries to time, and finds the cases that have vanished."""

from collections.abc import Sequence

from warptune.check import configs
from warptune.check.entries import PlannedCase, same, subject_of
from warptune.check.records import SuiteRecords
from warptune.check.suite import Listed, SuiteFile
from warptune.kernels.core import registry
from warptune.kernels.core.declarations import Kernel
from warptune.kernels.core.errors import InputError, NotFoundError, listing
from warptune.kernels.core.space import Config, Space
from warptune.service.history.records import Case
from warptune.service.lookup.answers import check_fits
from warptune.tuner.backends.devices import Attached
from warptune.tuner.workers.sides import Workload

_GONE = "It is no longer in the suite. To drop a case, list it with `retired = true` for one run."


def plan(
    file: SuiteFile, base: Sequence[Listed] | None, local: Attached, records: SuiteRecords
) -> list[PlannedCase]:
    """`base` has the base revision's cases. Without it, the history says which cases there should be."""
    entries, unknown = _entries(file, local)
    olds = [(subject_of(old), old) for old in base or () if not old.retired]
    known = records.recall([entry.case for entry in entries if entry.space])
    expected = known.expected if base is None else [subject for subject, _ in olds]
    for entry, error in unknown:
        if not any(same(entry.case, subject) for subject in expected):
            raise error
    baselines = iter(known.baselines)
    for entry in entries:
        entry.old = next((old for subject, old in olds if same(subject, entry.case)), None)
        variant = entry.case.listed_variant
        if entry.space:
            entry.baseline = next(baselines)
            configs.choose(entry, records.best(entry.space, variant or None), base is not None)
        elif entry.old:  # only its worker knows whether the base revision could run it here
            entry.base_task = Workload(entry.old.kernel, entry.old.problem, Config.of(variant, {}))
        elif any(same(entry.case, subject) for subject in expected):
            entry.update(verdict="vanished")
    present = [subject_of(listed) for listed in file.suite.case]
    gone = [subject for subject in expected if not any(same(subject, other) for other in present)]
    histories = records.recall(gone).baselines if gone and base is None else [None] * len(gone)
    threshold = file.suite.threshold
    return entries + [
        PlannedCase(
            Case(**vars(subject), verdict="vanished", reason=_GONE, threshold=threshold), baseline=baseline
        )
        for subject, baseline in zip(gone, histories, strict=True)
    ]


def _entries(
    file: SuiteFile, local: Attached
) -> tuple[list[PlannedCase], list[tuple[PlannedCase, InputError]]]:
    """Also those whose kernel or variant is unknown, which is a typo unless it was known before."""
    entries: list[PlannedCase] = []
    unknown = []
    for index, listed in enumerate(file.suite.case):
        if listed.retired:
            continue
        threshold = listed.threshold or file.suite.threshold
        entry = PlannedCase(Case(**vars(subject_of(listed)), verdict="skipped", threshold=threshold), listed)
        if twin := next((other for other in entries if same(other.case, entry.case)), None):
            raise file.error(("case", index), f"it repeats the name or the problem of {twin.case.name!r}.")
        entries.append(entry)
        key = "kernel"
        try:
            kernel = registry.get(listed.kernel)
            key, names = "variant", registry.variants(kernel)
            if listed.variant and listed.variant not in names:
                raise NotFoundError(
                    f"{kernel.name} has no variant {listed.variant!r}; it has {listing(names)}."
                )
        except NotFoundError as error:
            entry.settle("vanished", str(error))
            unknown.append((entry, file.error(("case", index, key), str(error))))
            continue
        with file.at("case", index, "problem"):
            entry.space = _space(kernel, listed, local)
        if entry.space is None:
            entry.settle("skipped", f"{listed.variant or kernel.name} does not run on this device.")
        elif listed.config is not None:
            with file.at("case", index, "config"):
                entry.task = Workload(kernel.name, listed.problem, configs.stated(entry.space, listed.config))
    return entries, unknown


def _space(kernel: Kernel, listed: Listed, local: Attached) -> Space | None:
    problem, here = kernel.parse(listed.problem), registry.variants(kernel, local.device.backend)
    if not here or listed.variant not in (None, *here):
        return None
    check_fits(kernel, problem, local.device)
    (space := Space(kernel, problem, local.device.backend, listed.variant, local.device.arch)).order()
    return space
