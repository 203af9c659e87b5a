"""Rewrites the tables in docs/benchmarks.md, and its plot, from h100.json and cpu.json in benchmarks/results.

Usage: python -m benchmarks.report
"""

import json
import re
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

ROOT = Path(__file__).parents[1]
PEERS = {"cub": "CUB", "torch": "torch", "inductor": "torch.compile", "numpy": "NumPy", "scipy": "SciPy"}


def table(report: dict[str, Any]) -> str:
    versions = ", ".join(f"{name} {version}" for name, version in report["versions"].items())
    peers = [peer for peer in PEERS if any(peer in case["peers_us"] for case in report["cases"])]
    rows = [["Case", "Time (us)", "Share of roof", "Target", *[PEERS[peer] for peer in peers]]]
    rows.append(["---"] * len(rows[0]))
    for case in report["cases"]:
        if "-size-" not in case["id"]:
            ours, theirs = case["ours_us"], case["peers_us"]
            row = [case["id"], f"{ours:,.1f}", f"{case['roof_us'] / ours:.3f}", str(case["target"] or "")]
            rows.append(row + [f"{theirs[peer] / ours:.2f}x" if peer in theirs else "" for peer in peers])
    heading = f"{report['device']}; {versions}. A peer's column is its time over ours."
    return "\n".join([heading, "", *[f"| {' | '.join(row)} |" for row in rows]])


def plot(report: dict[str, Any], file: Path) -> None:
    figure = Figure(figsize=(9, 3.4), layout="constrained")
    for axes, name in zip(figure.subplots(1, 2, sharey=True), ("scan", "sum"), strict=True):
        cases = [
            case for case in report["cases"] if re.fullmatch(rf"{name}-(flat|small-\d+|size-\d+)", case["id"])
        ]
        cases.sort(key=lambda case: case["bytes"])
        sizes = [2 ** int(case["problem"].partition("^")[2]) for case in cases]
        axes.plot(sizes, [case["roof_us"] / case["ours_us"] for case in cases], "o-", label="warptune")
        for peer in ("cub", "torch"):
            shares = [case["roof_us"] / case["peers_us"].get(peer, float("nan")) for case in cases]
            axes.plot(sizes, shares, ".--", label=PEERS[peer])
        axes.set_xscale("log", base=2)
        axes.set(title=name, xlabel="float32 elements", ylabel="share of roof", ylim=(0, 1.1))
        axes.grid(alpha=0.3)
        axes.legend()
    figure.savefig(file, dpi=120)


if __name__ == "__main__":
    page = ROOT / "docs/benchmarks.md"
    for name in ("h100", "cpu"):
        if (file := ROOT / f"benchmarks/results/{name}.json").exists():
            figures = table(results := json.loads(file.read_bytes()))
            if name == "h100":
                plot(results, ROOT / "docs/share-of-roof.png")
                figures += "\n\n![Share of roof by size](share-of-roof.png)"
            before, _, after = page.read_text().split(marker := f"<!-- {name} -->")
            page.write_text(f"{before}{marker}\n{figures}\n{marker}{after}")
