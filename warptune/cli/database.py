"""`warptune db`: upkeep of WARPTUNE_DB."""

from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from warptune.cli import output
from warptune.cli.options import Json
from warptune.kernels.core.errors import InputError, listing

if TYPE_CHECKING:
    from warptune.service.store.database import Database

app = typer.Typer(help="Upgrade, back up, prune or copy WARPTUNE_DB.", no_args_is_help=True)


@app.command()
def upgrade(json: Json = False) -> None:
    """Create the database, or bring it to this release's format. Any other command does so too."""
    from warptune.service.store.database import Database

    with closing(Database(named_url(), migrate=False)) as database:
        before = database.format()
        database.upgrade()
        formats = {"before": before, "after": database.format()}
    change = "is already at" if before == formats["after"] else "is now at"
    output.show(formats, json, lambda _: print(f"{database} {change} format {formats['after']}."))


@app.command()
def backup(file: Annotated[Path, typer.Argument(help="A new SQLite file.")], json: Json = False) -> None:
    """Save one moment of the database, of either kind, while it is in use."""
    from warptune.service.store import maintenance

    with closing(_existing()) as source:
        output.show(maintenance.backup(source, file), json, _copied)


@app.command()
def copy(
    url: Annotated[str, typer.Argument(help="An empty database, by URL or path.")], json: Json = False
) -> None:
    """Copy everything into another database: SQLite into Postgres, or a backup into either."""
    from warptune.service.store import maintenance
    from warptune.service.store.database import Database

    with closing(_existing()) as source, closing(Database(url, migrate=False)) as target:
        output.show(maintenance.copy(source, target), json, _copied)


@app.command()
def prune(
    days: Annotated[int, typer.Option(min=0, max=36500, help="Keep the samples that are this recent.")] = 90,
    json: Json = False,
) -> None:
    """Drop old raw samples. Times stay, as do the samples of winners, pins and the base branch's runs."""
    from warptune.service.store import maintenance

    with closing(_existing()) as database:
        database.upgrade()
        counts = {
            "trials": maintenance.prune(database, days),
            "cases": maintenance.prune_rounds(database, days),
        }
    sentence = "Dropped the raw samples of {trials:,} trials and of {cases:,} cases of runs."
    output.show(counts, json, lambda _: print(sentence.format(**counts)))


def named_url() -> str:
    """WARPTUNE_DB. Whoever has set only WARPTUNE_URL means the server's database, and not the default one."""
    from warptune.settings import settings

    chosen = settings()
    if chosen.url and "db" not in chosen.model_fields_set:
        raise InputError(
            "This command works on a database and not through WARPTUNE_URL; "
            "set WARPTUNE_DB to the server's database, or unset WARPTUNE_URL for the local one."
        )
    return chosen.db


def _existing() -> "Database":
    from warptune.service.store import maintenance

    return maintenance.existing(named_url())


def _copied(counts: dict[str, int]) -> None:
    print(f"Copied {listing(f'{count:,} {table}' for table, count in counts.items())}.")
