"""The benchmark's cases. Data is float32 unless a problem says otherwise."""

from dataclasses import dataclass
from fnmatch import fnmatchcase

from warptune.kernels.core.errors import NotFoundError, listing, quoted
from warptune.kernels.core.fields import read_words


@dataclass(frozen=True)
class BenchCase:
    """`target` is the share of the roof to reach. A case without one is held to its peers' times."""

    id: str
    kernel: str
    problem: str
    target: float | None = None

    @property
    def by_variant(self) -> bool:
        """Whether each variant is timed as well."""
        return self.kernel in ("window_sum", "galerkin_matvec")

    @property
    def fields(self) -> dict[str, str]:
        return read_words(self.problem.split())


# The 512^3 interior of a 518^3 array, which starts 3 planes, 3 rows and 3 elements in.
_PADDED = f"shape=512x512x512 strides={518 * 518}x518x1 offset={3 * (518 * 518 + 518 + 1)}"
SIZES = (14, 18, 22, 24, 26)
RADII = (1, 3, 8, 16, 63, 64, 256, 1000)

CASES = (
    BenchCase("scan-flat", "scan", "shape=2^27", 0.97),
    BenchCase("scan-odd", "scan", "shape=100000007", 0.93),
    BenchCase("scan-offset", "scan", "shape=2^27 offset=1", 0.93),
    BenchCase("scan-rows", "scan", "shape=8192x16384", 0.97),
    BenchCase("scan-short-rows", "scan", "shape=2^23x16", 0.97),
    BenchCase("scan-few-rows", "scan", "shape=8x2^24", 0.93),
    BenchCase("scan-columns", "scan", "shape=8192x16384 dim=0", 0.85),
    BenchCase("scan-few-columns", "scan", "shape=2^20x16 dim=0", 0.70),
    BenchCase("scan-bf16", "scan", "shape=2^27 dtype=bfloat16", 0.85),
    BenchCase("scan-f64", "scan", "shape=2^27 dtype=float64", 0.85),
    BenchCase("scan-max", "scan", "shape=2^27 op=max", 0.85),
    BenchCase("scan-deterministic", "scan", "shape=2^27 deterministic=true", 0.62),
    BenchCase("recurrence", "linear_recurrence", "shape=512x2^17", 0.90),
    BenchCase("training", "linear_recurrence_backward", "shape=8x1536x4096", 0.93),
    BenchCase("training-bf16", "linear_recurrence_backward", "shape=8x1536x4096 dtype=bfloat16"),
    BenchCase("training-complex", "linear_recurrence_backward", "shape=8x768x4096 dtype=complex64"),
    BenchCase("training-tokens", "linear_recurrence_backward", "shape=8x4096x1536 dim=1"),
    BenchCase("scan-segments", "scan", "shape=2^27 segmented=true"),
    BenchCase("recurrence-segments", "linear_recurrence", "shape=32768x1536 dim=0 segmented=true"),
    BenchCase("recurrence-state", "linear_recurrence", "shape=8x1536x4096 gate_strides=0x1x0 initial=true"),
    BenchCase("recurrence-tokens", "linear_recurrence", "shape=8x4096x1536 dim=1 dtype=bfloat16", 0.80),
    BenchCase("recurrence-one-batch", "linear_recurrence", "shape=1x50000x1000 dim=1", 0.80),
    BenchCase("scan-tokens", "scan", "shape=8x4096x2048 dim=1 dtype=bfloat16", 0.88),
    BenchCase("scan-odd-columns", "scan", "shape=4001x8191 dim=0 dtype=float16", 0.80),
    BenchCase("scan-short-columns", "scan", "shape=24x1500x1501 dim=0", 0.93),
    BenchCase("scan-logsumexp", "scan", "shape=8192x4097 dim=1 op=logsumexp", 0.80),
    BenchCase("sum-flat", "reduce", "shape=2^27", 0.95),
    BenchCase("argmax-flat", "reduce", "shape=2^27 op=argmax", 0.95),
    BenchCase("argmax-classes", "reduce", "shape=128x21x256x256 dim=1 op=argmax", 0.93),
    BenchCase("sum-odd", "reduce", "shape=100000007", 0.93),
    BenchCase("sum-padded", "reduce", _PADDED, 0.88),
    BenchCase("sum-rows", "reduce", "shape=8192x16384 dim=1", 0.90),
    BenchCase("sum-columns", "reduce", "shape=8192x16384 dim=0", 0.90),
    BenchCase("dot", "dot", "shape=2^27", 0.96),
    BenchCase("dots-3", "dots", "shape=2^27 pairs=rr,rs,ss", 0.95),
    *[
        BenchCase(f"{name}-{label}-{power}", kernel, f"shape=2^{power}")
        for label, powers in (("small", (16, 20)), ("size", SIZES))
        for name, kernel in (("scan", "scan"), ("sum", "reduce"))
        for power in powers
    ],
    *[BenchCase(f"window-{radius}", "window_sum", f"shape=2^27 radius={radius}", 0.88) for radius in RADII],
    *[
        BenchCase(f"window-far-{power}", "window_sum", f"shape=2^27 radius=2^{power}", 0.25)
        for power in (12, 16, 20, 28)
    ],
    *[
        BenchCase(f"window-columns-{radius}", "window_sum", f"shape=8192x16384 dim=0 radius={radius}")
        for radius in (1, 8, 64, 256, 1000, 4096)
    ],
    BenchCase("window-short-rows", "window_sum", "shape=700000x100 dim=1 radius=10", 0.88),
    BenchCase("stencil-5", "stencil", "shape=11585x11585 footprint=3x3", 0.90),
    BenchCase("stencil-7", "stencil", "shape=512x512x512 footprint=3x3x3", 0.97),
    BenchCase("stencil-7-odd", "stencil", "shape=301x301x301 footprint=3x3x3 dtype=float64", 0.90),
    BenchCase("stencil-25", "stencil", "shape=400x400x400 footprint=9x9x9", 0.70),
    BenchCase("stencil-27", "stencil", "shape=512x512x512 footprint=3x3x3 taps=box", 0.75),
    BenchCase("stencil-49", "stencil", "shape=401x401x401 footprint=17x17x17", 0.60),
    BenchCase("stencil-fir", "stencil", "shape=60000000 footprint=63", 0.80),
    BenchCase("stencil-dots", "stencil_dots", "shape=512x512x512 footprint=3x3x3", 0.65),
    *[
        BenchCase(
            f"galerkin-{variables}-{degree}",
            "galerkin_matvec",
            f"rows=32^3 variables={variables} degree={degree}",
        )
        for degree, most in ((3, 12), (5, 6))
        for variables in range(1, most + 1)
    ],
    BenchCase(
        "short-rows-5", "galerkin_matvec", "rows=150000 entries=750000 basis=hermite variables=4 degree=4"
    ),
    BenchCase("short-rows-9", "galerkin_matvec", "rows=100000 entries=900000 variables=5 degree=3"),
)

