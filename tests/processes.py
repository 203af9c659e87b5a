"""Runs the real command line and the real server."""

import os
import re
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

ROOT = Path(__file__).parents[1]
PLANTED = str(ROOT / "tests/planted.py")


def environment(first_on_path=ROOT):
    """A user's: Triton compiles rather than interprets."""
    path = os.pathsep.join(filter(None, [str(first_on_path), os.environ.get("PYTHONPATH")]))
    return {name: value for name, value in os.environ.items() if name != "TRITON_INTERPRET"} | {
        "PYTHONPATH": path
    }


def start(*words, **options):
    return subprocess.Popen(
        [sys.executable, "-m", "warptune", *words], env=environment(), text=True, cwd=ROOT, **options
    )


def cli(*words):
    command = [sys.executable, "-m", "warptune", *words]
    return subprocess.run(command, env=environment(), capture_output=True, text=True, cwd=ROOT, timeout=300)


def wait_for(condition, explain=str):
    """The condition's first true value."""
    deadline = time.monotonic() + 120
    while not (value := condition()):
        assert time.monotonic() < deadline, explain()
        time.sleep(0.1)
    return value


@contextmanager
def serving(*words):
    with start(
        "serve", "--port", "0", "--no-worker", *words, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
    ) as server:
        try:
            yield re.search(r"http://\S+", server.stdout.readline())[0]
        finally:
            server.terminate()
