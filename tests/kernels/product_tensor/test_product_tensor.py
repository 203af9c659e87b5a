import csv
import json
import re
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pytest
import torch
from scipy import sparse
from torch.testing import assert_close

import warptune
from tests.kernels.marks import slow_except
from warptune import ProductTensor
from warptune.kernels import changes
from warptune.kernels.core import registry
from warptune.kernels.core.arrays_file import ArraysFile
from warptune.kernels.core.hashing import source_hash
from warptune.kernels.core.space import Space
from warptune.kernels.product_tensor import heuristic

FACTS = json.loads((Path(__file__).parents[2] / "data/cijk_facts.json").read_text())


@pytest.mark.slow
@pytest.mark.parametrize(
    "case",
    FACTS["cases"] + FACTS["stokhos_benchmark_cases"],
    ids=lambda case: "{family}-{variables}-{degree}".format(**case),
)
def test_matches_the_reference_facts(case):
    family, alpha, beta = re.fullmatch(r"([a-z]+)(\d)?(\d)?", case["family"]).groups()
    weight = {"alpha": int(alpha), "beta": int(beta)} if alpha else {}
    tensor = ProductTensor.from_basis(family, case["variables"], case["degree"], **weight)
    i, j, k, values = tensor.entries()
    assert (tensor.size, tensor.nnz, int((j >= k).sum())) == (case["P"], case["nnz_full"], case["nnz_j_ge_k"])
    assert i[j >= k].bincount().max() == case["max_row"]
    found = [values.sum(), values.square().sum(), values.abs().max(), values.abs().min()]
    assert [float(v) for v in found] == pytest.approx(
        [case[key] for key in ("sum", "sum_sq", "max_abs", "min_abs")], rel=1e-11
    )


def test_the_heuristic_picks_what_stokhos_picks():
    with (Path(__file__).parents[2] / "data/stokhos_heuristic.csv").open() as file:
        rows = list(csv.DictReader(file))
    for row in rows:
        given = [int(row[key]) for key in ("P", "avg_entries_per_row", "scalar_bytes", "regs")]
        picked = [int(row[key]) for key in ("block_size", "shmem", "blocks", "warps", "threads_per_row")]
        assert heuristic.choose(heuristic.DEVICES[row["device"]], *given) == heuristic.Choice(*picked), row
    assert len(rows) == 352
    assert heuristic.choose(heuristic.DEVICES["h100_48k"], 877, 40, 8, 40).block == 3
    with pytest.raises(ValueError, match="no launch for P = 878"):
        heuristic.choose(heuristic.DEVICES["h100_48k"], 878, 40, 8, 40)


def dense(tensor):
    *indices, values = tensor.entries()
    return torch.zeros((tensor.size,) * 3, dtype=torch.float64).index_put_(indices, values)


def test_the_basis_order_is_the_documented_one():
    tensor = ProductTensor.from_basis("legendre", 2, 2)
    assert tensor.multi_indices.tolist() == [[0, 0], [1, 0], [0, 1], [2, 0], [1, 1], [0, 2]]
    points, weights = np.polynomial.legendre.leggauss(4)
    psi = np.polynomial.legendre.legvander(points, 2) * np.sqrt([1, 3, 5])
    one = torch.tensor(np.einsum("q,qi,qj,qk->ijk", weights / 2, psi, psi, psi))
    x, y = (one[powers][:, powers][:, :, powers] for powers in tensor.multi_indices.T)
    assert_close(dense(tensor), x * y)


def test_stokhos_storage_is_the_same_tensor():
    tensor = ProductTensor.from_basis("hermite", 2, 3)
    i, j, k, values = tensor.entries()
    kept, halved = j >= k, torch.where(j == k, values / 2, values)
    again = ProductTensor.from_entries(i[kept], j[kept], k[kept], halved[kept], storage="stokhos")
    assert torch.equal(dense(again), dense(tensor))


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: ProductTensor.from_basis("laguerre", 2, 2), "legendre, hermite, jacobi"),
        (lambda: ProductTensor.from_basis("jacobi", 2, 2), "needs alpha"),
        (lambda: ProductTensor.from_basis("legendre", 2, 2, alpha=1), "belong to the jacobi"),
        (lambda: ProductTensor.from_basis("legendre", 0, 2), "variables=0"),
        (lambda: ProductTensor.from_basis("legendre", 100, 10), "the limit is"),
        (lambda: ProductTensor.from_basis("legendre", 3, 25), "more than 10,000,000 entries"),
        (lambda: ProductTensor.from_entries([0], [0], [3], [1.0], size=3), "outside 0 to 2"),
        (lambda: ProductTensor.from_entries([0], [0], [0.5], [1.0]), "must be integers"),
        (lambda: ProductTensor.from_entries([0, 1], [0], [0], [1.0]), "one length"),
        (lambda: ProductTensor.from_entries([0], [0], [1], [1.0], storage="stokhos"), "j < k"),
    ],
)
def test_bad_tensors_are_refused(build, message):
    with pytest.raises(ValueError, match=message):
        build()


