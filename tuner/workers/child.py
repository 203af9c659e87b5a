"""A worker process's entry point."""

import sys
from multiprocessing.connection import Connection

from warptune.tuner.workers.processes import die_with_parent

if __name__ == "__main__":
    die_with_parent()
    from warptune.tuner.workers.requests import serve

    connection = Connection(int(sys.argv[1]))
    sys.argv = sys.argv[2:]  # the parent's, for a script that reads them before it registers
    serve(connection)
