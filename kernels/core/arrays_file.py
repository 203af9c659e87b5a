"""A user's own inputs to tune on, in a NumPy .npz file."""

import zipfile
import zlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from warptune.kernels.core.errors import InputError
from warptune.kernels.core.hashing import Text, digest

MAX_ARRAY_BYTES = 2**33


@dataclass(frozen=True)
class ArraysFile(Text, Mapping[str, np.ndarray]):
    """Arrays are read when asked for. `content` is a hash of their checksums."""

    path: str
    names: tuple[str, ...]
    content: str

    @classmethod
    def open(cls, path: str | Path) -> "ArraysFile":
        try:
            with zipfile.ZipFile(path) as archive:
                members = {item.filename.removesuffix(".npy"): item for item in archive.infolist()}
        except OSError as error:
            raise InputError(f"Cannot read {path}: {error.strerror}.") from None
        except zipfile.BadZipFile:
            raise InputError(f"{path} is not a whole .npz file; write one with numpy.savez.") from None
        content = digest({name: [item.CRC, item.file_size] for name, item in members.items()})
        return cls(str(Path(path).resolve()), tuple(members), content)

    def hashed(self) -> list[str]:
        return [self.content]

    def __getitem__(self, name: str) -> np.ndarray:
        if name not in self.names:
            raise KeyError(name)
        try:
            with zipfile.ZipFile(self.path) as archive:
                if archive.getinfo(f"{name}.npy").file_size > MAX_ARRAY_BYTES:
                    raise ValueError(f"it is larger than {MAX_ARRAY_BYTES >> 30} GiB")
                array = np.lib.format.read_array(archive.open(f"{name}.npy"))
        except (OSError, KeyError, ValueError, MemoryError, zipfile.BadZipFile, zlib.error) as error:
            raise InputError(f"Cannot read the array {name} of {self.path}: {error}.") from None
        return array.astype(array.dtype.newbyteorder("="), copy=False)

    def __contains__(self, name: object) -> bool:
        return name in self.names

    def __iter__(self) -> Iterator[str]:
        return iter(self.names)

    def __len__(self) -> int:
        return len(self.names)
