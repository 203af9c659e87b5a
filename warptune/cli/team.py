"""Commands that run the service."""

import socket
from typing import Annotated

import typer

from warptune.cli.options import Modules, load
from warptune.kernels.errors import InputError

app = typer.Typer()


@app.command()
def serve(
    host: Annotated[str, typer.Option(help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes a free one.")] = 8000,
    module: Modules = None,
) -> None:
    """Serve the stored results over HTTP."""
    import uvicorn

    from warptune import api
    from warptune.service.http import create_app

    load(module)
    catalog = api.catalog()
    catalog.kernels()
    try:
        listener = socket.create_server(
            (host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET
        )
    except OSError as error:
        raise InputError(f"Cannot listen on {host} port {port}: {error.strerror}.") from None
    listener.setsockopt(
        socket.IPPROTO_TCP, socket.TCP_NODELAY, 1
    )  # or kept-alive replies wait 40 ms for an ACK
    address = f"[{host}]" if ":" in host else host
    print(f"Serving on http://{address}:{listener.getsockname()[1]} (API reference at /docs)", flush=True)
    uvicorn.Server(uvicorn.Config(create_app(catalog))).run([listener])
