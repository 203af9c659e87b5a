"""The command line. Commands import what they need when they run, so that `--help` is instant."""

import sys

import typer

from warptune.cli import check, commands, exchange, team
from warptune.kernels.core.errors import WarptuneError

app = typer.Typer(
    help="Find the fastest correct way to launch a GPU kernel, store it and serve it.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
app.add_typer(commands.app)
app.add_typer(check.app)
app.add_typer(exchange.app)
app.add_typer(team.app)


def main() -> None:
    try:
        app(prog_name="warptune")
    except WarptuneError as error:
        print(f"warptune: {error}", file=sys.stderr)
        sys.exit(2)
