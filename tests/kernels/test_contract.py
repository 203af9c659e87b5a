"""One contract for every variant in the registry: it matches the reference, writes nothing else,
leaves its inputs alone and, on a GPU, can be captured in a graph."""

import math
import random
from unittest.mock import patch

import pytest
import torch

from tests.conftest import HAS_GPU
from tests.kernels.marks import slow_except
from warptune.kernels.core import registry
from warptune.kernels.core.declarations import as_tuple
from warptune.kernels.core.fields import read_words
from warptune.kernels.core.space import Space
from warptune.tuner.measure.verification import GUARD_BYTES, Fixture

STENCILS = [
    "shape=1 footprint=3",
    "shape=9001 footprint=9 boundary=periodic offset=1",
    "shape=2x3 footprint=7x9 taps=box boundary=periodic",
    "shape=37x101 footprint=3x5 taps=0x4a13 boundary=valid dtype=f64",
    "shape=13x17x70 footprint=9x9x9",
    "shape=5x70x6 footprint=3x1x3 taps=box strides=1x30x5 dtype=f16",
    "shape=20x9x40 footprint=3x3x3 strides=500x50x1 boundary=valid",
    "shape=4x50 footprint=3x3 taps=0",
    "shape=11x13x72 footprint=3x3x3 taps=box boundary=periodic",
    "shape=7x1x136 footprint=5x3x5 taps=0x40000100000400801 dtype=bf16",
    "shape=9x20x24 footprint=5x5x9 boundary=valid",
    "shape=21x33 footprint=3x3 strides=2x50",
    "shape=6x40 footprint=3x1 strides=0x1",
]
RECURRENCES = [
    "shape=1283",
    "shape=2x701 reverse=1 dtype=f64 initial=1",
    "shape=70x5 dim=0 dtype=f16",
    "shape=9x7 offset=3",
    "shape=2x601 initial=1 dtype=f16 gate_dtype=f32 out_dtype=f32",
    "shape=3x300 gate_strides=1x0 reverse=1",
    "shape=2x70x5 dim=1 gate_strides=0x0x1 initial=1 segmented=1",
    "shape=2x70x8 dim=1 gate_strides=70x1x0 reverse=1 gate_dtype=f64",
    "shape=2x600 segmented=1 reverse=1 initial=1",
    "shape=2x301x12 dim=1 initial=1 reverse=1",
    "shape=2x600 dtype=complex64 initial=1",
    "shape=70x5 dim=0 dtype=complex64 segmented=1 reverse=1 gate_strides=0x1",
    "shape=2x300 dtype=complex128 segmented=1 initial=1",
]
AWKWARD = {
    "scan": [
        "shape=1",
        "shape=1283",
        "shape=1283 offset=1 reverse=1",
        "shape=1024 reverse=1 exclusive=1",
        "shape=3x701 exclusive=1",
        "shape=3x701 reverse=1 op=max",
        "shape=2x1023 reverse=1 exclusive=1 dtype=f64",
        "shape=70x5 op=min dtype=int16",
        "shape=130x3 dim=0 op=prod",
        "shape=2x67x9 dim=1 reverse=1 exclusive=1",
        "shape=40x12 dim=0 dtype=int64",
        "shape=301x12 dim=0 op=max dtype=f16 exclusive=1",
        "shape=2x600 strides=1300x2 dtype=f16",
        "shape=2x600 strides=0x1 dtype=bool",
        "shape=2x3x2x40x3 strides=1000x1x3000x20x4 dim=3 op=logsumexp",
        "shape=600 dtype=uint8 op=max exclusive=1",
        "shape=300 dtype=f64 op=logsumexp",
        "shape=1283 segmented=1",
        "shape=2x700 segmented=1 reverse=1 exclusive=1 op=max dtype=int64",
        "shape=2x67x9 dim=1 segmented=1 exclusive=1 op=prod dtype=f64",
        "shape=300 segmented=1 op=logsumexp dtype=f16 out_dtype=f32",
        "shape=300 segmented=1 op=min reverse=1",
        "shape=2x601 out_dtype=f64",
        "shape=600 dtype=f64 out_dtype=f16",
        "shape=600 dtype=int32 out_dtype=int32",
        "shape=70x5 dim=0 dtype=bool out_dtype=f32",
    ],
    "linear_recurrence": RECURRENCES,
    "linear_recurrence_backward": [
        *RECURRENCES,
        "shape=2x300 fixed_gates=1",
        "shape=70x5 dim=0 fixed_gates=1 segmented=1",
    ],
    "reduce": [
        "shape=1",
        "shape=2563",
        "shape=2563 offset=1 op=argmax",
        "shape=3x1301 dim=1 op=argmin",
        "shape=3x1301 dim=1 dtype=f64",
        "shape=70x5 dim=1 op=min dtype=f16",
        "shape=300x3 dim=0 op=prod",
        "shape=2x270x9 dim=1 op=argmax dtype=int16",
        "shape=5x6x37 strides=430x43x1 offset=2",
        "shape=3x601 strides=603x1 op=argmax",
        "shape=4x3x5x7 strides=1x140x28x4 op=argmin",
        "shape=2x1600 strides=0x1 dim=1 dtype=int8",
        "shape=777 op=xor dtype=int64",
        "shape=777 op=and dtype=bool",
        "shape=40x20 dim=0 op=or dtype=uint8",
        "shape=2563 op=mean",
        "shape=3x1301 dim=1 op=mean dtype=int16 out_dtype=f64",
        "shape=300x3 dim=0 dtype=f16 out_dtype=f32",
        "shape=777 op=argmax out_dtype=int32",
    ],
    "dot": [
        "shape=2563",
        "shape=7x90 strides=100x1 dtype=f64",
        "shape=700 dtype=int32",
        "shape=700 dtype=f16",
    ],
    "dots": ["shape=2563", "shape=7x90 strides=1x9 pairs=ab,cd,ad,aa,bb", "shape=600 pairs=aa dtype=f64"],
    "window_sum": [
        "shape=1283 radius=0",
        "shape=1283 radius=1 offset=1",
        "shape=3x701 radius=7 dtype=f16",
        "shape=700 radius=64 dtype=f64",
        "shape=300 radius=5000",
        "shape=2 radius=1",
        "shape=3x11 radius=2",
        "shape=40 radius=12",
        "shape=2x67x3 dim=1 radius=3",
        "shape=2x1700 radius=530",
        "shape=2900 radius=1301 strides=2",
        "shape=1300x3 dim=0 radius=1030",
        "shape=2x3x71x2 strides=4000x700x3x1 dim=2 radius=20 dtype=f16",
    ],
    "stencil": STENCILS,
    "stencil_dots": STENCILS,
    "general_stencil": [
        "shape=3x21x70 footprint=3x3 boundary=reflect,periodic",
        "shape=21x140 footprint=3x3 steps=5 dtype=f64",
        "shape=2x2x5x6x9 footprint=3x3x5 strides=900x300x1x5x30 boundary=mirror,valid,nearest dots=1",
        "shape=3x301 footprint=9 boundary=valid steps=3 offset=1 dtype=f16",
        "shape=2x1 footprint=5x3 boundary=mirror taps=0",
    ],
    "galerkin_matvec": [
        "rows=8 variables=1 degree=3",
        "rows=5 columns=9 entries=3 variables=2 degree=2 basis=hermite dtype=f32",
        "rows=2 entries=75 variables=3 degree=3 basis=jacobi index_dtype=int64",
        "rows=3 entries=7 basis=custom size=5 nonzeros=11",
        "rows=2 entries=9 basis=custom size=37 nonzeros=2500",
        "rows=2 entries=3 basis=custom size=3 nonzeros=1",
        "rows=2 entries=20 variables=6 degree=3",
        "rows=2 entries=11 variables=4 degree=4 basis=hermite dtype=f32",
        "rows=2 entries=19 basis=custom size=45 nonzeros=400 dtype=f32",
    ],
}
# Too slow without a GPU.
LARGER_STENCILS = [
    "shape=1000x700 footprint=3x3 dtype=bf16",
    "shape=70x101x132 footprint=9x9x9 boundary=periodic",
    "shape=90x100 footprint=63x63 taps=box dtype=f64",
]
LARGER_RECURRENCES = [
    "shape=3x1000003 reverse=1",
    "shape=50021x20 dim=0 segmented=1 initial=1",
    "shape=1000x700 dtype=bf16",
    "shape=2x300001 dtype=complex64 segmented=1",
]
LARGER = {
    "scan": [
        "shape=1000x700",
        "shape=100000x3",
        "shape=3000017 dtype=bf16",
        "shape=5000003 dtype=int64 reverse=1",
        "shape=3x1000003 exclusive=1",
        "shape=300001x3 dim=0 dtype=f64",
        "shape=20011x100 dim=0 reverse=1",
        "shape=3000017 segmented=1 dtype=bf16 out_dtype=f32",
    ],
    **dict.fromkeys(("linear_recurrence", "linear_recurrence_backward"), LARGER_RECURRENCES),
    "reduce": [
        "shape=1000x700 dim=1",
        "shape=100000x3 dim=1",
        "shape=3000017 dtype=bf16",
        "shape=20011x100 dim=0 op=argmax",
    ],
    "dot": ["shape=3000017 dtype=bf16"],
    "dots": ["shape=3000017"],
    "window_sum": [
        "shape=1000x700 radius=5 dtype=bf16",
        "shape=1000003 radius=1000",
        "shape=3000017 radius=700001",
        "shape=9001x100 dim=0 radius=1000 dtype=f64",
    ],
    "stencil": LARGER_STENCILS,
    "stencil_dots": LARGER_STENCILS,
    "general_stencil": [
        "shape=1000x700 footprint=3x3 steps=11 boundary=periodic",
        "shape=3x70x101x132 footprint=5x5x5 boundary=reflect dtype=bf16",
    ],
    "galerkin_matvec": [
        "rows=5^3 variables=3 degree=5",
        "rows=4^3 variables=10 degree=3 dtype=f32",
        "rows=3^3 variables=20 degree=3",
        "rows=9 entries=2000 variables=6 degree=5",
        "rows=3 entries=10 basis=custom size=12000 nonzeros=30000",
    ],
}
BUILT_IN = {
    name: kernel
    for name, kernel in registry.kernels().items()
    if kernel.problem.__module__.startswith("warptune.")
}

