"""Signing in and out. The cookie holds the token itself, so revoking the token ends the sign-in."""

import re
from typing import Any

from fastapi import APIRouter, Request
from fastapi.responses import Response

from warptune.service.dashboard import pages
from warptune.service.dashboard.parameters import Posted
from warptune.service.http.browsers import COOKIE
from warptune.service.store import tokens

LIFETIME_S = 30 * 86400
# A page's name and its query: no scheme, host or second slash can pass.
_OWN_PAGE = re.compile(r"\./(?!sign-)[a-z]*(\?[\w%&=+.~-]*)?", re.ASCII)

router = APIRouter()


def demand(request: Request) -> Response:
    """Sends a browser without a valid token to the form, and back afterwards."""
    # htmx would follow a redirect, and put the form inside the page. After a reload the page itself asks.
    if "hx-request" in request.headers:
        return Response(headers={"HX-Refresh": "true"})
    back, ended = pages.here(request) if request.method == "GET" else None, COOKIE in request.cookies
    reply = pages.see(pages.root(request) + pages.link("sign-in", next=back, ended="1" * ended))
    if ended:
        reply.delete_cookie(COOKIE, **_attributes(request))
    return reply


@router.get("/sign-in")
async def form(request: Request, next: str = "", ended: str = "") -> Response:
    if pages.may_write(request):  # the server has no tokens, and needs none
        return pages.see(_own(next))
    fault = "The token that you signed in with is unknown or has been revoked." if ended else ""
    return pages.render(request, "sign_in", next=_own(next), fault=fault)


@router.post("/sign-in")
async def sign_in(request: Request, posted: Posted) -> Response:
    secret, back = posted.get("token", "").strip(), _own(posted.get("next", ""))
    token = request.app.state.catalog.cache.tokens.get(tokens.hashed(secret.encode()))
    if token is None or token.revoked_at:
        return pages.render(
            request, "sign_in", 403, next=back, fault="That token is unknown or has been revoked."
        )
    request.scope["caller"] = token.name
    reply = pages.see(back)
    reply.set_cookie(COOKIE, secret, max_age=LIFETIME_S, **_attributes(request))
    return reply


@router.post("/sign-out")
async def sign_out(request: Request) -> Response:
    reply = pages.see(pages.link(""))
    reply.delete_cookie(COOKIE, **_attributes(request))
    return reply


def _own(address: str) -> str:
    return address if _OWN_PAGE.fullmatch(address) else pages.link("")


def _attributes(request: Request) -> dict[str, Any]:
    """Without a path, the browser keeps the cookie to the folder that it sees, a proxy's prefix included."""
    schemes = (request.scope["scheme"], *map(request.headers.get, ("origin", "x-forwarded-proto")))
    secure = any(scheme and scheme.startswith("https") for scheme in schemes)
    return {"path": None, "httponly": True, "samesite": "lax", "secure": secure}
