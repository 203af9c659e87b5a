"""A run in words, and as Markdown and JUnit. Names and reasons come from users, and stay text."""

import json
import re
from collections import Counter
from xml.etree import ElementTree

from warptune.kernels.core.errors import listing
from warptune.kernels.core.space import Config
from warptune.service import limits
from warptune.service.history.records import FAILING, Case, Run, short_commit

COLUMNS = ("case", "verdict", "time", "baseline", "change", "90% interval", "threshold")
_ORDER = (*FAILING, "inconclusive", "faster", "new", "skipped", "pass")
_HEADLINES = {
    "pass": "Passed",
    "fail": "Failed",
    "inconclusive": "Inconclusive",
    "empty": "Nothing was measured",
}


def duration(time_us: float) -> str:
    return f"{time_us:,.1f} us" if time_us >= 1 else f"{1000 * time_us:.4g} ns"


def headline(run: Run) -> str:
    counts = Counter(case.verdict for case in run.cases)
    found = [f"{counts[verdict]} {verdict}" for verdict in _ORDER if counts[verdict]]
    return f"{_HEADLINES[run.outcome]}: {listing(found) if found else 'no case is listed or selected'}."


def context(run: Run) -> list[str]:
    """What was compared with what, and what that did to the baseline."""
    code = (short_commit(run.commit, 12) or "The code") + (" with uncommitted changes" if run.dirty else "")
    against = f"the revision {short_commit(run.base_commit, 12)}" if run.base_commit else "its history"
    driver = run.environment.driver
    under = listing(filter(None, (run.device, driver and f"driver {driver}", run.environment.compiler)))
    lines = [
        f"Project {run.project}. " * bool(run.project)
        + f"{code}{f' on {run.branch}' if run.branch else ''}, against {against} ({under})."
    ]
    if (new := sum(case.verdict == "new" for case in run.cases)) and not run.base_commit:
        some = f"{new} {'case' if new == 1 else 'cases'}"
        lines.append(
            f"This run set the baseline of {some}, with nothing yet to compare."
            if run.moves_baseline
            else f"Nothing was compared for {some}, which a recorded run of the whole suite on the base "
            "branch must first give a baseline."
        )
    elif run.dirty and not (run.moves_baseline or run.base_commit):
        lines.append("Uncommitted changes do not move the baseline.")
    return lines


def rows(run: Run) -> list[tuple[str, ...]]:
    """The worst first."""
    return [
        (
            case.name,
            case.verdict,
            *("" if time is None else duration(time) for time in (case.time_us, case.baseline_us)),
            "" if case.change is None else f"{case.change:+.1%}",
            "" if case.change_low is None else f"{case.change_low:+.1%} to {case.change_high:+.1%}",
            f"{100 * case.threshold:g}%",
        )
        for case in sorted(run.cases, key=lambda case: _ORDER.index(case.verdict))
    ]


def remarks(run: Run) -> list[str]:
    """One that holds for every timed case, such as a new driver, is said once."""
    named: dict[str, list[str]] = {}
    for case in sorted(run.cases, key=lambda case: _ORDER.index(case.verdict)):
        for remark in _remarks(case):
            named.setdefault(remark, []).append(case.name)
    return [
        f"{'All cases' if 1 < len(names) == len(run.cases) else '; '.join(names)}: {remark}"
        for remark, names in named.items()
    ]


def _remarks(case: Case) -> list[str]:
    found = [case.reason, *case.notes]
    if (retune := case.retune) is not None:
        knobs = ", ".join(f"{_toml_key(name)} = {json.dumps(value)}" for name, value in retune.config.items())
        found.append(
            f"A retune would save {retune.gain:.1%}, with the variant {retune.variant} "
            f"and config = {{ {knobs} }}."
        )
    return [one_line(remark) for remark in found if remark]


def _toml_key(name: str) -> str:
    return name if re.fullmatch(r"[\w-]+", name, re.ASCII) else json.dumps(name)


def one_line(text: str) -> str:
    """A crashed kernel's last words may hold anything."""
    return "".join(character if character.isprintable() else " " for character in text[: limits.TEXT])


def markdown(run: Run) -> str:
    lines = [f"### warptune check of {_literal(run.suite)}", "", f"**{headline(run)}**", ""]
    lines += [*map(_literal, context(run)), ""]
    if run.cases:
        table = [COLUMNS, ("---", "---", *["--:"] * (len(COLUMNS) - 2))]
        table += [
            (_literal(name), f"**{verdict}**" if verdict in FAILING else verdict, *figures)
            for name, verdict, *figures in rows(run)
        ]
        lines += [*(f"| {' | '.join(row)} |" for row in table), ""]
    return "\n".join([*lines, *(f"- {_literal(remark)}" for remark in remarks(run))]).strip() + "\n"


def _literal(text: str) -> str:
    """Escapes cannot stop GitHub from making links of @name, #1 and addresses; a zero-width space does."""
    escaped = re.sub(r"[\\`*_\[\]<>|~&$]|^[-+#=]|(?<=\d)[.)](?= )", r"\\\g<0>", text)
    return re.sub(r"@|#|:(?=/|\w+:)|\bwww", r"\g<0>&#8203;", escaped)


def junit(run: Run) -> str:
    """An inconclusive case counts as skipped."""
    tags = dict.fromkeys(FAILING, "failure") | dict.fromkeys(("inconclusive", "skipped"), "skipped")
    counts = Counter(tags.get(case.verdict) for case in run.cases)
    totals = {
        "tests": len(run.cases),
        "failures": counts["failure"],
        "errors": 0,
        "skipped": counts["skipped"],
    }
    attributes = {name: str(value) for name, value in (totals | {"time": run.seconds}).items()}
    suites = ElementTree.Element("testsuites", attributes)
    suite = ElementTree.SubElement(
        suites, "testsuite", attributes, name=run.suite, timestamp=f"{run.started_at:%Y-%m-%dT%H:%M:%S}"
    )
    properties = ElementTree.SubElement(suite, "properties")
    facts = {
        "project": run.project,
        "device": run.device,
        "commit": run.commit,
        "branch": run.branch,
        "base": run.base_commit,
    }
    for name, value in (facts | vars(run.environment)).items():
        ElementTree.SubElement(properties, "property", name=name, value=value)
    figures = {row[0]: row for row in rows(run)}
    for case in run.cases:
        test = ElementTree.SubElement(suite, "testcase", classname=case.kernel, name=case.name)
        if tag := tags.get(case.verdict):
            ElementTree.SubElement(test, tag, message=one_line(f"{case.verdict}: {case.reason}"))
        lines = [f"{name}: {value}" for name, value in zip(COLUMNS, figures[case.name], strict=True) if value]
        lines += [one_line(f"config: {Config.of(case.variant, case.config)}")] if case.variant else []
        ElementTree.SubElement(test, "system-out").text = "\n".join([*lines[1:], *_remarks(case)])
    ElementTree.indent(suites)
    return ElementTree.tostring(suites, "unicode", xml_declaration=True) + "\n"
