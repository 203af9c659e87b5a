import os
import re
import warnings

import pytest
import sqlalchemy as sa
import torch

from tests import postgres as cluster
from warptune.service.store.database import _engines

HAS_GPU = torch.cuda.is_available()
if not HAS_GPU:
    # Triton reads this when a kernel is defined, so it must be set before any is imported.
    os.environ["TRITON_INTERPRET"] = "1"

both_databases = pytest.mark.parametrize(
    "database", ["sqlite", pytest.param("postgresql", marks=pytest.mark.slow)], indirect=True
)


# What SQLite has gained since 3.34, which RHEL 9 has.
NEWER_SQLITE = re.compile(
    r"\bRETURNING\b|DROP COLUMN|\bMATERIALIZED\b|(RIGHT|FULL)( OUTER)? JOIN|DISTINCT FROM|->|\) STRICT\b"
    r"|ON CONFLICT.*ON CONFLICT|\b(ceil|ceiling|floor|exp|ln|log\d*|pow|power|sqrt|mod|sign|trunc|unixepoch"
    r"|timediff|format|concat|concat_ws|string_agg|octet_length|unhex|jsonb\w*)\(",
    re.IGNORECASE | re.DOTALL,
)


@sa.event.listens_for(sa.Engine, "before_cursor_execute")
def every_statement_suits_an_old_sqlite(connection, cursor, statement, parameters, context, many):
    """DBOS's statements are not ours, and SQLAlchemy adds a RETURNING of its own only where that works."""
    ours = connection.engine in _engines and not getattr(context.compiled, "implicit_returning", None)
    if ours and connection.dialect.name == "sqlite":
        assert not NEWER_SQLITE.search(statement), f"SQLite 3.34 cannot run {statement}"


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
    from warptune.kernels.core import registry

    registry.load_built_ins()  # while @triton.jit still gives what the interpreter runs
    for forget in api.on_tuned:
        forget()
    with triton.knobs.runtime.scope(), warnings.catch_warnings():
        # Or a broken GPU variant would be set aside, and the CPU's would pass the test for it.
        warnings.filterwarnings("error", ".* set aside .*InterpreterError")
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
