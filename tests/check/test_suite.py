"""Suite files, and the places of their mistakes."""

import re

import pytest

from tests import planted  # noqa: F401
from tests.processes import ROOT
from warptune.check import planning
from warptune.check.records import SuiteRecords
from warptune.check.suite import SuiteFile
from warptune.kernels.core.errors import InputError
from warptune.kernels.core.toml_file import MAX_BYTES
from warptune.tuner.backends import devices

GOOD = """\
version = 1
threshold = "2%"
modules = [
    "a.py",
]

[[case]]
kernel = "double"
problem = { n = 64 }

[[case]]
name = "größer"  # a comment
kernel = "double"
threshold = 0.1
config = { pause_ms = 4, chunk = 64 }

[case.problem]
n = 128
dtype = "float64"
"""


def plan(tmp_path, content):
    (path := tmp_path / "warptune.toml").write_bytes(
        content.encode() if isinstance(content, str) else content
    )
    records = SuiteRecords(devices.cpu(), on_base_branch=True, optional=False)
    return planning.plan(SuiteFile(path), None, devices.cpu(), records)


@pytest.mark.parametrize(
    "content",
    [
        GOOD,
        "\ufeff" + GOOD.replace("\n", "\r\n"),
        GOOD.replace("{ n = 64 }", '" n=2^6 "').replace('"2%"', "0.02").replace("0.1", '"10 %"').rstrip(),
        GOOD.replace("pause_ms = 4", "pause_ms = 4.0"),
    ],
)
def test_a_suite_reads_the_same_however_it_was_typed(tmp_path, content):
    first, second = plan(tmp_path, content)
    assert (first.case.problem, first.case.threshold) == ({"n": 64}, 0.02)
    assert (second.case.name, second.case.threshold) == ("größer", 0.1)
    assert repr(second.task.config.knobs) == "{'chunk': 64, 'pause_ms': 4}"


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('threshold = "2%"', 'treshold = "2%"', "line 2: unknown key 'treshold'; did you mean 'threshold'?"),
        (
            "threshold = 0.1",
            "limit = 0.1",
            "line 14 (case 2): unknown key 'limit'; the keys here are kernel,",
        ),
        ("threshold = 0.1", 'device = "cpu"', "line 14 (case 2): 'device' is for the whole suite"),
        ('kernel = "double"\nproblem', 'Kernel = "double"\nproblem', "line 8 (case 1): unknown key 'Kernel'"),
        ('kernel = "double"\nproblem', "problem", "line 7 (case 1): the key 'kernel' is missing"),
        ('"double"\nthreshold', '"duoble"\nthreshold', "line 13 (case 2): There is no kernel 'duoble'"),
        ("threshold = 0.1", 'variant = "pased"', "line 14 (case 2): double has no variant 'pased'"),
        ("dtype =", "dtpye =", "line 19 (case 2): double has no parameter 'dtpye'"),
        ('"float64"', '"float65"', "line 19 (case 2): dtype='float65' is not supported"),
        ("n = 128", "n = 1.5", "line 18 (case 2): n has 1.5 where a whole number belongs"),
        ("{ n = 64 }", '"n = 64"', "line 9 (case 1): problem: 'n' is not KEY=VALUE"),
        ("pause_ms = 4", "pause = 4", "line 15 (case 2): paced has no knob 'pause'"),
        ("pause_ms = 4", "pause_ms = 5", "line 15 (case 2): pause_ms=5 is not one of"),
        ("pause_ms = 4", "pause_ms = [4]", "line 15 (case 2): config: the knob 'pause_ms' takes one value"),
        ("pause_ms = 4, ", "", "line 15 (case 2): The config of paced lacks pause_ms"),
        ("chunk = 64", "chunk = 1024", "line 15 (case 2): The constraints of paced rule this config out"),
        ('"2%"', "2", "line 2: threshold: 2 could be a percentage or a factor"),
        ('"2%"', '"2,5%"', "line 2: threshold: '2,5%' is no threshold"),
        ('"2%"', "nan", "line 2: threshold: nan is outside the range"),
        ('"2%"', "2%", "is not valid TOML: Expected newline or end of document after a statement (at line 2"),
        ("version = 1", "version = 2\nnovelty = 1", "line 1: this warptune reads version 1, not 2"),
        ("version = 1", "", "must start with `version = 1`"),
        ('"a.py"', "3", "modules: Input should be a valid string"),
        (
            '"größer"',
            '"double n=64"',
            "line 11 (case 2): it repeats the name or the problem of 'double n=64'",
        ),
        ('n = 128\ndtype = "float64"', 'n = "2^6"', "line 11 (case 2): it repeats the name or the problem"),
    ],
)
def test_a_mistake_is_named_with_its_place(tmp_path, old, new, message, newline):
    assert old in GOOD
    with pytest.raises(InputError, match="warptune.toml.*" + re.escape(message)):
        plan(tmp_path, GOOD.replace(old, new).replace("\n", newline))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (GOOD.encode("utf-16"), "is not UTF-8 text"),
        (GOOD.encode("cp1252"), "is not UTF-8 text"),
        ("version = 1\n[case]\nkernel = 'scan'", "line 2: each case starts with a line [[case]]"),
        ("version = 1\n[[cases]]\nkernel = 'scan'", "line 2: unknown key 'cases'; did you mean 'case'?"),
        ("version = 1\n" + "[[case]]\nkernel = 'scan'\n" * 501, "at most 500"),
        ("#" * (MAX_BYTES + 1), "over the limit of 256 KiB"),
    ],
    ids=range(6),
)
def test_a_file_that_is_no_suite_is_refused(tmp_path, content, message):
    with pytest.raises(InputError, match=re.escape(message)):
        plan(tmp_path, content)


def test_the_documented_suite_is_valid(tmp_path):
    text = re.search(r"```toml\n(.*?)```", (ROOT / "docs/check.md").read_text(), re.DOTALL)[1]
    (tmp_path / "warptune.toml").write_text(text)
    assert len(SuiteFile(tmp_path / "warptune.toml").suite.case) == text.count("[[case]]")
