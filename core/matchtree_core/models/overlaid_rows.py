"""Ragged rows of which a few are replaced, at a cost that does not depend on the others."""

from functools import cached_property

import numpy as np

from matchtree_core.models.arrays import NO_INDICES, Ints, Ragged, distinct, is_among


class OverlaidRows(Ragged):
    """`rows` ascend, and include all that `base` lacks. `offsets` and `values` cost a pass over all rows."""

    def __init__(self, base: Ragged, rows: Ints = NO_INDICES, replacements: Ragged | None = None) -> None:
        self.base, self.rows = base, rows
        self.replacements = base.take(rows) if replacements is None else replacements

    @cached_property
    def whole(self) -> Ragged:
        return self.base.replaced(self.rows, self.replacements, len(self))

    @property
    def offsets(self) -> Ints:
        return self.whole.offsets

    @property
    def values(self) -> Ints:
        return self.whole.values

    def __len__(self) -> int:
        return max(len(self.base), int(self.rows[-1]) + 1 if len(self.rows) else 0)

    def __getitem__(self, row: int) -> Ints:
        place = int(self.rows.searchsorted(row))
        replaced = place < len(self.rows) and self.rows[place] == row
        return self.replacements[place] if replaced else self.base[row]

    @property
    def is_empty(self) -> bool:
        """False also where the last value was replaced."""
        return self.base.is_empty and self.replacements.is_empty

    def lengths_of(self, rows: Ints) -> Ints:
        return self.take(rows).lengths

    def take(self, rows: Ints) -> Ragged:
        if not (own := is_among(rows, self.rows)).any():
            return self.base.take(rows)
        both = self.base.take(rows[~own]).followed_by(
            self.replacements.take(self.rows.searchsorted(rows[own]))
        )
        return both.take(np.where(own, len(rows) - own.sum() + own.cumsum(), (~own).cumsum()) - 1)

    def spans(self, rows: Ints) -> tuple[Ints, Ints, Ints]:
        if not is_among(rows, self.rows).any():
            return self.base.spans(rows)
        return self.take(rows).spans(np.arange(len(rows)))

    def replaced(self, rows: Ints, replacements: Ragged, length: int) -> "OverlaidRows":
        grown = self
        if len(added := np.arange(len(self), length)):
            longer = self.replacements.replaced(
                NO_INDICES, self.base.take(NO_INDICES), len(self.rows) + len(added)
            )
            grown = OverlaidRows(self.base, np.concatenate([self.rows, added]), longer)
        if not len(differing := grown.take(rows).differing_rows(replacements)):
            return grown
        merged = distinct(np.concatenate([grown.rows, rows[differing]]))
        places = grown.rows.searchsorted(merged)
        places[merged.searchsorted(rows[differing])] = len(grown.rows) + differing
        return OverlaidRows(self.base, merged, grown.replacements.followed_by(replacements).take(places))

    def differing_rows(self, earlier: Ragged) -> Ints:
        if earlier is self:
            return NO_INDICES
        if self.base is not (earlier.base if isinstance(earlier, OverlaidRows) else earlier):
            return self.whole.differing_rows(earlier)
        return self.rows[self.replacements.differing_rows(earlier.take(self.rows[self.rows < len(earlier)]))]


class OverlaidInverse(Ragged):
    """The `inverse` of overlaid rows, from that of their base. A row is merged when it is read."""

    def __init__(self, base: Ragged, of: OverlaidRows, count: int) -> None:
        self._base, self._of, self._count = base, of, count
        old = of.rows[of.rows < len(of.base)]
        self._removed, self._added = _by_value(old, of.base.take(old)), _by_value(of.rows, of.replacements)

    @cached_property
    def whole(self) -> Ragged:
        return self._of.whole.inverse(self._count)

    @property
    def offsets(self) -> Ints:
        return self.whole.offsets

    @property
    def values(self) -> Ints:
        return self.whole.values

    def __len__(self) -> int:
        return self._count

    def __getitem__(self, row: int) -> Ints:
        items = self._base[row] if row < len(self._base) else NO_INDICES
        removed, added = (
            owners[values.searchsorted(row) : values.searchsorted(row, "right")]
            for values, owners in (self._removed, self._added)
        )
        items = np.delete(items, items.searchsorted(removed)) if len(removed) else items
        return np.insert(items, items.searchsorted(added), added) if len(added) else items

    @property
    def lengths(self) -> Ints:
        return self.lengths_of(np.arange(self._count))

    def lengths_of(self, rows: Ints) -> Ints:
        ends = self._base.offsets
        lengths: Ints = ends.take(rows + 1, mode="clip") - ends.take(rows, mode="clip")
        for sign, (values, _) in ((-1, self._removed), (1, self._added)):
            lengths += sign * (values.searchsorted(rows, "right") - values.searchsorted(rows))
        return lengths

    def take(self, rows: Ints) -> Ragged:
        changed = (
            is_among(rows, self._removed[0]) | is_among(rows, self._added[0]) | (rows >= len(self._base))
        )
        if not len(own := distinct(rows[changed])):
            return self._base.take(rows)
        merged = Ragged.of_lengths(self.lengths_of(own), np.concatenate([self[row] for row in own.tolist()]))
        return OverlaidRows(self._base, own, merged).take(rows)


def _by_value(rows: Ints, contents: Ragged) -> tuple[Ints, Ints]:
    """Every value of these ascending rows, ascending, and the row of each."""
    order = contents.values.argsort(kind="stable")
    return contents.values[order], rows[contents.owners[order]]
