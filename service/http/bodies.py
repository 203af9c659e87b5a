"""The limits on every request's body, applied in the order that keeps the cost of a refusal small."""

import functools
import json
import math
from types import new_class
from typing import Any

import numpy as np
from fastapi import Request
from fastapi.exceptions import RequestValidationError
from pydantic import TypeAdapter, ValidationError
from pydantic_core import SchemaValidator

from warptune.kernels.core.errors import InputError
from warptune.service import limits
from warptune.service.store.tables import storable


def excess(body: bytes) -> str | None:
    """The limit that it would be over once parsed. Three bytes of JSON can take seventy of memory."""
    if len(body) <= limits.CONTAINERS:
        return None
    text = body.decode(json.detect_encoding(body), "replace").encode()
    codes = np.frombuffer(text.replace(b"\\\\", b"").replace(b'\\"', b""), np.uint8)
    unquoted = codes[~np.logical_xor.accumulate(codes == ord('"'))].tobytes()
    if (containers := unquoted.count(b"[") + unquoted.count(b"{")) > limits.CONTAINERS:
        return f"{limits.CONTAINERS:,} lists and objects"
    return f"{limits.VALUES:,} values" if containers + unquoted.count(b",") > limits.VALUES else None


async def check(request: Request) -> None:
    """A dependency, since those run before FastAPI validates. What passes fits either database."""
    if (field := request.scope["route"].body_field) is None:
        return
    try:
        body = await request.json()
    except (ValueError, RecursionError):  # FastAPI refuses it, and says why
        return
    _inspect(body, ("body",))
    try:
        _until_first_fault(field.field_info.annotation).validate_python(body, from_attributes=True)
    except ValidationError as error:
        faults = [fault | {"loc": ("body", *fault["loc"])} for fault in error.errors(include_url=False)]
        raise RequestValidationError(faults, body=await request.body()) from None


def _inspect(value: Any, path: tuple[Any, ...]) -> None:
    if fault := "is nested too deeply" if len(path) > limits.DEPTH else _fault(value):
        raise InputError(f"{'.'.join(map(str, path))[:200]} {fault}.")
    if isinstance(value, dict):
        for key, item in value.items():
            _inspect(key, path)
            _inspect(item, (*path, key))
    elif isinstance(value, list):
        for index, item in enumerate(value):
            _inspect(item, (*path, index))


def _fault(value: object) -> str | None:
    match value:
        case float() if not math.isfinite(value):
            return f"is {value}, not a finite number"
        case int() if value.bit_length() > 63:
            return "does not fit 64 bits"
        case str() if len(value) > limits.STRING:
            return f"is longer than {limits.STRING:,} characters"
        case str() if storable(value) != value:
            return "holds a NUL or half a surrogate pair"
        case list() | dict() if len(value) > limits.ITEMS:
            return f"has more than {limits.ITEMS:,} items"
    return None


@functools.cache
def _until_first_fault(shape: Any) -> SchemaValidator:
    """FastAPI would build an error for every bad item of every list, at a kilobyte each."""

    def copy(node: Any) -> Any:
        if isinstance(node, list):
            return list(map(copy, node))
        if not isinstance(node, dict):
            return node
        node = {key: item if key == "default" else copy(item) for key, item in node.items()}
        if node.get("type") in ("list", "tuple"):
            node["fail_fast"] = True
        elif node.get("type") == "model":
            # Of a model that has been built, pydantic takes the validator and ignores this schema.
            node["cls"] = new_class("Unbuilt", (node["cls"],), {"defer_build": True})
        return node

    return SchemaValidator(copy(TypeAdapter(shape).core_schema))
