"""One key's results, spelled as today's list of configs spells them. No source of them can fail a launch."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Literal

from warptune import source
from warptune.dropin.arguments import Call
from warptune.dropin.identity import Identity
from warptune.dropin.naming import Listing, mark
from warptune.dropin.tuning import Known
from warptune.kernels.core.space import Config
from warptune.service.lookup.answers import config_of
from warptune.service.records import Ranked, Ranking, Result
from warptune.service.results import HINTS, is_searched, trial_of
from warptune.tuner.backends.devices import Attached
from warptune.tuner.records import Launch, Trial
from warptune.tuner.search.loop import Earlier

_AGREEMENTS = {
    "reference": "agrees with the reference",
    "configs": "agrees with other configs",
    None: "unchecked",
}


class KeyResults:
    """Without a device nothing is known, and nothing is stored."""

    def __init__(self, identity: Identity, call: Call, listing: Listing, local: Attached | None) -> None:
        self._listing = listing
        results = source.for_calls(expects_to_write=True)
        self._stored = identity.results(results, call, listing, local) if local else None
        self.ranking: Ranking | None = None
        self.known = Known()
        self.checked_against: dict[Config, str | None] = {}
        self.failures: dict[Config, Trial] = {}
        self._fastest_us = math.inf

    def is_own(self, item: Ranked) -> bool:
        """Whether it is of just this problem, fingerprint and grid."""
        return item.match == "exact" and (item.pin is not None or self.has_grid(item.result))

    def has_grid(self, result: Result) -> bool:
        """That of a `warptune tune` has none, and suits every call."""
        return self._stored is not None and result.inputs in ("", self._stored.inputs)

    def has_met_all(self, winner: Result) -> bool:
        """Whether no config is known to have been added since."""
        return not winner.offered or set(map(mark, self._listing.configs)) <= set(winner.offered)

    def exported(self) -> Ranking | None:
        file = source.exported()
        return self._respelled(file.rank(self._stored.question)) if file and self._stored else None

    def recall(self) -> None:
        if (stored := self._stored) is None:
            return
        found = [
            replace(result, config=self._listing.read(result.config).knobs) for result in stored.trials()
        ]
        self.send()  # what was tuned while the server was away
        self.ranking = self._respelled(stored.rank())
        listed = [result for result in found if config_of(result) in self._listing.configs]
        alike = [r for r in found if r.checks == stored.description.checks and self.has_grid(r)]
        own = [result for result in alike if config_of(result) in self._listing.configs]
        self.checked_against = {config_of(result): result.checked_against for result in own}
        trials = {
            config_of(result): trial_of(result)
            for result in own
            if is_searched(result) and not result.out_of_memory
        }
        self.failures = {
            config: Trial(config, item.status, item.reason)
            for item in self.ranking.tried
            if item.status != "ok" and (config := config_of(item)) in self._listing.configs
        }
        trials |= self.failures
        if not any(trial.status == "ok" for trial in trials.values()):  # a later call's data may be better
            trials = {config: trial for config, trial in trials.items() if trial.status == "crashed"}
        winners = [config_of(result) for result in (*listed, *own) if result.winner]
        offered, finished = frozenset(x for r in alike for x in r.offered), any(r.winner for r in found)
        self.known = Known(trials, winners[-1] if winners else None, offered, finished)

    def steering(self, related: bool) -> Earlier:
        """The winners of the nearest keys and, if `related`, their times."""
        if self._stored is None or self.ranking is None:
            return Earlier()
        hints = list(dict.fromkeys(config_of(item.result) for item in self.ranking.winners))[:HINTS]
        runs = self._stored.related(self.ranking) if related else []
        read = self._listing.read
        return Earlier(
            hints=hints, related=[[replace(t, config=read(t.config.knobs)) for t in run] for run in runs]
        )

    def keep(
        self,
        trials: Sequence[Trial],
        against: Literal["reference", "configs"] | None,
        winner: Trial | None = None,
        launches: Mapping[Config, tuple[Launch, ...]] | None = None,
    ) -> None:
        """Whatever may yet be the winner says which configs were offered."""
        if (stored := self._stored) is None or not trials:
            return
        results: list[Result] = []
        for trial in trials:
            passed, wins = trial.status == "ok", winner is not None and trial.id == winner.id
            leads = wins or (trial.time_us or math.inf) < self._fastest_us
            self._fastest_us = min(self._fastest_us, trial.time_us or math.inf)
            self.checked_against[trial.config] = against if passed else None
            ran = (launches or {}).get(trial.config, ())
            results.append(
                stored.result(
                    replace(trial, reason=trial.reason or _AGREEMENTS[against], launches=ran),
                    winner="overall" if wins else None,
                    checked_against=against if passed else None,
                    verified=against is not None or not passed,
                    offered=tuple(map(mark, self._listing.configs)) if leads else (),
                )
            )
        stored.add(sorted(results, key=lambda result: result.winner is not None))

    def send(self) -> None:
        if self._stored is not None:
            self._stored.source.send()

    def _respelled(self, ranking: Ranking) -> Ranking:
        read = self._listing.read
        return replace(
            ranking,
            winners=[
                replace(x, result=replace(x.result, config=read(x.result.config).knobs))
                for x in ranking.winners
            ],
            tried=[replace(item, config=read(item.config).knobs) for item in ranking.tried],
        )
