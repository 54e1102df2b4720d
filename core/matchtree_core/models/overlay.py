"""A column of ragged rows as a base and its changes. A change costs nothing for the rows that it leaves."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import zip_longest
from typing import ClassVar, Self

import numpy as np

from matchtree_core.models.arrays import NO_INDICES, Ints, Ragged, distinct, is_among, padded_to
from matchtree_core.models.jit import compiled, interruptible, prefetch
from matchtree_core.models.mapped import Stored, patched


class _Overlaid(Ragged, ABC):
    """Reading `offsets` or `values` costs a pass over all rows, so use `take`, `[]` or `lengths_of`."""

    @property
    @abstractmethod
    def whole(self) -> Ragged: ...

    @property
    def offsets(self) -> Ints:
        return self.whole.offsets

    @property
    def values(self) -> Ints:
        return self.whole.values


class OverlaidRows(_Overlaid):
    """The `base`, with `replacements` for the `changed` rows. Those ascend, and include all that it lacks."""

    def __init__(
        self, base: Ragged, changed: Ints, replacements: Ragged, steps: tuple[Ints, ...] = ()
    ) -> None:
        self.base = base
        self.changed = changed
        self.replacements = replacements
        self.steps = steps
        """The rows of each change that has led from the base to it."""
        base_words = _as_words(base.values, base.values)
        own_words = _as_words(replacements.values, base.values)
        self._arrays = base.offsets, base_words, changed, replacements.offsets, own_words

    @cached_property
    def whole(self) -> Ragged:
        if self.replacements.is_empty and self.changed[0] >= len(self.base):
            return _padded(self.base, len(self))
        return self.take(np.arange(len(self)))

    def __len__(self) -> int:
        return max(len(self.base), int(self.changed[-1]) + 1)

    def __getitem__(self, row: int) -> Ints:
        place = int(self.changed.searchsorted(row))
        is_changed = place < len(self.changed) and self.changed[place] == row
        return self.replacements[place] if is_changed else self.base[row]

    @property
    def is_empty(self) -> bool:
        """Whether no row has a value, nor had one in the base."""
        return self.base.is_empty and self.replacements.is_empty

    @property
    def lengths(self) -> Ints:
        return patched(self.base.lengths, self.changed, self.replacements.lengths, len(self))

    def lengths_of(self, rows: Ints) -> Ints:
        return self.take(rows).lengths

    def take(self, rows: Ints) -> Ragged:
        like = self.base.values
        offsets, words = _take(*self._arrays, rows.astype(np.int64, copy=False))
        return Ragged(offsets, words.view(like.dtype).reshape(-1, *like.shape[1:]))

    def spans(self, rows: Ints) -> tuple[Ints, Ints, Ints]:
        taken = self.take(rows)
        return taken.offsets[:-1], taken.offsets[1:], taken.values


class OverlaidInverse(_Overlaid):
    """The `inverse` of overlaid rows, from that of their base. A row is merged when it is read."""

    def __init__(self, base: Ragged, rows: OverlaidRows, count: int) -> None:
        self._base = base
        self._rows = rows
        self._count = count
        replaced = rows.changed[rows.changed < len(rows.base)]
        self._removed = _ByValue(replaced, rows.base.take(replaced))
        self._added = _ByValue(rows.changed, rows.replacements)

    @cached_property
    def whole(self) -> Ragged:
        return self._rows.whole.inverse(self._count)

    def __len__(self) -> int:
        return self._count

    def __getitem__(self, row: int) -> Ints:
        items = self._base[row] if row < len(self._base) else NO_INDICES
        if len(removed := self._removed.rows_with(row)):
            items = np.delete(items, items.searchsorted(removed))
        if len(added := self._added.rows_with(row)):
            items = np.insert(items, items.searchsorted(added), added)
        return items

    @property
    def lengths(self) -> Ints:
        return self.lengths_of(np.arange(self._count))

    def lengths_of(self, rows: Ints) -> Ints:
        offsets = self._base.offsets
        in_base: Ints = offsets.take(rows + 1, mode="clip") - offsets.take(rows, mode="clip")
        return in_base - self._removed.counts(rows) + self._added.counts(rows)

    def take(self, rows: Ints) -> Ragged:
        touched = is_among(rows, self._removed.values) | is_among(rows, self._added.values)
        changed = distinct(rows[touched | (rows >= len(self._base))])
        if not len(changed):
            return self._base.take(rows)
        values = np.concatenate([self[row] for row in changed.tolist()])
        merged = Ragged.of_lengths(self.lengths_of(changed), values)
        return OverlaidRows(self._base, changed, merged).take(rows)


class _ByValue:
    """The values of some ascending rows, sorted, with the row of each."""

    def __init__(self, rows: Ints, contents: Ragged) -> None:
        order = contents.values.argsort(kind="stable")
        self.values = contents.values[order]
        self._rows = rows[contents.owners[order]]

    def rows_with(self, value: int) -> Ints:
        return self._rows[self.values.searchsorted(value) : self.values.searchsorted(value, "right")]

    def counts(self, values: Ints) -> Ints:
        return self.values.searchsorted(values, "right") - self.values.searchsorted(values)


@dataclass(frozen=True)
class ItemColumn:
    """A row of values for each item. A subclass derives its arrays from the `base`'s, if there is one."""

    rows: Ragged = field(default_factory=lambda: Ragged.of([]))
    base: Self | None = field(default=None, kw_only=True)
    """The column as it was before the changes. None if there are none."""

    DERIVED: ClassVar[tuple[str, ...]] = ()
    """The cached properties that a snapshot holds."""

    @classmethod
    def restore(cls, stored: Stored) -> Self:
        column = cls()
        vars(column).update(stored)
        return column

    def arrays(self) -> Stored:
        return {name: getattr(self, name) for name in ("rows", *self.DERIVED)}

    @property
    def overlay(self) -> OverlaidRows:
        """The rows of a column that has changes."""
        assert isinstance(self.rows, OverlaidRows)
        return self.rows

    @property
    def changed(self) -> Ints:
        """The items, ascending, that were added or changed since the base."""
        return self.overlay.changed if self.base else NO_INDICES

    def grown(self, size: int) -> Self:
        """Adds empty rows."""
        added = np.arange(len(self.rows), size)
        return self._overlaid(added, _padded(self.rows.take(NO_INDICES), len(added)))

    def with_rows(self, items: Ints, rows: Ragged) -> Self:
        """Gives these distinct items new rows. It returns itself if they had them already."""
        if self.rows.is_empty and rows.is_empty:
            return self
        differing = _unequal(self.rows.take(items), rows)
        differing = differing[items[differing].argsort()]
        return self._overlaid(items[differing], rows.take(differing))

    def merged(self) -> Self:
        """Makes a base of it, at the cost of a copy if it has changes."""
        return replace(self, rows=self.overlay.whole, base=None) if self.base else self

    def differing(self, earlier: Self) -> Ints:
        """Returns the items, ascending, whose rows are not as in `earlier`, where missing ones are empty."""
        if self.rows is earlier.rows or self.rows is vars(earlier.rows).get("whole"):
            return NO_INDICES
        if (self.base or self) is (earlier.base or earlier):
            steps = zip_longest(self._steps, earlier._steps, fillvalue=NO_INDICES)
            apart = [rows for ours, theirs in steps if ours is not theirs for rows in (ours, theirs)]
            items = distinct(np.concatenate([NO_INDICES, *apart]))
        else:
            items = np.arange(len(self.rows))
        before = _padded(earlier.rows.take(items[items < len(earlier.rows)]), len(items))
        return items[_unequal(self.rows.take(items), before)]

    @property
    def _steps(self) -> tuple[Ints, ...]:
        return self.overlay.steps if self.base else ()

    def _overlaid(self, items: Ints, rows: Ragged) -> Self:
        """Lays the rows of some ascending items over the earlier changes."""
        if not len(items):
            return self
        base = self.base or self
        steps = (*self._steps, items.copy())  # A step is known by its identity.
        if self.base:
            changed = distinct(np.concatenate([self.changed, items]))
            places = self.changed.searchsorted(changed)
            places[changed.searchsorted(items)] = len(self.changed) + np.arange(len(items))
            rows = self.overlay.replacements.followed_by(rows).take(places)
            items = changed
        return replace(self, rows=OverlaidRows(base.rows, items, rows, steps), base=base)


