"""Plans a tensor's multiply for `tiles.cu`: which tiles each warp forms, and which terms each thread adds."""

from itertools import pairwise

import numpy as np

from warptune.kernels.core.integers import cdiv
from warptune.kernels.cpu.simd import compiled
from warptune.kernels.product_tensor.covering import Tiles

MAX_SIZE = 2046
MAX_WEIGHTS = 256
# The cells before the first tile's hold zeros, one in each bank.
ZEROS = 32
# The kernel reads this many records of a thread past its last.
READ_AHEAD = 4
_GROUP, _MEMBER = np.divmod(np.arange(32), 4)


def shares(tiles: int, warps: int, held: int) -> tuple[int, int]:
    """The fewest passes with at most `held` tiles a warp, and the most tiles that a warp then has."""
    passes = cdiv(tiles, warps * held)
    return passes, cdiv(tiles, warps * passes)


def schedule(
    size: int, i: np.ndarray, j: np.ndarray, k: np.ndarray, c: np.ndarray,
    tiles: Tiles, warps: int, held: int, fold: bool, indexed: bool, cores: bool, itemsize: int,
) -> tuple[np.ndarray, ...]:  # fmt: skip
    """The kernel's tables, in the order of its parameters."""
    passes, held = shares(len(tiles.strip), warps, held)
    tiles = _spread_over_banks(tiles, 32 // itemsize)
    # Warps have `held` tiles or one fewer, and those of one pass differ in all by at most one from another's.
    counts = np.full(passes * warps, held - 1)
    counts[: len(tiles.strip) - counts.sum()] += 1
    counts = counts.reshape(warps, passes).T.ravel()
    places = np.flatnonzero(np.arange(held) < counts[:, None])
    if fold:
        i, j, k, c = (array[j >= k] for array in (i, j, k, np.where(j == k, c / 2, c)))
    in_pass, cell = np.divmod(_cells(size, tiles, places, fold)[j, k], 128 * warps * held)
    distinct, number, uses = np.unique(np.append(c, 0), return_inverse=True, return_counts=True)
    by_use = np.argsort(-uses, kind="stable")  # so that the common ones lie in different banks
    number = np.argsort(by_use)[number]

    records, bounds, weights = [], [], []
    for chosen in (np.flatnonzero(in_pass == n) for n in range(passes)):
        terms, slots, slots_of = _deal(size, i[chosen], 32 * warps)
        cells = np.append(cell[chosen] + ZEROS, -1)[terms]
        _avoid_conflicts(cells, terms, np.cumsum(slots > 0, axis=0) - (slots > 0), 128 // itemsize)
        numbers = np.append(number[chosen], number[-1])[terms].reshape(-1, 4, 32 * warps)
        pairs = cells[::2] | cells[1::2] << 16
        packed = (numbers << np.array([0, 8, 16, 24])[:, None]).sum(1) * indexed
        records.append(np.stack([pairs[::2], pairs[1::2], packed, slots], axis=2))
        bounds.append(slots_of)
        weights.append(distinct[by_use][numbers].transpose(0, 2, 1))
    starts = np.cumsum([0, *map(len, records)])
    records.append(np.zeros((READ_AHEAD, 32 * warps, 4), int))
    words = _places(tiles, places, passes * warps, held, cores, itemsize), np.concatenate(records)
    return (
        *[array.ravel().astype(np.uint32).view(np.int32) for array in words], starts, np.array(bounds),
        distinct[by_use] if indexed else np.concatenate(weights).ravel(),
    )  # fmt: skip


def _spread_over_banks(tiles: Tiles, together: int) -> Tiles:
    """Orders rows and columns so that those read `together` lie in different banks where they can."""

    def dealt(lines: np.ndarray) -> np.ndarray:
        return lines[np.argsort(lines % together, kind="stable")].reshape(together, -1).T.ravel()

    cols = tiles.cols.copy()
    for first, end in pairwise([*np.unique(tiles.strip, return_index=True)[1], len(cols)]):
        cols[first:end] = dealt(cols[first:end].ravel()).reshape(-1, 8)
    return Tiles(np.array([dealt(rows) for rows in tiles.rows]), tiles.strip, cols)


def _cells(size: int, tiles: Tiles, places: np.ndarray, fold: bool) -> np.ndarray:
    """For each cell of G that is held: 128 x its tile's place, plus 8 x its row there, plus its column."""
    cell_of, (rows, cols) = np.zeros((size, size), np.int64), tiles.cells()
    numbers = 128 * places[:, None, None] + np.arange(128).reshape(16, 8)
    cell_of[rows, cols] = numbers
    if fold:
        cell_of[cols, rows] = numbers
    return cell_of


def _places(
    tiles: Tiles, places: np.ndarray, warps: int, held: int, cores: bool, itemsize: int
) -> np.ndarray:
    """[warps, held + 1, 32, 2]: each lane's rows and columns, in bytes.

    After those come a bit for each tile that starts a strip, and the number of tiles.
    """
    table, rows = np.zeros((warps, held + 1, 32, 2), np.int64), tiles.rows[tiles.strip]
    warp, slot = np.divmod(places, held)
    left, right = (_GROUP, _GROUP) if cores else (2 * _MEMBER, 2 * _MEMBER + 1)
    apart = itemsize if cores else 4 * itemsize
    table[warp, slot, :, 0] = apart * (rows[:, _GROUP] | rows[:, _GROUP + 8] << 16)
    table[warp, slot, :, 1] = apart * (tiles.cols[:, left] | tiles.cols[:, right] << 16)
    starts = np.diff(tiles.strip, prepend=-1) != 0
    table[:, held, :, 0] = np.bincount(warp, starts << slot, warps)[:, None]
    table[:, held, :, 1] = np.bincount(warp, minlength=warps)[:, None]
    return table


def _deal(size: int, i: np.ndarray, threads: int) -> tuple[np.ndarray, ...]:
    """Cuts the terms, sorted by i and padded to four for each, into an equal share for each thread.

    Gives each [step, thread] its term or -1; each [record, thread] one more than the slot that then gets its
    sum, or 0; and each i its first slot.
    """
    counts = np.bincount(i, minlength=size)
    fours = -(-counts // 4)
    each = max(cdiv(int(fours.sum()), threads), 1)
    terms, owner = np.full(4 * each * threads, -1), np.full(each * threads + 1, size)
    terms[np.arange(len(i)) + (np.cumsum(4 * fours - counts) - (4 * fours - counts))[i]] = np.arange(len(i))
    owner[: fours.sum()] = np.repeat(np.arange(size), fours)
    last = (owner[:-1] < size) & ((np.diff(owner) != 0) | (np.arange(each * threads) % each == each - 1))
    slots = (np.cumsum(last) * last).reshape(threads, each).T
    return terms.reshape(threads, -1).T.copy(), slots, np.searchsorted(owner[:-1][last], np.arange(size + 1))


@compiled
def _avoid_conflicts(cells: np.ndarray, terms: np.ndarray, sums: np.ndarray, banks: int) -> None:
    """Swaps a thread's terms of one sum, so that the threads that read together read from different banks.

    Then the padding, which has the cell -1, gets a zero in the emptiest bank.
    """
    steps, threads = cells.shape
    for first in range(0, threads, banks):
        load = np.zeros((steps, banks + 1), np.int64)
        for thread in range(first, first + banks):
            for step in range(steps):
                load[step, cells[step, thread] % banks] += cells[step, thread] >= 0
        for turn in range(6 * banks):
            thread = first + turn % banks
            for step in range(steps):
                for other in range(step + 1, min(step + 24, steps)):
                    if sums[other // 4, thread] != sums[step // 4, thread]:
                        break
                    a, b = cells[step, thread], cells[other, thread]
                    real_a, real_b, x, y = a >= 0, b >= 0, a % banks, b % banks
                    before = real_a * (load[step, x] - 1) ** 2 + real_b * (load[other, y] - 1) ** 2
                    if real_a * load[other, x] ** 2 + real_b * load[step, y] ** 2 <= before:
                        load[step, x] -= real_a
                        load[other, x] += real_a
                        load[other, y] -= real_b
                        load[step, y] += real_b
                        cells[step, thread], cells[other, thread] = b, a
                        terms[step, thread], terms[other, thread] = terms[other, thread], terms[step, thread]
        for step in range(steps):
            emptiest = 0
            for bank in range(banks):
                if load[step, bank] < load[step, emptiest]:
                    emptiest = bank
            for thread in range(first, first + banks):
                if cells[step, thread] < 0:
                    cells[step, thread] = emptiest
