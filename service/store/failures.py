"""What a failed trial says about other trials. This touches no database."""

from warptune.service.records import Result
from warptune.tuner.records import Fingerprint


def refutes(failure: Result, passed: Result) -> bool:
    """An unverified failure never refutes a verified trial."""
    return (
        (failure.variant, failure.config) == (passed.variant, passed.config)
        and failure.measured_at >= passed.measured_at
        and (failure.verified or not passed.verified)
        and holds_under(failure, passed.fingerprint)
    )


def holds_under(failure: Result, used: Fingerprint) -> bool:
    """A fault of the config's own holds under any driver and compiler, and a failure to build under its
    own."""
    found = failure.fingerprint
    if failure.out_of_memory or (found.device, found.source) != (used.device, used.source):
        return False
    own_fault = failure.status in ("wrong", "crashed", "timed_out") and failure.stage != "imported"
    return own_fault or (found.driver, found.compiler) == (used.driver, used.compiler)
