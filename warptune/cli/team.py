"""Commands that run the service."""

import ipaddress
import signal
import socket
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import typer

from warptune.cli import database, pins, regressions, tokens
from warptune.cli.options import Modules, load
from warptune.kernels.core.errors import InputError, quoted

app = typer.Typer()
app.add_typer(pins.app)
app.add_typer(regressions.app)
app.add_typer(tokens.app, name="token")
app.add_typer(database.app, name="db")


@app.command()
def serve(
    host: Annotated[
        str, typer.Option(help="The address to listen on. Only loopback needs no token.")
    ] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes a free one.")] = 8000,
    with_worker: Annotated[
        bool, typer.Option("--worker/--no-worker", help="Also run jobs on this machine.")
    ] = True,
    public_read: Annotated[bool, typer.Option("--public-read", help="Reading needs no token.")] = False,
    module: Modules = None,
) -> None:
    """Serve the dashboard and results, and take jobs, over HTTP."""
    from warptune.service import http, logs
    from warptune.service.jobs.supervisor import Supervisor
    from warptune.service.lookup.catalog import Catalog
    from warptune.service.shipped import shipments
    from warptune.service.store.results import Store
    from warptune.settings import settings

    load(module)
    catalog = Catalog(Store(settings().db), shipments(), serving=True)
    catalog.kernels()
    guarded = any(not token.revoked_at for token in catalog.cache.tokens.values())
    listener, loopback = _listen(host, port, guarded)
    logs.configure()
    server = http.server(http.create_app(catalog, loopback=loopback, public_read=public_read))
    supervisor = Supervisor(
        [_worker_words(module)] if with_worker else [], lambda: setattr(server, "should_exit", True)
    )
    address, port = listener.getsockname()[:2]
    address = f"[{address}]" if ":" in address else address
    print(f"Serving the dashboard on http://{address}:{port} (API reference at /docs)", flush=True)
    try:
        # When uvicorn has shut down it raises its signal again, which the supervisor passes on.
        server.run([listener])
    except BaseException:
        supervisor.forward(signal.SIGINT)
        raise
    finally:
        supervisor.wait()


@app.command()
def worker(
    device: Annotated[
        list[str] | None,
        typer.Option(help="cuda:N or cpu; it can be repeated. By default every GPU, or else the CPU."),
    ] = None,
    module: Modules = None,
    check: Annotated[
        bool, typer.Option("--check", help="Only test that this host has a live worker.")
    ] = False,
    supervised: Annotated[bool, typer.Option("--supervised", hidden=True)] = False,
) -> None:
    """Run jobs from WARPTUNE_DB on this host's devices. SIGTERM lets the problem in hand finish."""
    from warptune.tuner.workers import processes

    if check:
        raise typer.Exit(0 if _has_worker() else 1)
    if supervised:
        processes.exit_with_parent()
    from warptune.service import logs
    from warptune.service.jobs.supervisor import Supervisor
    from warptune.service.jobs.worker import QueueWorker
    from warptune.settings import settings
    from warptune.tuner.backends import devices

    load(module)
    chosen = settings()
    gpus = [item for item in devices.attached() if item.address != "cpu"]
    named = {item.uuid: item for item in map(devices.find_attached, device or ())}
    first, *others = list(named.values()) or gpus or [devices.cpu()]
    logs.configure()
    if others:
        commands = [[*_worker_words(module), "--device", item.uuid] for item in (first, *others)]
        raise typer.Exit(Supervisor(commands).wait())
    QueueWorker(chosen.db, first, module or (), chosen.lease).run(standby=supervised)


def _has_worker() -> bool:
    from warptune.service.jobs import leases
    from warptune.service.store.database import Database
    from warptune.settings import settings

    workers = leases.listed(Database(settings().db))
    return any(item.host == socket.gethostname() and item.state != "lost" for item in workers)


def _worker_words(modules: Sequence[Path] | None) -> list[str]:
    return ["worker", "--supervised", *[f"--module={module.resolve()}" for module in modules or ()]]


def _listen(host: str, port: int, guarded: bool) -> tuple[socket.socket, bool]:
    """The socket, and whether it is on loopback."""
    try:
        family, *_, address = min(socket.getaddrinfo(host or "0.0.0.0", port, type=socket.SOCK_STREAM))
        if not (loopback := ipaddress.ip_address(address[0]).is_loopback) and not guarded:
            raise InputError(
                f"Other machines could reach {quoted(host)}, and there is no token yet; "
                "make one first: warptune token create NAME --scope write"
            )
        listener = socket.create_server(address, family=family, backlog=2048)
    except (OSError, UnicodeError) as error:
        cause = getattr(error, "strerror", error)
        raise InputError(f"Cannot listen on {quoted(host)} port {port}: {cause}.") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # or kept-alive replies wait for an ACK
    return listener, loopback
