"""What a failed trial says about other trials. This touches no database."""

from collections.abc import Callable, Hashable, Iterable

from warptune.service.records import Result
from warptune.tuner.records import FAULTS, Fingerprint

# A config's own doing, where a failure to build may be the compiler's.
RUN_FAILURES = (*FAULTS, "timed_out")


def refutes(failure: Result, passed: Result) -> bool:
    """An unverified failure never refutes a verified trial."""
    return (
        (failure.variant, failure.config) == (passed.variant, passed.config)
        and failure.measured_at >= passed.measured_at
        and (failure.verified or not passed.verified)
        and holds_under(failure, passed.fingerprint)
    )


def judged_alike(checks: str, others: str) -> bool:
    """An import has no checks, and nor has a description from before they were stored with it."""
    return "" in (checks, others) or checks == others


def by_weight(trials: Iterable[Result]) -> list[Result]:
    """Of trials that come oldest first, so that each overrules those before it. One that warptune did not run
    overrules none that it did."""
    return sorted(trials, key=lambda trial: trial.stage != "imported")


def standing(trials: Iterable[Result], key: Callable[[Result], Hashable]) -> list[Result]:
    """The failures that no trial with the same key overrules. A lack of memory says nothing of a config."""
    last = {key(trial): trial for trial in by_weight(trials) if not trial.out_of_memory}
    return [trial for trial in last.values() if trial.status != "ok"]


def holds_under(failure: Result, used: Fingerprint) -> bool:
    """A fault of the config's own holds under any driver and compiler, and a failure to build under its
    own."""
    found = failure.fingerprint
    if failure.out_of_memory or (found.device, found.source) != (used.device, used.source):
        return False
    own_fault = failure.status in RUN_FAILURES and failure.stage != "imported"
    return own_fault or (found.driver, found.compiler) == (used.driver, used.compiler)
