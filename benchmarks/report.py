"""Rewrites the tables and plots of docs/benchmarks.md from the files in benchmarks/results.

Usage: python -m benchmarks.report
"""

import json
import re
from collections.abc import Collection
from pathlib import Path
from statistics import geometric_mean
from typing import Any

from matplotlib.figure import Figure

from benchmarks.transfer import SEED, ratios
from warptune.kernels.core import registry

ROOT = Path(__file__).parents[1]
PEERS = {
    "cub": "CUB",
    "torch": "torch",
    "inductor": "torch.compile",
    "accelerated-triton": "accelerated-scan, Triton",
    "accelerated-cuda": "accelerated-scan, CUDA",
    "stokhos": "Stokhos",
    "shared": "shared-memory CUDA",
    "cumsum": "cumsum differences",
    "numpy": "NumPy",
    "scipy": "SciPy",
}
# The port's times as first measured, by degree and then variables. The faster of the two is the baseline.
EARLIER_STOKHOS_US = {
    3: (160, 270, 516, 1180, 2320, 4113, 6948, 10845, 15642, 22853, 32429, 46897),
    5: (199, 740, 4155, 16641, 57378, 162205),
}

Cases = list[dict[str, Any]]


def read(name: str) -> dict[str, Any]:
    return dict(json.loads((ROOT / f"benchmarks/results/{name}.json").read_bytes()))


def matching(report: dict[str, Any], pattern: str) -> Cases:
    return [case for case in report["cases"] if re.fullmatch(pattern, case["id"])]


def markdown(header: list[str], rows: list[list[str]]) -> str:
    first, *rest = (f"| {' | '.join(row)} |" for row in [header, *rows])
    return "\n".join([first, "|---" * len(header) + "|", *rest])


def machine(report: dict[str, Any]) -> str:
    return f"{report['device']}; {', '.join(map(' '.join, report['versions'].items()))}."


def table(cases: Cases) -> str:
    peers, rows = [peer for peer in PEERS if any(peer in case["peers_us"] for case in cases)], []
    for case in cases:
        ours, theirs = case["ours_us"], case["peers_us"]
        row = [
            case["id"],
            case["variant"],
            f"{ours:,.1f}",
            f"{case['roof_us'] / ours:.3f}",
            str(case["target"] or ""),
        ]
        rows.append(row + [f"{theirs[peer] / ours:.2f}x" if peer in theirs else "" for peer in peers])
    return markdown(
        ["Case", "Variant", "Time (us)", "Share of roof", "Target", *map(PEERS.__getitem__, peers)], rows
    )


def galerkin_table(cases: Cases) -> str:
    rows, gains = [], []
    for case in cases:
        variables, degree = map(int, case["id"].split("-")[1:])
        earlier, peers, ours = EARLIER_STOKHOS_US[degree][variables - 1], case["peers_us"], case["ours_us"]
        gains.append(min(earlier, peers["stokhos"]) / ours)
        times = (earlier, peers["stokhos"], case["variants_us"]["stokhos"], peers["torch"], ours)
        rows.append(
            [f"{variables}, {degree}", *[f"{us:,.0f}" for us in times], case["variant"], f"{gains[-1]:.1f}x"]
        )
    header = [
        "Variables, degree",
        "Earlier port",
        "Heuristic",
        "Tuned launch",
        "torch",
        "Best",
        "Variant",
        "Gain",
    ]
    summary = f"The gain's geometric mean is {geometric_mean(gains):.2f}x, and its least {min(gains):.1f}x."
    return f"{markdown(header, rows)}\n\n{summary}"


def host_table(report: dict[str, Any]) -> str:
    rows = [
        [str(row[key]) for key in ("id", "public_us", "bare_us", "new_length_us")] for row in report["host"]
    ]
    text = markdown(["Call", "Warm (us)", "Bare (us)", "New length (us)"], rows)
    return f"{text}\n\nOn that host, torch's own sum took {report['torch_sum_us']} us."


def libraries_table(report: dict[str, Any]) -> str:
    rows = [
        [
            f"`{name}`",
            *[f"{parts[tuner]['first_s']:.1f}" for tuner in ("triton", "warptune", "shipped", "one")],
            f"{parts['warptune']['warm_ms']:.2f}",
            ", ".join(f"{parts[x]['warm_ratio']:.3f}" for x in ("warptune", "shipped")),
        ]
        for name, parts in report["operations"].items()
    ]
    header = [
        "Operation",
        "Triton (s)",
        "warptune",
        "Shipped",
        "First configs",
        "Warm (ms)",
        "Over Triton's: tuned, shipped",
    ]
    return markdown(header, rows)


def convolution_table(report: dict[str, Any]) -> str:
    rows = [
        [
            name,
            *(", ".join(f"{run[field]:.0f}" for run in report[tuner]) for field in ("seconds", "winner_us")),
        ]
        for tuner, name in (("kernel_tuner", "Kernel Tuner"), ("warptune", "warptune"))
    ]
    sooner, ratio = (report["comparison"][key] for key in ("times_sooner", "winner_ratio"))
    summary = f"By geometric means, we end {sooner:.1f} times sooner, with a winner of {ratio:.3f} the time."
    return f"{markdown(['Tuner', 'Each run (s)', 'Its winner (us)'], rows)}\n\n{summary}"


