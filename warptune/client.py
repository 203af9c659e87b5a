"""A client for a warptune server."""

import functools
import re
import shlex
import time
from base64 import b64encode
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import fields, is_dataclass, replace
from typing import Any
from urllib.parse import unquote
from uuid import uuid4

import httpx
from pydantic import TypeAdapter, ValidationError
from pydantic_core import to_json

from warptune.kernels.core.errors import InputError, NoConfigError, NotFoundError, WarptuneError, quoted
from warptune.kernels.core.fields import format_value, tupled
from warptune.kernels.core.ranges import spelled
from warptune.service import limits
from warptune.service.history.records import Regression, Run
from warptune.service.records import Answer, Job, KernelDescription, Page, Pin, Receipt, Result, Worker
from warptune.tuner.records import Device

CONNECT_S = 3.0
FIRST_PAUSE_S = 0.25
_PASSING = (502, 503, 504)
_REFUSALS: dict[int, type[WarptuneError]] = {404: NotFoundError, 409: NoConfigError} | dict.fromkeys(
    (400, 413, 422), InputError
)

Problem = Mapping[str, Any]
_adapter = functools.cache(TypeAdapter)
_tls = functools.cache(httpx.create_ssl_context)


class ServerError(WarptuneError):
    """The server cannot be reached, will not serve this token or this much, or is not warptune."""


