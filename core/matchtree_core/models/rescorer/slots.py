"""A hash table of indices for the kernels. Its cost follows what it holds, and never the catalogue."""

import numpy as np

from matchtree_core.models.arrays import Ints
from matchtree_core.models.jit import compiled


@compiled
def empty_table(keys: int) -> Ints:
    """With room for that many. A free slot holds -1."""
    size = 16
    while size < 4 * keys:
        size *= 2
    return np.full(size, -1, np.int32)


@compiled
def slot_of(table: Ints, key: int) -> np.uint32:
    """The slot that holds the key, or else the free one where it belongs."""
    mask = np.uint32(len(table) - 1)
    slot = np.uint32((key * 2654435769) >> 14) & mask
    while table[slot] != key and table[slot] >= 0:
        slot = np.uint32(slot + 1) & mask
    return slot


@compiled
def places_table(keys: Ints) -> tuple[Ints, Ints]:
    """A table of the keys that are not below 0, and each slot's place among them; -1 for a free one."""
    table = empty_table(len(keys))
    places = table.copy()
    for place in range(len(keys)):
        if keys[place] >= 0:
            slot = slot_of(table, keys[place])
            table[slot], places[slot] = keys[place], place
    return table, places
