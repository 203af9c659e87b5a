"""The first steps of a check. They need no torch, so the workers' imports overlap this process's own."""

import sys
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from warptune.checking.repository import Repository
from warptune.checking.suite import Listed, SuiteFile
from warptune.kernels.errors import InputError
from warptune.tuner import revisions
from warptune.tuner.sides import Side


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
    file, repository = SuiteFile(path), Repository(path.resolve().parent)
    root, base = repository.root, None
    sys.path += revisions.import_folders(root)
    with ExitStack() as stack:
        if revision is not None:
            commit = repository.resolve(revision)
            checkout = stack.enter_context(repository.checkout(commit))
            cases, modules = _base_suite(file, root, checkout)
            side = stack.enter_context(closing(Side(root, checkout, modules, deadline_s)))
            base = Base(commit, cases, side)
        head = stack.enter_context(closing(Side(root, root if base else None, file.modules, deadline_s)))
        yield Started(file, repository, head, base)


def _base_suite(file: SuiteFile, root: Path, checkout: Path) -> tuple[list[Listed], list[Path]]:
    """The base revision's own suite or, if it has none that can be read, today's modules as they were."""
    with suppress(InputError):
        old = SuiteFile(checkout / file.path.resolve().relative_to(root))
        # A path that leaves the repository is meant from where the suite really is.
        moved = [(file.path.parent / name).resolve() for name in old.suite.modules]
        return old.suite.case, [revisions.counterpart(str(m), root, checkout) or m for m in moved]
    modules = [revisions.counterpart(str(module), root, checkout) or module for module in file.modules]
    return [], [module for module in modules if module.is_file()]
