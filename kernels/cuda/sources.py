"""A kernel's source with the user's headers. They are read once, so what is hashed is what is compiled."""

import glob
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import product
from pathlib import Path
from typing import NamedTuple

from warptune.kernels.core.errors import InputError, quoted

PathLike = str | os.PathLike[str]

_TOKENS = re.compile(r'//[^\n]*|/\*.*?\*/|("(?:\\.|[^"\\])*"|\w+|\S)', re.DOTALL)
_INCLUDE = re.compile(r'^(?:.*\*/)?[ \t]*#[ \t]*include\b[\s\\]*(?:"([^"\n]+)"|<([^>\n]+)>|\w)', re.MULTILINE)
_FOLDER_OPTION = re.compile(r"(?:-I|--include-path)[= ]?(.*)")
_MACRO_OPTION = re.compile(r"(?:-D|--define-macro)[= ]?(.*)")
_HEADERS = (".h", ".cuh", ".hpp", ".hh", ".inc", ".inl")
_SOURCES = (".cu", ".cpp", *_HEADERS)
_MOST_JOINS = 3


class Source(NamedTuple):
    """`file` is empty for a source given as text. `headers` has each one's absolute path and text.

    `defined` has the -D options as directives, since as options they would reach NVRTC's own header.
    """

    text: str
    file: str = ""
    headers: tuple[tuple[str, str], ...] = ()
    folders: tuple[str, ...] = ()
    options: tuple[str, ...] = ()
    defined: str = ""

    def hashed(self) -> list[str]:
        """Its tokens and those of its headers, without comments or locations."""
        parts = [
            self.defined,
            self.text,
            *[f"#{os.path.basename(path)} {text}" for path, text in self.headers],
        ]
        return [*[token for part in parts for token in _TOKENS.findall(part) if token], *self.options]

    @property
    def includes(self) -> bool:
        return _INCLUDE.search(self.text) is not None

    def copy_to(self, root: str) -> list[str]:
        """Lays out the headers under `root` as they lay under /. Returns the folders to search there."""
        for folder in (
            *self.folders,
            os.path.dirname(self.file),
            *[os.path.dirname(p) for p, _ in self.headers],
        ):
            Path(root + folder).mkdir(parents=True, exist_ok=True)
        for path, text in self.headers:
            Path(root + path).write_text(line_marker(path) + rooted(text, root), "utf-8")
        return [root + folder for folder in self.folders]


def rooted(text: str, root: str) -> str:
    """With each absolute #include turned to the copy under `root`."""
    return re.sub(r'(#[ \t]*include[ \t]*["<])(?=/)', lambda found: found[1] + root, text)


def line_marker(file: str) -> str:
    """Makes the compiler count lines from here, as those of `file`."""
    return '#line 1 "{}"\n'.format(re.sub(r'(["\\])', r"\\\1", file))


def read_source(source: PathLike, include: Sequence[PathLike], options: Sequence[str]) -> Source:
    for name, value in (("include", include), ("options", options)):
        if isinstance(value, str | os.PathLike):
            raise InputError(f"{name} is a list, such as [{quoted(os.fspath(value))}].")
    folders, others, rest = [os.path.abspath(folder) for folder in include], [], iter(options)
    defined = ""
    for option in rest:
        if found := _FOLDER_OPTION.fullmatch(option):
            folders.append(os.path.abspath(found[1] or next(rest, "")))
        elif found := _MACRO_OPTION.fullmatch(option):
            macro, given, value = (found[1] or next(rest, "")).partition("=")
            defined += f"#define {macro} {value if given else 1}\n"
        elif option.startswith(("-include", "--pre-include")):
            raise InputError(
                f"The option {quoted(option)} is not supported; #include the file in the source."
            )
        else:
            others.append(option)
    for folder in folders:
        if not os.path.isdir(folder):
            raise InputError(f"The include folder {folder} does not exist.")
    named = not isinstance(source, str) or re.fullmatch(r"[^\n{;]+\.(cu|cuh|h|hpp|cpp)", source)
    file = os.path.abspath(source) if named else ""
    text = _read(file) if file else str(source)
    headers: dict[str, str] = {}
    pending = [(file, text)]
    for including, code in pending:
        for path in _included(code, os.path.dirname(including), folders):
            if (key := os.path.abspath(path)) not in headers:
                headers[key] = _read(path)
                pending.append((key, headers[key]))
    return Source(text, file, tuple(headers.items()), tuple(folders), tuple(others), defined)


def sources_named(names: set[str], folders: set[str]) -> Iterator[Source]:
    """Every source that code with these strings and paths may read, since which it does is not known yet.

    Names are joined to `folders`, the working directory and each other. One that is only the end of a file's
    name, as in f"{kind}.cu", stands for all that end so.
    """
    paths = sorted(name.removeprefix("-I") for name in names if not re.search(r"[\n\0;{]", name))
    found = dict.fromkeys(map(os.path.abspath, ["", *sorted(folders)]))
    for _ in range(_MOST_JOINS):
        joined = [os.path.abspath(os.path.join(folder, path)) for folder in found for path in paths]
        found |= dict.fromkeys(filter(os.path.isdir, joined))
    files = {
        os.path.abspath(file)
        for folder, path in product(found, paths)
        if path.endswith(_SOURCES)
        for file in _matching(folder, path)
    }
    sources: list[PathLike] = [*map(Path, files), *filter(_INCLUDE.search, names)]
    for source in sources:
        with suppress(InputError):
            yield read_source(source, list(found), ())


def _matching(folder: str, name: str) -> list[str]:
    whole = os.path.join(folder, name)
    if os.path.isfile(whole):
        return [whole]
    return glob.glob(os.path.join(glob.escape(folder), f"*{glob.escape(name)}"))


def _included(text: str, beside: str, folders: Sequence[str]) -> Iterator[str]:
    """Every file that a text may include, whichever way its conditions go, since those depend on knobs."""
    for in_quotes, in_brackets in _INCLUDE.findall(text):
        searched = [beside, *folders] if beside and not in_brackets else list(folders)
        if name := in_quotes or in_brackets:
            paths = [name] if os.path.isabs(name) else [os.path.join(folder, name) for folder in searched]
            yield from [path for path in paths if os.path.isfile(path)][:1]
        else:  # a macro names it
            for folder in searched:
                yield from (
                    str(p) for p in sorted(Path(folder).iterdir()) if p.suffix in _HEADERS and p.is_file()
                )


def _read(path: str) -> str:
    try:
        return Path(path).read_text("utf-8-sig", errors="replace")
    except OSError as error:
        raise InputError(f"The CUDA source {path} cannot be read: {error.strerror}.") from None
