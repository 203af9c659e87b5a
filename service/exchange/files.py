"""Reads and writes whole files, plain or gzipped, within the size limit."""

import gzip
import json
import os
import zlib
from pathlib import Path
from typing import Any, TypeVar

from pydantic import TypeAdapter, ValidationError

from warptune.kernels.core.errors import InputError, quoted

Shape = TypeVar("Shape")

MAX_MIB = 256
_GZIP_MAGIC = b"\x1f\x8b"


def read_text(path: Path) -> str:
    try:
        with path.open("rb") as file:
            data = (gzip.GzipFile(fileobj=file) if file.peek(2)[:2] == _GZIP_MAGIC else file).read(
                MAX_MIB * 2**20 + 1
            )
        if len(data) > MAX_MIB * 2**20:
            raise InputError(f"it holds more than the limit of {MAX_MIB} MiB, after decompression")
        return data.decode(json.detect_encoding(data))
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise InputError(f"its gzip data is damaged or cut short ({error})") from None
    except OSError as error:
        raise InputError(str(error.strerror).lower()) from None
    except UnicodeDecodeError as error:
        raise InputError(f"it is not {error.encoding} text (byte {error.start:,})") from None


def holds_data(path: Path) -> bool:
    return os.path.isfile(path) and path.stat().st_size > 0


def write_text(path: Path, text: str) -> None:
    """Gzipped if the name ends in .gz. A write that fails leaves an older file as it was."""
    data = gzip.compress(text.encode(), 6, mtime=0) if path.suffix.lower() == ".gz" else text.encode()
    try:
        if path.exists() and not path.is_file():  # a pipe or a terminal is written to, not replaced
            path.write_bytes(data)
            return
        target = path.resolve()
        draft = target.with_name(f".warptune-{os.getpid()}.part")
        try:
            draft.write_bytes(data)
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise InputError(f"Cannot write {path}: {str(error.strerror).lower()}.") from None


def validated(shape: type[Shape], document: Any) -> Shape:
    """The document as `shape`, or an error that names its first fault and where that is."""
    try:
        return TypeAdapter(shape).validate_python(document)
    except ValidationError as error:
        first = error.errors()[0]
        place = ".".join(str(step)[:80] for step in first["loc"])
        if first["type"] == "missing":
            raise InputError(f"it lacks {place!r}") from None
        raise InputError(f"{place!r} is {quoted(first['input'])}: {first['msg'].lower()}") from None
