"""`warptune run`."""

from pathlib import Path
from typing import Annotated

import typer

from warptune.kernels.core.errors import InputError

app = typer.Typer()


@app.command(context_settings={"allow_interspersed_args": False})
def run(
    words: Annotated[
        list[str], typer.Argument(metavar="SCRIPT [ARGS]...", help="A Python file and its own arguments.")
    ],
    module: Annotated[
        bool, typer.Option("--module", "-m", help="SCRIPT names a module, as in python -m.")
    ] = False,
    record: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Save the launches there, for tune and check.")
    ] = None,
    options: Annotated[
        Path | None, typer.Option(metavar="FILE", help="A TOML file of options for all kernels, or for some.")
    ] = None,
) -> None:
    """Run a Python program with every Triton autotuner replaced by warptune's, and sum up what they did."""
    from warptune.dropin.patching import Rules
    from warptune.dropin.running import become_python
    from warptune.settings import settings

    if options := options or settings().patch:
        Rules.read(options)  # a mistake is told now, and not within an import
    if not (module or Path(words[0]).exists()):
        raise InputError(f"There is no script {words[0]}; for a module, write -m before it.")
    if record is not None:
        try:
            record.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise InputError(f"Cannot record into {record}: {str(error.strerror).lower()}.") from None
    become_python(["-m" if module else "--", *words], options, record)
