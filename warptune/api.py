"""`tune` and `best`, against the store or the server that the settings name."""

import functools
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from warptune.client import Client
from warptune.kernels.core import registry
from warptune.kernels.core.arrays_file import ArraysFile
from warptune.kernels.core.declarations import Kernel
from warptune.kernels.core.errors import InputError, NotFoundError, quoted
from warptune.kernels.core.space import Config, Space
from warptune.service import tuning
from warptune.service.exchange.reading import read_shipments
from warptune.service.lookup.catalog import Catalog
from warptune.service.lookup.ranking import Lookup, check_fits
from warptune.service.records import Answer, Candidate, Question, Tuned
from warptune.service.shipped import shipments
from warptune.service.store.results import Store
from warptune.settings import settings
from warptune.sharing import Sharing
from warptune.tuner.backends import devices
from warptune.tuner.workers.processes import stop_if_worker
from warptune.tuner.workers.session import DEADLINE_S, open_session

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
    sampler: str = "gp",
    inputs: str | Path | None = None,
) -> Tuned:
    """Searches for the fastest correct config of `problem`, a dict of the kernel's fields, and stores it.

    `trials` counts distinct configs, stored ones included, so an interrupted call resumes when repeated;
    `fresh` measures everything again. A config that takes more than `timeout` seconds to run has hung.
    `inputs` is an .npz file to tune on, for a kernel that can read one.
    """
    return tune_with_progress(
        kernel,
        problem,
        device,
        timeout,
        None,
        trials=trials,
        seconds=seconds,
        fresh=fresh,
        sampler=sampler,
        inputs=inputs,
    )


def tune_with_progress(
    kernel: Kernel | str,
    problem: Any,
    device: str | None,
    timeout: float,
    progress: tuning.Progress | None,
    inputs: str | Path | None = None,
    **budget: Any,
) -> Tuned:
    stop_if_worker()
    kernel = registry.get(kernel)
    arrays = None if inputs is None else ArraysFile.open(inputs)
    if arrays is not None and (load := kernel.reading(arrays).load) and isinstance(problem, Mapping):
        problem = load(arrays, problem)
    kernel.parse(problem)
    if not (isinstance(timeout, int | float) and 0 < timeout <= 86400):
        raise InputError(f"timeout={quoted(timeout)} must be above 0 and at most 86400 seconds.")
    local = _suitable(kernel) if device is None else devices.find_attached(str(device))
    order = tuning.Order.of(kernel, problem, local, arrays=arrays, **budget)
    known, client = catalog(), server()
    sharing = Sharing(client, known.writable, order.space, local) if client else None
    try:
        with open_session(local, timeout) as session:
            if sharing:  # only now, since the wait for the device can be long
                sharing.fetch()
            tuned = tuning.tune(known, session, order, progress)
        if sharing:
            sharing.send(tuned.variants)
        return tuned
    finally:
        for forget in on_tuned:
            forget()


def best(
    kernel: Kernel | str, problem: Any, *, device: str | None = None, variant: str | None = None
) -> Answer:
    """The best known config of `problem`, and how well it matches. It never searches."""
    asked, local = question(kernel, problem, device, variant)
    if (fixed := frozen()) or (client := server()) is None:
        return Lookup(fixed or catalog(), asked).answer()
    if (code := registry.kernels().get(asked.kernel)) is None:
        return ask(client, asked, local)
    try:
        answer = _checked(code, ask(client, asked, local), asked, local)
    except NotFoundError:  # the server has never seen this kernel
        answer = None
    return answer or Lookup(Catalog(None, shipments()), asked).answer()


def question(
    kernel: Kernel | str, problem: Any, device: str | None, variant: str | None = None
) -> tuple[Question, devices.Attached | None]:
    """In words that mean the same on a server, with the device if it is one of this machine's."""
    name = kernel.name if isinstance(kernel, Kernel) else kernel
    code = registry.kernels().get(name)
    if code is not None:
        problem = code.values(code.parse(problem))
    asked = Question(name, problem, None if device is None else str(device), variant)
    if (local := _attached(code, asked.device)) is None:
        return asked, None
    if code is None:
        return replace(asked, device=local.device.id), local
    # A device of this machine is asked about under its own driver and compiler.
    return replace(tuning.question_for(code, problem, local), variant=variant), local


def ask(client: Client, question: Question, local: devices.Attached | None) -> Answer:
    try:
        return client.best(**vars(question))
    except NotFoundError:
        if local is None or local.device.arch is None:
            raise
        # The server may never have met this GPU, but can still offer another's winner.
        return client.best(**vars(replace(question, device=local.device.arch)))


def server(retries: int = 2) -> Client | None:
    chosen = settings()
    return Client(chosen.url, chosen.token, retries=retries) if chosen.url else None


def catalog() -> Catalog:
    return _catalog(settings().db)


def frozen() -> Catalog | None:
    """The exported file that answers in place of any database or server, if the settings name one."""
    return _exported(file) if (file := settings().configs) else None


@functools.lru_cache(maxsize=4)
def _exported(file: Path) -> Catalog:
    return Catalog(None, read_shipments(file))


@functools.lru_cache(maxsize=4)
def _catalog(url: str) -> Catalog:
    return Catalog(Store(url), shipments())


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
    if server() is None and frozen() is None:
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
        candidates=candidates, launches=(), measured=None, verified=False, pin=None,
        time_us=None, share_of_roof=None,
    )  # fmt: skip
