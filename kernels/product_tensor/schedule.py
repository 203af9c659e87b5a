"""Plans a tensor's multiply for the warps of `tiles.cu`: which tiles of G each forms, and how it applies C.

A tile is a strip of 16 rows of G and any 8 of the columns that the strip needs, so sparse tensors take
few. A warp's plan is a list of records of [32 lanes, 4 words].
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from warptune.kernels.core.integers import cdiv
from warptune.kernels.cpu.simd import compiled

MAX_SIZE = 2046
MAX_WEIGHTS = 2048
# Shared-memory cycles for a tile, plain and folded, and for a step of terms: to share the work evenly.
TILE_COST, STEP_COST = (28.0, 52.0), 8.0
_GROUP = np.arange(32) // 4


@dataclass(frozen=True)
class _Tile:
    strip: int
    rows: np.ndarray
    cols: np.ndarray


@dataclass(frozen=True)
class _Buffer:
    """One filling of a warp's buffer. `words` and `terms` are [steps, 32]."""

    tiles: int
    heads: list[np.ndarray]
    words: np.ndarray
    terms: np.ndarray


def schedule(
    size: int,
    i: np.ndarray,
    j: np.ndarray,
    k: np.ndarray,
    c: np.ndarray,
    warps: int,
    held: int,
    fold: bool,
    indexed: bool,
) -> tuple[np.ndarray, ...]:
    """Each warp's first record, the records, and the weights: distinct if `indexed`, or one a word."""
    needed = np.zeros((size, size), bool)
    needed[j, k] = True
    tiles, cell_of = _cover(needed, fold)
    if fold:
        kept = j >= k
        i, j, k, c = i[kept], j[kept], k[kept], np.where(j == k, c / 2, c)[kept]
    order = np.argsort(cell_of[j, k], kind="stable")
    i, cell, c = i[order], cell_of[j, k][order], c[order]
    first_term = np.searchsorted(cell, 128 * np.arange(len(tiles) + 1))

    def buffers(first: int, end: int) -> Iterator[_Buffer]:
        for top in range(first, end, held):
            stop = min(top + held, end)
            part = slice(first_term[top], first_term[stop])
            dealt, last = _deal(i[part], cell[part] - 128 * top)
            heads = _heads(tiles[top:stop], tiles[top - 1].strip if top > first else -1)
            heads[-1][:, 1] |= len(dealt) // 4 << 8
            terms = dealt + part.start
            yield _Buffer(stop - top, heads, cell[terms] - 128 * top | (i[terms] + 1) * last << 10, terms)

    costs = [0.0]
    for buffer in buffers(0, len(tiles)):
        costs += [TILE_COST[fold] + STEP_COST * len(buffer.words) / buffer.tiles] * buffer.tiles
    spent = np.cumsum(costs)
    shares = np.abs(spent[:, None] - np.linspace(0, spent[-1], warps + 1)).argmin(0)
    return _records([list(buffers(first, end)) for first, end in pairwise(shares)], c, indexed)


def _records(plans: list[list[_Buffer]], c: np.ndarray, indexed: bool) -> tuple[np.ndarray, ...]:
    distinct, number = np.unique(c, return_inverse=True)
    starts, records, weights = [0], [], []
    for plan in plans:
        for buffer in plan:
            words = buffer.words | number[buffer.terms] * indexed << 21
            records += [*buffer.heads, *words.reshape(-1, 4, 32).transpose(0, 2, 1)]
            weights += [
                *np.zeros((len(buffer.heads), 32, 4)),
                *c[buffer.terms].reshape(-1, 4, 32).transpose(0, 2, 1),
            ]
        starts.append(len(records))
    records.append(np.zeros((32, 4), int))  # the kernel reads one ahead
    return (
        np.array(starts),
        np.stack(records).astype(np.uint32).view(np.int32),
        distinct if indexed else np.stack(weights),
    )


def _cover(needed: np.ndarray, fold: bool) -> tuple[list[_Tile], np.ndarray]:
    """Tiles that hold every needed cell of G, and for each such cell 128 x its tile plus its place there."""
    tiles: list[_Tile] = []
    cell_of = np.zeros(needed.shape, np.int64)
    row, col = np.arange(16)[:, None], np.arange(8)
    place = row // 8 * 64 + row % 8 * 8 + col
    while needed.any():
        # Rows that are read from device memory must be neighbours.
        rows = np.resize(_in_fours(_alike_rows(needed)) if fold else np.flatnonzero(needed.any(1))[:16], 16)
        strip = len(tiles)
        for cols in _in_fours(np.flatnonzero(needed[rows].any(0))).reshape(-1, 8):
            cell_of[rows[:, None], cols] = 128 * len(tiles) + place
            if fold:
                cell_of[cols, rows[:, None]] = 128 * len(tiles) + place
            tiles.append(_Tile(strip, rows, cols))
        needed[rows] = False
        if fold:
            needed[:, rows] = False
    return tiles, cell_of


