"""Finds few tiles that hold every cell of G that a tensor needs.

A tile is a strip of any 16 rows, and any 8 columns. With `fold`, cell (j, k) stands for (k, j) too. Only
integers are compared, so that every machine finds the same tiles, and so the same order of additions.
"""

from typing import NamedTuple

import numpy as np

from warptune.kernels.cpu.simd import compiled

# Larger tensors get one quick covering.
MOST_SEARCHED = 600
# These keep a search to about three seconds. Over 300 tiles get fewer moves.
MOVES, CHOSEN_STRIPS, MOST_DROPPED = 40_000, 150, 80


class Tiles(NamedTuple):
    """`rows` is [strips, 16], `strip` [tiles] and `cols` [tiles, 8]."""

    rows: np.ndarray
    strip: np.ndarray
    cols: np.ndarray

    def cells(self) -> tuple[np.ndarray, np.ndarray]:
        """An index of the shape [tiles, 16, 8]."""
        return self.rows[self.strip][:, :, None], self.cols[:, None, :]

    def cost(self) -> int:
        """Reading a strip's rows takes about half as long as forming a tile."""
        return 2 * len(self.strip) + len(np.unique(self.strip))


def cover(size: int, j: np.ndarray, k: np.ndarray, fold: bool) -> Tiles:
    """Sorted by strip."""
    needed = np.zeros((size, size), bool)
    needed[j, k] = needed[0, 0] = True
    if size > MOST_SEARCHED:
        return _greedy(needed, fold, 0)
    best = min((_shrunk(needed, _greedy(needed, fold, share), fold) for share in (0, 30, 50)), key=Tiles.cost)
    order = np.argsort(best.strip, kind="stable")
    return Tiles(best.rows, best.strip[order], best.cols[order])