ON_GPU = [name for name, kernel in BUILT_IN.items() if registry.variants(kernel, "cuda")]


def space_of(name, text, backend="cuda"):
    kernel = BUILT_IN[name]
    return Space(kernel, kernel.parse(read_words(text.split())), backend)


def cases():
    """`make test` runs each variant on its first problem of more than one element."""
    for name in ON_GPU:
        met = set()
        for text in AWKWARD[name] + (LARGER[name] if HAS_GPU else []):
            for variant in (space := space_of(name, text)).order():
                if variant == "shifts" and space.problem.radius > 300 and not HAS_GPU:
                    continue  # minutes in the interpreter
                quick = variant not in met and "shape=1" not in text.split()
                met |= {variant} if quick else set()
                label = f"{name}-{variant}-{text.replace(' ', '-')}"
                yield pytest.param(name, text, variant, id=label, marks=() if quick else pytest.mark.slow)


CASES = list(cases())


def configs_to_try(space, variant):
    """The smallest tiles, which cross the most boundaries; on a GPU also the start and a seeded sample."""
    legal = list(space.ranked(variant))
    chosen = [min(legal, key=space.position)]
    if variant == "tiles":
        chosen.append(max(legal, key=space.position))
    if variant == "unrolled":
        chosen += {config.knobs["staging"]: config for config in legal}.values()
    if HAS_GPU:
        chosen += [legal[0], *random.Random(0).sample(legal, min(len(legal), 2))]
    return dict.fromkeys(chosen)


