"""Reads a time and the values to check out of what a program wrote, and compares those."""

import math
import re
from collections.abc import Sequence

from warptune.kernels.core.errors import quoted
from warptune.kernels.programs.file import MICROSECONDS, Check
from warptune.tuner.measure.tolerances import RTOL
from warptune.tuner.records import Failure

_INTEGER = re.compile(r"[+-]?\d{1,100}", re.ASCII)


def time_us(pattern: str, printed: str) -> float:
    found = list(re.finditer(pattern, printed, re.MULTILINE))
    if len(found) != 1:
        raise Failure("crashed", f"`time` must match its output once, and matches {len(found)} times")
    (unit,) = found[0].re.groupindex.keys() & MICROSECONDS
    if not 0 < (time := (number(found[0][unit] or "") or 0) * MICROSECONDS[unit]) < math.inf:
        raise Failure("crashed", f"its time, {quoted(found[0][unit])}, is no positive number")
    return time


def values(check: Check, text: str) -> list[str]:
    """The words in every group of every match."""
    groups = (group for match in re.finditer(check.output, text, re.MULTILINE) for group in match.groups(""))
    return [word for group in groups for word in group.split()]


def mismatch(check: Check, actual: Sequence[str], expected: Sequence[str]) -> str | None:
    if len(actual) != len(expected):
        return f"its output has {len(actual):,} values to check, not {len(expected):,}"
    bad = [at for at, pair in enumerate(zip(actual, expected, strict=True)) if not _agree(check, *pair)]
    if not bad:
        return None
    first = f"at {bad[0]} it gave {quoted(actual[bad[0]])} for {quoted(expected[bad[0]])}"
    return f"{len(bad):,} of {len(expected):,} values differ; {first}"


def number(word: str) -> float | None:
    """Fortran writes a double's exponent with D."""
    try:
        return float(word.lower().replace("d", "e"))
    except ValueError:
        return None


def _agree(check: Check, actual: str, expected: str) -> bool:
    """Text does not say what precision it was computed in, so the default tolerance is float32's."""
    if check.rtol is None and check.atol is None and all(map(_INTEGER.fullmatch, (actual, expected))):
        return int(actual) == int(expected)
    ours, theirs = number(actual), number(expected)
    if ours is None or theirs is None or not math.isfinite(theirs):
        return actual == expected
    rtol = RTOL[4] if check.rtol is None and check.atol is None else check.rtol or 0
    return abs(ours - theirs) <= (check.atol or 0) + rtol * abs(theirs)
