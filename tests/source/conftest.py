from dataclasses import dataclass
from pathlib import Path

import pytest

from tests import tails
from tests.service.conftest import client, http, serve, store, url  # noqa: F401 (fixtures)
from tests.service.exchanging import run


@dataclass
class Team:
    kind: str
    folder: Path
    monkeypatch: pytest.MonkeyPatch
    machines: int = 0

    def elsewhere(self):
        """From now on this is a new process on another machine, which has only the source to go by."""
        self.machines += 1
        if self.kind == "file":
            run("export", file := self.folder / f"configs{self.machines}.json", "--winners")
            self.monkeypatch.setenv("WARPTUNE_CONFIGS", str(file))
        elif self.kind == "server":
            self.monkeypatch.setenv("WARPTUNE_DB", f"sqlite:///{self.folder}/machine{self.machines}.db")
        tails.forget()


@pytest.fixture(params=["database", "server", "file"])
def team(request, tmp_path, monkeypatch):
    found = Team(request.param, tmp_path, monkeypatch)
    if request.param == "server":
        monkeypatch.setenv("WARPTUNE_URL", request.getfixturevalue("url"))
        found.elsewhere()
    tails.forget()
    return found


@pytest.fixture
def branch(monkeypatch):
    """Declares a kernel anew under its name, as another checkout would."""
    from warptune.kernels.core import registry

    def check_out(kernel, *variants):
        monkeypatch.setitem(registry._kernels, kernel.name, kernel)
        monkeypatch.setitem(registry._variants, kernel.name, {item.name: item for item in variants})
        tails.forget()

    return check_out