# A kernel named bench.* is a function of `formulas`. No winners ship for these cases.
FORMULA_CASES = (
    BenchCase("own-diffusion", "bench.diffusion", "shape=80x772x772 boundary=valid", 0.88),
    BenchCase("own-diffusion-f64", "bench.diffusion", "shape=80x772x772 boundary=valid dtype=float64", 0.93),
    BenchCase("own-variable", "bench.variable", "shape=400x400x400", 0.88),
    BenchCase("own-wave", "bench.wave", "shape=400x400x400", 0.80),
    BenchCase("stencil-steps", "general_stencil", "shape=8192x8192 footprint=3x3 steps=16", 0.167),
    BenchCase(
        "stencil-steps-walls", "general_stencil", "shape=8192x8192 footprint=3x3 steps=16 boundary=reflect"
    ),
)

CPU_CASES = (
    BenchCase("scan-flat", "scan", "shape=2^25", 0.7),
    BenchCase("sum-flat", "reduce", "shape=2^25", 0.7),
    BenchCase("sum-bf16", "reduce", "shape=2^26 dtype=bfloat16"),
    BenchCase("sum-columns", "reduce", "shape=4096x8192 dim=0"),
    BenchCase(
        "sum-padded", "reduce", f"shape=320x320x320 strides={326**2}x326x1 offset={3 * (326**2 + 327)}"
    ),
    BenchCase("dot", "dot", "shape=2^25", 0.7),
    BenchCase("dots-3", "dots", "shape=2^25 pairs=rr,rs,ss"),
    BenchCase("stencil-7", "stencil", "shape=256x256x512 footprint=3x3x3", 0.7),
    BenchCase("own-diffusion", "bench.diffusion", "shape=80x772x772 boundary=valid"),
    BenchCase("window-64", "window_sum", "shape=2^25 radius=64"),
    BenchCase("galerkin-5-3", "galerkin_matvec", "rows=16^3 variables=5 degree=3"),
    BenchCase("galerkin-3-5", "galerkin_matvec", "rows=16^3 variables=3 degree=5"),
)


def select(patterns: list[str], cases: tuple[BenchCase, ...]) -> list[BenchCase]:
    """By shell-style patterns, which may also be joined with commas."""
    patterns = [part.strip() for pattern in patterns for part in pattern.split(",")]
    for pattern in patterns:
        if not any(fnmatchcase(case.id, pattern) for case in cases):
            raise NotFoundError(
                f"No case matches {quoted(pattern)}; the cases are {listing(c.id for c in cases)}."
            )
    return [case for case in cases if any(fnmatchcase(case.id, pattern) for pattern in patterns)]
