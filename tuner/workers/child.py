"""A worker process's entry point."""

import fcntl
import os
import select
import signal
import sys
from multiprocessing.connection import Connection


def die_with_parent() -> None:
    """Has the system kill our process group when stdin closes. A thread would wait on a hung kernel's GIL."""
    fcntl.fcntl(0, fcntl.F_SETOWN, -os.getpgrp())
    fcntl.fcntl(0, fcntl.F_SETSIG, signal.SIGKILL)
    fcntl.fcntl(0, fcntl.F_SETFL, os.O_ASYNC)
    if select.select([0], [], [], 0)[0]:
        sys.exit(1)


if __name__ == "__main__":
    die_with_parent()
    from warptune.tuner.workers.requests import serve

    connection = Connection(int(sys.argv[1]))
    sys.argv = sys.argv[2:]  # the parent's, for a script that reads them before it registers
    serve(connection)
