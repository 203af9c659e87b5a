"""How numbers, problems and configs read on a page."""

import shlex
from collections.abc import Callable, Mapping, Sequence
from datetime import datetime
from typing import Any

from warptune.kernels.core.fields import Field, Values, format_value
from warptune.service.history.records import short_commit

NOTHING = "\N{EN DASH}"
_UNITS = ((1e6, "s"), (1e3, "ms"), (1, "\N{MICRO SIGN}s"))


def duration(time_us: float | None) -> str:
    if time_us is None:
        return NOTHING
    scale, unit = next((pair for pair in _UNITS if time_us >= pair[0]), (1e-3, "ns"))
    value = time_us / scale
    digits = f"{value:,.1f}" if value >= 100 else f"{value:.2f}" if value >= 1 else f"{value:.3g}"
    return f"{digits}\N{NO-BREAK SPACE}{unit}"


def percent(share: float | None) -> str:
    if share is None:
        return NOTHING
    if 0 < share < 0.0005:
        return "<0.1%"
    return f"{share:.1%}" if share < 0.1 else f"{share:,.0%}"


def exact_percent(share: float) -> str:
    """For what is set or counted rather than measured: an occupancy of 12.5% is not one of 12%."""
    return f"{float(f'{100 * share:.3g}'):g}%"


def change(fraction: float | None) -> str:
    return NOTHING if fraction is None else f"{fraction:+,.1%}".replace("-", "\N{MINUS SIGN}")


def times(ratio: float) -> str:
    return f"{ratio:,.2f}\N{MULTIPLICATION SIGN}"


def size(count: float | None) -> str:
    if count is None:
        return NOTHING
    power = min(max(int(count).bit_length() - 1, 0) // 10, 4)
    return f"{count / 1024**power:.4g}\N{NO-BREAK SPACE}{('B', 'KiB', 'MiB', 'GiB', 'TiB')[power]}"


def rate(flops: int, time_us: float | None) -> str:
    if time_us is None:
        return NOTHING
    giga = flops / time_us / 1e3
    return (
        f"{giga / 1e3:,.1f}\N{NO-BREAK SPACE}TFLOP/s"
        if giga >= 1e3
        else f"{giga:.3g}\N{NO-BREAK SPACE}GFLOP/s"
    )


def counted(count: int, noun: str, plural: str = "") -> str:
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def moment(at: datetime) -> str:
    return f"{at:%Y-%m-%d %H:%M} UTC"


def toolchain(driver: str, compiler: str) -> str:
    return ", ".join(filter(None, [f"driver {driver}" if driver[:1].isdigit() else driver, compiler]))


def shell_address(address: str) -> str:
    """Always in quotes, since the page's script may put a proxy's address in its place."""
    return "'{}'".format(address.replace("'", "%27"))


def at_server(command: str, base: str) -> str:
    """Without it, a command would use the database of whoever runs it."""
    return f"WARPTUNE_URL={shell_address(base)} {command}"


def commit(hash: str) -> str:
    return short_commit(hash) or "no commit"


def spaced(name: str) -> str:
    return name.replace("_", " ")


def listed(names: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))


def pairs(values: Mapping[str, Any]) -> list[str]:
    return [f"{name}={format_value(value)}" for name, value in values.items() if value is not None]


def words(values: Mapping[str, Any]) -> str:
    """As a shell reads them."""
    return shlex.join(pairs(values))


def telling(problem: Values, fields: Sequence[Field]) -> Values:
    """Without the fields that are at their defaults, so it still names the same problem. A dtype stays."""
    plain = {field.name: field.default for field in fields if not field.required and field.type != "dtype"}
    return {
        name: value
        for name, value in problem.items()
        if value is not None and (name not in plain or plain[name] != value)
    }


FILTERS: dict[str, Callable[..., object]] = {
    function.__name__: function
    for function in (
        duration,
        percent,
        exact_percent,
        change,
        times,
        size,
        rate,
        counted,
        moment,
        toolchain,
        at_server,
        commit,
        spaced,
        listed,
        pairs,
        words,
        telling,
    )
} | {"value": format_value, "number": "{:,.0f}".format}
