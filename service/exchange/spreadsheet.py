"""Trials as CSV, a row each, with a column for every knob."""

import csv
import io
from collections.abc import Sequence

from warptune.kernels.core.fields import format_value, format_values
from warptune.service.records import Result

_FORMULA_STARTS = ("=", "+", "-", "@")


def write(results: Sequence[Result]) -> str:
    rows = [_row(result) for result in results]
    columns = list(dict.fromkeys(column for row in rows for column in row))
    text = io.StringIO()
    csv.writer(text).writerows([columns, *([_cell(row.get(column)) for column in columns] for row in rows)])
    return text.getvalue()


def _row(result: Result) -> dict[str, object]:
    launches = result.launches
    return {
        "kernel": result.kernel,
        "problem": format_values(result.problem),
        "variant": result.variant,
        **{
            name: getattr(result, name)
            for name in ("status", "time_us", "share_of_roof", "winner", "verified")
        },
        "samples": len(result.samples_us),
        "registers": max((launch.registers for launch in launches), default=None),
        "spill_bytes": max((launch.spill_bytes for launch in launches), default=None),
        "shared_bytes": max((launch.shared_bytes for launch in launches), default=None),
        "occupancy": min((launch.occupancy for launch in launches), default=None),
        **vars(result.fingerprint),
        "stage": result.stage,
        "measured_at": result.measured_at.isoformat(),
        "reason": result.reason,
        **{f"config.{name}": value for name, value in result.config.items()},
    }


def _cell(value: object) -> str:
    """Text that a spreadsheet would run as a formula gets an apostrophe before it. Numbers stay numbers."""
    if isinstance(value, str) and value.lstrip().startswith(_FORMULA_STARTS):
        return "'" + value
    return "" if value is None else format_value(value)
