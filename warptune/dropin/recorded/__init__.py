"""A folder of recorded launches, which `tune` and `check` repeat. This loads neither torch nor Triton."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from warptune.kernels.core.errors import InputError
from warptune.kernels.core.fields import Values

VERSION = 1
MODULE = "recorded_kernels.py"
SUITE = "warptune.toml"
LAUNCHES = "launches"


@dataclass(frozen=True)
class Home:
    """Where a kernel is defined. `root` is the folder to import from, relative to the recording, unless it
    is installed. A `script` is run only as far as its kernels."""

    module: str
    attribute: str
    root: str | None
    script: bool


@dataclass(frozen=True)
class Piece:
    """Bytes of a storage. They repeat an array of the launch's .npz file, and all others are zero."""

    storage: int
    start: int
    stop: int
    array: str


@dataclass(frozen=True)
class Recorded:
    """One launch. `grids` has the grid for each combination of the knobs in `grid_knobs`, and `pruned` a mark
    for each config that the author's pruning removed. `size` is the bytes of its tensors."""

    version: int
    kernel: str
    problem: Values
    home: Home
    args: list[Any]
    kwargs: dict[str, Any]
    storages: list[int]
    pieces: list[Piece]
    grid_knobs: list[str]
    grids: dict[str, list[int]]
    pruned: list[str]
    size: int


def is_recording(folder: Path) -> bool:
    return (folder / MODULE).is_file()


def by_key(launches: Mapping[Path, Recorded]) -> list[dict[Path, Recorded]]:
    """The launches of each kernel and problem, the largest first."""
    groups: dict[str, list[tuple[Path, Recorded]]] = {}
    for file, launch in launches.items():
        groups.setdefault(repr([launch.kernel, sorted(launch.problem.items())]), []).append((file, launch))
    return [dict(sorted(group, key=lambda item: -item[1].size)) for group in groups.values()]


def read(folder: Path) -> dict[Path, Recorded]:
    import json

    from warptune.service.exchange import files

    found = {}
    for file in sorted((folder / LAUNCHES).glob("*.json")):
        try:
            document = json.loads(files.read_text(file))
            if not isinstance(document, dict) or document.get("version") != VERSION:
                raise InputError(f"it is not of version {VERSION}, which this warptune reads")
            found[file] = files.validated(Recorded, document)
        except (ValueError, RecursionError) as error:
            raise InputError(f"Cannot read {file}: {error}.") from None
    if not found:
        raise InputError(f"{folder} holds no launches; make them with `warptune run --record`.")
    return found
