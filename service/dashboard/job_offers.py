"""Whether a page may offer a job for a problem, and why one was refused."""

import structlog

from warptune.kernels.core.errors import NotFoundError, WarptuneError
from warptune.kernels.core.fields import Values
from warptune.service.dashboard import wording
from warptune.service.dashboard.parameters import stored_problem, validating
from warptune.service.forms import JobForm
from warptune.service.http.refusals import explained
from warptune.service.jobs import submissions
from warptune.service.lookup.catalog import Catalog


def job_form(kernel: str, problem: str, device: str | None) -> JobForm:
    with validating():
        return JobForm(kernel=kernel, device=device, problem=stored_problem(problem))


def obstacle(catalog: Catalog, kernel: str, problem: Values, device: str) -> str:
    """Why no job can tune it, or nothing. A full queue is none, since it may have room by the click."""
    try:
        return _obstacle(catalog, job_form(kernel, wording.words(problem), device), device)
    except Exception as error:
        return refused(error)[1]


def refused(error: Exception) -> tuple[int, str]:
    """A status and a sentence for any error, since a kernel's own code may raise anything."""
    if isinstance(error, WarptuneError):
        return explained(error)
    structlog.get_logger().error("cannot make a job", exc_info=error)
    return 500, "The server failed on this problem; its log has the cause."


def _obstacle(catalog: Catalog, form: JobForm, device: str) -> str:
    description, _ = catalog.kernel(form.kernel, form.problem)
    if description.external or description.drop_in:
        return "Its own program tunes it."
    try:
        catalog.model(device)
    except NotFoundError:
        return f"No worker has run on {device} yet; start one there first."
    submissions.checked(catalog, form)
    return ""
