"""The whole descent in one function, which holds no GIL.

At a million items its time goes to waiting for memory, so it asks for each node before it needs it. Indices
are cast to unsigned, which spares the check for a negative one.
"""

import numpy as np

from matchtree_core.models.arrays import Floats, Ints, Mask
from matchtree_core.models.jit import BLOCK, CACHE_LINE, compiled, dots, interruptible, prefetch
from matchtree_core.search.compiled.layout import NODE, Layout, SlotTerms

_AHEAD = 32
"""Nodes between the one being fetched and the one being scored."""
_QUERY_STEPS = 4095
"""Fine enough to add no error that counts, and coarse enough that no sum overflows 32 bits."""
_NODES_A_LINE = CACHE_LINE // NODE.itemsize


@interruptible
@compiled
def descend(
    layout: Layout,
    user: Floats,
    terms: SlotTerms,
    open_slots: Mask,
    excluded: Ints,
    widths: Ints,
    shortlist: int,
) -> tuple[Ints, Floats, Ints, Ints]:
    """The best items by their codes, with exact scores; then the levels' beams, joined, and their sizes."""
    step = max(np.abs(user).max(), 1e-30) / _QUERY_STEPS
    query = np.zeros(layout.digits.itemsize, np.int16)
    for column in range(len(user)):
        query[column] = np.rint(user[column] / step)

    beam = np.full(1, len(layout.child_ranges) - 1, np.int32)
    beams, sizes = (
        np.empty(min(widths.sum(), len(layout.child_ranges)), np.int64),
        np.zeros(len(widths), np.int64),
    )
    scores, kept = np.empty(0, np.float32), 0
    for level in range(len(widths) + 1):
        leaves = level == len(widths)
        slots, scores = _children(layout, beam, query, np.float32(step), terms, open_slots)
        if leaves:
            _score_new(layout, slots[: len(scores)], scores, user)
        _add_terms(slots[: len(scores)], scores, terms, leaves)
        count = _keep_best(slots, scores, shortlist + len(excluded) if leaves else widths[level])
        beam = slots[:count]
        if not leaves:
            for place in range(count):
                beams[kept + place] = layout.nodes[beam[place]].index
            sizes[level], kept = count, kept + count
    items, exact = _rescored(layout, beam, user, terms, excluded)
    return items, exact, beams[:kept], sizes


@compiled
def _children(
    layout: Layout,
    beam: Ints,
    query: Ints,
    step: np.float32,
    terms: SlotTerms,
    open_slots: Mask,
) -> tuple[Ints, Floats]:
    """The open children of a beam, and their scores before the terms."""
    nodes, child_ranges, digits = layout.nodes, layout.child_ranges, layout.digits
    total = 0
    _, _, trend, affinity, categories, boosts = terms
    for parent in beam:
        prefetch(child_ranges, 2 * parent)
    for parent in beam:
        first, end = child_ranges[parent, 0], child_ranges[parent, 1]
        total += end - first
        for slot in range(first, end, _NODES_A_LINE):
            prefetch(nodes, slot)
        prefetch(nodes, end - 1)
        prefetch(open_slots, first)
        if len(trend):
            prefetch(trend, first)
        if len(boosts):
            prefetch(boosts, first)
        if len(affinity):
            prefetch(categories, first * categories.shape[1])

    slots, count = np.empty(total, np.int32), 0
    for parent in beam:
        for slot in range(child_ranges[parent, 0], child_ranges[parent, 1]):
            slots[np.uint32(count)] = slot
            count += open_slots[np.uint32(slot)]

    rows, products = np.zeros(count + _AHEAD + BLOCK, np.int32), np.empty(count + BLOCK, np.int32)
    for place in range(count):
        rows[place] = nodes[np.uint32(slots[place])].row
    for place in range(_AHEAD):
        prefetch(digits, rows[place])
    for start in range(0, count, BLOCK):
        for place in range(BLOCK):
            prefetch(digits, rows[np.uint32(start + _AHEAD + place)])
        dots(digits, rows, query, products, start)

    scores = np.empty(count, np.float32)
    for place in range(count):
        node = nodes[np.uint32(slots[place])]
        scores[place] = np.float32(products[place]) * step * node.step + node.bias
    return slots, scores


