"""Ranks the stored winners for a problem, and gathers what has failed on it. Every route asks here."""

import math
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice

from warptune.kernels.core.errors import InputError, NoConfigError, NotFoundError
from warptune.kernels.core.space import Config, Space
from warptune.service.descriptions import check_variant
from warptune.service.lookup import answers
from warptune.service.lookup.cache import StoreCache
from warptune.service.lookup.catalog import Catalog, problem_type_of
from warptune.service.lookup.criteria import MATCHES, Criteria
from warptune.service.lookup.index import IndexEntry, Kind, Watch
from warptune.service.lookup.predicting import Forecast, forecast
from warptune.service.lookup.range_ranking import range_around, ranges_near, with_range
from warptune.service.records import (
    Answer,
    ClientQuestion,
    KernelDescription,
    Match,
    Question,
    Ranked,
    Ranking,
    Result,
    Tried,
    module_mark,
)
from warptune.service.store.database import StoreError
from warptune.service.store.demand import Key
from warptune.service.store.failures import by_weight

MAX_CANDIDATES = 16
# How many of a model's choices precede them. Without the code to tell which are legal, there are as many.
PREDICTED = 3
# For a caller that sends no description: how many of a name's are tried, and how many edits of any one.
MAX_DESCRIPTIONS, MAX_EDITS = 32, 4
# In an entry's score, its tier outweighs its architecture, and that outweighs any distance.
_PER_TIER, _OTHER_ARCH = 1e5, 1e4
# How remote a device is from the one that is asked about: itself, of its architecture, or neither.
_SAME, _ALIKE, _UNLIKE = range(3)


def look_up(catalog: Catalog, question: Question, by: str = "") -> "Lookup":
    """Under the caller's own description, or else under the stored one that has the best match."""
    catalog = catalog.now()
    if isinstance(question, ClientQuestion) and question.description:
        return Lookup(catalog, question, question.description)
    found: list[Lookup] = []
    faults = []
    for description in _distinct(catalog.descriptions(question.kernel, question.source, by)):
        try:
            found.append(lookup := Lookup(catalog, question, description))
        except (InputError, NotFoundError) as fault:
            faults.append(fault)
        else:
            if question.source or lookup.space or lookup.match == "exact":
                break
    if not found:
        raise faults[0]
    if len(found) == 1:
        return found[0]
    best = min(found, key=lambda lookup: MATCHES.index(lookup.match))
    best.rivals = [lookup for lookup in found if lookup is not best]
    return best


def _distinct(descriptions: list[KernelDescription]) -> Iterator[KernelDescription]:
    """Of a kernel without code only the latest edit counts, so that its older sources are stale."""
    yield descriptions[0]  # which is often the only one that is needed
    edits: Counter[object] = Counter()
    for number, item in enumerate(descriptions):
        shape = (item.checks,) if item.external else tuple((v.name, *v.knobs) for v in item.variants)
        fields = tuple(field.name for field in item.fields if field.required or not item.external)
        key = fields, shape, module_mark(item.checks)
        edits[key] += 1
        if number and edits[key] <= (1 if item.external else MAX_EDITS) and len(edits) <= MAX_DESCRIPTIONS:
            yield item


