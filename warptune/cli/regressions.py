"""`warptune regressions`."""

from typing import TYPE_CHECKING, Annotated

import typer

from warptune.cli import output
from warptune.cli.options import Device, Json
from warptune.kernels.core.errors import InputError

if TYPE_CHECKING:
    from warptune.service.history.records import Regression

app = typer.Typer()


@app.command()
def regressions(
    everything: Annotated[bool, typer.Option("--all", help="Also acknowledged and closed ones.")] = False,
    kernel: Annotated[str | None, typer.Option(help="Only this kernel's.")] = None,
    device: Device = None,
    acknowledge: Annotated[
        str | None, typer.Option(metavar="ID", help="Accept this one's slower level; a prefix will do.")
    ] = None,
    note: Annotated[str | None, typer.Option(help="Why it is accepted, for the record.")] = None,
    reopen: Annotated[str | None, typer.Option(metavar="ID", help="Take an acknowledgement back.")] = None,
    json: Json = False,
) -> None:
    """List the open regressions that `warptune check` has found, or acknowledge one."""
    if (acknowledge is None) != (note is None):
        raise InputError("--acknowledge ID and --note TEXT go together; the note says why it is accepted.")
    if sum((acknowledge is not None, reopen is not None, bool(everything or kernel or device))) > 1:
        raise InputError("Listing, --acknowledge and --reopen are separate; give the options of one.")
    from warptune import source
    from warptune.tuner.backends.devices import find_attached, is_address

    results, state = source.current(), None if everything else "open"
    if device is not None and is_address(device) and device.strip().lower() != "cpu":
        device = find_attached(device).device.id
    if acknowledge is not None:
        output.show(results.acknowledge(acknowledge, note or ""), json, lambda found: _show([found]))
    elif reopen is not None:
        output.show(results.reopen(reopen), json, lambda found: _show([found]))
    elif (found := list(results.regressions(kernel, device=device, state=state))) or json:
        output.show(found, json, _show)
    else:
        print("No regressions." if everything else "No open regressions.")


def _show(found: "list[Regression]") -> None:
    rows = [
        (
            item.id[:8],
            f"{item.state} at {item.closed_commit[:8]}" if item.closed_commit else item.state,
            item.name,
            item.device,
            f"{item.change:+.1%} {item.kind}",
            f"{item.before_us:,.1f} to {item.after_us:,.1f} us",
            f"{item.good_commit[:8]}..{item.bad_commit[:8]}" if item.bad_commit else None,
            f"{item.opened_at:%Y-%m-%d}",
            f"{item.acknowledged_by}: {item.note}" if item.note else None,
        )
        for item in found
    ]
    output.table("id|state|case|device|change|time|commits|opened|note", rows)
