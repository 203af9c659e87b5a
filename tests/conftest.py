import os

import pytest
import torch

HAS_GPU = torch.cuda.is_available()
if not HAS_GPU:
    # Triton reads this when a kernel is defined, so it must be set before any is imported.
    os.environ["TRITON_INTERPRET"] = "1"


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


@pytest.fixture(autouse=True)
def database(tmp_path, monkeypatch):
    """Every test has an empty database and a device lock of its own, and none of the user's settings."""
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    for name in [name for name in os.environ if name.startswith("WARPTUNE_")]:
        monkeypatch.delenv(name)
    url = f"sqlite:///{tmp_path / 'warptune.db'}"
    monkeypatch.setenv("WARPTUNE_DB", url)
    torch.manual_seed(0)
    return url
