"""Tells a file's format by its content, and reads it whole or not at all."""

import json
import logging
from pathlib import Path
from typing import Any

from warptune.kernels.core.errors import InputError
from warptune.service.exchange import archive, files, kernel_tuner, t4
from warptune.service.exchange.archive import Archive
from warptune.service.exchange.recording import Recording
from warptune.service.shipped import Shipment


def read(path: Path) -> Archive | Recording:
    try:
        document = _document(path)
        return archive.read(document) if document.get("format") == archive.FORMAT else _recording(document)
    except InputError as error:
        raise InputError(f"Cannot read {path}: {str(error).removesuffix('.')}.") from None


def read_recording(path: Path) -> Recording:
    if isinstance(found := read(path), Archive):
        raise InputError(
            f"{path} is a warptune export, not one space; export that with --format kernel-tuner."
        )
    return found


def read_shipments(path: Path) -> tuple[Shipment, ...]:
    """The winners and pins of our own export, for `Catalog(None, shipments)`."""
    if not isinstance(found := read(path), Archive):
        raise InputError(f"{path} is another tool's file; import it, and use an export of the result.")
    return found.shipments()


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
