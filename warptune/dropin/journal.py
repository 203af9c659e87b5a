"""What happened at each key of this process, for `warptune run`. This loads neither torch nor Triton."""

import os
import sys
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

SHOWN_NOTES = 12
_COLUMNS = {"tuned": ("tuned",), "found": ("stored", "pinned", "nearest"), "untuned": ("first", "triton")}


@dataclass(frozen=True)
class Entry:
    """`note` says what was wrong, or why nothing was checked."""

    origin: str
    seconds: float
    checked: bool
    wrong: int = 0
    note: str = ""


entries: dict[str, dict[Any, Entry]] = {}
notes: dict[str, None] = {}
# Each gets the autotuner and the call, before every launch.
on_launch: list[Callable[[Any, Any], None]] = []


def add(kernel: str, key: Any, entry: Entry) -> None:
    """A key's last entry stands, with the time of all."""
    own = entries.setdefault(kernel, {})
    spent = own[key].seconds if key in own else 0
    own[key] = replace(entry, seconds=entry.seconds + spent)


def clear() -> None:
    entries.clear()
    notes.clear()


def summary() -> str:
    rank = f" (rank {os.environ['RANK']})" if "RANK" in os.environ else ""
    if not entries:
        return "\n".join([f"warptune{rank}: no kernel with a choice of configs was launched.", *notes, ""])
    everything = [entry for own in entries.values() for entry in own.values()]
    rows = [["kernel", "keys", *_COLUMNS, "unchecked", "wrong configs", "seconds"]]
    rows += [_row(name, list(own.values())) for name, own in entries.items()] + [_row("total", everything)]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = ["  ".join([name.ljust(widths[0]), *map(str.rjust, cells, widths[1:])]) for name, *cells in rows]
    said = list(dict.fromkeys([*(entry.note for entry in everything if entry.note), *notes]))
    more = [f"And {len(said) - SHOWN_NOTES} more."] * (len(said) > SHOWN_NOTES)
    return "\n".join([f"warptune{rank}:", *lines, *said[:SHOWN_NOTES], *more, ""])


def print_summary() -> None:
    """In one write, so that the tables of ranks do not mix."""
    for stream, text in [(sys.stdout, ""), (sys.stderr, summary())]:
        with suppress(AttributeError, OSError, ValueError):  # the program may have closed it
            stream.write(text)
            stream.flush()


def _row(name: str, own: list[Entry]) -> list[str]:
    origins = Counter(entry.origin for entry in own)
    counts = [len(own), *(sum(origins[origin] for origin in kinds) for kinds in _COLUMNS.values())]
    counts += [sum(not entry.checked for entry in own), sum(entry.wrong for entry in own)]
    return [name, *map(str, counts), f"{sum(entry.seconds for entry in own):.1f}"]
