"""Winners for code that does not use warptune: a list of `triton.Config`, or JSON keyed by size."""

import json
from collections.abc import Sequence
from typing import Any

from warptune.kernels.core.declarations import Knob, Knobs
from warptune.kernels.core.errors import InputError, listing, quoted
from warptune.kernels.core.fields import format_value, format_values
from warptune.kernels.core.ranges import sizes_of
from warptune.kernels.core.space import UNSET, Config
from warptune.service.exchange.recording import parameter_of
from warptune.service.records import KernelDescription, Result

# What triton.Config takes as keywords. Any other knob is an argument of the kernel.
_OPTIONS = ("num_warps", "num_stages", "num_ctas", "maxnreg")
# The drop-in stores these as a name and a hash.
_CODE = ("pre_hook", "ir_override")


def settings_of(knobs: Knobs) -> dict[str, Knob]:
    return {name: value for name, value in knobs.items() if value != UNSET and name not in _CODE}


def triton_list(winners: Sequence[Result]) -> str:
    """Each distinct config once. Everything that came from a user is written as a literal."""
    won: dict[Config, list[Result]] = {}
    for winner in winners:
        won.setdefault(Config.of(winner.variant, winner.config), []).append(winner)
    title = f"# The winners of {winners[0].kernel!r}, variant {winners[0].variant!r}."
    lines = ["import triton", "", title, "configs = ["]
    for config, results in won.items():
        for result in results:
            where = f"{format_values(result.problem)} on {result.fingerprint.device}"
            took = f"{result.time_us:g} us" if result.time_us else "not timed"
            lines.append(f"    # {where!r}: {took}{'' if result.verified else ', unverified'}")
        knobs = settings_of(config.knobs)
        for name in _CODE:
            if name in config.knobs and config.knobs[name] != UNSET:
                lines.append(f"    # Add its {name}, {config.knobs[name]!r}.")
        options = "".join(f", {name}={knobs.pop(name)!r}" for name in _OPTIONS if name in knobs)
        lines.append(f"    triton.Config({knobs!r}{options}),")
    return "\n".join([*lines, "]", ""])


def by_size(description: KernelDescription, winners: Sequence[Result], key: str | None) -> str:
    """`key` names a size field or one axis of it, as in shape.0. By default it is the size that varies."""
    sizes = [sizes_of(description.fields, winner.problem) for winner in winners]
    names = [name for name in sizes[0] if all(name in own for own in sizes)]
    varying = [name for name in names if len({own[name] for own in sizes}) > 1]
    if key is None and len(fitting := varying or names) == 1:
        key = fitting[0]
    if key not in names:
        fault = "Say which size keys the file" if key is None else f"{quoted(key)} is not a size"
        raise InputError(f"{fault}: --key takes {listing(names)}.")
    keyed: dict[int, Result] = {}
    options = [item.name for item in description.fields if item.role in ("option", "axis")]
    for winner, own in zip(winners, sizes, strict=True):
        rival = keyed.setdefault(own[key], winner)
        _refuse_mixture(rival, winner, list(winner.problem), f"Two problems have {key}={own[key]}")
        _refuse_mixture(winners[0], winner, options, "The problems differ in more than their size")
    compilers = {winner.fingerprint.compiler for winner in winners}
    tool, _, version = compilers.pop().partition(",")[0].partition(" ")
    document: dict[str, Any] = {"triton_version": version} if tool == "triton" and not compilers else {}
    for size in sorted(keyed):
        document[str(size)] = {name: parameter_of(x) for name, x in settings_of(keyed[size].config).items()}
    return json.dumps(document, indent=4) + "\n"


def _refuse_mixture(first: Result, second: Result, fields: list[str], fault: str) -> None:
    for name in fields:
        if (one := first.problem.get(name)) != (other := second.problem.get(name)):
            raise InputError(
                f"{fault}: {name} is {format_value(one)} in one and {format_value(other)} in another; "
                f"choose with {name}=VALUE{f', or {name}=None' * (None in (one, other))}."
            )
