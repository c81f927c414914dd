"""The one matrix product behind recurrent, dense and convolutional layers.

Every sum runs in the same order whatever the tile, so a result does not depend on the batch, the
chunking or the number of threads.
"""

from typing import NamedTuple

from reference_engine.fast.emit import Local, Word, cases, chunks, each
from reference_engine.fast.native import Floats, Int, Ints, aligned_zeros, helper
from reference_engine.fast.target import LANES, REGISTERS, vectors
from reference_engine.utils.arrays import Array

# A tile of sums stays in registers. It needs eight to hide the latency of an addition.
TILE_ROWS = 6 if REGISTERS == 32 else 3
_TILE_STRIPS, _SINGLE_ROW_STRIPS = 4, 8
_DEPTH_BLOCK = 256  # terms summed at a time, which bounds both rounding error and cache use


class Product(NamedTuple):
    """`out[out_rows[r]] = left[left_rows[r], columns] @ matrix + bias` for each `r < rows`.

    The tables let one routine skip masked rows and read a convolution's windows where they lie.
    """

    rows: Int
    left: Floats
    left_rows: Ints
    left_pitch: Int  # floats from one row to the next
    columns: Ints
    depth: Int
    packed: Floats
    strip_pitch: Int
    width: Int  # of the matrix; `out` is written up to the next whole vector
    out: Floats
    out_rows: Ints
    out_pitch: Int
    backwards: Int  # start with the last strips, which the previous call left in the cache


@helper
def strip_size(depth: int) -> int:
    """An odd number of vectors, so that neighbouring strips fall into different cache sets."""
    return (depth // 2 * 2 + 3) * LANES


def pack(matrix: Array, bias: Array, order: Array) -> Array:
    """Cut the columns in `order` into strips one vector wide, each headed by its bias."""
    depth, width = len(matrix), len(order)
    packed = aligned_zeros(vectors(width) * strip_size(depth))
    for index, strip in enumerate(packed.reshape(vectors(width), -1, LANES)):
        columns = order[index * LANES : (index + 1) * LANES]
        used = len(columns)
        strip[0, :used], strip[1 : depth + 1, :used] = bias[columns], matrix[:, columns]
    return packed


def multiply(p: Product) -> None:
    """The routine that computes a `Product`, tile by tile."""
    strips = vectors(p.width)
    widest = (p.rows < 2).choose(_SINGLE_ROW_STRIPS, _TILE_STRIPS)
    tiles = [(1, width) for width in range(1, _SINGLE_ROW_STRIPS + 1)]
    tiles += [(h, w) for h in range(2, TILE_ROWS + 1) for w in range(1, _TILE_STRIPS + 1)]
    with (
        chunks(strips, lambda left: _even_share(left, widest)) as (done, width),
        chunks(p.depth, _DEPTH_BLOCK) as (term, terms),
        chunks(p.rows, lambda left: _even_share(left, TILE_ROWS)) as (row, height),
    ):
        strip = (p.backwards > 0).choose(strips - done - width, done)
        for tile in cases(height * 16 + width, [h * 16 + w for h, w in tiles]):
            _tile(p, row, strip, term, terms, *divmod(tile, 16))


def _even_share(left: Word, most: Word | int) -> Word:
    """Halve what two tiles must share, since a narrow last tile would run at half speed."""
    return (left > most).choose(((left + 1) // 2).at_most(most), left)


def _tile(
    p: Product, row: Word, strip: Word, term: Word, terms: Word, height: int, width: int
) -> None:
    rows = [p.left + p.left_rows[row + r] * p.left_pitch for r in range(height)]
    strips = [p.packed + (strip + s) * p.strip_pitch for s in range(width)]
    zero = row.constant(0)
    sums = [[Local(zero) for _ in strips] for _ in rows]
    with each(terms) as index:
        k = term + index
        column = p.columns[k]
        weights = [(start + (k + 1) * LANES).load() for start in strips]
        for start, totals in zip(rows, sums, strict=True):
            value = (start + column).broadcast()
            for total, weight in zip(totals, weights, strict=True):
                total.set(total.get() + value * weight)
    for r, totals in enumerate(sums):
        out = p.out + p.out_rows[row + r] * p.out_pitch + strip * LANES
        for s, (total, bias) in enumerate(zip(totals, strips, strict=True)):
            earlier = (term > 0).choose(out + s * LANES, bias)
            (out + s * LANES).store(total.get() + earlier.load())
