"""`tune`, `best` and pins, against the source that the settings name."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from warptune import source
from warptune.kernels.core import registry
from warptune.kernels.core.arrays_file import ArraysFile
from warptune.kernels.core.declarations import Kernel
from warptune.kernels.core.errors import InputError, NotFoundError, quoted
from warptune.kernels.core.fields import Values, format_values
from warptune.kernels.core.hashing import digest
from warptune.kernels.core.ranges import ONLY_FOR_RANGES, RangedProblem
from warptune.service.descriptions import describe
from warptune.service.lookup import answers
from warptune.service.records import Answer, ClientQuestion, Pin, Result, Tuned, Tuning, module_mark
from warptune.service.results import Results
from warptune.tuner.backends import devices
from warptune.tuner.records import DEADLINE_S
from warptune.tuner.workers.processes import stop_if_worker

if TYPE_CHECKING:
    from warptune.tuner.search.proposals import Sampler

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
    sampler: "Sampler" = "gp",
    inputs: str | Path | None = None,
    configs: int | None = None,
    progress: Callable[[Result, int, int], None] | None = None,
) -> Tuned | Any:
    """Searches for the fastest correct config of `problem`, a dict of the kernel's fields, and stores it.

    `trials` counts distinct configs, stored ones included, so an interrupted call resumes when repeated;
    `fresh` measures everything again. A config that takes more than `timeout` seconds to run has hung.
    `sampler` is a name or any Optuna sampler. `inputs` is an .npz file to tune on, for a kernel that can
    read one. `progress` gets each trial as it lands, with the number of configs done and planned.

    Sizes may be ranges, as `"1..8192"` or `range(1, 8193)`. Then it finds a few configs, at most `configs`,
    that serve all those sizes, and returns a `TunedRange`.
    """
    stop_if_worker()
    kernel = registry.get(kernel)
    # Here, so that asking a server, or a mistyped name, does not wait for torch and Optuna.
    from warptune.service import range_tuning, tuning
    from warptune.tuner.workers.session import open_session

    arrays = None if inputs is None else ArraysFile.open(inputs)
    if arrays is not None and (load := kernel.reading(arrays).load) and isinstance(problem, Mapping):
        problem = load(arrays, problem)
    if (ranged := RangedProblem.of(kernel.name, kernel.fields, problem)) is None:
        kernel.parse(problem)
        if configs is not None:
            raise InputError(ONLY_FOR_RANGES)
    elif arrays is not None:
        raise InputError("A file of inputs has sizes of its own, so it takes no range.")
    if not (isinstance(timeout, int | float) and 0 < timeout <= 86400):
        raise InputError(f"timeout={quoted(timeout)} must be above 0 and at most 86400 seconds.")
    local = (
        devices.find_attached(str(device))
        if device is not None
        else _suitable(kernel) or devices.attached()[0]
    )
    order = (
        range_tuning.RangeOrder.of(kernel, ranged, local, trials, seconds, fresh, sampler, configs)
        if ranged
        else tuning.Order.of(kernel, problem, local, trials, seconds, fresh, sampler, arrays)
    )
    results = source.current()
    # So that a server that is away, or will refuse the token, says so before any search.
    results.add(Tuning(describe(kernel), local.device, []))
    results.send()
    try:
        with open_session(local, timeout, kernel=kernel) as session:
            if isinstance(order, range_tuning.RangeOrder):
                return range_tuning.tune(results, session, order, progress)
            return tuning.tune(results, session, order, progress)
    finally:
        for forget in on_tuned:
            forget()


def best(
    kernel: Kernel | str, problem: Any, *, device: str | None = None, variant: str | None = None
) -> Answer:
    """The best known config of `problem`, and how well it matches. It never searches."""
    results = source.for_answers()
    asked = _question(kernel, problem, device, variant)
    return answer(results, asked) if asked.description else results.answer(asked)


def answer(results: Results, question: ClientQuestion) -> Answer:
    """Under this process's constraints, which a server may lack or have in another version."""
    ranking = results.rank(question)
    space = answers.space_of(
        registry.get(question.kernel), question.problem, ranking.device, question.variant
    )
    return answers.answer(ranking, space)


def pin(kernel: str, problem: Values, device: str | None, **choice: Any) -> Pin:
    results = source.current()
    asked = _question(kernel, problem, device)
    sources = ",".join(asked.description.sources.values()) if asked.description else None
    return results.pin(kernel, asked.problem, device=asked.device, source=sources, **choice)


def unpin(kernel: str, problem: Values, device: str | None) -> Pin:
    results = source.current()
    asked = _question(kernel, problem, device)
    found = list(results.pins(kernel, asked.problem, device=asked.device, active=True))
    if asked.description:
        found = [item for item in found if asked.description.takes(item.result)] or found
    subject = f"{kernel} {format_values(asked.problem)}".strip()
    if not found:
        raise NotFoundError(f"{subject} is not pinned on {asked.device or 'any device'}.")
    places = {digest([item.result.problem, item.result.fingerprint.device]) for item in found}
    if len(places) == 1 and all(module_mark(item.result.checks) for item in found):
        found = [max(found, key=lambda item: item.pinned_at)]  # of drop-ins with one name
    if len(found) > 1:
        raise InputError(f"{len(found)} pins fit {subject}; name the whole problem and the device.")
    return results.unpin(found[0].id)


def _question(
    kernel: Kernel | str, problem: Any, device: str | None, variant: str | None = None
) -> ClientQuestion:
    """In words that mean the same on a server.

    A built-in kernel that is not loaded yet is left to the source.
    """
    name, device = (
        kernel.name if isinstance(kernel, Kernel) else kernel,
        None if device is None else str(device),
    )
    code = registry.loaded().get(name)
    if code is not None:
        problem = code.values(code.parse(problem))
    elif not isinstance(problem, Mapping):
        raise InputError(f"A problem is a dict of {name}'s parameters, not {quoted(problem)}.")
    has_code, description = code is not None or name in registry.BUILT_IN, describe(code) if code else None
    local = _attached(device) if device is not None else _suitable(code) if has_code else None
    if local is None:
        return ClientQuestion(name, dict(problem), device, variant, description=description)
    # A device of this machine is asked about under its own driver and compiler.
    driver, compiler = (local.driver, local.compiler) if has_code else (None, None)
    return ClientQuestion(
        name, dict(problem), local.device.id, variant, driver, compiler, None, description, local.device
    )


def _suitable(kernel: Kernel | None) -> devices.Attached | None:
    """The first device that it runs on. Every built-in kernel runs on NVIDIA GPUs and on the CPU."""
    backends = (
        {variant.backend for variant in registry.variants(kernel).values()} if kernel else {"cuda", "cpu"}
    )
    return next((item for item in devices.attached() if item.device.backend in backends), None)


def _attached(name: str) -> devices.Attached | None:
    try:
        return devices.find_attached(name)
    except NotFoundError:
        return None
