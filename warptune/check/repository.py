"""What git says of the suite's folder, and copies of other revisions."""

import os
import platform
import re
import shutil
import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path

from warptune.kernels.core.errors import InputError, WarptuneError, quoted

# Where GitHub, GitLab and Jenkins name a detached checkout's branch, and the commit that they mean. For a
# pull request the branch is not the fork's own, which could be `main` too.
_CI_BRANCHES = {
    "GITHUB_REF_NAME": "GITHUB_SHA",
    "CI_COMMIT_BRANCH": "CI_COMMIT_SHA",
    "BRANCH_NAME": "GIT_COMMIT",
}
# A hook has these set, for another working folder than ours.
_OF_HOOKS = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE")
_URL = re.compile(r"(?!file:)[\w+]+://(.*@)?(?P<host>[^/:]+)(:\d*)?/(?P<path>.*)")
_SCP = re.compile(r"([^/]*@)?(?P<host>[^/:]+):(?!//)(?P<path>.*)")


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
    def address(self) -> str:
        """Where it was cloned from, however that was spelt, or else where it is. It has no credentials."""
        url = self._ask("config", "remote.origin.url")
        if far := _URL.fullmatch(url) or _SCP.fullmatch(url):
            return f"{far['host']}/{far['path'].strip('/')}".lower().removesuffix(".git")
        if not self.commit or (not url and self._is_shallow):  # as in a CI job's folder of a day
            return ""
        folder = self.root / (url.removeprefix("file://") or self._ask("rev-parse", "--git-common-dir"))
        return f"{platform.node()}:{folder.resolve()}".removesuffix(".git").rstrip("/")

    def roots(self, most: int) -> list[str]:
        return [] if self._is_shallow else sorted(self._own_commits("--max-parents=0", most=most))

    def commits(self, most: int) -> list[str]:
        """The latest. Even a shallow clone knows the hashes of its commit's parents."""
        header = self._ask("cat-file", "commit", "HEAD").partition("\n\n")[0] if self._is_shallow else ""
        return [*re.findall(r"(?m)^parent (\w+)$", header), *self._own_commits(most=most)][:most]

    @property
    def commit(self) -> str:
        return self._ask("rev-parse", "--verify", "HEAD")

    @property
    def branch(self) -> str:
        named = (
            os.environ.get(name) for name, sha in _CI_BRANCHES.items() if os.environ.get(sha) == self.commit
        )
        return self._ask("branch", "--show-current") or next(filter(None, named), "")

    @property
    def default_branch(self) -> str:
        if remote := self._ask("symbolic-ref", "--short", "refs/remotes/origin/HEAD"):
            return remote.removeprefix("origin/")
        refs = self._ask("for-each-ref", "--format=%(refname)", "refs/heads", "refs/remotes/origin").split()
        names = {self.branch, *(re.sub("^refs/(heads|remotes/origin)/", "", ref) for ref in refs)}
        return "master" if "master" in names and "main" not in names else "main"

    def within(self, file: Path) -> Path:
        return (file.parent.resolve() / file.name).relative_to(self.root)

    def differs(self, files: Sequence[Path], but: Sequence[Path] = ()) -> bool:
        """Whether a tracked file other than `but` has uncommitted changes, or one of `files` is not
        tracked."""
        ours, others = (
            [str(self.within(file)) for file in some if file.parent.resolve().is_relative_to(self.root)]
            for some in (files, but)
        )
        left_out = [f":(exclude,literal){name}" for name in others]
        changed = self._ask("status", "--porcelain", "--untracked-files=no", "--", ".", *left_out)
        return bool(
            changed or (ours and self._ask("--literal-pathspecs", "ls-files", "--others", "--", *ours))
        )

    def lacks(self, commit: str) -> bool:
        """True only where this clone has the commit, and shares other history with it."""
        if not re.fullmatch("[0-9a-f]{7,64}", commit):
            return False
        shared = self._ask("merge-base", "HEAD", commit)
        return bool(shared) and not shared.startswith(commit)

    def fork_point(self, revision: str) -> str:
        """Where HEAD left the revision, whose later gains are no losses of ours."""
        if not self.exists:
            raise InputError(f"--base needs a git repository, and {self.root} is in none.")
        if commit := self._ask("rev-parse", "--verify", "--end-of-options", f"{revision}^{{commit}}"):
            return self._ask("merge-base", "HEAD", commit) or commit
        raise InputError(f"This clone has no revision {quoted(revision)}; a shallow one must fetch it first.")

    def former_name(self, file: Path, commit: str) -> str:
        words = self._ask("diff", "--name-status", "--find-renames", "--diff-filter=R", "-z", commit).split(
            "\0"
        )
        return dict(zip(words[2::3], words[1::3], strict=False)).get(str(file), str(file))

    @contextmanager
    def checkout(self, commit: str) -> Iterator[Path]:
        """Through an index of its own, so that even a killed run leaves the repository as it was."""
        with tempfile.TemporaryDirectory(prefix="warptune-base-") as temporary:
            (folder := Path(temporary).resolve() / "tree").mkdir()
            index = f"{temporary}/index"
            self._git("read-tree", "--no-sparse-checkout", commit, index=index)
            self._git("checkout-index", "--all", f"--prefix={folder}/", index=index)
            yield folder

    @cached_property
    def _is_shallow(self) -> bool:
        return self._ask("rev-parse", "--is-shallow-repository") == "true"

    def _own_commits(self, *options: str, most: int) -> list[str]:
        """By first parents, which leaves out the history of a repository that was merged in."""
        tips = ("HEAD", "--branches", "--remotes=origin")
        return self._ask("rev-list", "--first-parent", f"--max-count={most}", *options, *tips, "--").split()

    def _ask(self, *words: str) -> str:
        """Nothing where git has no answer."""
        return self._git(*words, must=False) if self.exists else ""

    def _git(self, *words: str, must: bool = True, index: str | None = None) -> str:
        if shutil.which("git") is None:
            raise WarptuneError(f"{self.root} is in a git repository, but git is not installed.")
        environment = {name: value for name, value in os.environ.items() if name not in _OF_HOOKS}
        done = subprocess.run(
            ["git", "-C", str(self.root), *words],
            capture_output=True,
            text=True,
            errors="replace",
            env=environment | ({"GIT_INDEX_FILE": index} if index else {}),
        )
        if done.returncode and must:
            raise WarptuneError(f"git {words[0]} failed: {' '.join(done.stderr.split())}")
        return "" if done.returncode else done.stdout.strip()
