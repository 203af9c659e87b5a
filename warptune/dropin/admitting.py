"""A config from another key, driver or code is checked on the call before it is launched."""

from collections.abc import Callable
from contextlib import AbstractContextManager, suppress

from warptune.dropin.records import KeyResults
from warptune.dropin.runner import UNABLE, CallRunner
from warptune.dropin.vote import DisagreementError
from warptune.kernels.core.space import Config
from warptune.runtime.verifying import Gate
from warptune.service.lookup.answers import Pick
from warptune.tuner.records import Failure, Trial


class CallGate(Gate):
    """It checks against the reference. Without one, or where that leaves doubt, a `rival` config runs too."""

    def __init__(
        self,
        results: KeyResults,
        runner: Callable[[], AbstractContextManager[CallRunner]],
        rival: Callable[[Config], Config],
        *,
        may_run: bool,
    ) -> None:
        assert results.ranking is not None, "recall comes first"
        super().__init__(results.ranking, may_run=may_run)
        self._results, self._runner, self._rival = results, runner, rival

    def _has_passed(self, choice: Pick) -> bool:
        is_own = choice.ranked is not None and self._results.is_own(choice.ranked)
        return is_own or self._results.checked_against.get(choice.built.config) is not None

    def _recall(self, config: Config) -> Trial | None:
        return self._results.failures.get(config)

    def _check(self, built: Trial) -> Trial | None:
        config = built.config
        with suppress(*UNABLE, Failure, DisagreementError), self._runner() as runner:
            trial = Trial(config, stage="check")
            try:
                runner.check(built)
            except Failure as failure:
                trial = failure.trial(config, stage="check")
            if trial.status == "ok" and (
                not runner.launcher.tuner.warptune.options.reference or runner.vote.doubts(config)
            ):
                runner.check(Trial(self._rival(config)))
                if config in runner.outvoted():
                    return None  # two are too few to store it as wrong
            self._results.keep([trial], runner.vote.against)
            return trial
        return None
