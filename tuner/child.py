"""A worker process's entry point."""

import os
import sys
import threading
from multiprocessing.connection import Connection


def _exit_with_parent() -> None:
    os.read(0, 1)
    os._exit(1)


if __name__ == "__main__":
    # Before the slow imports, so that a parent killed during them leaves no orphan.
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    from warptune.tuner.requests import serve

    serve(Connection(int(sys.argv[1])))
