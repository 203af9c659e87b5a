"""Pins, queued jobs and regressions, on the server or in the store that the settings name."""

import getpass
import os
import socket
from typing import Any, TypeVar

from pydantic import ValidationError

from warptune import api
from warptune.kernels.core.errors import InputError, NotFoundError
from warptune.kernels.core.fields import Values, format_values
from warptune.service import limits
from warptune.service.forms import Body, JobForm, PinForm
from warptune.service.history import regressions as slowdowns
from warptune.service.history.records import Regression
from warptune.service.jobs import submissions
from warptune.service.lookup import pinning
from warptune.service.records import Pin
from warptune.tuner.backends.devices import Attached, find_attached, is_address

Asked = TypeVar("Asked", bound=Body)


def pin(kernel: str, problem: Values, device: str | None, **choice: Any) -> Pin:
    question, _ = api.question(kernel, problem, device)
    if (client := api.server()) is not None:
        return client.pin(kernel, question.problem, device=question.device, **choice)
    form = _form(PinForm, kernel=kernel, problem=question.problem, device=question.device, **choice)
    return pinning.pin(api.catalog(), form, user())


def unpin(kernel: str, problem: Values, device: str | None) -> Pin:
    question, _ = api.question(kernel, problem, device)
    if (client := api.server()) is not None:
        found = list(client.pins(kernel, question.problem, device=question.device, active=True))
    else:
        filters = {"kernel": kernel} | ({"device": question.device} if question.device else {})
        found = api.catalog().writable.pins(api.catalog().resolve(filters, question.problem), active=True)
    asked = f"{kernel} {format_values(question.problem)}".strip()
    if not found:
        raise NotFoundError(f"{asked} is not pinned on {question.device or 'any device'}.")
    if len(found) > 1:
        raise InputError(f"{len(found)} pins fit {asked}; name the whole problem and the device.")
    return client.unpin(found[0].id) if client else api.catalog().writable.unpin(found[0].id, user())


def queue(kernel: str, problem: Values, local: Attached) -> None:
    """Asks for a problem to be tuned on this device's model."""
    if (client := api.server(retries=0)) is not None:
        client.submit(kernel, problem, device=local.device.id)
    else:
        submissions.submit(
            api.catalog(), _form(JobForm, kernel=kernel, problem=problem, device=local.device.id), user()
        )


def regressions(state: str | None, kernel: str | None, device: str | None) -> list[Regression]:
    if device is not None and is_address(device) and device.strip().lower() != "cpu":
        device = find_attached(device).device.id
    if (client := api.server()) is not None:
        return list(client.regressions(kernel, device=device, state=state))
    store, found, cursor = api.catalog().writable, [], None
    while True:
        page = slowdowns.listed(
            store, state=state, kernel=kernel, device=device, cursor=cursor, limit=limits.PAGE
        )
        found += page.items
        if (cursor := page.next_cursor) is None:
            return found


def acknowledge(id: str, note: str) -> Regression:
    if (client := api.server()) is not None:
        return client.acknowledge(id, note)
    return slowdowns.acknowledge(api.catalog().writable, id, note, user())


def reopen(id: str) -> Regression:
    client = api.server()
    return client._reopen(id) if client else slowdowns.reopen(api.catalog().writable, id)


def _form(shape: type[Asked], **values: Any) -> Asked:
    try:
        return shape(**values)
    except ValidationError as error:
        first = error.errors()[0]
        place = "".join(f"{name}: " for name in first["loc"][:1])
        raise InputError(f"{place}{first['msg'].removeprefix('Value error, ')}.") from None


def user() -> str:
    try:
        name = getpass.getuser()
    except (KeyError, OSError):  # a container's user may have no name
        name = str(os.getuid())
    return f"{name}@{socket.gethostname()}"
