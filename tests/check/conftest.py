import pytest

from tests.check.project import Project


@pytest.fixture
def project(tmp_path, monkeypatch):
    for name in ("GITHUB_REF_NAME", "CI_COMMIT_BRANCH", "BRANCH_NAME"):
        monkeypatch.delenv(name, raising=False)
    return Project(tmp_path / "my project")
