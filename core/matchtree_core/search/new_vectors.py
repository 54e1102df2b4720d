from typing import NamedTuple

import numpy as np

from matchtree_core.models.arrays import NO_INDICES, Floats, Ints, is_among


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
        at, added = self.items[kept].searchsorted(new.items), new.rows.reshape(-1, self.rows.shape[1])
        return NewVectors(
            np.insert(self.items[kept], at, new.items), np.insert(self.rows[kept], at, added, axis=0)
        )


NO_NEW_VECTORS = NewVectors(NO_INDICES, np.empty((0, 0), np.float32))