class Client:
    """Refusals are raised as `WarptuneError`, with the server's sentence. An error's `status` is that of
    the reply, or None if there was none.

    A request that is safe to repeat is sent up to `retries` more times when the server or its database
    is away. `submit` and `pin` are not, once they may have arrived.
    """

    def __init__(
        self, url: str, token: str | None = None, *, timeout: float = 30.0, retries: int = 2
    ) -> None:
        # Credentials go in a header, so that neither our messages nor httpx's can show them.
        parts = re.fullmatch(r"(?is)(https?://)?(?:([^/:]*(?::(?!//).*)?)@)?([^?#]*)", url.strip())
        if parts is None or "://" in parts[3]:
            raise _error(InputError, "That is not a server's URL; write https://host/path or host:port.")
        scheme, login, place = parts.groups()
        self._url = (scheme or "http://") + place.rstrip("/").removesuffix("/api/v1")
        if token and not (token.isascii() and token.isprintable()):
            raise _error(InputError, "A token is printable ASCII, and this one is not.")
        self._headers = {"Content-Type": "application/json"}
        if login:
            pair = unquote(login if ":" in login else f"{login}:")
            self._headers["Authorization"] = f"Basic {b64encode(pair.encode()).decode()}"
        elif token:
            self._headers["Authorization"] = f"Bearer {token.strip()}"
        self._timeout, self._retries = httpx.Timeout(timeout, connect=min(timeout, CONNECT_S)), retries

    def best(
        self,
        kernel: str,
        problem: Problem,
        *,
        device: str | None = None,
        variant: str | None = None,
        driver: str | None = None,
        compiler: str | None = None,
        source: str | None = None,
    ) -> Answer:
        fingerprint = {"device": device, "driver": driver, "compiler": compiler, "source": source}
        return self._send(
            "GET", "best", Answer, {**problem, "kernel": kernel, "variant": variant, **fingerprint}
        )

    def best_many(self, questions: Sequence[Mapping[str, Any]]) -> list[Answer | WarptuneError]:
        """Each question has `best`'s arguments by name, and gets its answer or its error."""
        replies = []
        for start in range(0, len(questions), limits.QUESTIONS):
            batch = questions[start : start + limits.QUESTIONS]
            replies += self._send("POST", "best", list[Answer | dict[str, str]], body=batch)
        return [_error(WarptuneError, item["detail"]) if isinstance(item, dict) else item for item in replies]

    def kernels(self, name: str | None = None) -> list[KernelDescription]:
        return list(self._pages("kernels", Page[KernelDescription], name=name))

    def devices(self) -> list[Device]:
        return list(self._pages("devices", Page[Device]))

    def results(
        self,
        kernel: str | None = None,
        problem: Problem | None = None,
        *,
        device: str | None = None,
        variant: str | None = None,
        status: str | None = None,
        winners: bool = False,
    ) -> Iterator[Result]:
        """Trials, newest first, fetched a page at a time."""
        filters = {"device": device, "variant": variant, "status": status, "winners": winners}
        return self._pages("results", Page[Result], kernel=kernel, problem=_words(problem), **filters)

    def register(self, description: Mapping[str, Any]) -> KernelDescription:
        """Describes a kernel that has no Python code."""
        return self._send("POST", "kernels", KernelDescription, body=description)

    def upload(
        self,
        kernel: str,
        device: str | Mapping[str, str],
        results: Sequence[Mapping[str, Any]],
        *,
        driver: str = "",
        compiler: str = "",
        source: str | None = None,
    ) -> Receipt:
        """Stores timings of your own, as unverified. `source` says which description they are of."""
        body = {
            "kernel": kernel,
            "device": device,
            "driver": driver,
            "compiler": compiler,
            "source": source,
            "results": results,
        }
        return self._send("POST", "results", Receipt, body=body)

    def submit(
        self,
        kernel: str,
        problem: Problem | None = None,
        *,
        sweep: Mapping[str, Sequence[Any]] | None = None,
        device: str | None = None,
        kind: str = "tune",
        trials: int | None = None,
        seconds: float | None = None,
        fresh: bool = False,
        configs: int | None = None,
    ) -> Job:
        """A size may be a range, as in `warptune.tune`. A range in place of a sweep's list is that list."""
        body = {
            "kernel": kernel,
            "problem": {name: spelled(value) for name, value in (problem or {}).items()},
            "sweep": {
                name: list(map(spelled, values)) if isinstance(values, list | tuple) else values
                for name, values in (sweep or {}).items()
            },
            "device": device,
            "kind": kind,
        }
        budget = {"trials": trials, "seconds": seconds, "fresh": fresh, "configs": configs}
        return self._send("POST", "jobs", Job, body=body | budget, repeatable=False)

    def job(self, id: str) -> Job:
        return self._send("GET", f"jobs/{_checked_id(id)}", Job)

    def jobs(
        self,
        kernel: str | None = None,
        *,
        device: str | None = None,
        kind: str | None = None,
        state: str | None = None,
    ) -> Iterator[Job]:
        return self._pages("jobs", Page[Job], kernel=kernel, device=device, kind=kind, state=state)

    def cancel(self, id: str) -> Job:
        return self._send("DELETE", f"jobs/{_checked_id(id)}", Job)

    def workers(self, *, device: str | None = None) -> list[Worker]:
        return list(self._pages("workers", Page[Worker], device=device))

    def pin(
        self,
        kernel: str,
        problem: Problem,
        *,
        device: str | None = None,
        variant: str | None = None,
        config: Mapping[str, Any] | None = None,
        previous: bool = False,
        note: str = "",
        source: str | None = None,
    ) -> Pin:
        """Fixes `config`, or the `previous` winner, or else what is served now."""
        body = {"kernel": kernel, "problem": problem, "device": device, "note": note, "source": source}
        choice = {"variant": variant, "config": config, "previous": previous}
        return self._send("POST", "pins", Pin, body=body | choice, repeatable=False)

    def unpin(self, id: str) -> Pin:
        return self._send("DELETE", f"pins/{_checked_id(id)}", Pin)

    def pins(
        self,
        kernel: str | None = None,
        problem: Problem | None = None,
        *,
        device: str | None = None,
        active: bool = False,
    ) -> Iterator[Pin]:
        return self._pages(
            "pins", Page[Pin], kernel=kernel, problem=_words(problem), device=device, active=active
        )

    def runs(
        self,
        kernel: str | None = None,
        *,
        project: str | None = None,
        suite: str | None = None,
        device: str | None = None,
        branch: str | None = None,
        commit: str | None = None,
        outcome: str | None = None,
    ) -> Iterator[Run]:
        """Runs of `warptune check`, newest first. `commit` may be the beginning of one."""
        filters = {"suite": suite, "device": device, "branch": branch, "commit": commit, "outcome": outcome}
        return self._pages("runs", Page[Run], kernel=kernel, project=project, **filters)

    def judge(self, project: str, device: str, cases: Sequence[Mapping[str, Any]], **about: Any) -> Run:
        """Has times of your own judged and recorded.

        `about` has the rest of `POST /timings`, such as `commit`.
        """
        body = {"id": uuid4().hex, "project": project, "device": device, "cases": cases, **about}
        return self._send("POST", "timings", Run, body=body)

    def regressions(
        self,
        kernel: str | None = None,
        *,
        project: str | None = None,
        device: str | None = None,
        state: str | None = None,
    ) -> Iterator[Regression]:
        return self._pages(
            "regressions", Page[Regression], kernel=kernel, project=project, device=device, state=state
        )

    def acknowledge(self, id: str, note: str) -> Regression:
        """Accepts a regression's `after_us` as the baseline, or less after a partial fix, and no more."""
        return self._change_regression(id, {"note": note})

    def _change_regression(self, id: str, body: Mapping[str, str]) -> Regression:
        return self._send("PATCH", f"regressions/{_checked_id(id)}", Regression, body=body)

    def _pages(self, route: str, shape: Any, **filters: Any) -> Iterator[Any]:
        cursor = None
        while True:
            page = self._send("GET", route, shape, filters | {"cursor": cursor})
            yield from page.items
            if (cursor := page.next_cursor) is None:
                return

    def _send(
        self,
        method: str,
        route: str,
        shape: Any,
        parameters: Mapping[str, Any] | None = None,
        *,
        body: Any = None,
        repeatable: bool = True,
    ) -> Any:
        request = functools.partial(
            httpx.request,
            method,
            f"{self._url}/api/v1/{route}",
            params={name: format_value(x) for name, x in (parameters or {}).items() if x is not None},
            content=None if body is None else to_json(body, fallback=_plain),
            headers=self._headers,
            timeout=self._timeout,
            verify=_tls(),
        )
        try:
            for pause_s in (FIRST_PAUSE_S * 2**number for number in range(self._retries)):
                try:
                    reply = request()
                    if not (repeatable and reply.status_code in _PASSING):
                        return self._read(reply, shape)
                except httpx.TransportError as error:
                    if not (repeatable or isinstance(error, httpx.ConnectError | httpx.ConnectTimeout)):
                        raise
                time.sleep(pause_s)
            return self._read(request(), shape)
        except (httpx.HTTPError, httpx.InvalidURL) as error:
            raise self._failure(error) from error

    def _read(self, reply: httpx.Response, shape: Any) -> Any:
        status = reply.status_code
        try:
            if status < 400 or "json" not in reply.headers.get("content-type", ""):
                return _with_tuples(_adapter(shape).validate_json(reply.raise_for_status().content))
            detail = _adapter(dict[str, str]).validate_json(reply.content)["detail"]
        except httpx.HTTPStatusError as error:
            raise self._failure(error, status) from error
        except (ValidationError, KeyError) as error:
            raise _error(
                ServerError, f"{self._url} does not answer like a warptune server.", status
            ) from error
        if status in _REFUSALS:
            raise _error(_REFUSALS[status], detail, status)
        raise _error(ServerError, f"The server at {self._url} refused: {detail}", status)

    def _failure(self, error: Exception, status: int | None = None) -> WarptuneError:
        cause = str(error).partition("\n")[0].rstrip(".") or type(error).__name__
        return _error(ServerError, f"The server at {self._url} failed: {cause}.", status)


