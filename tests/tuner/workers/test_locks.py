import os
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from tests.processes import environment
from warptune import WarptuneError
from warptune.tuner.workers import locks

TAKE = """
import os, sys
from warptune.tuner.workers.locks import host_lock
if os.geteuid() == 0:
    os.setuid(65534)
with host_lock("card", lambda: sys.exit(7)):
    pass
"""


def test_a_lock_holds_against_another_user_with_another_tmpdir(monkeypatch):
    def take():
        return subprocess.run(
            [sys.executable, "-c", TAKE], env=environment() | {"TMPDIR": "/var/tmp"}
        ).returncode

    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        os.chmod(folder, 0o1777)
        monkeypatch.setenv("WARPTUNE_LOCKS", folder)
        umask = os.umask(0o077)
        with locks.host_lock("card", pytest.fail):
            os.umask(umask)
            assert take() == 7
        assert take() == 0


def test_the_folder_is_the_hosts_unless_it_is_set(monkeypatch, tmp_path):
    monkeypatch.setenv("WARPTUNE_LOCKS", str(tmp_path / "missing"))
    with pytest.raises(WarptuneError, match="set WARPTUNE_LOCKS"), locks.host_lock("card", pytest.fail):
        pass
    monkeypatch.delenv("WARPTUNE_LOCKS")
    assert locks.folder() in (Path("/dev/shm"), Path("/tmp"))
