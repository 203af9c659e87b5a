"""What git says of the suite's folder, and copies of other revisions."""

import os
import re
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from warptune.kernels.errors import InputError, WarptuneError, quoted

# Where GitHub, GitLab and Jenkins name the branch of a detached checkout. For a pull request these are not
# the fork's own branch name, which could be `main` too.
_CI_BRANCHES = ("GITHUB_REF_NAME", "CI_COMMIT_BRANCH", "BRANCH_NAME")


class Repository:
    """Outside a repository the suite's folder is the `root`, with no commit or branch."""

    def __init__(self, folder: Path) -> None:
        self.root = folder = folder.resolve()
        self.exists = any((parent / ".git").exists() for parent in (folder, *folder.parents))
        if self.exists:
            self.root = Path(self._git("rev-parse", "--show-toplevel")).resolve()

    @property
    def name(self) -> str:
        """The same in every clone that has a remote."""
        remote = self._ask("config", "remote.origin.url").rstrip("/").removesuffix(".git")
        return re.split(r"[/:]", remote)[-1] or self.root.name

    @property
    def commit(self) -> str:
        return self._ask("rev-parse", "--verify", "HEAD")

    @property
    def dirty(self) -> bool:
        return bool(self._ask("status", "--porcelain", "--untracked-files=no"))

    @property
    def branch(self) -> str:
        named = filter(None, map(os.environ.get, _CI_BRANCHES))
        return self._ask("branch", "--show-current") or next(named, "")

    @property
    def default_branch(self) -> str:
        if remote := self._ask("symbolic-ref", "--short", "refs/remotes/origin/HEAD"):
            return remote.removeprefix("origin/")
        names = self._ask(
            "for-each-ref", "--format=%(refname:lstrip=-1)", "refs/heads", "refs/remotes"
        ).split()
        return "master" if "master" in (*names, self.branch) and "main" not in names else "main"

    def resolve(self, revision: str) -> str:
        if not self.exists:
            raise InputError(f"--base needs a git repository, and {self.root} is in none.")
        if commit := self._ask("rev-parse", "--verify", "--end-of-options", f"{revision}^{{commit}}"):
            return commit
        raise InputError(f"This clone has no revision {quoted(revision)}; a shallow one must fetch it first.")

    @contextmanager
    def checkout(self, commit: str) -> Iterator[Path]:
        """Through an index of its own, so that even a killed run leaves the repository as it was."""
        with tempfile.TemporaryDirectory(prefix="warptune-base-") as temporary:
            (folder := Path(temporary).resolve() / "tree").mkdir()
            index = f"{temporary}/index"
            self._git("read-tree", "--no-sparse-checkout", commit, index=index)
            self._git("checkout-index", "--all", f"--prefix={folder}/", index=index)
            yield folder

    def _ask(self, *words: str) -> str:
        """Nothing where git has no answer."""
        return self._git(*words, must=False) if self.exists else ""

    def _git(self, *words: str, must: bool = True, index: str | None = None) -> str:
        if shutil.which("git") is None:
            raise WarptuneError(f"{self.root} is in a git repository, but git is not installed.")
        done = subprocess.run(
            ["git", "-C", str(self.root), *words],
            capture_output=True,
            text=True,
            errors="replace",
            env=os.environ | ({"GIT_INDEX_FILE": index} if index else {}),
        )
        if done.returncode and must:
            raise WarptuneError(f"git {words[0]} failed: {' '.join(done.stderr.split())}")
        return "" if done.returncode else done.stdout.strip()