def _error(kind: type[WarptuneError], message: str, status: int | None = None) -> WarptuneError:
    error = kind(message)
    error.status = status
    return error


def _checked_id(id: object) -> str:
    if not (isinstance(id, str) and re.fullmatch(r"[\w-]+", id, re.ASCII)):
        raise _error(InputError, f"{quoted(id)} is not an id; give the `id` of a job, a pin or a regression.")
    return id


def _words(problem: Problem | None) -> str:
    return shlex.join(
        f"{name}={format_value(x)}" for name, x in (problem or {}).items() if x not in (None, "")
    )


def _plain(value: Any) -> Any:
    """NumPy's numbers and arrays, ranges, mappings, and dtypes by name."""
    if hasattr(value, "tolist"):
        return value.tolist()
    return (
        dict(value) if isinstance(value, Mapping) else list(value) if isinstance(value, range) else str(value)
    )


def _with_tuples(value: Any) -> Any:
    """Every problem within a reply as it is held locally: JSON has only lists."""
    if isinstance(value, list):
        return [_with_tuples(item) for item in value]
    if not is_dataclass(value) or isinstance(value, type):
        return value
    parts = {item.name: getattr(value, item.name) for item in fields(value)}
    return replace(value, **{k: tupled(v) if k == "problem" else _with_tuples(v) for k, v in parts.items()})
