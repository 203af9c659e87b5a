"""The first steps of a check. They need no torch, so the workers' imports overlap this process's own."""

import logging
import os
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

from warptune.check.repository import Repository
from warptune.check.suite import Listed, SuiteFile
from warptune.kernels.core.errors import InputError
from warptune.tuner.workers import revisions
from warptune.tuner.workers.sides import Side


@dataclass(frozen=True)
class Base:
    commit: str
    cases: list[Listed]
    side: Side


@dataclass(frozen=True)
class Started:
    file: SuiteFile
    repository: Repository
    head: Side
    base: Base | None


@contextmanager
def started(path: Path, revision: str | None, deadline_s: float) -> Iterator[Started]:
    file, repository = SuiteFile(path), Repository(path.parent)
    root, base = repository.root, None
    with ExitStack() as stack:
        if revision is not None:
            commit = repository.fork_point(revision)
            checkout = stack.enter_context(repository.checkout(commit))
            cases, modules = _base_suite(file, repository, commit, checkout)
            base = Base(
                commit, cases, stack.enter_context(closing(Side(root, checkout, modules, deadline_s)))
            )
        head = stack.enter_context(closing(Side(root, root, file.modules, deadline_s)))
        revisions.put_first(root)
        yield Started(file, repository, head, base)


def _base_suite(
    file: SuiteFile, repository: Repository, commit: str, checkout: Path
) -> tuple[list[Listed], list[Path]]:
    """The base revision's own suite or, if it has none that can be read, today's modules as they were."""
    path = checkout / repository.former_name(repository.within(file.path), commit)

    def as_it_was(name: str) -> Path:
        inside = Path(os.path.normpath(path.parent / name)).is_relative_to(checkout)
        module = ((path if inside else file.path).parent / name).resolve()
        return revisions.counterpart(module, repository.root, checkout) or module

    try:
        old = SuiteFile(path).suite
        return old.case, [as_it_was(name) for name in old.modules]
    except InputError:
        logging.getLogger("warptune").warning(
            "warptune: the base revision has no readable %s, so no case counts as vanished.", path.name
        )
        return [], [module for module in map(as_it_was, file.suite.modules) if module.is_file()]
