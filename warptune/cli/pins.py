"""`warptune pin` and `unpin`."""

from typing import TYPE_CHECKING, Annotated

import typer

from warptune.cli import output
from warptune.cli.options import Device, Json, Kernel, Modules, Problem, load
from warptune.kernels.core.fields import format_values, read_words

if TYPE_CHECKING:
    from warptune.service.records import Pin

app = typer.Typer()


@app.command()
def pin(
    kernel: Kernel,
    problem: Problem = None,
    device: Device = None,
    variant: Annotated[str | None, typer.Option(help="Pin this variant's best, or its config.")] = None,
    config: Annotated[
        list[str] | None, typer.Option(metavar="KNOB=VALUE", help="A measured config; it can be repeated.")
    ] = None,
    previous: Annotated[bool, typer.Option("--previous", help="Roll back to the winner before.")] = False,
    note: Annotated[str, typer.Option(help="Why, for the record.")] = "",
    module: Modules = None,
    json: Json = False,
) -> None:
    """Fix the config that is served for a problem: by default, the one served now."""
    from warptune import api

    load(module)
    knobs = read_words(word for words in config for word in words.split()) if config else None
    choice = {"variant": variant, "config": knobs, "previous": previous, "note": note}
    output.show(api.pin(kernel, read_words(problem or ()), device, **choice), json, _show)


@app.command()
def unpin(
    kernel: Kernel, problem: Problem = None, device: Device = None, module: Modules = None, json: Json = False
) -> None:
    """Serve a problem's winner again."""
    from warptune import api

    load(module)
    output.show(api.unpin(kernel, read_words(problem or ()), device), json, _show)


def _show(found: "Pin") -> None:
    result = found.result
    print(f"{result.kernel} {format_values(result.problem)} on {result.fingerprint.device}")
    print(f"config:   {result.variant} {format_values(result.config)}")
    note = f": {found.note}" if found.note else ""
    print(f"pinned:   by {found.pinned_by} at {found.pinned_at:%Y-%m-%d %H:%M} UTC{note}")
    output.pin_cost(found)
    if found.unpinned_at:
        print(f"unpinned: by {found.unpinned_by} at {found.unpinned_at:%Y-%m-%d %H:%M} UTC")
