import re
import shutil
import subprocess
import tomllib
from datetime import UTC, datetime
from xml.etree import ElementTree

import pytest
from markdown_it import MarkdownIt

from tests.processes import ROOT
from warptune.check import reports
from warptune.service.history.records import Case, Environment, Retune, Run, outcome_of

NASTY = "1. <img src=x> | *a* `b` [c](http://d) &amp; @team #1 \\ $x$ :tada:"


def run_of(*cases, **fields):
    cases = [Case(**{"kernel": "k", "problem": {}, "threshold": 0.02} | case) for case in cases]
    given = {"id": "1", "suite": "s", "device": "h100", "moves_baseline": False, "seconds": 1.0} | fields
    at = datetime(2026, 1, 1, tzinfo=UTC)
    return Run(**given, environment=Environment(), started_at=at, outcome=outcome_of(cases), cases=cases)


def test_users_text_stays_text_in_markdown():
    run = run_of({"name": NASTY, "verdict": "wrong", "reason": f"{NASTY}\n# x"}, suite=NASTY, branch=NASTY)
    page = ElementTree.fromstring(f"<p>{MarkdownIt().enable('table').render(reports.markdown(run))}</p>")
    tags = {"p", "h3", "strong", "table", "thead", "tbody", "tr", "th", "td", "ul", "li"}
    assert {element.tag for element in page.iter()} == tags
    assert page.find(".//td").text.replace("\u200b", "") == NASTY
    assert page.find(".//li").text.replace("\u200b", "") == f"{NASTY}: {NASTY} # x"
    assert not re.search("@team|#1|://", "".join(page.itertext()))


def test_junit_fails_what_the_exit_code_fails():
    verdicts = ["pass", "faster", "new", "skipped", "inconclusive", "regression", "wrong", "vanished"]
    run = run_of(*({"name": f"{NASTY} {v}", "verdict": v, "reason": "a\x00\x1b<b>"} for v in verdicts))
    suite = ElementTree.fromstring(reports.junit(run)).find("testsuite")
    assert [suite.get(name) for name in ("tests", "failures", "skipped")] == ["8", "3", "2"]
    failed = [test.get("name") for test in suite.iter("testcase") if test.find("failure") is not None]
    assert failed == [f"{NASTY} {verdict}" for verdict in verdicts[-3:]]


def test_a_retunes_config_can_be_pasted_into_the_suite():
    config = {"tile": 4, "fast": True, "mode": 'a"b', "a.b": 0.5}
    run = run_of({"name": "c", "verdict": "pass", "retune": Retune(variant="v", config=config, gain=0.1)})
    (remark,) = reports.remarks(run)
    assert tomllib.loads(remark[remark.index("config =") : -1]) == {"config": config}


@pytest.mark.skipif(not shutil.which("actionlint"), reason="needs actionlint")
def test_the_workflow_passes_actionlint():
    workflows = list((ROOT / ".github/workflows").glob("*.yml"))
    done = subprocess.run(["actionlint", *workflows], capture_output=True, text=True)
    assert workflows
    assert done.returncode == 0, done.stdout
