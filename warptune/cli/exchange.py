"""`warptune import` and `export`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from warptune.cli import output
from warptune.cli.options import Json, Modules, Problem, load
from warptune.kernels.core.errors import listing
from warptune.kernels.core.fields import read_words

if TYPE_CHECKING:
    from warptune.service.exchange.exporting import Exported
    from warptune.service.exchange.importing import Imported

app = typer.Typer()


@app.command("import")
def import_(
    file: Annotated[
        Path,
        typer.Argument(help="A warptune export, Kernel Tuner cache, T4 file or vLLM's configs, or its .gz."),
    ],
    problem: Problem = None,
    kernel: Annotated[str | None, typer.Option(help="The kernel, in place of the file's.")] = None,
    device: Annotated[str | None, typer.Option(help="A known device, or the full name of a new one.")] = None,
    variant: Annotated[str | None, typer.Option(help="The variant that was measured.")] = None,
    key: Annotated[str | None, typer.Option(help="The size that keys vLLM's configs, such as m.")] = None,
    module: Modules = None,
    json: Json = False,
) -> None:
    """Add a file's results to the database: all of them or, if it has a fault, none."""
    from warptune import source
    from warptune.service.exchange.importing import Choice

    load(module)
    choice = Choice(kernel, read_words(problem or ()), device, variant, key)
    output.show(source.current().import_file(file, choice), json, _imported)


@app.command()
def export(
    file: Annotated[Path, typer.Argument(help="The file to write; gzipped if it ends in .gz.")],
    problem: Problem = None,
    format: Annotated[
        str | None,
        typer.Option(
            help="warptune, kernel-tuner, t4, csv, triton, sizes, python or cpp. By default by its name."
        ),
    ] = None,
    kernel: Annotated[
        str | None, typer.Option(help="Only this kernel; NAME@MODULE for one of namesakes.")
    ] = None,
    device: Annotated[str | None, typer.Option(help="Only this device.")] = None,
    variant: Annotated[str | None, typer.Option(help="Only this variant.")] = None,
    winners: Annotated[
        bool, typer.Option("--winners", help="Only winners and pins, and the failures that bar configs.")
    ] = False,
    key: Annotated[str | None, typer.Option(help="The size that keys a sizes file, such as shape.0.")] = None,
    force: Annotated[bool, typer.Option("--force", help="Replace the file if it exists.")] = False,
    module: Modules = None,
    json: Json = False,
) -> None:
    """Write stored results to a file."""
    from warptune import source
    from warptune.service.exchange import exporting
    from warptune.service.exchange.importing import Choice

    target = exporting.Target.of(file, format, winners, key, force)
    load(module)
    choice = Choice(kernel, read_words(problem or ()), device, variant)
    stored = source.current().export(kernel and kernel.partition("@")[0])
    output.show(exporting.export(stored, choice, target), json, _exported)


def _imported(done: "Imported") -> None:
    where = f"{listing(done.kernels)} on {listing(done.devices)}"
    print(f"Added {done.added:,} of {done.results:,} results, of {where}.")
    if done.added < done.results:
        print(f"{done.results - done.added:,} were here already.")
    if done.unverified:
        print(f"{done.unverified:,} are unverified: warptune has neither checked nor timed them.")
    if done.winners_declined:
        print(f"{done.winners_declined:,} of its winners were declined, in favour of this database's own.")


def _exported(done: "Exported") -> None:
    print(f"Wrote {done.results:,} results to {done.file}, in the {done.format} format.")
