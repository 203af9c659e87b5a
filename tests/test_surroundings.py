"""Calls work wherever Python code may run, and on a machine where little can be written."""

import shlex
import subprocess
import sys
from contextlib import closing

import pytest

from tests.processes import ROOT, environment
from tests.service.seeding import serial, store_winner
from warptune.service.store.results import Store

pytestmark = pytest.mark.slow

# The first call of each is made in the place under test, so that its imports happen there too.
CALLS = """
import os, sys, traceback
import torch, warptune
torch.set_num_threads(2)
x, report = torch.ones(2**20), os.open("report", os.O_WRONLY | os.O_CREAT)

def calls():
    try:
        assert warptune.scan(x, 0)[-1] == 2**20
        assert warptune.launch("scan", x, dim=0)[-1] == 2**20
        assert warptune.best("scan", {"shape": 2**27}, device="H100").measured
        os.write(report, b"right")
        if "tune" in sys.argv:
            assert warptune.tune("scan", {"shape": 64}, device="cpu", trials=2).match == "exact"
    except BaseException:
        os.write(report, traceback.format_exc().encode())
"""
ONCE_BEFORE = "calls(); os.lseek(report, 0, 0); os.truncate(report, 0)\n"
PLACES = {
    "at exit": "import atexit; atexit.register(calls)",
    "after the main thread": (
        "import threading\nthreading.Thread(target=lambda: (threading.main_thread().join(), calls())).start()"
    ),
    "after a fork": ONCE_BEFORE + "os.wait() if os.fork() else (calls(), os._exit(0))",
    "daemonic child": (
        "import multiprocessing\n"
        "child = multiprocessing.get_context('fork').Process(target=calls, daemon=True)\n"
        "child.start(); child.join()"
    ),
    "__del__ at import": (
        "open('m.py', 'w').write('import __main__\\nclass A:\\n def __del__(_): __main__.calls()\\nA()')\n"
        "import m"
    ),
    "closed streams": "sys.stdin.close(); sys.stdout.close(); os.close(0); os.close(1); calls()",
    "replaced streams": "sys.stdin = sys.stdout = sys.stderr = None; calls()",
    "deleted folder": "os.mkdir('gone'); os.chdir('gone'); os.rmdir('../gone'); calls()",
}


def python(tmp_path, script, *words, before=(), **variables):
    env = {name: value for name, value in (environment() | variables).items() if value is not None}
    command = [*before, sys.executable, "-c", script, *words]
    done = subprocess.run(command, env=env, cwd=tmp_path, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    return done


@pytest.mark.parametrize("place", PLACES)
def test_calls_work_anywhere_in_a_processs_life(tmp_path, place):
    done = python(tmp_path, CALLS + PLACES[place], "tune")
    assert ((tmp_path / "report").read_text(), done.stderr) == ("right", "")


def test_the_first_use_may_be_at_exit(tmp_path):
    script = (
        "import atexit, warptune\n"
        "atexit.register(lambda: print(warptune.best('scan', {'shape': 2**27}, device='H100').kernel))"
    )
    assert python(tmp_path, script).stdout == "scan\n"


def mounted(*commands):
    """Words that run a command after some mounts, which only it sees."""
    if subprocess.run(["unshare", "--map-root-user", "--mount", "true"], capture_output=True).returncode:
        pytest.skip("needs a mount namespace")
    return "unshare", "--map-root-user", "--mount", "sh", "-ec", "; ".join([*commands, 'exec "$@"']), "sh"


def read_only(folder):
    return "mount --bind {0} {0}; mount -o remount,bind,ro {0}".format(shlex.quote(str(folder)))


COMPILING = """
from warptune.kernels.core import registry
from warptune.kernels.core.space import Space
from warptune.tuner.backends import compiling, models
for name, problem in (("scan", {"shape": 4096}), ("stencil", {"shape": (64, 64), "footprint": (3, 3)})):
    kernel = registry.get(name)
    space = Space(kernel, kernel.parse(problem), "cuda")
    config = next(space.ranked(space.order()[0]))
    built = compiling.build(kernel, space.problem, config, models.common("H100"))
    assert built.launches, built
"""
STORED = (
    'assert warptune.best("scan", {"shape": (64, 4096), "dim": 1}, device="H100").config["tile"] == 1024\n'
)
UNSET = dict.fromkeys(
    ["XDG_DATA_HOME", "XDG_CACHE_HOME", "TRITON_HOME", "TRITON_CACHE_DIR", "NUMBA_CACHE_DIR"]
)


@pytest.mark.parametrize("database_is", ["default", "named"])
def test_a_read_only_install_and_home(tmp_path, database_is):
    default, home = database_is == "default", tmp_path / "home"
    file = home / (".local/share/warptune/warptune.db" if default else "50% #1.db")
    with closing((store := Store(str(file))).database):
        store_winner(store, {"shape": (64, 4096), "dim": 1}, serial(1024))
    done = python(
        tmp_path,
        CALLS + STORED + "calls()" + COMPILING * default,
        *["tune"] * default,
        before=mounted(read_only(ROOT), read_only(home)),
        **UNSET | {"HOME": str(home), "WARPTUNE_DB": None if default else str(file)},
    )
    assert (tmp_path / "report").read_text() == "right"
    assert done.stderr.count("Warning: ") == done.stderr.count("warptune cannot write") == default


def test_a_disk_with_room_for_empty_files_only(tmp_path):
    (home := tmp_path / "home").mkdir()
    full = f"mount -t tmpfs -o size=4k none {home}", f"head -c 4096 /dev/zero > {home}/filler"
    variables = UNSET | {"HOME": str(home), "NUMBA_CACHE_DIR": str(home), "WARPTUNE_DB": None}
    done = python(tmp_path, CALLS + "calls()" + COMPILING, before=mounted(*full), **variables)
    assert (tmp_path / "report").read_text() == "right"
    assert done.stderr.count("Warning: ") == done.stderr.count("warptune cannot write") == 1


def test_a_user_without_a_home(tmp_path):
    nobody = "import pwd; pwd.getpwuid = {}.__getitem__\n"
    variables = UNSET | {"HOME": None, "WARPTUNE_DB": None, "USER": "me"}
    python(tmp_path, nobody + CALLS + "calls()" + COMPILING, **variables)
    assert (tmp_path / "report").read_text() == "right"
    assert not (tmp_path / "~").exists()
