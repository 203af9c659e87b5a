"""Tunes one key with the search that `warptune tune` uses, measuring only what is not known already."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from warptune.dropin.naming import InOrder, mark
from warptune.dropin.runner import CallRunner
from warptune.kernels.core.space import Config
from warptune.tuner.records import Failure, Trial
from warptune.tuner.search.loop import Budget, Earlier, Search

# The caller is waiting, so the final race takes no more than its least rounds unless they are quick.
RACE_S = 0.1


@dataclass(frozen=True)
class Known:
    """What is stored of a key. `offered` marks every config that an earlier search could have tried.

    It is `finished` once a search has had a winner, even if that has left the list.
    """

    trials: Mapping[Config, Trial] = field(default_factory=dict)
    winner: Config | None = None
    offered: frozenset[str] = frozenset()
    finished: bool = False

    @property
    def passed(self) -> list[Trial]:
        """The standing winner first or, where that has left the list, the fastest that remains."""
        passed = [trial for trial in self.trials.values() if trial.status == "ok"]
        return sorted(passed, key=lambda trial: (trial.config != self.winner, trial.time_us or 0))

    def to_measure(self, configs: Sequence[Config], budget: int) -> tuple[list[Config], int]:
        """The configs to choose from, and how many: the rest of the budget, or else the added ones."""
        unmeasured = [config for config in configs if config not in self.trials]
        added = [config for config in unmeasured if mark(config) not in self.offered]
        left = min(budget - len(self.trials), len(unmeasured))
        if not self.passed:
            return unmeasured, min(budget, len(unmeasured))
        if [trial.config for trial in self.passed] == [self.winner]:  # imported without its search
            return added, min(budget, len(added)) if self.offered else 0
        return (unmeasured, left) if left > len(added) else (added, min(budget, len(added)))


def tune(
    runner: CallRunner,
    known: Known,
    budget: int,
    steering: Earlier,
    new: dict[Config, Trial],
    landed: Callable[[], None],
) -> Trial | None:
    """The winner. `new` gets each config's latest trial, and then `landed` is called.

    Without a timer, the first that passes wins.
    """
    launcher = runner.launcher

    def record(trial: Trial, _done: int, _planned: int) -> None:
        new[trial.config] = trial
        landed()

    def so_far() -> Known:
        return replace(known, trials={**known.trials, **new})

    # The best stored config runs once, untimed, to give new ones the outputs that the stored ones agreed on.
    while passed := so_far().passed:
        try:
            runner.check(passed[0], *(trial.config for trial in passed[1:]))
            break
        except Failure as failure:
            new[passed[0].config] = failure.trial(passed[0].config)
    holders = [trial.config for trial in passed[:1]] or list(filter(None, [known.winner]))
    while True:
        trials = so_far().trials
        choices, count = so_far().to_measure(list(launcher.configs), budget)
        searching = count < len(choices) and runner.has_timer
        history = replace(steering if searching else Earlier(), trials=list(trials.values()), holders=holders)
        wanted = {*trials, *choices}
        listed = [config for config in launcher.configs if config in wanted]
        verdict = Search(
            InOrder(listed),
            launcher,
            runner,
            record,
            Budget(len(trials) + count),
            history,
            sampler="gp" if searching else "exhaustive",
            default=(choices or listed)[0],
            race_s=RACE_S,
        ).run()
        # A budget is no reason to fail while a config is left that may work.
        if verdict.winner is not None or count == len(choices):
            return verdict.winner