def generated_table(cases: Cases, with_peers: Cases, on_h200: Cases) -> str:
    columns = [
        ("Untuned over tuned time", cases, ratios, max),
        ("Fastest peer's time over untuned", with_peers, _gains, min),
        ("Untuned over tuned time, H200", on_h200, ratios, max),
    ]

    def row(name: str, kernels: Collection[str]) -> list[str]:
        own = [x for x in cases if x["kernel"] in kernels]
        shares = [geometric_mean(x["roof_us"] / x[key] for x in own) for key in ("served_us", "tuned_us")]
        spreads = [
            (figures([x for x in given if x["kernel"] in kernels]), worst)
            for _, given, figures, worst in columns
        ]
        return [
            name,
            str(len(own)),
            *[f"{share:.2f}" for share in shares],
            *[
                f"{geometric_mean(found):.2f} ({worst(found):.2f})" if found else ""
                for found, worst in spreads
            ],
        ]

    kernels = dict.fromkeys(case["kernel"] for case in cases)
    header = ["Kernel", "Problems", "Untuned", "Tuned", *[title for title, *_ in columns]]
    return markdown(header, [*(row(f"`{name}`", [name]) for name in kernels), row("**All**", kernels)])


def _gains(cases: Cases) -> list[float]:
    return [min(x["peers_us"].values()) / x["ours_us"] for x in cases if x["peers_us"]]


def ranges_table(report: dict[str, Any]) -> str:
    rows = [
        [
            name,
            str(len(parts["range"]["configs"])),
            f"{parts['race']['ratio']:.3f} ({parts['race']['worst_ratio']:.2f})",
            f"{parts['range']['reported_loss']:.1%}",
            *[f"{parts[part]['seconds']:.0f}" for part in ("range", "singles")],
            f"{parts['singles']['separate']} in {parts['singles']['separate_s']:.0f} s",
        ]
        for name, parts in report["subjects"].items()
    ]
    header = ["Range", "Configs", "Time over single tunes' (worst)", "Loss it reported", "Its tune (s)"]
    return markdown([*header, "30 tunes (s)", "Of those, separate calls"], rows)


def plot_sizes(report: dict[str, Any], file: Path) -> None:
    figure = Figure(figsize=(9, 3.4), layout="constrained")
    for axes, name in zip(figure.subplots(1, 2, sharey=True), ("scan", "sum"), strict=True):
        cases = sorted(matching(report, rf"{name}-(flat|small-\d+|size-\d+)"), key=lambda case: case["bytes"])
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


def plot_radii(report: dict[str, Any], file: Path) -> None:
    figure = Figure(figsize=(9, 3.8), layout="constrained")
    panels = {"2^27 elements": r"window-(far-)?\d+", "8192 x 16384, down the columns": r"window-columns-\d+"}
    timed = dict.fromkeys(name for case in matching(report, "window-.*") for name in case["variants_us"])
    names = [name for name in timed if name in registry.variants(registry.get("window_sum"))]
    for axes, (title, pattern) in zip(figure.subplots(1, 2, sharey=True), panels.items(), strict=True):
        cases = matching(report, pattern)
        written = [case["problem"].rpartition("=")[2] for case in cases]
        radii = [2 ** int(text[2:]) if "^" in text else int(text) for text in written]
        for name in names:
            axes.plot(
                radii, [case["variants_us"].get(name, float("nan")) for case in cases], ".-", label=name
            )
        shared = [case["peers_us"].get("shared", float("nan")) for case in cases]
        axes.plot(radii, shared, ".--", color="gray", label=PEERS["shared"])
        axes.axhline(cases[0]["roof_us"], color="black", linestyle=":", label="copy")
        axes.set(
            title=title, xlabel="radius", ylabel="time (us)", xscale="log", yscale="log", ylim=(280, 3e4)
        )
        axes.grid(alpha=0.3)
    figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside right center")
    figure.savefig(file, dpi=120)


def main() -> None:
    h100, h200, cpu, overhead, libraries, convolution = map(
        read, ("h100", "h200", "cpu", "overhead", "libraries", "convolution")
    )
    generated = (read(name)["cases"] for name in ("transfer", f"h100-seed-{SEED}", "transfer-h200"))
    sections = {
        "h100": machine(h100),
        "scans": table(matching(h100, r"(?!window|stencil|own|galerkin|short|training|.*-size-).*")),
        "training": table(matching(h100, "training.*")),
        "libraries": libraries_table(libraries),
        "host": host_table(overhead),
        "stencils": table(matching(h100, "(window|stencil)-(?!steps).*")),
        "formulas": table(matching(h100, "own-.*|stencil-steps.*")),
        "short-rows": table(matching(h100, "short-rows-.*")),
        "generated": generated_table(*generated),
        "ranges": ranges_table(read("ranges")),
        "convolution": convolution_table(convolution),
        "galerkin": galerkin_table(matching(h100, "galerkin-.*")),
        "h200": f"{machine(h200)}\n\n{table(h200['cases'])}",
        "cpu": f"{machine(cpu)}\n\n{table(cpu['cases'])}",
    }
    page = ROOT / "docs/benchmarks.md"
    for name, text in sections.items():
        before, _, after = page.read_text().split(marker := f"<!-- {name} -->")
        page.write_text(f"{before}{marker}\n{text}\n{marker}{after}")
    plot_sizes(h100, ROOT / "docs/share-of-roof.png")
    plot_radii(h100, ROOT / "docs/window-radius.png")


if __name__ == "__main__":
    main()
