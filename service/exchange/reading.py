"""Tells a file's format by its content, and reads it whole or not at all."""

import json
import logging
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from warptune.kernels.errors import InputError
from warptune.service.exchange import files, kernel_tuner, t4
from warptune.service.exchange.recording import Recording


def read_recording(path: Path) -> Recording:
    """A Kernel Tuner cache or a T4 file."""
    with _naming(path):
        return _recording(_document(path))


def _recording(document: dict[str, Any]) -> Recording:
    if kernel_tuner.MARK in document or "cache" in document:
        recording = kernel_tuner.read(document)
    elif "schema_version" in document or "results" in document:
        recording = t4.read(document)
    else:
        raise InputError("it is not a Kernel Tuner cache, a T4 file or a warptune export")
    if not recording.entries:
        raise InputError("it holds no results")
    return recording


def _document(path: Path) -> dict[str, Any]:
    if not (text := files.read_text(path)).strip():
        raise InputError("it is empty")
    try:
        document = json.loads(text)
    except json.JSONDecodeError as error:
        fault = f"{error.msg.lower().removesuffix(' at')} at line {error.lineno}, column {error.colno}"
        if f'"{kernel_tuner.MARK}"' not in text:
            raise InputError(f"it is not JSON ({fault})") from None
        if (document := kernel_tuner.close(text)) is None:
            raise InputError(
                f"it is a Kernel Tuner cache that is damaged, or was interrupted within an entry ({fault}); "
                "delete or mend that entry"
            ) from None
        logging.getLogger("warptune").warning("%s is from an interrupted run; reading what it has.", path)
    except (ValueError, RecursionError):
        raise InputError("its JSON is nested too deeply or has a number too long to read") from None
    return document if isinstance(document, dict) else {}


@contextmanager
def _naming(path: Path) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"Cannot read {path}: {error}.") from None
