"""The look-up form, its answer, and the same question as code to copy."""

import json
import shlex
from dataclasses import dataclass, field
from urllib.parse import urlencode

from fastapi import Request

from warptune.kernels.core.errors import WarptuneError
from warptune.kernels.core.fields import Values, format_value
from warptune.service.dashboard import job_offers, pages, wording
from warptune.service.dashboard.standings import Standing, Standings
from warptune.service.http.refusals import explained
from warptune.service.jobs import advice
from warptune.service.lookup.catalog import Catalog
from warptune.service.lookup.distances import ProblemType
from warptune.service.lookup.ranking import look_up
from warptune.service.records import Answer, Question

# Sets the form's inputs apart from the page's filters. A field is never named `device` or `variant`.
PREFIX = "for."


@dataclass
class Asked:
    """`typed` fills the form."""

    typed: dict[str, str]
    devices: list[str]
    status: int = 200
    fault: str = ""
    answer: Answer | None = None
    snippets: dict[str, str] = field(default_factory=dict)
    arch: str | None = None
    search: str = ""
    tune: str = ""


def ask(request: Request, catalog: Catalog, standings: Standings, example: Standing | None) -> Asked:
    """Until something is asked, it shows a winner's problem, if that takes no compiling."""
    kernel = standings.description
    typed = {k.removeprefix(PREFIX): v for k, v in request.query_params.items() if k.startswith(PREFIX)}
    backends, submitted = {variant.backend for variant in kernel.variants}, bool(typed)
    if example and not submitted:
        values = briefest(standings.problem_type, example.place.values)
        typed = {name: format_value(value) for name, value in values.items()} | {"device": example.device}
    devices = sorted(device.id for device in catalog.devices() if device.backend in backends)
    asked = Asked(typed, devices)
    if not typed:
        return asked
    given = {name: value.strip() for name, value in typed.items() if value.strip()}
    device, variant = given.pop("device", None), given.pop("variant", None)
    try:
        lookup = look_up(catalog, Question(kernel.name, given, device, variant))
        if not (submitted or lookup.settled):
            return asked
        asked.answer = answer = lookup.answer()
    except WarptuneError as error:
        if submitted:
            asked.status, asked.fault = explained(error)
        return asked
    problem = briefest(standings.problem_type, answer.problem)
    # An empty token would be refused where none is needed.
    guarded = bool(catalog.cache.tokens) and "caller" in request.scope
    question = Question(kernel.name, problem, answer.device, variant)
    asked.snippets = snippets(pages.base(request), question, guarded)
    asked.arch = catalog.device(answer.device).arch if answer.launches else None
    source = answer.measured
    if source and (place := standings.problem_type.stored_place(source.problem)):
        asked.search = standings.search_link(place, source.fingerprint.device)
    if answer.match != "exact":
        asked.tune = tune_link(catalog, kernel.name, problem, answer.device)
    return asked


def briefest(problem_type: ProblemType, values: Values) -> Values:
    """Also without what the kernel works out itself, which would not follow when another field is edited."""
    brief, place = wording.telling(values, problem_type.fields), problem_type.stored_place(values)
    for name in [item.name for item in reversed(problem_type.fields) if item.type != "dtype"]:
        fewer = {key: value for key, value in brief.items() if key != name}
        brief = fewer if name in brief and problem_type.stored_place(fewer) == place else brief
    return brief


def tune_link(catalog: Catalog, kernel: str, problem: Values, device: str) -> str:
    """To the job form, filled in. Nothing if no job can tune the problem."""
    if job_offers.obstacle(catalog, kernel, problem, device):
        return ""
    filled = {"new.kernel": kernel, "new.problem": wording.words(problem), "new.device": device}
    return pages.link("jobs", **filled)


def command(verb: str, kernel: str, problem: Values, device: str | None, variant: str | None = None) -> str:
    options = [word for pair in (("--device", device), ("--variant", variant)) if pair[1] for word in pair]
    modules = advice.module_words(kernel) if verb == "tune" else []
    return shlex.join(["warptune", verb, kernel, *wording.pairs(problem), *map(str, options), *modules])


def snippets(base: str, question: Question, guarded: bool) -> dict[str, str]:
    options = {name: value for name in ("device", "variant") if (value := getattr(question, name))}
    problem = ", ".join(f"{_literal(name)}: {_literal(value)}" for name, value in question.problem.items())
    keywords = "".join(f", {name}={_literal(value)}" for name, value in options.items())
    token = ', os.environ["WARPTUNE_TOKEN"]' * guarded
    python = [
        *["import os"] * guarded,
        "import warptune",
        f"client = warptune.Client({_literal(base)}{token})",
        f"answer = client.best({_literal(question.kernel)}, {{{problem}}}{keywords})",
        "print(answer.variant, answer.config, answer.match)",
    ]
    line = command("best", question.kernel, question.problem, question.device, question.variant)
    fields = {name: format_value(value) for name, value in question.problem.items()}
    address = f"{base}/api/v1/best?{urlencode({'kernel': question.kernel, **fields, **options})}"
    header = ' -H "Authorization: Bearer $WARPTUNE_TOKEN"' * guarded
    return {
        "Python": "\n".join(python),
        "CLI": wording.at_server(line, base),
        "curl": f"curl{header} {wording.shell_address(address)}",
    }


def _literal(value: object) -> str:
    return json.dumps(value, ensure_ascii=False) if isinstance(value, str) else repr(value)