def _alike_rows(needed: np.ndarray) -> np.ndarray:
    """The fullest row, and up to 15 more that add few columns for what they hold."""
    held = needed.sum(1)
    added, covered = held.astype(float), np.zeros(len(needed), bool)
    rows: list[int] = []
    for _ in range(min(16, int(np.count_nonzero(held)))):
        merit = np.where(held > 0, 0.3 * held - added * bool(rows), -np.inf)
        merit[rows] = -np.inf
        rows.append(row := int(merit.argmax()))
        added -= needed[:, needed[row] & ~covered].sum(1)
        covered |= needed[row]
    return np.array(rows)


def _in_fours(cols: np.ndarray) -> np.ndarray:
    """Padded to whole tiles, and ordered so that four neighbours lie in different banks where they can."""
    cols = cols[np.argsort(cols % 4, kind="stable")]
    return np.pad(cols, (0, -len(cols) % 8), "edge").reshape(4, -1).T.ravel()


def _heads(tiles: list[_Tile], strip: int) -> list[np.ndarray]:
    """A record for each run of up to four tiles of one strip."""
    heads: list[np.ndarray] = []
    count = 0
    for place, tile in enumerate(tiles):
        if not heads or count == 4 or tile.strip != strip:
            heads.append(np.zeros((32, 4), int))
            heads[-1][:, 0] = tile.rows[_GROUP] | tile.rows[_GROUP + 8] << 16
            heads[-1][:, 1] = place << 3 | (tile.strip != strip) << 7
            count, strip = 0, tile.strip
        heads[-1][:, 1] += 1
        heads[-1][:, 2 + count // 2] |= tile.cols[_GROUP] << 16 * (count % 2)
        count += 1
    return heads


def _deal(i: np.ndarray, cell: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """[steps, 32]: the term that each lane takes at each step, and whether it is the last of its i.

    One lane takes all terms of an i, the longest runs first. An idle lane repeats a neighbour's, which
    costs no bank conflict.
    """
    order = np.argsort(i, kind="stable")
    firsts, counts = np.unique(i[order], return_index=True, return_counts=True)[1:]
    longest = np.argsort(-counts, kind="stable")
    dealt = np.full((cdiv(len(i), 32) + counts.max(initial=0) + 4, 32), -1)
    last = np.zeros(dealt.shape, bool)
    steps = 4 * cdiv(_avoid_conflicts(order, firsts[longest], counts[longest], i, cell, dealt, last), 4)
    halves = dealt[:steps].reshape(-1, 16)
    filled = np.where(halves < 0, halves.max(1, initial=0, keepdims=True), halves)
    return filled.reshape(steps, 32), last[:steps]


@compiled
def _avoid_conflicts(
    order: np.ndarray,
    firsts: np.ndarray,
    counts: np.ndarray,
    i: np.ndarray,
    cell: np.ndarray,
    dealt: np.ndarray,
    last: np.ndarray,
) -> int:
    """Greedily keeps each half of the warp in different banks, for its cells and for its sums."""
    cells, sums = np.zeros((len(dealt), 2, 16), np.int64), np.zeros((len(dealt), 2, 16), np.int64)
    at, left = np.zeros(32, np.int64), np.zeros(32, np.int64)
    taken, done, step = 0, 0, 0
    while done < len(order):
        for lane in range(32):
            half = lane // 16
            if not left[lane] and taken < len(firsts):
                best, least = taken, 2**30
                for run in range(taken, min(taken + 32, len(firsts))):
                    term = order[firsts[run]]
                    clash = 2 * sums[step + counts[run] - 1, half, i[term] % 16] + counts[taken] - counts[run]
                    if counts[run] == 1:
                        clash += cells[step, half, cell[term] % 16]
                    if clash < least:
                        best, least = run, clash
                at[lane], left[lane] = firsts[best], counts[best]
                for run in range(best, taken, -1):
                    firsts[run], counts[run] = firsts[run - 1], counts[run - 1]
                sums[step + left[lane] - 1, half, i[order[at[lane]]] % 16] += 1
                taken += 1
            if left[lane]:
                best = at[lane]
                for other in range(best + 1, best + left[lane]):
                    if cells[step, half, cell[order[other]] % 16] < cells[step, half, cell[order[best]] % 16]:
                        best = other
                order[best], order[at[lane]] = order[at[lane]], order[best]
                dealt[step, lane], last[step, lane] = order[at[lane]], left[lane] == 1
                cells[step, half, cell[dealt[step, lane]] % 16] += 1
                at[lane], left[lane], done = at[lane] + 1, left[lane] - 1, done + 1
        step += 1
    return step
