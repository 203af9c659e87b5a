"""What `warptune.compare` returns: rows, as text, as HTML and as a plot."""

import html
import math
from dataclasses import dataclass
from io import BytesIO
from numbers import Real
from os import PathLike
from typing import Any

import numpy as np

from warptune.kernels.core.errors import WarptuneError

_HEADINGS = ("size", "candidate", "rank", "time", "90% interval", "speed-up", "90% interval", "")


@dataclass(frozen=True)
class Row:
    """One candidate at one size. Each interval holds nine times in ten.

    One with a `fault` differs from the reference or raised, and has no time. Those that the rounds cannot
    tell apart share a `rank`. `speedup` is over the reference, if that was timed.
    """

    size: Any
    name: str
    fault: str = ""
    rank: int | None = None
    time_us: float | None = None
    interval_us: tuple[float, float] | None = None
    speedup: float | None = None
    speedup_interval: tuple[float, float] | None = None


@dataclass(frozen=True, repr=False)
class Table:
    """It prints as a table, in a terminal or a notebook.

    `rows` are by size, and then as the candidates are.
    """

    device: str
    rows: list[Row]

    def __repr__(self) -> str:
        lines = [_HEADINGS, *map(_cells, self.rows)]
        widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
        texts = ("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)
        return "\n".join([f"On {self.device}", *texts])

    def _repr_html_(self) -> str:
        lines = [("th", _HEADINGS), *(("td", _cells(row)) for row in self.rows)]
        rows = ("".join(f"<{tag}>{html.escape(cell)}</{tag}>" for cell in line) for tag, line in lines)
        body = "".join(f"<tr>{row}</tr>" for row in rows)
        return f"<table><caption>On {html.escape(self.device)}</caption>{body}</table>"

    def plot(self, path: str | PathLike[str] | None = None) -> Any:
        """Time against size, as a Matplotlib figure, which is saved if there is a `path`."""
        try:
            from matplotlib.figure import Figure
        except ImportError:
            raise WarptuneError("A plot needs Matplotlib: pip install matplotlib") from None

        class Shown(Figure):
            """A notebook draws a plain figure only once pyplot has been imported."""

            def _repr_png_(self) -> bytes:
                self.savefig(image := BytesIO(), format="png")
                return image.getvalue()

        axes = (figure := Shown(layout="constrained")).subplots()
        scaled = all(isinstance(row.size, Real) and float(row.size) > 0 for row in self.rows)
        drawn = {}
        for name in dict.fromkeys(row.name for row in self.rows):
            own = [row for row in self.rows if row.name == name]
            sizes = [row.size if scaled else _literal(row.size) for row in own]
            (line,) = axes.plot(sizes, [row.time_us or math.nan for row in own], marker="o")
            bounds = np.array([row.interval_us or (math.nan, math.nan) for row in own]).T
            axes.vlines(sizes, *bounds, color=line.get_color())
            drawn[line] = _literal(name) + " (not drawn where it failed)" * any(row.fault for row in own)
        axes.set(xlabel="size", ylabel="time (us)", title=self.device)
        if any(row.time_us for row in self.rows):
            axes.set_yscale("log")
        if scaled and any(row.time_us for row in self.rows):
            axes.set_xscale("log", base=2)
        axes.legend(list(drawn), list(drawn.values()))
        if path is not None:
            figure.savefig(path)
        return figure


def _cells(row: Row) -> tuple[str, ...]:
    if row.time_us is None or row.interval_us is None:
        return str(row.size), row.name, *[""] * 5, row.fault
    digits = 1 if row.time_us >= 10 else 3
    return (
        str(row.size),
        row.name,
        str(row.rank),
        f"{row.time_us:,.{digits}f} us",
        " to ".join(f"{time_us:,.{digits}f}" for time_us in row.interval_us),
        f"{row.speedup:.2f}x" if row.speedup_interval else "reference" if row.speedup else "",
        " to ".join(f"{ratio:.2f}" for ratio in row.speedup_interval or ()),
        "",
    )


def _literal(label: object) -> str:
    """Matplotlib reads what is between dollar signs as a formula."""
    return str(label).replace("$", r"\$")
