"""Arguments and options that several commands take."""

from pathlib import Path
from typing import Annotated

import typer

from warptune.dropin import recorded
from warptune.kernels.core import registry

Kernel = Annotated[str, typer.Argument(metavar="KERNEL", help="A name from `warptune kernels`.")]
Problem = Annotated[
    list[str] | None,
    typer.Argument(metavar="[KEY=VALUE]...", help="The problem, such as shape=4096x1000 dim=1."),
]
Device = Annotated[str | None, typer.Option(help="An id, a part of one such as H100, cuda:N or cpu.")]
Modules = Annotated[
    list[Path] | None,
    typer.Option(
        "--module", help="A Python file that registers kernels, a program's TOML file, or a recording."
    ),
]
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]


def load(modules: list[Path] | None) -> None:
    for module in modules or ():
        registry.load_file(module / recorded.MODULE if recorded.is_recording(module) else module)


def check_name(kernel: str) -> None:
    if kernel not in registry.names():
        raise registry.unknown(kernel, registry.names())
