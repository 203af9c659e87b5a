"""The functions under torch's compiler, tracers and transforms."""

import io

import numpy as np
import pytest
import torch
from torch._subclasses import FakeTensorMode
from torch.fx.experimental.proxy_tensor import make_fx
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode

import warptune
from tests.runtime.ops.cases import CASES, DEVICE, ONE_OF_EACH, cases


class Module(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, inputs):
        return self.function(*inputs)


class Seen(TorchDispatchMode):
    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        if func.namespace == "warptune":
            self.call = func, args, kwargs
        return func(*args, **kwargs)


@pytest.fixture(autouse=True)
def nothing_compiled():
    torch.compiler.reset()


@cases(ONE_OF_EACH, quick=())
def test_one_compiled_graph_trains_at_any_length(case):
    compiled = torch.compile(case.ours, fullgraph=True, dynamic=True, backend="aot_eager")
    for length, stance in ((7, "default"), (9, "fail_on_recompile")):
        inputs = case.inputs(length, grad=True)
        with torch.compiler.set_stance(stance):
            ours, theirs = compiled(*inputs), case.theirs(*inputs)
        assert_close(ours, theirs)
        assert_close(*(torch.autograd.grad(y.square().sum(), inputs) for y in (ours, theirs)))


@pytest.mark.slow
@pytest.mark.parametrize("mode", ["default", pytest.param("reduce-overhead", marks=pytest.mark.gpu)])
def test_inductor_gets_the_strides_that_it_expects(mode):
    def model(x, side):
        h = getattr(CASES["recurrence"], side)(x.T.sigmoid(), x.T)
        return getattr(CASES["host weights"], side)(h).sin()

    compiled = torch.compile(model, fullgraph=True, mode=mode)
    for _ in range(4):
        x = torch.randn(4, 9, dtype=torch.float64, device=DEVICE, requires_grad=True)
        assert_close(*(torch.autograd.grad(y.sum(), x) for y in (compiled(x, "ours"), model(x, "theirs"))))


@pytest.mark.slow
def test_a_tangent_is_not_dropped_from_a_graph():
    ones = torch.ones(3, dtype=torch.float64, device=DEVICE)
    graph = make_fx(lambda d: warptune.scan(d) + d)(ones)
    with torch.autograd.forward_ad.dual_level():
        result = graph(torch.autograd.forward_ad.make_dual(ones, ones.clone()))
        assert torch.autograd.forward_ad.unpack_dual(result).tangent.tolist() == [2, 3, 4]
    tangent = torch.compile(
        lambda x: torch.func.jvp(lambda d: warptune.scan(d) + d, (x,), (x,))[1], backend="aot_eager"
    )
    assert tangent(ones).tolist() == [2, 3, 4]


@cases(ONE_OF_EACH, quick=())
def test_an_exported_program_is_saved_and_loaded(case):
    shapes = [
        [{axis: torch.export.Dim.DYNAMIC for axis, n in enumerate(s) if n is None} for s in case.shapes]
    ]
    program = torch.export.export(Module(case.ours), (case.inputs(7),), dynamic_shapes=shapes)
    torch.export.save(program, file := io.BytesIO())
    inputs = case.inputs(9)
    assert_close(torch.export.load(file).module()(inputs), case.theirs(*inputs))


@pytest.mark.slow
def test_a_strict_export_refuses_what_it_would_store_as_zeros():
    weights = np.ones((1, 3))
    for function, case in (
        (CASES["galerkin"].ours, "galerkin"),
        (lambda x: warptune.stencil(x, weights), "window"),
    ):
        with pytest.raises(Exception, match="export with strict=False"):
            torch.export.export(Module(function), (CASES[case].inputs(),), strict=True)
    case = CASES["host weights"]
    program = torch.export.export(Module(case.ours), (inputs := case.inputs(),), strict=True)
    assert_close(program.module()(inputs), case.theirs(*inputs))


@cases(ONE_OF_EACH, quick=())
def test_opcheck(case):
    with Seen() as seen:
        case.ours(*case.inputs(grad=True))
    assert set(torch.library.opcheck(*seen.call).values()) == {"SUCCESS"}


@pytest.mark.slow
def test_opcheck_of_the_recurrences_backward():
    a, b = CASES["recurrence"].inputs(grad=True)
    h = warptune.linear_recurrence(a, b.T.contiguous().T, 0)
    with Seen() as seen:
        h.sum().backward()
    operator, (operands,), options = seen.call
    assert operator is torch.ops.warptune.linear_recurrence_backward.default
    assert set(torch.library.opcheck(operator, ([x.detach() for x in operands],), options).values()) == {
        "SUCCESS"
    }