@pytest.fixture
def system(device):
    """A rectangular matrix whose second row is empty."""
    tensor = ProductTensor.from_basis("legendre", 2, 2)
    row_ptr, cols = torch.tensor([0, 2, 2, 5], device=device), torch.tensor([3, 0, 1, 1, 2], device=device)
    values, x = (torch.randn(6, n, dtype=torch.float64, device=device).T for n in (5, 4))
    return tensor, row_ptr, cols, values, x


def test_matvec_matches_the_definition(system):
    tensor, _, cols, values, x = system
    terms = torch.einsum("ijk,ej,ek->ei", dense(tensor).to(x.device), values, x[cols])
    assert_close(
        warptune.galerkin_matvec(*system), torch.stack([terms[:2].sum(0), 0 * terms[0], terms[2:].sum(0)])
    )


def test_a_matrix_without_entries_gives_zeros(system):
    tensor, row_ptr, cols, values, x = system
    assert warptune.galerkin_matvec(tensor, 0 * row_ptr, cols[:0], values[:0], x).tolist() == [[0] * 6] * 3


def test_a_graph_is_checked_again_once_it_changes(system):
    _, row_ptr, cols, _, _ = system
    warptune.galerkin_matvec(*system)
    cols[0] = 4
    with pytest.raises(ValueError, match="cols runs from 0 to 4, but x has 4 rows"):
        warptune.galerkin_matvec(*system)
    row_ptr[2] = 1
    with pytest.raises(ValueError, match="row_ptr decreases after position 1"):
        warptune.galerkin_matvec(*system)


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_a_change_that_torch_does_not_count_is_noticed(system, mode):
    with mode():
        tensor, row_ptr, cols, values, x = system
        arguments = tensor, row_ptr, (cols := cols.clone()), values, x
        before = warptune.galerkin_matvec(*arguments)
        cols.data[0] = 4
        if x.is_cuda:
            after = warptune.galerkin_matvec(*arguments)
            assert after[0].isnan().all()
            assert torch.equal(after[1:], before[1:])
        with pytest.raises(ValueError, match="cols runs from 0 to 4"):
            warptune.galerkin_matvec(*arguments)


@pytest.mark.parametrize("variant", slow_except(["unrolled"], ["unrolled", "tiles", "stokhos", "direct"]))
def test_every_gpu_variant_marks_a_faulty_row(gpu_device, variant):
    tensor, kernel = ProductTensor.from_basis("legendre", 2, 2), registry.get("galerkin_matvec")
    values, x, y = (torch.rand(n, 6, dtype=torch.float64, device=gpu_device) for n in (5, 4, 3))
    for row_ptr, cols, faulty in [
        ([0, 2, 2, 5], [3, 0, 1, 1, 2], []),
        ([0, 2, 2, 5], [3, 0, 1, 4, 2], [2]),
        ([0, 2, 2, 5], [-1, 0, 1, 1, 2], [0]),
        ([0, 3, 2, 5], [3, 0, 1, 1, 2], [1]),
        ([1, 2, 2, 4], [3, 0, 1, 1, 2], [0, 2]),
        ([0, 2, 2, 9], [3, 0, 1, 1, 2], [2]),
    ]:
        inputs = tensor, *(torch.tensor(v, device=gpu_device) for v in (row_ptr, cols)), values, x
        space, count = Space(kernel, kernel.describe(*inputs), "cuda"), changes.count()
        space.variants[variant].launch(space.problem, *inputs, y, **next(space.ranked(variant)).knobs)
        assert y.isnan().tolist() == [[row in faulty] * 6 for row in range(3)]
        assert (changes.count() > count) == bool(faulty)


@pytest.mark.gpu
@pytest.mark.parametrize("device", ["cuda"])
def test_new_views_of_a_checked_graph_are_not_checked_again(system):
    tensor, row_ptr, cols, values, x = system
    first = warptune.galerkin_matvec(tensor, row_ptr[:], cols[:], values, x)
    with patch.object(torch.Tensor, "aminmax", None), patch.object(torch.Tensor, "diff", None):
        assert torch.equal(warptune.galerkin_matvec(tensor, row_ptr[:], cols[:], values, x), first)


