"""Finds out whether a retune would help. Nothing is stored, so no answer and no baseline moves."""

from collections.abc import Callable, Sequence

from warptune.check.entries import PlannedCase
from warptune.kernels.core.space import Config
from warptune.kernels.programs.declaration import Program
from warptune.service.history.records import Retune
from warptune.service.tuning import DEFAULT_TRIALS
from warptune.tuner.backends.devices import Attached
from warptune.tuner.records import Trial
from warptune.tuner.search.loop import Budget, Earlier, Search
from warptune.tuner.workers.session import Session, open_session


def advise(
    entries: Sequence[PlannedCase], local: Attached, deadline_s: float, say: Callable[[str], None]
) -> None:
    """Gives a case its `retune` where a config beat the timed one in a race, by more than the threshold."""
    timed = [(entry, entry.space.kernel) for entry in entries if entry.space and entry.case.time_us]
    for of_programs in (False, True):
        if alike := [
            (entry, kernel) for entry, kernel in timed if isinstance(kernel, Program) == of_programs
        ]:
            with open_session(local, deadline_s, kernel=alike[0][1]) as session:
                for entry, _ in alike:
                    entry.update(retune=_search(entry, session, say))


def _search(entry: PlannedCase, session: Session, say: Callable[[str], None]) -> Retune | None:
    assert entry.space is not None
    timed, latest = Config.of(entry.case.variant, entry.case.config), {}

    def record(trial: Trial, done: int, planned: int) -> None:
        latest[trial.config] = trial
        say(f"retuning {entry.case.name}, config {done} of {planned}")

    budget, history = Budget(DEFAULT_TRIALS), Earlier(holders=[timed])
    winner = Search(entry.space, session.compiler, session.runner, record, budget, history).run().winner
    if winner is None or not (winner.time_us and (held_us := latest[timed].time_us)):
        return None
    if (gain := 1 - winner.time_us / held_us) <= entry.case.threshold:
        return None
    return Retune(variant=winner.config.variant, config=winner.config.knobs, gain=round(gain, 5))
