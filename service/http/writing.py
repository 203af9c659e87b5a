"""Routes that change what is served: uploads and pins."""

from fastapi import APIRouter, Request

from warptune.service.exchange import uploads
from warptune.service.forms import KernelForm, PinForm, UploadForm
from warptune.service.http.parameters import Caller, Cursor, Id, Known, Limit, filters, problem_words
from warptune.service.lookup import pinning
from warptune.service.records import KernelDescription, Page, Pin, Receipt
from warptune.service.store import paging

router = APIRouter()


@router.post("/kernels")
def register_kernel(catalog: Known, caller: Caller, form: KernelForm) -> KernelDescription:
    """Describes a kernel that has no Python code, so that its timings can be uploaded. It can be repeated."""
    return uploads.register(catalog, form, caller)


@router.post("/results")
def upload_results(catalog: Known, caller: Caller, form: UploadForm) -> Receipt:
    """Stores a program's own timings, labelled unverified: all of them or none. It can be repeated."""
    uploads.check_medians(form)
    return uploads.take_timings(catalog, form, caller)


@router.get("/pins")
def list_pins(
    request: Request,
    catalog: Known,
    kernel: str | None = None,
    device: str | None = None,
    problem: str = "",
    active: bool = False,
    cursor: Cursor = None,
    limit: Limit = 100,
) -> Page[Pin]:
    """Pins with who set and ended them, newest first. `active` leaves out those that have ended."""
    given = filters(request, "problem", "active", kernel=kernel, device=device)
    wanted = catalog.resolve(given, problem_words(problem))
    found = catalog.writable.pins(wanted, active=active, after=paging.mark(cursor), limit=limit + 1)
    return paging.by_time(found, lambda pin: (pin.pinned_at, pin.id), limit)


@router.post("/pins")
def pin(catalog: Known, caller: Caller, form: PinForm) -> Pin:
    """Fixes the config that is served for one problem on one device model."""
    return pinning.pin(catalog, form, caller)


@router.delete("/pins/{id}")
def unpin(catalog: Known, caller: Caller, id: Id) -> Pin:
    """The winner is served again. The pin stays in the list, with who ended it and when."""
    return catalog.writable.unpin(id, caller)
