"""A program as a kernel. The tuner builds and runs it, where any other kernel is launched."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from warptune.kernels.core.declarations import Kernel
from warptune.kernels.programs.file import Recipe
from warptune.kernels.programs.sources import Sources


@dataclass(frozen=True, kw_only=True, eq=False)
class Program(Kernel):
    """Its commands run in `folder`. `code` is what makes and times its output, and `judge` what checks it."""

    recipe: Recipe
    folder: Path
    code: Sources
    judge: Sources

    @property
    def judges(self) -> tuple[Any, ...]:
        return (self.judge,)

    @property
    def checked_against(self) -> Literal["reference"] | None:
        return "reference" if self.recipe.check else None

    @property
    def timing(self) -> str:
        return "program-reported" if self.recipe.time else "program-wall-clock"

    def require_unchanged(self) -> None:
        self.code.require_unchanged()
        self.judge.require_unchanged()
