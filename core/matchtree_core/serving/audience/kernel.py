"""The pass over all users, which holds no GIL. Its time goes to reading their vectors from memory."""

import numpy as np

from matchtree_core.models.arrays import Floats, Int8s, Ints, padded_to
from matchtree_core.models.jit import BLOCK, compiled, dots

_ITEM_STEPS = 4095
"""Fine enough to add no error that counts, and coarse enough that no sum overflows 32 bits."""


def scores_of(digits: Int8s, steps: Floats, offsets: Floats, item: Floats, bias: float) -> Floats:
    """`digits @ item * steps + offsets + bias`, for `digits` (U, D) that are padded to whole lanes."""
    step, width = max(float(np.abs(item).max()), 1e-30) / _ITEM_STEPS, digits.shape[1]
    query = padded_to(np.rint(item / step).astype(np.int16), width, 0)
    # As records, so that the kernel is compiled for their width.
    rows = digits.view([("digits", np.int8, (width,))])[:, 0]
    return _scores(rows, steps, offsets, query, np.float32(step), np.float32(bias))


@compiled
def _scores(
    rows: Int8s, steps: Floats, offsets: Floats, query: Ints, step: np.float32, bias: np.float32
) -> Floats:
    scores, products = np.empty(len(rows), np.float32), np.empty(len(rows) + BLOCK, np.int32)
    picks = np.empty_like(products)
    for row in range(len(picks)):
        picks[row] = min(row, len(rows) - 1)
    for start in range(0, len(rows), BLOCK):
        dots(rows, picks, query, products, start)
    for row in range(len(rows)):
        scores[row] = np.float32(products[row]) * step * steps[row] + offsets[row] + bias
    return scores