def _padded(rows: Ragged, count: int) -> Ragged:
    """Adds empty rows until there are `count`."""
    return Ragged(padded_to(rows.offsets, count + 1, len(rows.values)), rows.values)


def _unequal(ours: Ragged, theirs: Ragged) -> Ints:
    """Returns the places at which two lists of rows differ."""
    unequal = ours.lengths != theirs.lengths
    alike = np.flatnonzero(~unequal)
    compared = ours.take(alike)
    unequal[alike[compared.owners[np.nonzero(compared.values != theirs.take(alike).values)[0]]]] = True
    return np.flatnonzero(unequal)


def _as_words(values: Ints, like: Ints) -> Ints:
    """Views each value as a row of 32-bit words, so that one kernel serves every kind of column."""
    width = math.prod(like.shape[1:])
    return np.ascontiguousarray(values, like.dtype).reshape(-1, width).view(np.int32)


@interruptible
@compiled
def _take(
    base_offsets: Ints, base_words: Ints, changed: Ints, own_offsets: Ints, own_words: Ints, rows: Ints
) -> tuple[Ints, Ints]:
    """Copies rows, each from the replacements or else from the base. It returns their offsets and words."""
    places = np.empty(len(rows), np.int64)
    offsets = np.zeros(len(rows) + 1, np.int64)
    for at, row in enumerate(rows):
        place = np.searchsorted(changed, row)
        if place < len(changed) and changed[place] == row:
            places[at] = place
            offsets[at + 1] = offsets[at] + own_offsets[place + 1] - own_offsets[place]
        elif 0 <= row < len(base_offsets) - 1:
            places[at] = -1
            prefetch(base_words, base_offsets[row] * base_words.shape[1])
            offsets[at + 1] = offsets[at] + base_offsets[row + 1] - base_offsets[row]
        else:
            raise IndexError("The column has no such row.")
    width = base_words.shape[1]
    words = np.empty((offsets[-1], width), np.int32)
    for at, row in enumerate(rows):
        is_own = places[at] >= 0
        shift = (own_offsets[places[at]] if is_own else base_offsets[row]) - offsets[at]
        for value in range(offsets[at], offsets[at + 1]):
            for word in range(width):
                source = value + shift, word
                words[value, word] = own_words[source] if is_own else base_words[source]
    return offsets, words