class GuardedScratch:
    """Puts guard zones around everything that a launch function allocates."""

    def __init__(self):
        self.zones = []
        self._empty = torch.empty

    def empty(self, shape, *, dtype, device):
        size = math.prod(as_tuple(shape)) * dtype.itemsize + 2 * GUARD_BYTES
        raw = self._empty(size, dtype=torch.uint8, device=device).fill_(0xFF)
        self.zones += [raw[:GUARD_BYTES], raw[-GUARD_BYTES:]]
        return raw[GUARD_BYTES:-GUARD_BYTES].view(dtype).view(shape)

    def around(self, run):
        def guarded():
            with (
                patch("torch.empty", self.empty),
                patch("torch.zeros", lambda *a, **k: self.empty(*a, **k).zero_()),
            ):
                run()

        return guarded


@pytest.mark.parametrize(("name", "text", "variant"), CASES)
def test_variant_matches_the_reference(name, text, variant, gpu_device):
    space = space_of(name, text)
    fixture = Fixture(space.kernel, space.problem, gpu_device, seed=1)
    for config in configs_to_try(space, variant):
        run, scratch = fixture.bind(space.variants[variant].launch, config.knobs), GuardedScratch()
        assert fixture.fault(scratch.around(run)) is None, config
        assert all((zone == 0xFF).all() for zone in scratch.zones), f"{config} wrote outside its scratch"
    if HAS_GPU:
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.stream(torch.cuda.Stream()):
            graph.capture_begin()
            run()
            graph.capture_end()
        assert [fixture.fault(graph.replay) for _ in range(2)] == [None, None]


