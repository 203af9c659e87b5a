"""Files that stand in for generated inputs, and for the database."""

import json

import numpy as np
import pytest
import torch

import warptune
from tests.processes import cli

pytestmark = pytest.mark.slow


def test_a_tune_on_a_file_answers_calls_on_its_graph_and_tensor(tmp_path, monkeypatch):
    graph = {"row_ptr": np.array([0, 3, 3, 70]), "cols": np.arange(70) % 9}
    entries = {"i": [0, 1, 2, 2], "j": [0, 1, 0, 2], "k": [0, 0, 2, 1], "c": [1.0, 2.0, 3.0, 4.0]}
    np.savez(file := tmp_path / "own system.npz", **graph, **entries)
    run = cli("tune", "galerkin_matvec", "--inputs", str(file), "--trials", "3", "--json")
    assert run.returncode == 0, run.stderr
    tuned = json.loads(run.stdout)
    assert [tuned["problem"][key] for key in ("rows", "columns", "entries", "size")] == [3, 9, 70, 3]

    cli("export", str(exported := tmp_path / "configs.json")).check_returncode()
    monkeypatch.setenv("WARPTUNE_CONFIGS", str(exported))
    monkeypatch.setenv("WARPTUNE_DB", "sqlite:////nowhere/at/all.db")
    monkeypatch.setenv("WARPTUNE_ON_MISS", "error")
    monkeypatch.setenv("TRITON_INTERPRET", "0")
    device = "cuda" if torch.cuda.is_available() else "cpu"
    indices = [torch.tensor(array, device=device) for array in graph.values()]
    values, x = (torch.ones(n, 3, dtype=torch.float64, device=device) for n in (70, 9))
    y = warptune.galerkin_matvec(warptune.ProductTensor.from_entries(*entries.values()), *indices, values, x)
    assert y.tolist() == [[3, 6, 21], [0, 0, 0], [67, 134, 469]]
    assert warptune.best("galerkin_matvec", tuned["problem"]).config == tuned["config"]


def test_files_that_cannot_serve_are_refused(tmp_path, monkeypatch):
    np.savez(file := tmp_path / "own.npz", x=[1])
    with pytest.raises(ValueError, match="scan builds its own inputs"):
        warptune.tune("scan", {"shape": 9}, inputs=file)
    with pytest.raises(ValueError, match="No such file"):
        warptune.tune("galerkin_matvec", {}, inputs=tmp_path / "missing.npz")
    monkeypatch.setenv("WARPTUNE_CONFIGS", str(tmp_path / "missing.json"))
    with pytest.raises(ValueError, match=r"missing\.json"):
        warptune.best("scan", {"shape": 9})
