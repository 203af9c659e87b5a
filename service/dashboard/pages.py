"""Renders templates, and makes the links between pages."""

import functools
from http import HTTPStatus
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

import jinja2
from fastapi import Request
from fastapi.responses import HTMLResponse, RedirectResponse

from warptune.service.dashboard import assets, resources, wording
from warptune.service.http import browsers
from warptune.service.jobs import advice
from warptune.service.store.tables import storable

_TITLES = {403: "Not allowed", 404: "Not found", 500: "Something went wrong", 503: "The database is away"}


def link(page: str, /, **parameters: object) -> str:
    """Relative, and without the parameters that are empty."""
    query = urlencode({name: value for name, value in parameters.items() if value not in (None, "")})
    return f"./{page}?{query}" if query else f"./{page}"


def here(request: Request, /, **changes: object) -> str:
    """The page that was asked for, with some parameters changed."""
    return link(request.scope["path"][1:], **{**request.query_params, **changes})


def root(request: Request) -> str:
    """The way up from a path that is no page's, and may be of any depth."""
    return "../" * (request.scope["path"].count("/") - 1)


def base(request: Request) -> str:
    """The server's address in snippets, as far as it can tell."""
    return str(request.base_url).rstrip("/")


def may_write(request: Request) -> bool:
    return request.scope.get("may") == "write"


def compile_templates() -> None:
    for name in _TEMPLATES.list_templates(["html"]):
        _TEMPLATES.get_template(name)


def render(request: Request, template: str, /, status: int = 200, **values: Any) -> HTMLResponse:
    text = _TEMPLATES.get_template(f"{template}.html").render(
        root=root(request),
        base=base(request),
        query=request.query_params,
        here=functools.partial(here, request),
        caller=request.scope.get("caller"),
        may=request.scope.get("may"),
        may_write=may_write(request),
        signed_in=browsers.COOKIE in request.cookies,
        **values,
    )
    return HTMLResponse(storable(text), status)


def error(request: Request, status: int, detail: str) -> HTMLResponse:
    return render(request, "error", status, title=_TITLES.get(status, "That cannot be done"), detail=detail)


def see(address: str) -> RedirectResponse:
    return RedirectResponse(address, HTTPStatus.SEE_OTHER)


_TEMPLATES = jinja2.Environment(
    loader=jinja2.FileSystemLoader(Path(__file__).with_name("templates")),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_TEMPLATES.globals.update(link=link, asset=assets.address, vars=vars, advice=advice)
_TEMPLATES.filters.update(wording.FILTERS, limits=resources.limits)
_TEMPLATES.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
