"""`warptune regressions`."""

from typing import TYPE_CHECKING, Annotated

import typer

from warptune.cli import output
from warptune.cli.options import Device, Json
from warptune.kernels.core.errors import InputError

if TYPE_CHECKING:
    from warptune.service.history.records import Decision, Regression

app = typer.Typer()


@app.command()
def regressions(
    everything: Annotated[bool, typer.Option("--all", help="Also acknowledged and closed ones.")] = False,
    project: Annotated[str | None, typer.Option(help="Only this project's.")] = None,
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
    if (
        sum((acknowledge is not None, reopen is not None, bool(everything or project or kernel or device)))
        > 1
    ):
        raise InputError("Listing, --acknowledge and --reopen are separate; give the options of one.")
    from warptune import source
    from warptune.tuner.backends.devices import find_attached, is_address

    results, state = source.current(), None if everything else "open"
    if device is not None and is_address(device) and device.strip().lower() != "cpu":
        device = find_attached(device).device.id
    if acknowledge is not None:
        done = results.acknowledge(acknowledge, note or "")
        of_project = results.regressions(None, project=done.project, device=done.device, state="open")
        output.show(done, json, lambda _: _show([done, *(x for x in of_project if x.series == done.series)]))
    elif reopen is not None:
        output.show(results.reopen(reopen), json, lambda found: _show([found]))
    elif (found := list(results.regressions(kernel, project=project, device=device, state=state))) or json:
        output.show(found, json, _show)
    else:
        print("No regressions." if everything else "No open regressions.")


def _show(found: "list[Regression]") -> None:
    from warptune.check.reports import duration
    from warptune.service.history.records import short_commit

    rows = [
        (
            item.id[:8],
            f"{item.state} at {short_commit(item.closed_commit)}" if item.closed_commit else item.state,
            item.project,
            item.name,
            item.device,
            None if item.state == "closed" else f"{item.now_change:+.1%}",
            f"{item.change:+.1%} {item.kind}",
            f"{duration(item.before_us)} to {duration(item.after_us)}",
            f"{short_commit(item.good_commit)}..{short_commit(item.bad_commit)}" if item.bad_commit else None,
            f"{item.opened_at:%Y-%m-%d}",
            "\n".join(map(_words, item.trail)),
        )
        for item in found
    ]
    output.table("id|state|project|case|device|today|change|time|commits|opened|trail", rows)


def _words(decision: "Decision") -> str:
    from warptune.check.reports import duration

    accepted = f" {duration(decision.time_us)}" if decision.time_us else ""
    return f"{decision.by} {decision.action}{accepted}" + f": {decision.note}" * bool(decision.note)