class Lookup:
    """One question under one description. `space` is there if the kernel's code is."""

    def __init__(self, catalog: Catalog, question: Question, description: KernelDescription) -> None:
        self._catalog, self._edition = catalog, catalog.cache.edition
        self._inputs = getattr(question, "inputs", "")
        check_variant(description, question.variant)
        problem_type = problem_type_of(description)
        code = problem_type.code
        problem = code.parse(question.problem) if code else None
        self._place = problem_type.place_of(problem) if code else problem_type.place(question.problem)
        device = getattr(question, "model", None) or (
            catalog.only_device(set(description.sources_by_backend))
            if question.device is None
            else catalog.device(question.device)
        )
        self._criteria = Criteria.of(catalog, description, device, question)
        self.space: Space | None = (
            answers.space_for(code, problem, device, question.variant) if code else None
        )
        self._index = catalog.index(problem_type)
        self._default_loss: float | None = None
        self._alike: set[str] | None = None
        self._watch = Watch(self._index, self._place)
        # With the code here to tell which are legal, an answer seldom needs more than the first.
        self._rank(answers.LISTED if self.space else MAX_CANDIDATES)
        self.match: Match = self._winners[0].match if self._winners else "heuristic"
        # Those under other descriptions that it was chosen over.
        self.rivals: list[Lookup] = []

    def _rank(self, most: int) -> None:
        ordered = self._ordered()
        first = next(ordered, None)
        around = range_around(self._index, self._place, self._criteria)
        trials, loss = Forecast() if around else self._forecast(first)
        predicted = [] if trials is None else self._predicted(trials, loss)
        # Only a whole ranking has as many winners after a model's choices as it would have without them.
        self._most = most if most >= MAX_CANDIDATES else max(most - len(predicted), 1)
        self._entries = [first, *islice(ordered, self._most - 1)] if first else []
        if trials is not None:
            self._winners = [*predicted, *map(self._ranked, self._entries)]
            return
        self._winners = [self._ranked(first, loss), *map(self._ranked, self._entries[1:])] if first else []
        if around:
            self._winners = with_range(self._winners, around, self._ranked)
        elif loss is not None and not first:
            self._default_loss = loss

    def ranking(self, *, brief: bool = False) -> Ranking:
        """One that is `brief` leaves out what an exact winner, or the lack of any failure, makes needless."""
        criteria = self._criteria
        decided = brief and self._is_decided
        if not (decided or (brief and self._untried)):
            self._rank_all()
        known = criteria.driver or criteria.description.external
        shareable = not brief and self.space and all(x.any_size for x in self.space.variants.values())
        return Ranking(
            kernel=criteria.description.name,
            problem=self._place.values,
            device=criteria.device,
            fingerprints={name: criteria.fingerprint(name) for name in criteria.sources if known},
            winners=self._winners,
            tried=[] if decided else self._tried(),
            neighbours=self._index.neighbours(self._place) if shareable else None,
            ranges=ranges_near(self._index, self._place, criteria) if shareable else [],
            default_loss=self._default_loss,
        )

    def answer(self) -> Answer:
        ranking = self.ranking(brief=True)
        if self._is_whole:
            return answers.answer(ranking, self.space)
        with suppress(NoConfigError):
            if (found := answers.answer(ranking, self.space)).measured:
                return found
        self._rank_all()  # none of the first builds
        return self.answer()

    def _rank_all(self) -> None:
        if not self._is_whole:
            self._rank(MAX_CANDIDATES)

    @property
    def _is_whole(self) -> bool:
        return self._most >= MAX_CANDIDATES or len(self._entries) < self._most

    @property
    def _untried(self) -> bool:
        return self._place.items not in self._index.revisions

    def trials(self, *, samples: bool = True) -> list[Result]:
        """Of the problem on the device, under any fingerprint, oldest first."""
        criteria = self._criteria
        imported = samples or criteria.description.external
        return self._catalog.trials(
            self._index, self._place, criteria.device.id, imported=imported, samples=samples
        )

    @property
    def missed(self) -> Key | None:
        """The question, if a tune could improve on its answer."""
        device = self._criteria.device
        if self.match in ("exact", "stale") or device.id == device.arch:
            return None
        if any(item.in_range for item in self._winners):
            return None
        return self._criteria.description.name, device.id, self._place.items

    @property
    def settled(self) -> bool:
        """Whether `answer` will neither query nor compile."""
        return self._is_decided or (self._untried and (self.space is None or self.match == "exact"))

    @property
    def queries(self) -> bool:
        """Whether `answer` will read the problem's trials from the store."""
        return not (self._is_decided or self._untried)

    def watch(self) -> Callable[[], bool]:
        """Says whether the answer still holds as of the catalog's last refresh. It keeps little alive."""
        watched = tuple([(lookup._watch, lookup._radius()) for lookup in (self, *self.rivals)])
        return _Holding(self._catalog.cache, self._edition, watched)

    def _radius(self) -> float:
        """A change beyond the last candidate cannot alter a full list of this device's winners."""
        if len(self._entries) < self._most or self._winners[-1].match == "other_device":
            return math.inf
        last = self._entries[-1]
        doubted = last.imported and not self._criteria.description.external
        return math.inf if doubted else self._place.distance(last.place) + 1e-6

    @property
    def _is_decided(self) -> bool:
        """A failure removes the stored winner that it refutes, so one that is still there has none."""
        if self.match != "exact" or self._winners[0].pin or self._winners[0].result.origin != "store":
            return False
        return not self._index.is_respelled(self._place)

    def _tried(self) -> list[Tried]:
        if self._untried:
            return []
        try:
            trials = self.trials(samples=False)
        except StoreError:
            if self.match != "exact":
                raise
            return []  # exact answers outlast the database
        criteria, offered = self._criteria, {answers.config_of(item.result) for item in self._winners}
        failed: dict[Config, Result] = {}
        passed: dict[Config, Result] = {}
        for trial in by_weight(trials):
            if criteria.counts(trial) and (trial.inputs in ("", self._inputs) or not self._inputs):
                config = answers.config_of(trial)
                if trial.status != "ok":
                    failed[config] = trial
                    continue
                failed.pop(config, None)
                if (
                    trial.verified
                    and not criteria.stale(trial)
                    and (trial.stage == "check" or config in offered)
                ):
                    passed[config] = trial
        return [
            Tried(t.variant, t.config, t.status, t.reason, t.measured_at) for t in (passed | failed).values()
        ]

    def _ordered(self) -> Iterator[IndexEntry]:
        criteria = self._criteria

        def other_arch(kind: Kind) -> float:
            return (self._remoteness(kind[0]) == _UNLIKE) * _OTHER_ARCH

        for ties in self._index.group(self._place).ordered(
            self._place,
            lambda kind: criteria.tier(kind) * _PER_TIER + other_arch(kind),
            lambda entry: criteria.own_tier(entry) * _PER_TIER + other_arch(entry.kind),
        ):
            for entry in sorted(ties, key=criteria.tie_break) if len(ties) > 1 else ties:
                if self._is_legal(entry):
                    if self.space and not self._index.serves(entry, self._place):
                        return  # the default is better than this, and so than any that is further still
                    yield entry

    def _is_legal(self, entry: IndexEntry) -> bool:
        """A space holds only configs that are declared, but a drop-in's namesake may have them too."""
        if self.space is None:
            return self._criteria.takes(entry.result)
        return self.space.allows(entry.config) and (
            not self._criteria.description.drop_in or self._criteria.takes(entry.result)
        )

    def _remoteness(self, device: str) -> int:
        ours = self._criteria.device
        if device == ours.id:
            return _SAME
        if self._alike is None:
            self._alike = {known.id for known in self._catalog.devices() if known.arch == ours.arch}
        return _ALIKE if device in self._alike else _UNLIKE

    def _forecast(self, first: IndexEntry | None) -> Forecast:
        """A model's choices come first where problems that were held out show that they beat the winner."""
        criteria, space, place = self._criteria, self.space, self._place
        own = first and first.place.items == place.items and first.kind[0] == criteria.device.id
        if own or not self._index.models or (space and space.is_pinned):
            return Forecast()
        models = [x for x in self._index.models if x.sources.keys() <= criteria.sources.keys()]
        whole = space and (
            answers.space_for(space.kernel, space.problem, criteria.device) if criteria.variant else space
        )
        return forecast(models, place, first, criteria, whole, self._remoteness)

    def _predicted(self, trials: Iterator[Result], loss: float | None) -> list[Ranked]:
        entries = (
            entry
            for entry in filter(None, map(self._index.example, trials))
            if self._criteria.variant in (None, entry.result.variant)
            and self._is_legal(entry)
            and entry.place.items != self._place.items  # which would read as a winner of its own
        )
        chosen = islice(entries, PREDICTED if self.space else MAX_CANDIDATES)
        return [self._ranked(entry, loss, predicted=True) for entry in chosen]

    def _ranked(self, entry: IndexEntry, loss: float | None = None, *, predicted: bool = False) -> Ranked:
        result = entry.result
        pairs = zip(self._place.items, entry.place.items, strict=True)
        differs = [ours[0] for ours, theirs in pairs if ours != theirs]
        wanted, stale = self._criteria.compared(result.variant, result.fingerprint, result.checks)
        match: Match = "nearest" if differs else "stale" if stale else "exact"
        if wanted.device != result.fingerprint.device:
            match, differs = "other_device", [*differs, "device"]
        return Ranked(result, match, [*differs, *stale], wanted, entry.pin, False, predicted, loss)


@dataclass(slots=True)
class _Holding:
    """What an answer rests on: the store's edition, and each watch with its radius."""

    cache: StoreCache
    edition: int
    watched: tuple[tuple[Watch, float], ...]

    def __call__(self) -> bool:
        return self.cache.edition == self.edition and all(x.unchanged(radius) for x, radius in self.watched)
