"""NumPy, CuPy and JAX arrays in, and the same library's arrays out."""

import importlib
import os

import numpy as np
import pytest
import torch

import warptune
from tests import planted
from tests.runtime.ops.cases import BASIS, LAPLACIAN
from tests.runtime.ops.conftest import real_variants  # noqa: F401 (a fixture)
from warptune.runtime import dispatch

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")

CALLS = {
    "scan": lambda x, y, ints: warptune.scan(x, segments=ints([0, 1, 3]), dtype=np.float16),
    "recurrence": lambda x, y, ints: warptune.linear_recurrence(x[0], b=y, initial=y[:, 0]),
    "reduce": lambda x, y, ints: warptune.reduce(x[None], (0, 1), op="mean", keepdim=True),
    "dot": lambda x, y, ints: warptune.dot(x, y),
    "dots": lambda x, y, ints: warptune.dots(zip((x, x), (x, y), strict=True)),
    "window": lambda x, y, ints: warptune.window_sum(x.T, 1),
    "stencil": lambda x, y, ints: warptune.stencil(x, y[:3]),
    "stencil_dots": lambda x, y, ints: warptune.stencil_dots(x, LAPLACIAN),
    "galerkin": lambda x, y, ints: warptune.galerkin_matvec(BASIS, ints([0, 1, 4]), ints([3, 0, 1, 2]), x, y),
}


@pytest.fixture(
    params=[
        "numpy",
        pytest.param("jax.numpy", marks=pytest.mark.slow),
        pytest.param("cupy", marks=pytest.mark.gpu),
    ]
)
def library(request):
    return importlib.import_module(request.param)


@pytest.mark.parametrize(
    "name", [pytest.param(n, marks=() if n == "dot" else pytest.mark.slow) for n in CALLS]
)
def test_each_function_returns_the_callers_kind(library, name):
    x, y = torch.randn(2, 4, 3)
    expected = CALLS[name](x, y, torch.tensor)
    result = CALLS[name](library.asarray(x.numpy()), library.asarray(y.numpy()), library.asarray)
    assert type(result) is type(library.zeros(1))
    assert (result.shape, str(result.dtype)) == (expected.shape, str(expected.numpy().dtype))
    np.testing.assert_allclose(result.tolist(), expected, rtol=1e-3, atol=1e-5)


def test_an_array_is_read_and_written_where_it_lies(monkeypatch):
    x, frame, seen, launch = np.ones((3, 8)), np.zeros((3, 8)), [], dispatch.launch

    def watched(name, inputs, out, options):
        seen.extend(tensor.data_ptr() for tensor in (*inputs, out))
        return launch(name, inputs, out, options)

    monkeypatch.setattr(dispatch, "launch", watched)
    assert warptune.scan(x[:, 1::2], out=(out := frame[:, ::2])) is out
    assert seen == [x.ctypes.data + 8, frame.ctypes.data]
    assert frame.tolist() == [[1, 0, 2, 0, 3, 0, 4, 0]] * 3


@pytest.mark.parametrize(
    "odd",
    [
        lambda x: x[::-1].copy()[::-1],
        lambda x: x.astype(">f8"),
        lambda x: np.broadcast_to(x, x.shape),
        lambda x: np.rec.fromarrays([x.astype("i1"), x])["f1"],
        lambda x: np.frombuffer(b"." + x.tobytes(), offset=1),
    ],
)
def test_arrays_that_dlpack_cannot_describe(odd):
    x = odd(np.arange(4.0))
    assert (result := warptune.scan(x)).tolist() == [0, 1, 3, 6]
    assert result.flags.writeable
    if x.flags.writeable:
        assert warptune.scan(x, out=x).tolist() == [0, 1, 3, 6]


def test_a_registered_kernel_updates_an_array():
    kernel = warptune.Kernel(
        name="halve_array",
        problem=planted.Double,
        describe=lambda by, x: planted.Double(len(x)),
        inputs=lambda problem, device: (2, torch.rand(problem.n, device=device)),
        updates=[1],
        reference=lambda problem, by, x: x / by,
        bytes=lambda problem: 8,
    )
    warptune.register(
        kernel, warptune.Variant(name="halve", backend="cpu", launch=lambda _, by, x: x.div_(by))
    )
    x = np.ones(4, "f4")
    assert warptune.launch(kernel, 2, x[:2]) is warptune.launch(kernel, 2, x[::-1]) is None
    assert x.tolist() == [0.25, 0.25, 0.5, 0.5]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: warptune.scan(np.ma.masked_equal(x, 0)), "masked array"),
        (lambda x: warptune.scan(x.astype(object)), "cannot read this ndarray of object"),
        (lambda x: warptune.scan(x, out=np.broadcast_to(x, x.shape)), "read-only"),
        (lambda x: warptune.dot(x, torch.ones(3)), "not both"),
        (lambda x: warptune.dot(torch.ones(3), x), "ndarray"),
        (lambda x: warptune.scan(x, dtype="bf16"), "cannot hold a result of torch.bfloat16"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(warptune.WarptuneError, match=message):
        call(np.arange(3.0))


@pytest.mark.slow
def test_jax_arrays_are_never_written_narrowed_or_traced():
    import jax

    x = jax.numpy.ones(3)
    with pytest.raises(warptune.WarptuneError, match="JAX array"):
        warptune.scan(x, out=x)
    assert warptune.reduce(x.astype("int32")) == 3
    for call in (lambda: warptune.reduce(x.astype("int32") << 30), lambda: warptune.scan(x, dtype=float)):
        with pytest.raises(warptune.WarptuneError, match="jax_enable_x64"):
            call()
    with pytest.raises(warptune.WarptuneError, match="Tracer"):
        jax.jit(lambda x: warptune.scan(x))(x)


@pytest.mark.gpu
def test_cupys_current_stream_orders_the_call():
    import cupy

    with cupy.cuda.Stream(non_blocking=True):
        for n in range(1, 30):
            x = cupy.full(2**24, n, "i4")
            assert int(warptune.scan(x[::-1] if n % 2 else x)[-1]) == n * 2**24
