from typing import NamedTuple

import numpy as np

from matchtree_core.models.arrays import NO_INDICES, Floats, Ints, is_among
from matchtree_core.models.mapped import extended


class NewVectors(NamedTuple):
    """Items that came after training and have a vector of their own, by which they score."""

    items: Ints  # (R,) ascending
    rows: Floats  # (R, D + 1) the last column is a bias

    def among(self, items: Ints) -> tuple[Ints, Floats]:
        """The places of those of `items` that are here, and their rows."""
        places = np.flatnonzero(is_among(items, self.items))
        return places, self.rows[self.items.searchsorted(items[places])]

    def replacing(self, items: Ints, new: "NewVectors") -> "NewVectors":
        """Without `items` (ascending), and with the `new` ones. Itself if that changes nothing."""
        places, rows = self.among(items)
        if np.array_equal(items[places], new.items) and (not len(rows) or np.array_equal(rows, new.rows)):
            return self
        kept = ~is_among(self.items, items)
        if not kept.any():
            return new
        # The rows before the first of the items stay where they are, and so stay shared.
        start, added = int(self.items.searchsorted(items[0])), new.rows.reshape(-1, self.rows.shape[1])
        later = start + np.flatnonzero(kept[start:])
        at = self.items[later].searchsorted(new.items)
        return NewVectors(
            extended(self.items, np.insert(self.items[later], at, new.items), start),
            extended(self.rows, np.insert(self.rows[later], at, added, axis=0), start),
        )


NO_NEW_VECTORS = NewVectors(NO_INDICES, np.empty((0, 0), np.float32))
