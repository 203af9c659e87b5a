"""Registers `galerkin_matvec`."""

from warptune.kernels.core.built_in import kernel_of
from warptune.kernels.core.declarations import Variant
from warptune.kernels.core.registry import register
from warptune.kernels.cpu.variant import threaded
from warptune.kernels.product_tensor import rules
from warptune.kernels.product_tensor.cpu import gram_threaded
from warptune.kernels.product_tensor.direct import direct
from warptune.kernels.product_tensor.launches import stokhos, tiles, unrolled
from warptune.kernels.product_tensor.problem import GalerkinProblem, describe

register(
    kernel_of(
        "galerkin_matvec",
        "stochastic Galerkin CRS matrix times vector",
        GalerkinProblem,
        describe,
        rules.prefer,
    ),
    Variant(
        name="tiles",
        summary="forms the needed tiles of a row's product in registers, then applies the tensor once",
        launch=tiles,
        replayable=True,
        any_size=True,
        knobs=rules.TILE_KNOBS,
        constraints=(
            rules.tensor_cores_suit,
            rules.tiles_fit,
            rules.warps_have_tiles,
            rules.buffers_suit_rows,
        ),
        start=rules.start_tiles,
    ),
    Variant(
        name="unrolled",
        summary="straight-line code for a small tensor, with the lanes over matrix entries",
        launch=unrolled,
        replayable=True,
        any_size=True,
        knobs=rules.UNROLLED_KNOBS,
        constraints=(rules.vectors_fit_registers, rules.lanes_have_entries, rules.staging_fits),
        start=rules.start_unrolled,
    ),
    Variant(
        name="stokhos",
        summary="Stokhos's algorithm: applies the tensor to a few entries staged in shared memory",
        launch=stokhos,
        replayable=True,
        any_size=True,
        knobs=rules.STOKHOS_KNOBS,
        constraints=(rules.staged_entries_fit, rules.warps_fill_device),
        start=rules.start_stokhos,
    ),
    Variant(
        name="direct",
        summary="applies the tensor to every matrix entry, with no shared memory: for any P",
        launch=direct,
        replayable=True,
        any_size=True,
        knobs={"block": (4, 8, 16, 32, 64), "entries": (4, 8, 16, 32), "num_warps": (1, 2, 4, 8)},
        constraints=(rules.basis_is_small_or_huge, rules.block_fits_basis, rules.threads_have_work),
        start=rules.start_direct,
    ),
    threaded(gram_threaded, "applies the tensor once for every 32 entries of a row", lanes=(8, 16, 32)),
)
