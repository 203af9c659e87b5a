"""The scripts and styles. Each one's address has its hash, so a browser may keep it for good."""

import functools
import gzip
import hashlib
from pathlib import Path
from typing import Any

from starlette.datastructures import Headers
from starlette.responses import Response
from starlette.staticfiles import StaticFiles
from starlette.types import Scope

FOLDER = Path(__file__).with_name("static")


class Assets(StaticFiles):
    """Compresses each file once. For ECharts that takes longer than making most pages does."""

    def __init__(self) -> None:
        super().__init__(directory=FOLDER)

    def file_response(
        self, full_path: Any, stat_result: Any, scope: Scope, status_code: int = 200
    ) -> Response:
        plain = super().file_response(full_path, stat_result, scope, status_code)
        if plain.status_code != 200 or "gzip" not in Headers(scope=scope).get("accept-encoding", ""):
            return plain
        headers = {"Content-Encoding": "gzip", "Vary": "Accept-Encoding"}
        return Response(_compressed(Path(full_path)), status_code, headers, plain.media_type)


def compress() -> None:
    for path in FOLDER.rglob("*.js"):
        _compressed(path.resolve())


@functools.cache
def address(name: str) -> str:
    return f"static/{name}?v={hashlib.sha256((FOLDER / name).read_bytes()).hexdigest()[:10]}"


@functools.cache
def _compressed(path: Path) -> bytes:
    return gzip.compress(path.read_bytes(), 6)
