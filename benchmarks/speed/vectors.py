"""Generated item vectors, and users to ask with, for the benchmarks that need no training."""

from dataclasses import dataclass

import numpy as np

from matchtree_core.models.arrays import unit

K, WIDTH, USERS = 200, 64, 600
NORM_SPREAD = 0.25


@dataclass
class Vectors:
    items: np.ndarray
    users: np.ndarray


def generated(count, rng, width=WIDTH):
    """Three nested levels of clusters, of unequal sizes, with log-normal item norms."""
    centres = np.zeros((1, width), np.float32)
    for size, spread in ((50, 1.0), (max(count // 50, 50), 0.7), (count + USERS, 0.7)):
        shares = rng.lognormal(0, 0.5, len(centres))
        centres = centres[rng.choice(len(centres), size, p=shares / shares.sum())]
        centres += spread * rng.standard_normal((size, width), np.float32)
    centres = unit(centres)
    centres[:count] *= rng.lognormal(0, NORM_SPREAD, (count, 1)).astype(np.float32)
    return Vectors(centres[:count], centres[count:])
