"""Routes that warptune's own commands and calls use. They may change in any release."""

from dataclasses import replace

from fastapi import APIRouter

from warptune.service.descriptions import checked
from warptune.service.exchange import uploads
from warptune.service.forms import TuningForm
from warptune.service.http.parameters import Asked, Caller, Known
from warptune.service.lookup.ranking import look_up
from warptune.service.records import Answer, ClientQuestion, Ranking, Result
from warptune.service.results import StoredResults

router = APIRouter(tags=["internal"])


@router.post("/answers")
def answer(catalog: Known, caller: Caller, asked: Asked, question: ClientQuestion) -> Answer:
    """`GET /best`, also for a device model that the server has never met. Nothing is changed."""
    asked.count((lookup := look_up(catalog, _checked(question), caller)).missed)
    return lookup.answer()


@router.post("/rankings")
def rank(catalog: Known, caller: Caller, asked: Asked, question: ClientQuestion) -> Ranking:
    """The winners and failures of a problem, for a caller with the code to pick from. Nothing is changed."""
    asked.count((lookup := look_up(catalog, _checked(question), caller)).missed)
    return lookup.ranking()


@router.post("/trials")
def trials(catalog: Known, caller: Caller, question: ClientQuestion) -> list[Result]:
    """The trials of a problem on a device, for a search to resume from. Nothing is changed."""
    return StoredResults(catalog, caller).trials(_checked(question))


@router.post("/faults")
def faults(catalog: Known, caller: Caller, question: ClientQuestion) -> list[Result]:
    """A kernel's trials that were wrong or crashed, which a range's tune avoids. Nothing is changed."""
    return StoredResults(catalog, caller).faults(_checked(question))


@router.post("/tunings")
def add(catalog: Known, caller: Caller, form: TuningForm) -> None:
    """Stores what warptune has measured. Other programs use `POST /results`."""
    StoredResults(catalog, caller).add(uploads.read_tuning(form))


def _checked(question: ClientQuestion) -> ClientQuestion:
    if question.model is not None:
        uploads.check_device(question.model)
    return replace(question, description=question.description and checked(question.description))