@pytest.mark.parametrize(
    ("name", "text"),
    slow_except(
        [(name, next(text for text in texts if text != "shape=1")) for name, texts in AWKWARD.items()],
        [(name, text) for name in AWKWARD for text in AWKWARD[name] + LARGER.get(name, [])],
    ),
)
def test_cpu_variant_matches_the_reference(name, text, monkeypatch):
    """On more threads than cores, and an odd number, so that every way of sharing out the work is met."""
    monkeypatch.setattr(torch, "get_num_threads", lambda: 3)
    space = space_of(name, text, "cpu")
    fixture = Fixture(space.kernel, space.problem, "cpu", seed=1)
    for variant in space.variants.values():
        start = next(space.ranked(variant.name)).knobs
        finest = {knob: values[0] for knob, values in variant.knobs.items() if knob != "threads"}
        if name == "scan" and "shape=1283" not in text:
            del finest["lanes"]  # each width is another compilation
        for knobs in (start, start | finest):
            assert fixture.fault(fixture.bind(variant.launch, knobs)) is None, knobs


@pytest.mark.parametrize("name", BUILT_IN)
def test_every_variant_has_cases(name):
    backends = {variant.backend for variant in registry.variants(BUILT_IN[name]).values()}
    spaces = [space_of(name, text, backend) for text in AWKWARD[name] for backend in backends]
    assert {variant for space in spaces for variant in space.order()} == set(
        registry.variants(BUILT_IN[name])
    )
    assert "cpu" in backends
    quick = {case.values[2] for case in CASES if case.values[0] == name and not case.marks}
    assert quick == set(registry.variants(BUILT_IN[name], "cuda"))


@pytest.mark.parametrize("name", BUILT_IN)
def test_every_kernel_has_a_tolerance_of_its_own(name):
    assert BUILT_IN[name].tolerance is not None


@pytest.mark.parametrize(
    ("name", "text"), [(name, text) for name, texts in AWKWARD.items() for text in texts]
)
def test_a_call_on_a_problems_inputs_is_that_problem(name, text):
    space = space_of(name, text, "cpu")
    kernel, problem = space.kernel, space.problem
    names = ("dim", "op", "reverse", "exclusive", "radius", "pairs", "boundary")
    names += ("out_dtype", "initial", "segmented", "fixed_gates", "steps", "dots")
    options = {key: value for key, value in kernel.values(problem).items() if key in names}
    assert kernel.describe(*kernel.inputs(problem, "cpu"), **options) == problem
    assert kernel.parse(kernel.values(problem)) == problem


