"""`warptune token`. It works on the database itself, so that no token can make another."""

from typing import TYPE_CHECKING, Annotated

import typer

from warptune.cli import database, output
from warptune.cli.options import Json

if TYPE_CHECKING:
    from warptune.service.records import Token
    from warptune.service.store.results import Store

app = typer.Typer(help="Create, list and revoke the tokens of WARPTUNE_DB's server.", no_args_is_help=True)
Name = Annotated[str, typer.Argument(help="Whose it is. Pins and jobs are recorded under this name.")]


@app.command()
def create(
    name: Name, scope: Annotated[str, typer.Option(help="read, ci or write.")] = "read", json: Json = False
) -> None:
    """Make a token and print it, this once."""
    from warptune.service.store import tokens

    made = {"name": name, "scope": scope, "token": tokens.create(_store(), name, scope)}
    output.show(made, json, lambda made: print(made["token"]))


@app.command("list")
def list_(json: Json = False) -> None:
    """List the tokens, without their secrets."""
    from warptune.service.store import tokens

    output.show(list(tokens.by_hash(_store()).values()), json, _show)


@app.command()
def revoke(name: Name) -> None:
    """End a token. Running servers refuse it within a second."""
    from warptune.service.store import tokens

    tokens.revoke(_store(), name)


def _store() -> "Store":
    from warptune.service.store.results import Store

    return Store(database.named_url())


def _show(known: "list[Token]") -> None:
    for token in known:
        ended = f", revoked {token.revoked_at:%Y-%m-%d %H:%M} UTC" if token.revoked_at else ""
        print(f"{token.name}: {token.scope}, created {token.created_at:%Y-%m-%d %H:%M} UTC{ended}")
    if not known:
        print("There are no tokens; `warptune token create NAME` makes one.")
