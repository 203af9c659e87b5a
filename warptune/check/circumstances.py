"""What, other than its own code, sets a case apart from the history that it was judged against."""

from collections.abc import Sequence

from warptune.check.entries import PlannedCase
from warptune.check.repository import Repository
from warptune.kernels.core.errors import listing
from warptune.kernels.core.space import Config
from warptune.service.history.records import Environment, Placement, short_commit

_ENVIRONMENT = ("driver", "compiler", "timing", "torch")


def weigh(
    entries: Sequence[PlannedCase],
    now: Environment,
    repository: Repository,
    placement: Placement,
    on_base_branch: bool,
) -> None:
    for entry in entries:
        _name_changes(entry, now)
        if entry.case.verdict == "new" and placement.project != placement.name:
            entry.note(f"The project {placement.name} is another repository's; to share it, set `project`.")
        if not on_base_branch:
            _excuse_if_behind(entry, repository)


def _name_changes(entry: PlannedCase, now: Environment) -> None:
    if entry.baseline is None or entry.case.time_us is None:
        return
    for name in _ENVIRONMENT:
        before = dict.fromkeys(getattr(point.environment, name) for point in entry.baseline.points)
        if others := [value for value in before if value != getattr(now, name)]:
            entry.note(
                f"Compared across a change of {name}: {listing(others)} before, {getattr(now, name)} now."
            )
    last = entry.baseline.points[-1]
    if (config := Config.of(last.variant, last.config)) != Config.of(entry.case.variant, entry.case.config):
        entry.note(f"The baseline timed another config: {config}.")
    if (open_one := entry.baseline.regression) is not None:
        entry.note(
            f"The base branch has the open regression {open_one.id[:8]} ({open_one.now_change:+.1%} today); "
            "see `warptune regressions`."
        )


def _excuse_if_behind(entry: PlannedCase, repository: Repository) -> None:
    """A branch is not to blame for lacking a speed-up or a case that the base branch gained later."""
    if entry.baseline is None or entry.case.verdict not in ("regression", "vanished"):
        return
    if repository.lacks(commit := entry.baseline.points[0].commit):
        entry.settle(
            "inconclusive" if entry.case.verdict == "regression" else "skipped",
            f"Its baseline is from {short_commit(commit, 12)}, which this branch lacks; "
            "merge that, or use --base.",
        )