@pytest.mark.slow
@pytest.mark.parametrize("name", ["scan", "linear_recurrence", "reduce", "dots", "window_sum"])
def test_every_shape_has_a_legal_config(name):
    generator, kernel = random.Random(0), BUILT_IN[name]
    for _ in range(150):
        shape = [max(1, int(2 ** generator.uniform(-2, 11))) for _ in range(generator.randint(1, 3))]
        shape[generator.randrange(len(shape))] *= 2 ** generator.randint(
            0, 32 - sum(n.bit_length() for n in shape) if sum(n.bit_length() for n in shape) < 32 else 0
        )
        fields = {
            "shape": shape,
            "dtype": generator.choice(["f16", "f32", "f64"]),
            "deterministic": generator.random() < 0.2,
        }
        if name == "dots":
            fields["pairs"] = generator.choice(["ab", "ab,cd,ef,gh,ij,kl,mn,op,qr,st,uv,wx,yz,aa,bb,cc"])
        elif name != "reduce" or generator.random() < 0.7:
            fields["dim"] = generator.randrange(len(shape))
        if name == "window_sum":
            fields["radius"] = int(2 ** generator.uniform(0, 12))
        if name in ("scan", "reduce") and generator.random() < 0.3:
            fields["dtype"] = "int8"
        assert Space(kernel, kernel.parse(fields), "cuda").order()


def test_every_stencil_and_tensor_has_a_fast_variant():
    generator = random.Random(0)
    for _ in range(12):
        shape = [int(2 ** generator.uniform(0, 10)) for _ in range(generator.randint(1, 3))]
        footprint = [generator.choice([1, 3, 5, 9]) for _ in shape]
        fields = {"shape": shape, "footprint": footprint, "dtype": generator.choice(["f16", "f32", "f64"])}
        kernel = BUILT_IN[generator.choice(["stencil", "stencil_dots"])]
        assert Space(kernel, kernel.parse(fields), "cuda").order()[0] != "loads", fields
    for size in [int(2 ** generator.uniform(0, 13)) for _ in range(100)]:
        text = f"rows=99 entries={generator.choice([1, 500, 9999])} basis=custom size={size} nonzeros={size}"
        assert space_of("galerkin_matvec", text).order()[0] in ("unrolled", "tiles", "stokhos"), text


def test_a_stencil_too_narrow_for_wide_tiles_keeps_its_other_default():
    spaces = [space_of("stencil", f"shape=3000x3000x{n} footprint=7x7x1") for n in (3, 64)]
    assert [space.order()[0] for space in spaces] == ["staged", "wide"]


def test_lines_beyond_32_bits_are_left_to_the_variants_that_can_number_them():
    spaces = [space_of("scan", f"shape=2x{n} dim=0 dtype=int8 op=max") for n in (2**31, 2**32 + 1024)]
    assert [{"columns", "whole_columns"} & {*space.order()} for space in spaces] == [
        {"columns", "whole_columns"},
        set(),
    ]


@pytest.mark.parametrize(
    ("name", "text", "variant"),
    [
        ("reduce", "shape=9000001x3 dim=1 dtype=bool op=and", "short"),
        ("scan", "shape=200x301x303 dim=0 dtype=f64 op=logsumexp", "whole_columns"),
        ("scan", "shape=64x3x480x640 dim=1", "whole_columns"),
        ("scan", "shape=1000x30000 dtype=f64 op=max", "staged_lookback"),
        ("stencil", "shape=301x301x301 dtype=f16 footprint=17x17x17", "wide"),
    ],
)
def test_defaults_avoid_the_variants_that_measured_twice_as_slow(name, text, variant):
    assert space_of(name, text).order()[0] == variant
