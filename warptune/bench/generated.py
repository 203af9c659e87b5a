"""Seeded problems of the kinds that models and solvers have, for every family.

A kernel that was developed on one seed is judged on another.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from random import Random

from warptune.bench.cases import BenchCase
from warptune.kernels.core.dtypes import ITEMSIZE
from warptune.kernels.tensors import row_major

HIDDEN = (512, 768, 1024, 1280, 1536, 2048, 2560, 3072, 3584, 4096, 5120, 8192)
VOCABULARIES = (30522, 32000, 32128, 50257, 65024, 100277, 128256, 151936, 256000)
IMAGES = ((224, 224), (299, 299), (256, 256), (480, 640), (513, 513), (720, 1280), (56, 56))
CHANNELS = (3, 4, 19, 21, 64, 80, 150)
MODEL_FLOATS = ("bfloat16", "bfloat16", "float16", "float32", "float32")
SOLVER_FLOATS = ("float32", "float32", "float64")
INTEGERS = ("int8", "uint8", "int16", "int32", "int32", "int64")
# The bytes of one input, as powers of two: from beyond the caches upwards.
SIZES = {"cuda": (26, 29), "cpu": (25, 27)}


@dataclass(frozen=True)
class Layout:
    """`dims` are the axes that people scan or reduce in it. A view has the `whole` shape around it."""

    kind: str
    shape: tuple[int, ...]
    dims: tuple[int, ...]
    whole: tuple[int, ...] | None = None
    corner: tuple[int, ...] = ()

    def __str__(self) -> str:
        text = f"shape={_joined(self.shape)}"
        if self.whole is None:
            return text
        strides = row_major(self.whole)
        offset = sum(at * step for at, step in zip(self.corner, strides, strict=True))
        return f"{text} strides={_joined(strides)} offset={offset}"


def _joined(sizes: Sequence[int]) -> str:
    return "x".join(map(str, sizes))


def _led(count: int, *rest: int) -> tuple[int, ...]:
    """With as long a first axis as makes about `count` elements."""
    return max(round(count / math.prod(rest)), 1), *rest


def _between(draw: Random, low: float, high: float) -> int:
    return round(2 ** draw.uniform(math.log2(low), math.log2(high)))


def _tokens(draw: Random, count: int) -> Layout:
    hidden, batch = draw.choice(HIDDEN), draw.choice((1, 2, 4, 8, 16, 32))
    length = max(count // (batch * hidden), 16)
    return Layout("tokens", (batch, draw.choice((length, 1 << length.bit_length() - 1)), hidden), (1, 1, 2))


def _projection(draw: Random, count: int) -> Layout:
    """One of three that a layer computes together."""
    tokens = _tokens(draw, count)
    *outer, hidden = tokens.shape
    return replace(
        tokens, kind="slice", whole=(*outer, 3 * hidden), corner=(0, 0, hidden * draw.randrange(3))
    )


def _logits(draw: Random, count: int) -> Layout:
    return Layout("logits", _led(count, draw.choice(VOCABULARIES)), (1,))


def _images(draw: Random, count: int) -> Layout:
    sides, channels = draw.choice(IMAGES), draw.choice(CHANNELS)
    order = draw.choice([(channels, *sides), (*sides, channels)])
    return Layout("images", _led(count, *order), (1, 2, 3))


def _particles(draw: Random, count: int) -> Layout:
    return Layout("particles", _led(count, 3), (0, 1))


def _signal(draw: Random, count: int) -> Layout:
    return Layout("signal", (count,), (0,))


def _table(draw: Random, count: int) -> Layout:
    return Layout("table", _led(count, _between(draw, 10, count / 10)), (0, 1))


def _grid(draw: Random, count: int, rank: int = 3) -> Layout:
    sides = [round(count ** (1 / rank) * draw.uniform(0.7, 1.4)) for _ in range(rank - 1)]
    sides = draw.choice([sides, [n // 32 * 32 for n in sides]])
    grid, halo = Layout("grid", _led(count, *sides), tuple(range(rank))), draw.choice((0, 0, 1, 2, 3))
    if not halo:
        return grid
    return replace(grid, kind="haloed", whole=tuple(n + 2 * halo for n in grid.shape), corner=(halo,) * rank)


_ALONG_AXIS = (_tokens, _projection, _logits, _images, _particles, _signal, _table, _grid)


def _along_axis(draw: Random, size: int, dtype: str) -> tuple[Layout, str]:
    layout = draw.choice(_ALONG_AXIS)(draw, size // ITEMSIZE[dtype])
    return layout, f"{layout} dtype={dtype} dim={draw.choice(layout.dims)}"


def _scan(draw: Random, size: int) -> tuple[str, str]:
    op = draw.choice(("sum", "sum", "sum", "sum", "max", "min", "prod", "logsumexp"))
    exact = op == "sum" and draw.random() < 0.3
    dtype = draw.choice((*INTEGERS, "bool") if exact else MODEL_FLOATS + SOLVER_FLOATS)
    layout, text = _along_axis(draw, size * ITEMSIZE[dtype] // 8 if exact else size, dtype)
    return layout.kind, f"{text} op={op}"


def _recurrence(draw: Random, size: int) -> tuple[str, str]:
    dtype = draw.choice(MODEL_FLOATS)
    batch, length, hidden = _tokens(draw, size // ITEMSIZE[dtype]).shape
    shape, dim = draw.choice([((batch, length, hidden), 1)] * 2 + [((batch, hidden, length), 2)])
    return "tokens", f"shape={_joined(shape)} dtype={dtype} dim={dim}"


def _reduce(draw: Random, size: int) -> tuple[str, str]:
    dtype = draw.choice(draw.choice([MODEL_FLOATS, MODEL_FLOATS, SOLVER_FLOATS, (*INTEGERS, "bool", "bool")]))
    ops = ("sum", "or", "and") if dtype == "bool" else ("sum", "sum", "max", "min", "argmax")
    layout, text = _along_axis(draw, size, dtype)
    text = text.rpartition(" ")[0] if draw.random() < 0.2 else text
    return layout.kind, f"{text} op={draw.choice(ops + ('mean',) * ('float' in dtype))}"


def _products(draw: Random, size: int) -> tuple[str, str]:
    dtype = draw.choice((*SOLVER_FLOATS, "bfloat16"))
    layout = draw.choice((_signal, _particles, _grid))(draw, size // ITEMSIZE[dtype])
    return layout.kind, f"{layout} dtype={dtype}"


def _window(draw: Random, size: int) -> tuple[str, str]:
    layout, text = _along_axis(draw, size, draw.choice(MODEL_FLOATS + SOLVER_FLOATS))
    length = layout.shape[int(text.rpartition("=")[2])]
    return layout.kind, f"{text} radius={_between(draw, 1, min(max(length / 4, 1), 500))}"


def _stencil(draw: Random, size: int) -> tuple[str, str]:
    dtype, rank = draw.choice((*SOLVER_FLOATS, *SOLVER_FLOATS, "float16")), draw.choice((1, 2, 2, 3, 3, 3))
    count = size // ITEMSIZE[dtype]
    layout = _signal(draw, count) if rank == 1 else _grid(draw, count, rank)
    radius = _between(draw, 1, 40) if rank == 1 else draw.choice((1, 1, 1, 2, 3, 4, 6, 8))
    taps = "box" if (2 * radius + 1) ** rank <= 49 and draw.random() < 0.3 else "star"
    boundary = draw.choice(("zero", "zero", "periodic", "valid"))
    footprint = _joined([2 * radius + 1] * rank)
    return layout.kind, f"{layout} dtype={dtype} footprint={footprint} taps={taps} boundary={boundary}"


def _walls(draw: Random, size: int) -> tuple[str, str]:
    """A batch of images, or the levels of a model."""
    dtype, radius = draw.choice((*SOLVER_FLOATS, "float16")), draw.choice((1, 1, 2, 3))
    layout = Layout("images", _led(size // ITEMSIZE[dtype], *draw.choice(IMAGES)), ())
    boundary = draw.choice(("zero", "reflect", "mirror", "nearest", "nearest,periodic"))
    weights = f"footprint={_joined([2 * radius + 1] * 2)} taps={draw.choice(('star', 'box'))}"
    return layout.kind, f"{layout} dtype={dtype} {weights} boundary={boundary}"


def _galerkin(draw: Random, size: int) -> tuple[str, str]:
    dtype, basis = draw.choice(("float64", "float64", "float32")), draw.choice(("legendre", "hermite"))
    degree = draw.randint(2, 4)
    variables, per_row = draw.randint(1, 20 // degree), draw.choice((5, 7, 9, 27))
    rows = size // (ITEMSIZE[dtype] * per_row * math.comb(variables + degree, degree))
    text = f"rows={rows} entries={rows * per_row} basis={basis} variables={variables} degree={degree}"
    return basis, f"{text} dtype={dtype}"


# Each kernel with its number of cases. A maker gives the kind of problem, and the problem.
FAMILIES: tuple[tuple[str, int, Callable[[Random, int], tuple[str, str]]], ...] = (
    ("scan", 10, _scan),
    ("linear_recurrence", 4, _recurrence),
    ("reduce", 10, _reduce),
    ("dot", 2, _products),
    ("dots", 1, _products),
    ("window_sum", 5, _window),
    ("stencil", 7, _stencil),
    ("stencil_dots", 1, _stencil),
    ("general_stencil", 1, _walls),
    ("galerkin_matvec", 2, _galerkin),
)


def generate(seed: int, backend: str) -> tuple[BenchCase, ...]:
    cases = []
    for kernel, count, make in FAMILIES:
        for number in range(1, count + 1):
            draw = Random(f"{seed} {kernel} {number}")  # so that a change to one family leaves the others
            kind, problem = make(draw, round(2 ** draw.uniform(*SIZES[backend])))
            cases.append(BenchCase(f"{kernel}-{number}-{kind}", kernel, problem))
    return tuple(cases)
