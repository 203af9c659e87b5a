"""The command line. Commands import what they need when they run, so that `--help` is instant."""

import sys
from typing import Annotated

import typer

from warptune import __version__
from warptune.cli import check, commands, exchange, running, team
from warptune.kernels.core.errors import WarptuneError

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
app.add_typer(commands.app)
app.add_typer(running.app)
app.add_typer(check.app)
app.add_typer(exchange.app)
app.add_typer(team.app)


def _version(asked: bool) -> None:
    if asked:
        print(f"warptune {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[bool, typer.Option("--version", callback=_version, help="Show the version.")] = False,
) -> None:
    """Find the fastest correct way to launch a GPU kernel, store it and serve it."""


def main() -> None:
    try:
        app(prog_name="warptune")
    except WarptuneError as error:
        print(f"warptune: {error}", file=sys.stderr)
        sys.exit(2)
