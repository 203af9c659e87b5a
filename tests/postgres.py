"""A real Postgres on loopback, in a folder of its own, that can be stopped and started again."""

import os
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path
from uuid import uuid4

import psycopg


def programs():
    """Debian keeps them off the PATH."""
    found = shutil.which("initdb") or max(Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=None)
    return found and Path(found).resolve().parent


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


class Postgres:
    def __init__(self, folder):
        self.folder, self.port, self._process = folder, free_port(), None
        # Postgres refuses to run as root.
        self._as_user = {"cwd": folder} | ({"user": "nobody"} if os.geteuid() == 0 else {})
        if "user" in self._as_user:
            shutil.chown(folder, "nobody")
        initdb = [programs() / "initdb", "-D", "data", "-U", "warptune", "-A", "trust", "-E", "UTF8", "-N"]
        subprocess.run([*initdb, "--no-locale"], check=True, capture_output=True, **self._as_user)

    def url(self, name="postgres"):
        return f"postgresql://warptune@127.0.0.1:{self.port}/{name}"

    def new_database(self):
        name = f"test_{uuid4().hex}"
        with psycopg.connect(self.url(), autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return self.url(name)

    def start(self):
        options = [
            "-h",
            "127.0.0.1",
            "-p",
            str(self.port),
            "-k",
            "",
            "-N",
            "300",
            "-F",
            "--timezone=Asia/Tokyo",
        ]
        self._process = subprocess.Popen(
            [programs() / "postgres", "-D", "data", *options], stderr=subprocess.DEVNULL, **self._as_user
        )
        while self._process.poll() is None:
            with suppress(psycopg.OperationalError), psycopg.connect(self.url()):
                return
            time.sleep(0.05)
        raise RuntimeError(f"postgres exited with {self._process.returncode}")

    def crash(self):
        """Without a checkpoint or a goodbye to its clients."""
        self._process.send_signal(signal.SIGQUIT)
        self._process.wait()


@contextmanager
def running():
    # Not under TMPDIR, which `nobody` may be unable to enter.
    with tempfile.TemporaryDirectory(prefix="warptune-postgres-", dir="/tmp") as folder:
        server = Postgres(folder)
        server.start()
        try:
            yield server
        finally:
            server.crash()
