"""What the guard needs to know of the dashboard: which paths are pages, and who sent a form."""

from starlette.requests import cookie_parser

COOKIE = "warptune_token"
OPEN_PAGES = ("/sign-in", "/sign-out")
ASSETS = "/static/"
_NOT_PAGES = ("/healthz", "/metrics", "/docs", "/openapi.json", "/static-offline-docs/")

Headers = dict[bytes, bytes]


def is_page(path: str) -> bool:
    """A client with a mistaken prefix in its URL still gets JSON."""
    return "/api/" not in path and not path.startswith(_NOT_PAGES)


def signed_in(headers: Headers) -> bytes | None:
    """The token in the cookie. The API never takes it, so no other site can borrow it there."""
    secret = cookie_parser(headers.get(b"cookie", b"").decode("latin-1")).get(COOKIE)
    return secret.encode() if secret else None


def sent_from_here(headers: Headers) -> bool:
    """SameSite alone would trust every port and subdomain of the site."""
    if (site := headers.get(b"sec-fetch-site")) is not None:
        return site == b"same-origin"
    # Over plain HTTP a browser sends Sec-Fetch-Site only to localhost.
    origin = headers.get(b"origin", b"").lower().partition(b"://")[2]
    hosts = (headers.get(b"host", b""), headers.get(b"x-forwarded-host", b""))
    return bool(origin) and origin in map(bytes.lower, hosts)