@pytest.mark.slow
def test_the_options_are_traced():
    def model(x, offsets):
        h = warptune.linear_recurrence(0.5, x, initial=1, dtype=torch.float64, segments=offsets)
        return warptune.reduce(
            warptune.scan(h, dtype=torch.float32, segments=offsets), 0, op="mean", dtype=x.dtype
        )

    compiled = torch.compile(model, fullgraph=True, dynamic=True, backend="aot_eager")
    for offsets, stance in (([0, 2, 4, 7], "default"), ([0, 1, 1, 5, 9], "fail_on_recompile")):
        x = torch.randn(3, offsets[-1], device=DEVICE).half().requires_grad_()
        with torch.compiler.set_stance(stance):
            results = [f(x, torch.tensor(offsets, device=DEVICE)) for f in (compiled, model)]
        assert_close(*results)
        assert_close(*(torch.autograd.grad(y.sum(), x) for y in results))


@cases(["scan prod", "recurrence", "reduce max", "dots"], quick=())
def test_a_compiled_vmap_trains(case):
    inputs = case.inputs(batch=[2], grad=True)
    compiled = torch.compile(torch.vmap(case.ours), fullgraph=True, backend="aot_eager")
    assert_close(
        *(torch.autograd.grad(f(*inputs).square().sum(), inputs) for f in (compiled, torch.vmap(case.theirs)))
    )


def test_vmap_over_segments():
    x, offsets = torch.ones(2, 3, dtype=torch.float64, device=DEVICE), torch.tensor([[0, 1, 3], [0, 3, 3]])
    found = torch.vmap(lambda x, offsets: warptune.scan(x, segments=offsets))(x, offsets.to(DEVICE))
    assert found.tolist() == [[1, 1, 2], [1, 2, 3]]


@cases([*ONE_OF_EACH, "reduce all"])
def test_vmap(case):
    batches = case.inputs(batch=[2])
    wanted = torch.stack([case.theirs(*inputs) for inputs in zip(*batches, strict=True)])
    assert_close(torch.vmap(case.ours, in_dims=-1)(*[x.movedim(0, -1) for x in batches]), wanted)


@cases(ONE_OF_EACH)
@pytest.mark.parametrize("pre_dispatch", [False, True])
def test_a_traced_graph_computes(case, pre_dispatch):
    graph = make_fx(lambda inputs: case.ours(*inputs), pre_dispatch=pre_dispatch)(case.inputs())
    inputs = case.inputs()
    assert_close(graph(inputs), case.theirs(*inputs))


@cases(ONE_OF_EACH, quick=ONE_OF_EACH)
def test_meta_and_fake_tensors_give_the_shape(case):
    wanted = case.theirs(*(inputs := case.inputs()))
    meta = case.ours(*[x.to("meta") for x in inputs])
    with FakeTensorMode():
        fake = case.ours(*case.inputs())
    assert (meta.shape, meta.dtype, meta.is_meta) == (wanted.shape, wanted.dtype, True)
    assert (fake.shape, fake.dtype, fake.device) == (wanted.shape, wanted.dtype, wanted.device)


@pytest.mark.slow
def test_a_wrapper_subclass_gets_the_right_result_or_a_refusal(tmp_path):
    from torch.distributed import tensor as sharded
    from torch.testing._internal.two_tensor import TwoTensor

    ones = torch.ones(3, dtype=torch.float64)
    both = warptune.scan(TwoTensor(ones, 2 * ones))
    assert (both.a.tolist(), both.b.tolist()) == ([1, 2, 3], [2, 4, 6])
    torch.distributed.init_process_group("gloo", f"file://{tmp_path}/group", rank=0, world_size=1)
    try:
        with pytest.raises(NotImplementedError, match=r"warptune\.scan.*sharding strategy"):
            warptune.scan(sharded.DTensor.from_local(ones, sharded.init_device_mesh("cpu", (1,))))
    finally:
        torch.distributed.destroy_process_group()


def test_a_tensor_without_memory_is_refused_after_a_warm_call():
    x = torch.ones(3, dtype=torch.float64, device=DEVICE)
    warptune.scan(x.clone())
    x.untyped_storage().resize_(0)
    for hollow in (x, torch._efficientzerotensor(3, dtype=x.dtype, device=DEVICE)):
        with pytest.raises(ValueError, match="no memory of its own"):
            warptune.scan(hollow)
