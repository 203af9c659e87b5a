"""`tune` and `best`, against the store or the server that the settings name."""

import functools
import warnings
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from warptune.client import Client
from warptune.kernels import registry
from warptune.kernels.declare import Kernel
from warptune.kernels.errors import InputError, NotFoundError, quoted
from warptune.kernels.space import Config, Space
from warptune.service import tuning
from warptune.service.catalog import Catalog
from warptune.service.lookup import Lookup, check_fits
from warptune.service.records import Answer, Candidate, Question, Tuned
from warptune.service.shipped import shipments
from warptune.service.store import Store
from warptune.settings import settings
from warptune.tuner import devices
from warptune.tuner.processes import stop_if_worker
from warptune.tuner.session import DEADLINE_S, open_session

# Called after every tune, to drop what was cached from before it.
on_tuned: list[Callable[[], None]] = []


def tune(
    kernel: Kernel | str,
    problem: Any,
    *,
    device: str | None = None,
    trials: int | None = None,
    seconds: float | None = None,
    fresh: bool = False,
    timeout: float = DEADLINE_S,
) -> Tuned:
    """Searches for the fastest correct config of `problem`, a dict of the kernel's fields, and stores it.

    `trials` counts distinct configs, stored ones included, so an interrupted call resumes when repeated;
    `fresh` measures everything again. A config that takes more than `timeout` seconds to run has hung.
    """
    return tune_with_progress(
        kernel, problem, device, timeout, None, trials=trials, seconds=seconds, fresh=fresh
    )


def tune_with_progress(
    kernel: Kernel | str,
    problem: Any,
    device: str | None,
    timeout: float,
    progress: tuning.Progress | None,
    **budget: Any,
) -> Tuned:
    stop_if_worker()
    kernel = registry.get(kernel)
    kernel.parse(problem)
    if not (isinstance(timeout, int | float) and 0 < timeout <= 86400):
        raise InputError(f"timeout={quoted(timeout)} must be above 0 and at most 86400 seconds.")
    local = _suitable(kernel) if device is None else devices.find_attached(str(device))
    order = tuning.Order.of(kernel, problem, local, **budget)
    known = catalog()
    if server() is not None:
        warnings.warn("The results go to WARPTUNE_DB, not to the server at WARPTUNE_URL.", stacklevel=3)
    try:
        with open_session(local, timeout) as session:
            return tuning.tune(known, session, order, progress)
    finally:
        for forget in on_tuned:
            forget()


def best(
    kernel: Kernel | str, problem: Any, *, device: str | None = None, variant: str | None = None
) -> Answer:
    """The best known config of `problem`, and how well it matches. It never searches."""
    name = kernel.name if isinstance(kernel, Kernel) else kernel
    code = registry.kernels().get(name)
    if code is not None:
        problem = code.values(code.parse(problem))
    question = Question(name, problem, None if device is None else str(device), variant)
    # A device of this machine is asked about under its own driver and compiler.
    local = _attached(code, question.device)
    if code is not None and local is not None:
        question = replace(tuning.question_for(code, problem, local), variant=variant)
    if (client := server()) is None:
        return Lookup(catalog(), question).answer()
    if code is None:
        return ask(client, question, local)
    try:
        answer = _checked(code, ask(client, question, local), question, local)
    except NotFoundError:  # the server has never seen this kernel
        answer = None
    return answer or Lookup(Catalog(None, shipments()), question).answer()


def ask(client: Client, question: Question, local: devices.Attached | None) -> Answer:
    try:
        return client.best(**vars(question))
    except NotFoundError:
        if local is None or local.device.arch is None:
            raise
        # The server may never have met this GPU, but can still offer another's winner.
        return client.best(**vars(replace(question, device=local.device.arch)))


def server() -> Client | None:
    chosen = settings()
    return Client(chosen.url, chosen.token) if chosen.url else None


def catalog() -> Catalog:
    return Catalog(_store(settings().db), shipments())


@functools.lru_cache(maxsize=4)
def _store(url: str) -> Store:
    return Store(url)


def _suitable(kernel: Kernel) -> devices.Attached:
    here = devices.attached()
    return next((item for item in here if registry.variants(kernel, item.device.backend)), here[0])


def _attached(code: Kernel | None, name: str | None) -> devices.Attached | None:
    if name is None:
        local = _suitable(code) if code else None
        return local if code and local and registry.variants(code, local.device.backend) else None
    try:
        local = devices.find_attached(name)
    except NotFoundError:
        return None
    if server() is None:
        catalog().device(name)  # a name that also fits a stored device is ambiguous
    return local


def _checked(
    kernel: Kernel, answer: Answer, question: Question, local: devices.Attached | None
) -> Answer | None:
    """Applies this process's constraints, which a server may lack or have in another version."""
    problem, variants = kernel.parse(answer.problem), registry.variants(kernel)
    if local is not None:
        check_fits(kernel, problem, local.device)

    def legal(item: Answer | Candidate) -> bool:
        if item.variant not in variants:
            return False
        space = Space(kernel, problem, variants[item.variant].backend, question.variant)
        return space.allows(Config.of(item.variant, item.config))

    candidates = list(filter(legal, answer.candidates))
    if legal(answer):
        return replace(answer, checked=True, candidates=candidates)
    if not candidates:
        return None
    first = candidates[0]
    differs = [name for name, value in answer.problem.items() if first.problem.get(name) != value]
    return replace(
        answer, variant=first.variant, config=first.config, match=first.match, differs=differs, checked=True,
        candidates=candidates, launches=(), measured=None, time_us=None, share_of_roof=None,
    )  # fmt: skip