def test_mismatched_operands_are_refused(system):
    tensor, row_ptr, cols, values, x = system
    with pytest.raises(ValueError, match="With P = 6"):
        warptune.galerkin_matvec(tensor, row_ptr, cols, values[:, :5], x)
    with pytest.raises(ValueError, match="make them one dtype"):
        warptune.galerkin_matvec(tensor, row_ptr, cols, values, x.float())


GRAPH = {"row_ptr": [0, 2, 2, 3], "cols": [4, 0, 1]}
TENSOR = {"i": [0, 1, 1], "j": [0, 1, 1], "k": [0, 0, 1], "c": [1.0, 2.0, 0.5]}


def read(path, **fields):
    kernel = registry.get("galerkin_matvec").reading(ArraysFile.open(path))
    return kernel, kernel.parse(kernel.load(kernel.arrays, fields))


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
@pytest.mark.parametrize("index", ["<i4", ">i4", "<u8", "<i2"])
def test_a_file_gives_the_problem_of_a_call_on_its_graph_and_tensor(tmp_path, save, index):
    graph = {name: np.array(values, index) for name, values in GRAPH.items()}
    save(tmp_path / "own.npz", **graph, **TENSOR, storage="stokhos", size=3, unused=np.zeros(9))
    kernel, problem = read(tmp_path / "own.npz")
    tensor, row_ptr, cols, *_ = inputs = kernel.inputs(problem, "cpu")
    assert (row_ptr.tolist(), cols.tolist(), problem.columns) == (*GRAPH.values(), 5)
    assert torch.equal(
        dense(tensor), dense(ProductTensor.from_entries(*TENSOR.values(), size=3, storage="stokhos"))
    )
    assert kernel.describe(*inputs) == problem


@pytest.mark.parametrize(
    "fields",
    [
        {"variables": 3, "degree": 3},
        {"variables": 2, "degree": 5, "basis": "hermite", "dtype": "f32"},
        {"c": 1e6},
        {"c": 1e-6},
    ],
)
def test_the_tolerance_is_128_roundings_of_a_typical_result(tmp_path, fields):
    graph = {"row_ptr": 9 * np.arange(501), "cols": np.arange(4500) % 500}
    tensor = TENSOR | {"c": fields["c"] * np.array(TENSOR["c"])} if "c" in fields else {}
    np.savez(tmp_path / "own.npz", **graph, **tensor)
    kernel, problem = read(tmp_path / "own.npz", **({} if tensor else fields))
    typical = kernel.reference(problem, *kernel.inputs(problem, "cpu")).square().mean().sqrt()
    rtol, atol = kernel.tolerance(problem)
    assert rtol == 128 * torch.finfo(getattr(torch, problem.dtype)).eps
    assert 0.8 * rtol * typical <= atol <= rtol * typical


def test_a_scipy_matrix_takes_its_basis_from_the_fields_and_its_trials_are_its_own(tmp_path):
    hashes = set()
    for shift in (0, 1):
        sparse.save_npz(tmp_path / "own.npz", sparse.eye_array(3, 9, k=shift, format="csr"))
        kernel, problem = read(tmp_path / "own.npz", variables=2, degree=2, dtype="f32")
        assert (problem.counts[:4], problem.dtype) == ((3, 9, 3, 6), "float32")
        hashes.add(source_hash(kernel.arrays))
        assert kernel.checks == registry.get("galerkin_matvec").checks
    assert len(hashes) == 2


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        (TENSOR, "needs the arrays row_ptr and cols, and has i, j, k, c"),
        (GRAPH, "has no tensor"),
        (GRAPH | {"i": [0], "j": [0], "k": [0], "values": [1.0]}, "lacks c"),
        (GRAPH | TENSOR | {"cols": [0.0, 1.0, 2.0]}, "cols must be a vector of integers"),
        (GRAPH | TENSOR | {"row_ptr": [1, 3, 3, 4]}, "must run from 0"),
        (GRAPH | TENSOR | {"shape": [3, 4]}, "x has 4 rows"),
        (GRAPH | TENSOR | {"format": b"csc"}, "holds a csc matrix"),
        (GRAPH | TENSOR | {"c": np.array([{}])}, "Cannot read the array c"),
        (None, "not a whole .npz file"),
    ],
)
def test_bad_files_are_refused(tmp_path, arrays, message):
    np.savez(file := tmp_path / "own.npz", **(arrays or GRAPH))
    if arrays is None:
        file.write_bytes(file.read_bytes()[:-30])
    with pytest.raises(ValueError, match=message):
        read(file)
