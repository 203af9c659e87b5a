"""A client for a warptune server."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import httpx
from pydantic import TypeAdapter, ValidationError

from warptune.kernels.errors import InputError, NotFoundError, WarptuneError
from warptune.kernels.fields import format_value, format_values, tupled
from warptune.service.records import Answer, KernelDescription, Page, Result
from warptune.tuner.records import Device

# An inexact answer may have to compile on the server.
TIMEOUT = httpx.Timeout(30.0, connect=3.0)


class ServerError(WarptuneError):
    """The server cannot be reached, or did not answer as warptune does."""


class Client:
    """Refusals are raised as `WarptuneError`, with the server's sentence."""

    def __init__(self, url: str, token: str | None = None) -> None:
        self._url = url.rstrip("/").removesuffix("/api/v1")
        if token and not (token.isascii() and token.isprintable()):
            raise InputError("A token is printable ASCII, and this one is not.")
        self._headers = {"Authorization": f"Bearer {token}"} if token else {}

    def kernels(self) -> list[KernelDescription]:
        return list(self._pages("kernels", Page[KernelDescription], {}))

    def devices(self) -> list[Device]:
        return list(self._pages("devices", Page[Device], {}))

    def results(
        self,
        kernel: str | None = None,
        problem: Mapping[str, Any] | None = None,
        *,
        device: str | None = None,
        variant: str | None = None,
        status: str | None = None,
        winners: bool = False,
    ) -> Iterator[Result]:
        """Trials, newest first, fetched a page at a time."""
        filters = {
            "kernel": kernel,
            "device": device,
            "variant": variant,
            "status": status,
            "winners": winners,
        }
        return self._pages("results", Page[Result], filters | {"problem": format_values(problem or {})})

    def best(
        self,
        kernel: str,
        problem: Mapping[str, Any],
        *,
        device: str | None = None,
        variant: str | None = None,
        driver: str | None = None,
        compiler: str | None = None,
        source: str | None = None,
    ) -> Answer:
        fingerprint = {"device": device, "driver": driver, "compiler": compiler, "source": source}
        answer = self._get("best", Answer, {**problem, "kernel": kernel, "variant": variant, **fingerprint})
        candidates = [replace(item, problem=tupled(item.problem)) for item in answer.candidates]
        return replace(answer, problem=tupled(answer.problem), candidates=candidates)

    def _pages(self, route: str, shape: Any, parameters: dict[str, Any]) -> Iterator[Any]:
        cursor = "0"
        while cursor is not None:
            page = self._get(route, shape, parameters | {"cursor": cursor})
            yield from page.items
            cursor = page.next_cursor

    def _get(self, route: str, shape: Any, parameters: Mapping[str, Any]) -> Any:
        query = {name: format_value(value) for name, value in parameters.items() if value is not None}
        try:
            reply = httpx.get(
                f"{self._url}/api/v1/{route}", params=query, headers=self._headers, timeout=TIMEOUT
            )
            if reply.status_code in (404, 422):
                detail = TypeAdapter(dict[str, str]).validate_json(reply.content).get("detail")
                raise (NotFoundError if reply.status_code == 404 else InputError)(detail)
            return TypeAdapter(shape).validate_json(reply.raise_for_status().content)
        except (httpx.HTTPError, httpx.InvalidURL) as error:
            raise ServerError(
                f"The server at {self._url} failed: {str(error).partition(chr(10))[0]}."
            ) from error
        except ValidationError as error:
            raise ServerError(f"{self._url} does not answer like a warptune server.") from error
