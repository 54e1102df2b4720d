"""The whole descent in one function, which holds no GIL.

At a million items its time goes to waiting for memory, so it asks for each node before it needs it. Indices
are cast to unsigned, which spares the check for a negative one.
"""

import numpy as np

from matchtree_core.models.arrays import Floats, Ints, Mask
from matchtree_core.models.jit import CACHE_LINE, compiled, dot, interruptible, prefetch
from matchtree_core.search.compiled.layout import NODE, Layout, SlotTerms

_AHEAD = 32
"""Nodes between the one being fetched and the one being scored."""
_BINS = 1024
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
        slots, scores = _children(layout, beam, query, np.float32(step), terms, open_slots, leaves)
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
    leaves: bool,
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

    scores = np.empty(count, np.float32)
    for place in range(count):
        prefetch(digits, nodes[np.uint32(slots[np.uint32(min(place + _AHEAD, count - 1))])].row)
        node = nodes[np.uint32(slots[place])]
        product = np.float32(dot(digits, node.row, query))
        scores[place] = product * step * node.step + node.bias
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
    """Moves the best slots to the front, and counts them. A histogram finds the cut without sorting."""
    count = len(scores)
    if count <= wanted:
        return count
    low = high = scores[0]
    for score in scores:
        low, high = min(low, score), max(high, score)
    top = np.float32(_BINS - 1)
    per_bin = top / max(high - low, np.float32(1e-20))
    bins, sizes = np.empty(count, np.uint16), np.zeros(_BINS, np.int32)
    for place in range(count):
        height = (scores[place] - low) * per_bin
        bins[place] = np.int32(height if height < top else top)
    for each in bins:
        sizes[each] += 1
    cut, above = _BINS - 1, 0
    while above + sizes[cut] < wanted:
        above, cut = above + sizes[cut], cut - 1

    edge, edge_scores = np.empty(sizes[cut], np.int32), np.empty(sizes[cut], np.float32)
    kept = on_edge = 0
    for place in range(count):
        slot = slots[place]
        slots[np.uint32(kept)] = slot
        kept += bins[place] > cut
        if bins[place] == cut:
            edge[on_edge], edge_scores[on_edge] = slot, scores[place]
            on_edge += 1
    if on_edge < count:  # Otherwise all are equal.
        _keep_best(edge, edge_scores, wanted - kept)
    for place in range(wanted - kept):
        slots[kept + place] = edge[place]
    return wanted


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
    scores, width = np.empty(count, np.float32), len(user)
    for place in range(count):
        ahead = layout.proxies[items[min(place + _AHEAD // 4, count - 1)]] * width
        for column in range(0, width, CACHE_LINE // 4):
            prefetch(vectors, ahead + column)
        row, total = np.uint32(layout.proxies[items[place]]), np.float32(0)
        for column in range(width):
            total += vectors[row, column] * user[column]
        scores[place] = total + layout.nodes[slots[place]].bias
    _score_new(layout, slots[:count], scores, user)
    _add_terms(slots[:count], scores, terms, True)
    return items[:count], scores
