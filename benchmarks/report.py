"""Rewrites the H100 table in docs/benchmarks.md, and its plot, from benchmarks/results/h100.json.

Usage: python -m benchmarks.report
"""

import json
import re
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

ROOT = Path(__file__).parents[1]
PEERS = {"cub": "CUB", "torch": "torch", "inductor": "torch.compile"}


def table(report: dict[str, Any]) -> str:
    versions = ", ".join(f"{name} {version}" for name, version in report["versions"].items())
    lines = [f"{report['device']}; {versions}. The last columns are the peers' shares of the roof.", ""]
    lines += [
        f"| Case | Time (us) | Share of roof | Target | {' | '.join(PEERS.values())} |",
        "|---" * 7 + "|",
    ]
    for case in report["cases"]:
        if "-size-" not in case["id"]:
            peers = [
                f"{case['roof_us'] / case['peers_us'][p]:.3f}" if p in case["peers_us"] else "" for p in PEERS
            ]
            ours = [
                f"{case['ours_us']:.1f}",
                f"{case['roof_us'] / case['ours_us']:.3f}",
                str(case["target"] or ""),
            ]
            lines.append(f"| {' | '.join([case['id'], *ours, *peers])} |")
    return "\n".join(lines)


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
    results = json.loads((ROOT / "benchmarks/results/h100.json").read_bytes())
    plot(results, ROOT / "docs/share-of-roof.png")
    page = ROOT / "docs/benchmarks.md"
    before, _, after = page.read_text().split("<!-- h100 -->")
    figures = f"{table(results)}\n\n![Share of roof by size](share-of-roof.png)"
    page.write_text(f"{before}<!-- h100 -->\n{figures}\n<!-- h100 -->{after}")
