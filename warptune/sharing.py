"""A tune on this machine for a team's server: it starts from the server's results, and ends up there.

Trials go to the local store as they land, so none is lost if the server goes away meanwhile.
"""

import warnings
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import islice

from warptune.client import Client, ServerError
from warptune.kernels.core.errors import InputError, NotFoundError
from warptune.kernels.core.fields import Values
from warptune.kernels.core.space import Config, Space
from warptune.service import limits
from warptune.service.lookup.catalog import describe
from warptune.service.records import Receipt, Result
from warptune.service.store.results import Store
from warptune.service.tuning import question_for
from warptune.tuner.backends.devices import Attached

NEIGHBOURS = 3
BATCH = limits.RESULTS // 2


class Sharing:
    def __init__(self, client: Client, store: Store, space: Space, local: Attached) -> None:
        self._client, self._store, self._space, self._local = client, store, space, local
        self._kernel, self._values = space.kernel, space.kernel.values(space.problem)
        self._theirs: list[Result] = []

    def fetch(self) -> None:
        """Fails now, before any search, if the server is away, or will refuse the token or the kernel."""
        client, store, name = self._client, self._store, self._kernel.name
        self._post([])
        devices, here = client.devices(), self._local.device
        known = any(device.id == here.id for device in devices)
        found: list[Result] = []
        # Until it has this tune's results, the server may lack the kernel, or one of its fields.
        with suppress(NotFoundError, InputError):
            if known:
                self._theirs = list(client.results(name, self._values, device=here.id))
            found += self._theirs
            for problem in self._neighbours(here.id if known else here.arch or here.id):
                found += islice(client.results(name, problem), limits.RESULTS)
        store.save_kernel(describe(self._kernel))
        prints = {result.fingerprint.device: result.fingerprint for result in found}
        for device in devices:
            if used := prints.get(device.id):
                store.save_device(device, used.driver, used.compiler)
        store.add_many(found)
        store.set_winners([result for result in found if result.winner])

    def send(self, winners: Sequence[Result]) -> None:
        """Every trial of the problem that the server lacks, with the final race's `winners` last."""
        variants, name = self._space.variants, self._kernel.name
        prints = {key: self._local.fingerprint(variant.source) for key, variant in variants.items()}
        skipped = {result.id for result in (*self._theirs, *winners)}
        trials = [
            replace(result, winner=None)
            for result in self._store.history(name, self._values, prints)
            if result.id not in skipped and self._space.allows(Config.of(result.variant, result.config))
        ]
        try:
            for start in range(0, len(trials), BATCH):
                self._post(trials[start : start + BATCH])
            receipt = self._post(winners)
        except ServerError as error:
            raise ServerError(f"{error} The trials are kept here, and the same tune sends them.") from error
        if any(winner.winner == "overall" and winner.id not in receipt.winners for winner in winners):
            warnings.warn(
                f"The server kept the trials of {name} but declined its winner, since another was seated "
                "meanwhile; tune again to race them.",
                RuntimeWarning,
                stacklevel=2,
            )

    def _neighbours(self, device: str) -> list[Values]:
        question = replace(question_for(self._kernel, self._values, self._local), device=device)
        answer = self._client.best(**vars(question))
        problems = [tuple(candidate.problem.items()) for candidate in answer.candidates]
        return [dict(items) for items in dict.fromkeys(problems)][:NEIGHBOURS]

    def _post(self, results: Sequence[Result]) -> Receipt:
        stored = (device for device, _, _ in self._store.devices() if device.id == self._local.device.id)
        device = next(stored, self._local.device)
        return self._client._send_tuning(describe(self._kernel), device, results, self._theirs)
