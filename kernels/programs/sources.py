"""The files that a program is made of, and a hash of them with its commands."""

import glob
import hashlib
import itertools
import os
import shutil
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from warptune.kernels.core.errors import InputError, quoted
from warptune.kernels.core.hashing import Text, digest
from warptune.kernels.cuda.sources import read_source
from warptune.kernels.programs.templates import filled, names_in

_C_FAMILY = {".c", ".cc", ".cpp", ".cxx", ".c++", ".cu", ".hip", ".h", ".hh", ".hpp", ".hxx", ".cuh", ".inl"}
_FORTRAN = {".f", ".for", ".ftn", ".f77", ".f90", ".f95", ".f03", ".f08", ".cuf", ".fypp", ".inc"}
_OTHERS = {".ipp", ".tpp", ".s", ".cl", ".rs", ".go", ".jl", ".py", ".sh", ".mk", ".cmake", ".in"}
_BUILD_FILES = {"makefile", "gnumakefile", "cmakelists.txt", "meson.build", "cargo.toml"}
_SOURCES = _C_FAMILY | _FORTRAN | _OTHERS | _BUILD_FILES
# Each marks a folder that a tool has filled.
_GENERATED = {"CMakeCache.txt", "pyvenv.cfg", "CACHEDIR.TAG", "conda-meta"}


class Sources(Text):
    """`files` are by names that every copy of the program shares. `settings` is what else counts."""

    def __init__(self, files: Mapping[str, Path], settings: object) -> None:
        self._files = files
        self._stamps = {name: _stamp(path) for name, path in files.items()}
        self._contents = {name: _content(path) for name, path in files.items()}
        self._hash = digest([self._contents, settings])

    def hashed(self) -> list[str]:
        return [self._hash]

    def require_unchanged(self) -> None:
        """Or one revision's times would be stored as another's."""
        for name, path in self._files.items():
            if _stamp(path) != self._stamps[name] and _content(path) != self._contents[name]:
                raise InputError(
                    f"{path} has changed since the program was loaded; start again. "
                    "If the program itself writes that file, have it write in {scratch}."
                )


def of_commands(
    folder: Path, commands: Iterable[Sequence[str]], choices: Mapping[str, Sequence[Any]]
) -> dict[str, Path]:
    """Each command's executable, the files that arguments name, and the headers that those include."""
    files, words = {}, []
    for command in filter(None, commands):
        for tool in _spellings(command[0], choices):
            if "/" not in tool and (found := shutil.which(tool)):
                files[f"${tool}"] = Path(found)
        words += [spelling for word in command for spelling in _spellings(word, choices)]
    given = [word[2:] or after for word, after in itertools.pairwise([*words, ""]) if word.startswith("-I")]
    include = [folder / name for name in given if os.path.isdir(folder / name)]
    for name in {part for word in words for part in (word, word.partition("=")[2])}:
        if os.path.isfile(path := folder / name):
            files[name] = path
            if path.suffix.lower() in _C_FAMILY | _FORTRAN:
                headers = read_source(path, include, ()).headers
                files |= {f"{name}#{at}": Path(header) for at, (header, _) in enumerate(headers)}
    return files


def beside(folder: Path) -> dict[str, Path]:
    """The source code and build files in a folder and below, since `make` or a script names none of them."""
    files, seen = {}, set()
    for parent, folders, names in os.walk(folder, followlinks=True):
        generated = parent != str(folder) and _GENERATED & {*names, *folders}
        if generated or (real := os.path.realpath(parent)) in seen:
            folders.clear()
            continue
        seen.add(real)
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        for path in (Path(parent, name) for name in names if not name.startswith(".")):
            if {path.suffix.lower(), path.name.lower()} & _SOURCES and path.is_file():
                files[str(path.relative_to(folder))] = path
    return files


def matching(folder: Path, pattern: str) -> dict[str, Path]:
    """A folder stands for every file in it."""
    within = os.path.join(glob.escape(pattern), "**") if os.path.isdir(folder / pattern) else pattern
    names = glob.glob(within, root_dir=folder, recursive=True)
    if not (files := {name: folder / name for name in names if (folder / name).is_file()}):
        raise InputError(f"no file matches {quoted(pattern)}.")
    return files


def _spellings(word: str, choices: Mapping[str, Sequence[Any]]) -> Iterator[str]:
    if set(names := names_in(word)) <= choices.keys():
        for values in itertools.product(*(choices[name] for name in names)):
            yield filled(word, dict(zip(names, values, strict=True)))


def _stamp(path: Path) -> tuple[int, ...]:
    with suppress(OSError):
        status = path.stat()
        return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
    return ()


def _content(path: Path) -> str:
    with suppress(OSError), path.open("rb") as file:  # a command that needs an unreadable one will say so
        return hashlib.file_digest(file, "sha256").hexdigest()
    return ""