@compiled
def _score_new(layout: Layout, slots: Ints, scores: Floats, user: Floats) -> None:
    """Replaces the scores of the leaves that have a vector of their own."""
    for place in range(len(slots) if len(layout.new_places) else 0):
        row = layout.new_places[np.uint32(slots[place])]
        if row >= 0:
            total = layout.new_rows[row, len(user)]
            for column in range(len(user)):
                total += layout.new_rows[row, column] * user[column]
            scores[place] = total


@compiled
def _add_terms(slots: Ints, scores: Floats, terms: SlotTerms, leaves: bool) -> None:
    scale, share, trend, affinity, categories, boosts = terms
    if len(trend):
        for place in range(len(slots)):
            scores[place] = scale * scores[place] + share * trend[np.uint32(slots[place])]
    if len(boosts):
        for place in range(len(slots)):
            scores[place] += boosts[np.uint32(slots[place])]
    if len(affinity):
        for place in range(len(slots)):
            slot = np.uint32(slots[place])
            highest, total, named = np.float32(-1e30), np.float32(0), np.float32(0)
            for column in range(categories.shape[1]):
                category = categories[slot, column]
                liking = affinity[category]
                highest, total, named = (
                    max(highest, liking),
                    total + liking,
                    named + np.float32(category >= 0),
                )
            scores[place] += total / max(named, np.float32(1)) if leaves else highest


@compiled
def _keep_best(slots: Ints, scores: Floats, wanted: int) -> int:
    """Moves the best slots to the front, and counts them. Bisection finds the cut without sorting."""
    count = len(scores)
    if count <= wanted:
        return count
    # As integers in the same order, so that the bisection ends whatever the scores, and its loops are SIMD.
    bits, keys = scores.view(np.int32), np.empty(count, np.int32)
    for place in range(count):
        keys[place] = bits[place] ^ (bits[place] >> 31 & 0x7FFFFFFF)
    low = high = keys[0]
    for place in range(count):
        low, high = min(low, keys[place]), max(high, keys[place])
    above = 0
    while low < high and above < wanted:
        middle = np.int32((low + high) >> 1)
        found = _count_above(keys, middle)
        if found > wanted:
            low = np.int32(middle + 1)
        else:
            high, above = middle, int(found)

    kept, ties = 0, wanted - above
    for place in range(count):
        slots[np.uint32(kept)] = slots[place]
        kept += keys[place] > high
        if ties and keys[place] == high:
            kept, ties = kept + 1, ties - 1
    return wanted


@compiled
def _count_above(keys: Ints, limit: np.int32) -> np.int32:
    count = np.int32(0)
    for place in range(len(keys)):
        count = np.int32(count + (keys[place] > limit))
    return count


@compiled
def _rescored(
    layout: Layout, slots: Ints, user: Floats, terms: SlotTerms, excluded: Ints
) -> tuple[Ints, Floats]:
    """The items of the slots that are not `excluded` (ascending), and their scores in full precision."""
    vectors, items, count = layout.item_vectors, np.empty(len(slots), np.int64), 0
    for slot in slots:
        item = layout.nodes[slot].index
        prefetch(layout.proxies, item)
        at = np.searchsorted(excluded, item)
        if at == len(excluded) or excluded[at] != item:
            slots[count], items[count] = slot, item
            count += 1
    rows, scores, width = layout.proxies[items[:count]], np.empty(count, np.float32), len(user)
    for row in rows:
        prefetch(vectors, row * width)
    for place in range(count):
        ahead = rows[min(place + _AHEAD // 4, count - 1)] * width
        # A row seldom starts on a line, so it reaches into one more.
        for column in range(0, width + CACHE_LINE // 4, CACHE_LINE // 4):
            prefetch(vectors, ahead + column)
        row, total = np.uint32(rows[place]), np.float32(0)
        for column in range(width):
            total += vectors[row, column] * user[column]
        scores[place] = total + layout.nodes[slots[place]].bias
    _score_new(layout, slots[:count], scores, user)
    _add_terms(slots[:count], scores, terms, True)
    return items[:count], scores
