"""Decides who may make a request, before any of its body is read, and bounds that body."""

import ipaddress
from collections.abc import Callable
from contextlib import suppress

from starlette.concurrency import run_in_threadpool
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from warptune.service import limits, records
from warptune.service.http import bodies, browsers
from warptune.service.http.browsers import Headers
from warptune.service.http.refusals import refusal
from warptune.service.http.remembered import BEST
from warptune.service.lookup.cache import StoreCache
from warptune.service.store import tokens
from warptune.service.store.database import StoreError

# A GET needs `read` and anything else `write`, but for these.
LEAST_SCOPE: dict[tuple[str, str], records.Scope] = {
    ("POST", BEST): "read",
    **{
        ("POST", f"/api/v1/{route}"): "read"
        for route in ("answers", "rankings", "trials", "faults", "baselines", "projects")
    },
    **{("POST", f"/api/v1/{route}"): "ci" for route in ("runs", "timings")},
}
# They hold nothing of a team's, and a probe or a browser has no token to send.
_OPEN_PATHS = ("/healthz", "/docs", "/openapi.json")
_OPEN_FOLDERS = ("/static-offline-docs/", browsers.ASSETS)

# A status and its sentence.
Refused = tuple[int, str]


class Guard:
    """Puts the token's name and scope in the scope, as `caller` and `may`.

    `refuse_page` makes the reply where a browser is refused a page.
    """

    def __init__(
        self,
        app: ASGIApp,
        cache: StoreCache,
        loopback: bool,
        public_read: bool,
        refuse_page: Callable[[Scope, int, str], ASGIApp],
    ) -> None:
        self._refuse_page = refuse_page
        self._app, self._cache, self._loopback, self._public_read = app, cache, loopback, public_read

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            return await self._app(scope, receive, send)
        headers, page = dict(scope["headers"]), browsers.is_page(scope["path"])
        if (refused := await self._admit(scope, headers, page)) is not None:
            reply = self._refuse_page(scope, *refused) if page else refusal(*refused)
            return await reply(scope, receive, send)
        if scope["method"] in ("GET", "HEAD"):
            return await self._app(scope, receive, send)
        limit = limits.QUESTIONS_BYTES if page or scope["path"] == BEST else limits.BODY_BYTES
        body = await _read(headers, receive, limit)
        if excess := f"{limit / 2**20:g} MiB" if body is None else bodies.excess(body):
            detail = f"The body is over the limit of {excess}; send it in parts."
            reply = self._refuse_page(scope, 413, detail) if page else refusal(413, detail)
            return await reply(scope, receive, send)
        unread: list[Message] = [{"type": "http.request", "body": body}]

        async def replay() -> Message:
            return unread.pop() if unread else await receive()

        await self._app(scope, replay, send)

    async def _admit(self, scope: Scope, headers: Headers, page: bool) -> Refused | None:
        method, path = scope["method"], scope["path"]
        reading = method in ("GET", "HEAD")
        scheme, _, secret = headers.get(b"authorization", b"").partition(b" ")
        key = tokens.hashed(secret.strip()) if scheme.lower() == b"bearer" else None
        if page and not reading and not browsers.sent_from_here(headers):
            return 403, "A form may be sent only from this server's own pages."
        if page and key is None and (cookie := browsers.signed_in(headers)):
            key = tokens.hashed(cookie)
        if not reading or (key and key not in self._cache.tokens):
            # A token counts from the moment it is made, and a revoked one never writes again.
            with suppress(StoreError):
                await run_in_threadpool(self._cache.refresh)
        # Revoked ones count, so that revoking the last token does not open the server.
        if self._loopback and not self._cache.tokens:
            scope["caller"], scope["may"] = "localhost", "write"
            return _from_another_site(headers)
        if path in browsers.OPEN_PAGES or (
            reading and (path in _OPEN_PATHS or path.startswith(_OPEN_FOLDERS))
        ):
            return None
        needed = LEAST_SCOPE.get((method, path), "read" if reading else "write")
        if key is None:
            if needed == "read" and self._public_read:
                return None
            return 401, "This needs a token: send Authorization: Bearer TOKEN, or set WARPTUNE_TOKEN."
        token = self._cache.tokens.get(key)
        if token is None or token.revoked_at:
            return 401, "The token is unknown or has been revoked."
        scope["caller"], scope["may"] = token.name, token.scope
        if tokens.SCOPES.index(token.scope) < tokens.SCOPES.index(needed):
            return 403, f"The token {token.name!r} has the scope {token.scope}, and this needs {needed}."
        return None


def _from_another_site(headers: Headers) -> Refused | None:
    """A page can aim its browser at loopback, under its own name (DNS rebinding) or under ours."""
    host = headers.get(b"host", b"").decode("latin-1").lower()
    if not _is_loopback(host[1:].partition("]")[0] if host.startswith("[") else host.partition(":")[0]):
        return 403, "Without tokens this server answers only to localhost; see `warptune token`."
    origin = headers.get(b"origin", f"http://{host}".encode("latin-1")).decode("latin-1").lower()
    # An image or a script tag sends no Origin. A link may still be followed, since its page sees nothing.
    embedded = headers.get(b"sec-fetch-site") in (b"cross-site", b"same-site")
    if origin != f"http://{host}" or (embedded and headers.get(b"sec-fetch-dest") != b"document"):
        return 403, "A page of another site may not use this server."
    return None


def _is_loopback(name: str) -> bool:
    try:
        return name in ("localhost", "127.0.0.1") or ipaddress.ip_address(name).is_loopback
    except ValueError:
        return False


async def _read(headers: Headers, receive: Receive, limit: int) -> bytes | None:
    """None as soon as it is known to be too long."""
    if int(headers.get(b"content-length", 0)) > limit:
        return None
    body = bytearray()
    while True:
        message = await receive()
        body += message.get("body", b"")
        if len(body) > limit:
            return None
        if not message.get("more_body"):
            return bytes(body)
