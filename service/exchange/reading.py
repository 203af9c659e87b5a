"""Tells a file's format by its content, and reads it whole or not at all."""

import json
import logging
from collections import Counter
from contextlib import suppress
from pathlib import Path
from typing import Any

from warptune.kernels.core.declarations import Knob
from warptune.kernels.core.errors import InputError, quoted
from warptune.service.exchange import archive, files, kernel_tuner, size_keyed, t4
from warptune.service.exchange.archive import Archive
from warptune.service.exchange.recording import Recording, unread_in
from warptune.service.exchange.size_keyed import SizeKeyed
from warptune.service.shipped import Shipment

_LISTED = 10
_log = logging.getLogger("warptune")


def read(path: Path) -> Archive | Recording | SizeKeyed:
    """What a file holds and is not kept is named in one warning."""
    unread: Counter[str] = Counter()
    try:
        document = _document(path, unread)
        found: Archive | Recording | SizeKeyed
        if document.get("format") == archive.FORMAT:
            found = archive.read(document)
        elif size_keyed.is_one(document):
            found = size_keyed.read(document, path.name)
        else:
            found = _recording(document, unread)
    except InputError as error:
        raise InputError(f"Cannot read {path}: {str(error).removesuffix('.')}.") from None
    if unread:
        parts = [what + f" ({count:,} times)" * (count > 1) for what, count in unread.items()]
        more = f"; and {len(parts) - _LISTED:,} more" * (len(parts) > _LISTED)
        _log.warning("Of %s, this is not used: %s%s.", path, "; ".join(parts[:_LISTED]), more)
    return found


def read_recording(path: Path) -> Recording:
    if isinstance(found := read(path), Archive):
        raise InputError(
            f"{path} is a warptune export, not one space; export that with --format kernel-tuner."
        )
    if isinstance(found, SizeKeyed):
        raise InputError(f"{path} has one config for each size and no times, so there is nothing to search.")
    return found


def read_shipments(path: Path) -> tuple[Shipment, ...]:
    """The winners and pins of our own export, for `Catalog(None, shipments)`."""
    if not isinstance(found := read(path), Archive):
        raise InputError(f"{path} is another tool's file; import it, and use an export of the result.")
    return found.shipments()


def _recording(document: dict[str, Any], unread: Counter[str]) -> Recording:
    if kernel_tuner.MARK in document or "cache" in document:
        recording = kernel_tuner.read(document)
    elif "schema_version" in document or "results" in document:
        recording = t4.read(document)
    else:
        raise InputError(
            "it is not a Kernel Tuner cache, a T4 file, configs keyed by size or a warptune export"
        )
    if not recording.entries:
        raise InputError("it holds no results")
    configs = [entry.config for entry in recording.entries]
    if repeats := len(configs) - len(set(configs)):
        unread["in ranking, an earlier entry of a config that has a later one"] = repeats
    # Python takes 1, 1.0 and True for one value, where a compiler does not.
    spellings: dict[tuple[str, str, Knob], Knob] = {}
    for config in configs:
        for name, value in config.items:
            if type(other := spellings.setdefault((config.variant, name, value), value)) is not type(value):
                raise InputError(
                    f"its parameter {quoted(name)} is both {other} and {value}, which would be stored as one"
                )
    unread.update(recording.unread)
    return recording


def _document(path: Path, unread: Counter[str]) -> dict[str, Any]:
    def mapping(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        if len(found := dict(pairs)) < len(pairs):
            keys = Counter(key for key, _ in pairs) - Counter(found.keys())
            unread.update(unread_in("an earlier value of the repeated key", keys.elements()))
        return found

    def parse(text: str) -> dict[str, Any]:
        unread.clear()
        document = json.loads(text, object_pairs_hook=mapping)
        return document if isinstance(document, dict) else {}

    if not (text := files.read_text(path)).strip():
        raise InputError("it is empty")
    try:
        return parse(text)
    except json.JSONDecodeError as error:
        fault = f"{error.msg.lower().removesuffix(' at')} at line {error.lineno}, column {error.colno}"
    except (ValueError, RecursionError):
        raise InputError("its JSON is nested too deeply or has a number too long to read") from None
    if f'"{kernel_tuner.MARK}"' not in text:
        raise InputError(f"it is not JSON ({fault})")
    for braces in ("}}", "}"):  # a run that is stopped between two entries leaves them open
        with suppress(ValueError, RecursionError):
            document = parse(text.rstrip().removesuffix(",") + braces)
            _log.warning("%s is from an interrupted run; reading what it has.", path)
            return document
    raise InputError(
        f"it is a Kernel Tuner cache that is damaged, or was interrupted within an entry ({fault}); "
        "delete or mend that entry"
    )
