import os

import pytest
import torch

from tests import postgres as cluster

HAS_GPU = torch.cuda.is_available()
if not HAS_GPU:
    # Triton reads this when a kernel is defined, so it must be set before any is imported.
    os.environ["TRITON_INTERPRET"] = "1"

both_databases = pytest.mark.parametrize("database", ["sqlite", "postgresql"], indirect=True)


def pytest_collection_modifyitems(items):
    for item in items:
        if "gpu" in item.keywords and not HAS_GPU:
            item.add_marker(pytest.mark.skip(reason="needs an NVIDIA GPU"))


@pytest.fixture
def gpu_device():
    """Where GPU variants run: the GPU, or else the CPU under Triton's interpreter."""
    return "cuda" if HAS_GPU else "cpu"


@pytest.fixture(params=["triton", "numba"])
def device(request, gpu_device):
    """Runs a test of the public functions on the GPU variants, and then on the CPU ones."""
    import triton

    from warptune import api

    for forget in api.on_tuned:
        forget()
    with triton.knobs.runtime.scope():
        triton.knobs.runtime.interpret = request.param == "triton" and not HAS_GPU
        yield gpu_device if request.param == "triton" else "cpu"


@pytest.fixture(scope="session")
def postgres():
    if cluster.programs() is None:
        pytest.skip("needs PostgreSQL's server programs, which .ci/run installs")
    with cluster.running() as server:
        yield server


@pytest.fixture(autouse=True)
def database(request, tmp_path, monkeypatch):
    """Every test has an empty database and a device lock of its own, and none of the user's settings."""
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    for name in [name for name in os.environ if name.startswith("WARPTUNE_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("WARPTUNE_LOCKS", str(tmp_path))
    url = f"sqlite:///{tmp_path / 'warptune.db'}"
    if getattr(request, "param", None) == "postgresql":
        url = request.getfixturevalue("postgres").new_database()
    monkeypatch.setenv("WARPTUNE_DB", url)
    torch.manual_seed(0)
    return url
