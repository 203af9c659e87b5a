"""Makes a process import a repository's code from another checkout of it."""

import importlib.util
import os
import re
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec
from pathlib import Path
from typing import Any

_INSTALLED = {"site-packages", "dist-packages"}


def put_first(root: Path) -> None:
    """Or an installed copy of the repository's package, of whatever age, would stand in for it."""
    sys.path[:0] = [str(folder) for folder in (root, root / "src") if folder.is_dir()]


def counterpart(file: str | Path, root: Path, checkout: Path) -> Path | None:
    """Where the checkout has a file of the repository at `root`, unless it is an environment's."""
    path = Path(file).resolve()
    if not path.is_relative_to(root) or path.is_relative_to(checkout):
        return None
    inner = path.relative_to(root)
    prefix = Path(sys.base_prefix).resolve()
    if _INSTALLED & set(inner.parts) or (prefix.is_relative_to(root) and path.is_relative_to(prefix)):
        return None
    return checkout / inner


def relocated(text: str, root: Path, checkout: Path) -> str:
    """An argument or a variable of a program's, with each absolute path into `root` led to the checkout."""

    def lead(found: re.Match[str]) -> str:
        if counterpart(found[2], root, checkout) is None:
            return found[0]
        return f"{found[1]}{checkout}{found[2].removeprefix(str(root))}"

    return re.sub(rf"((?:^|[\s=:,@])(?:-\w+)?)({re.escape(str(root))}(?:/[^\s:,]*|(?![^\s:,])))", lead, text)


def enter(root: Path, checkout: Path, builds: str) -> None:
    """`builds` is a new folder for the caches that cannot tell revisions apart.

    Numba's misses an edit to a helper in another file, and torch's extensions are kept by name alone.
    """
    os.environ.update(NUMBA_CACHE_DIR=builds, TORCH_EXTENSIONS_DIR=builds)
    if "numba" in sys.modules:
        sys.modules["numba"].config.reload_config()
    put_first(checkout)
    if checkout != root:
        sys.meta_path.insert(0, _Redirect(root, checkout))
        if folder := counterpart(Path.cwd(), root, checkout):  # for files opened by a relative path
            folder.mkdir(parents=True, exist_ok=True)
            os.chdir(folder)


class _Redirect:
    """For what still leads to the working tree: an editable install, PYTHONPATH, a path set by a script."""

    def __init__(self, root: Path, checkout: Path) -> None:
        self._root, self._checkout = root, checkout

    def find_spec(self, name: str, path: Sequence[str] | None, target: Any = None) -> ModuleSpec | None:
        others = (finder for finder in sys.meta_path if finder is not self and hasattr(finder, "find_spec"))
        spec = next(filter(None, (finder.find_spec(name, path, target) for finder in others)), None)
        if spec is None or not spec.has_location:
            return spec
        if (file := counterpart(str(spec.origin), self._root, self._checkout)) is None:
            return spec
        if not file.is_file():
            raise ModuleNotFoundError(f"the revision has no {file.relative_to(self._checkout)}", name=name)
        return importlib.util.spec_from_file_location(name, file)