def _greedy(needed: np.ndarray, fold: bool, share: int) -> Tiles:
    """A strip leaves to later ones the tiles that are worth under `share` percent of its best.

    From half upwards, cells of emptier rows and columns are worth more, as they have fewer other chances.
    """
    rows: list[np.ndarray] = []
    left, cols = needed.copy(), []
    while left.any():
        across, down = np.count_nonzero(left, 1), np.count_nonzero(left, 0)
        share *= len(rows) < CHOSEN_STRIPS
        worth = [(2**10 / np.sqrt(n + 1)).astype(int) if share >= 50 else np.sign(n) for n in (across, down)]
        live = np.argsort(-across, kind="stable")[: np.count_nonzero(across)]
        seeds = np.unique(live[np.linspace(0, len(live) - 1, 6 if share else 1).astype(int)])
        _, top, wide = max(
            (_strip(left, across, worth, seed, share) for seed in seeds), key=lambda found: found[0]
        )
        rows.append(np.resize(top, 16))
        cols.append(np.resize(wide, (-(-len(wide) // 8), 8)))
        left[np.ix_(top, wide)] = False
        left[np.ix_(wide, top)] &= not fold
    return Tiles(np.array(rows), np.repeat(np.arange(len(rows)), list(map(len, cols))), np.concatenate(cols))


def _strip(
    left: np.ndarray, across: np.ndarray, worth: list[np.ndarray], seed: int, share: int
) -> tuple[int, np.ndarray, np.ndarray]:
    """Its worth for its cost, its rows and its columns, each chosen in turn to suit the other."""
    cols = np.flatnonzero(left[seed])
    for _ in range(3):
        inside = left[:, cols] @ worth[1][cols]
        alike = np.where(inside, 4 * inside - 3 * across, -3 * len(left) - (across == 0))
        merit = worth[0] * inside if share else alike
        rows = np.argsort(-merit, kind="stable")[:16]
        counts = worth[0][rows] @ left[rows] * worth[1]
        cols = np.argsort(-counts, kind="stable")[: np.count_nonzero(counts)]
        tiles = np.add.reduceat(counts[cols], np.arange(0, len(cols), 8))
        tiles = tiles[100 * tiles >= share * tiles[0]]
        cols = cols[: 8 * len(tiles)]
        if not share:
            break
    return 16 * int(tiles.sum()) // (2 * len(tiles) + 1), rows, cols


def _shrunk(needed: np.ndarray, tiles: Tiles, fold: bool) -> Tiles:
    """Drops the tile that is least missed, for as long as the others can be changed to take its cells."""
    draws, counts = (
        np.random.default_rng(0).integers(2**20, size=(MOVES, 4)),
        np.zeros(needed.shape, np.int64),
    )
    draws = draws[: MOVES * 300 // len(tiles.strip)]
    for _ in range(min(len(tiles.strip) - 1, MOST_DROPPED)):
        alone = needed & (_counts(tiles, counts, fold) == 1)
        kept = np.arange(len(tiles.strip)) != alone[tiles.cells()].sum((1, 2)).argmin()
        fewer = Tiles(tiles.rows.copy(), tiles.strip[kept], tiles.cols[kept])
        missing = np.flatnonzero(needed & (_counts(fewer, counts, fold) == 0))
        moves = _repair(needed, counts, *fewer, np.resize(missing, 2**16), len(missing), draws, fold)
        if not _counts(fewer, counts, fold)[needed].all():
            break
        tiles, draws = fewer, draws[moves:]
    return tiles


def _counts(tiles: Tiles, counts: np.ndarray, fold: bool) -> np.ndarray:
    """Fills in how many tiles hold each cell. Folding counts the diagonal twice, which does no harm."""
    rows, cols = tiles.cells()
    plain = np.bincount((rows * len(counts) + cols).ravel(), minlength=counts.size).reshape(counts.shape)
    return np.add(plain, plain.T * fold, out=counts)


@compiled
def _repair(
    needed: np.ndarray, counts: np.ndarray, rows: np.ndarray, strip: np.ndarray, cols: np.ndarray,
    missing: np.ndarray, listed: int, draws: np.ndarray, fold: bool,
) -> int:  # fmt: skip
    """Gives a missing cell's column to a tile that has its row, or its row to a strip that has its column.

    A change for the worse is sometimes taken too. Returns the number of draws used.
    """
    size, change = len(needed), np.zeros(16, np.int64)
    for move in range(len(draws)):
        while True:
            if not listed:
                return move
            at = draws[move, 0] % listed
            j, k = missing[at] // size, missing[at] % size
            if not counts[j, k]:
                break
            listed -= 1
            missing[at] = missing[listed]
        if fold and draws[move, 1] % 2:
            j, k = k, j
        by_row, best, place, least = draws[move, 1] % 5 < 2, -1, 0, 1
        while draws[move, 2] < 2**20 >> least:
            least += 1
        for turn in range(len(strip)):
            tile, has = (turn + draws[move, 3]) % len(strip), False
            for n in range(8 if by_row else 16):
                has |= cols[tile, n] == k if by_row else rows[strip[tile], n] == j
            if not has:
                continue
            gain = 0
            for n in range(16):
                change[n] = 0
            for other in range(0 if by_row else tile, len(strip) if by_row else tile + 1):
                for r in range(16 if strip[other] == strip[tile] else 0):
                    row = rows[strip[tile], r]
                    gain += not by_row and needed[row, k] and counts[row, k] == 0
                    for c in range(8):
                        col = cols[other, c]
                        gain += by_row and r == 0 and needed[j, col] and counts[j, col] == 0
                        change[r if by_row else c] += needed[row, col] and counts[row, col] == 1
            for step in range(16):
                n = (step + draws[move, 0]) % (16 if by_row else 8)
                if change[n] - gain < least:
                    best, place, least = tile, n, change[n] - gain
            if by_row:
                break
        if best < 0:
            continue
        for other in range(len(strip)):
            for n in range(8 * (strip[other] == strip[best]) if by_row else 16 * (other == best)):
                row, col = rows[strip[best], place if by_row else n], cols[other, n if by_row else place]
                new_row, new_col = (j, col) if by_row else (row, k)
                counts[new_row, new_col] += 1
                counts[new_col, new_row] += fold
                counts[row, col] -= 1
                counts[col, row] -= fold
                if needed[row, col] and counts[row, col] == 0 and listed < len(missing):
                    missing[listed] = row * size + col
                    listed += 1
        if by_row:
            rows[strip[best], place] = j
        else:
            cols[best, place] = k
    return len(draws)
