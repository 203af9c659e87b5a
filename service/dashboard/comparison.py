"""The winner of a search against its default, and against each other variant's best."""

from collections.abc import Sequence
from datetime import timedelta
from typing import NamedTuple

from warptune.service.dashboard.trials import Row
from warptune.service.records import Result
from warptune.service.store.results import Store

# A race's trials are stored one after the other when it ends.
_ONE_RACE = timedelta(minutes=1)


class Comparison(NamedTuple):
    """`rival` is the default or, where none is on record, the median config."""

    winner: Result
    rival: Result | None
    rival_name: str
    winners: Sequence[Result]

    @property
    def entries(self) -> list[tuple[str, Result]]:
        """Each trial once, under its first role."""
        rival = [(self.rival_name.capitalize(), self.rival)] if self.rival else []
        roles = [("Winner", self.winner), *rival, *(("Variant's best", item) for item in self.winners)]
        first = {result.id: role for role, result in reversed(roles)}
        return [(role, result) for role, result in roles if first[result.id] == role]


def default_of(rows: Sequence[Row]) -> Row | None:
    """`tune` runs its default first. Configs that did not build can have earlier dates, and are never it."""
    first = next((row for row in rows if row.status not in ("compile_error", "out_of_resources")), None)
    return first if first and first.stage == "search" else None


def of(
    store: Store, winners: Sequence[Result], default: Row | None, rows: Sequence[Row], passed: Sequence[Row]
) -> Comparison | None:
    """`winners` are newest first, `rows` are all trials, and `passed` are fastest first."""
    if (winner := next((item for item in winners if item.winner == "overall"), None)) is None:
        return None
    winners = sorted(winners, key=lambda item: item.time_us or 0)
    # Every race has the default in it, and only the time from the winner's own can be compared.
    ids = [row.id for row in rows if default and row.stage == "final" and row.key == default.key]
    gaps = [(abs(x.measured_at - winner.measured_at), x) for x in store.by_id(ids).values() if x.time_us]
    gap, raced = min(gaps, key=lambda pair: pair[0], default=(_ONE_RACE, None))
    if gap < _ONE_RACE:
        return Comparison(winner, raced, "default", winners)
    middle = passed[(len(passed) - 1) // 2].id if len(passed) > 2 else None
    return Comparison(winner, store.by_id([middle]).get(middle) if middle else None, "median config", winners)
