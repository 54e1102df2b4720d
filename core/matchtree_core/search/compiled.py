"""The search for scorers that are inner products: the whole descent as one compiled pass over int8 nodes.

It is the default on a CPU, holds no GIL, and is tested against `plain.py`. At a million items its time goes
to waiting for memory, so it asks for each node before it needs it. Indices are cast to unsigned, which
spares the check for a negative one.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from matchtree_core.models.arrays import Floats, Ints, Mask, read_only
from matchtree_core.models.jit import BLOCK, CACHE_LINE, compiled, dots, interruptible, prefetch
from matchtree_core.models.mapped import patched
from matchtree_core.models.node_vectors import row_products
from matchtree_core.models.scorers.base import InnerProducts, Scorer
from matchtree_core.models.tree import Tree
from matchtree_core.search.eligibility import Eligibility
from matchtree_core.search.new_vectors import NO_NEW_VECTORS, NewVectors
from matchtree_core.search.plain import Found
from matchtree_core.search.scoring import NO_TERMS, PackedTerms, add_terms
from matchtree_core.search.selection import PADDING, keep_best, ranked

NODE = np.dtype([("row", np.int32), ("step", np.float32), ("bias", np.float32), ("index", np.int32)])
"""A slot: its row of the codes and that row's step, and its node's bias and index within the level."""

_SPARE = 16
"""With a twentieth of the list, the extra items scored exactly in case rounding had them too low."""
_QUERY_STEPS = 4095
"""Fine enough to add no error that counts, and coarse enough that no sum overflows 32 bits."""
_SIEVE = 8192
"""An item's remainder by this power of two shows, for most, that they are not excluded."""
_SIBLINGS = 32
"""Few nodes have more children. So many slots are written past the last, so it must not exceed `PADDING`."""
_NODES_A_LINE = CACHE_LINE // NODE.itemsize
_LINES_OF_SIBLINGS = 4
"""Of a node's children's `NODE`s, so many cache lines are asked for."""


class TreeLayout(NamedTuple):
    """What the kernel reads. Each type must stay exactly as it is here, or Numba compiles again.

    The two large arrays are the model's own, which workers share.
    """

    nodes: NDArray[Any]  # (S,) of NODE
    child_ranges: Ints  # (inner slots + 1, 2) the children's first slot, and their end; the root's come last
    digits: NDArray[Any]  # (rows,) each a record of D digits, so that the kernel is compiled for that width
    item_vectors: Floats
    proxies: Ints  # (N,) rows of `item_vectors`
    new_rows: Floats  # (R, D + 1) as in `NewVectors`
    new_places: Ints  # (S,) a leaf's place in `new_rows`, or -1; empty if no leaf has one
    loose: Ints  # the slots of the tree's loose leaves, ascending


def lay_out(
    scorer: Scorer,
    products: InnerProducts,
    tree: Tree,
    proxies: Ints,
    penalties: Floats,
    new: NewVectors = NO_NEW_VECTORS,
) -> TreeLayout:
    """Lays out a `tree` with the scorer's inner nodes, whose leaves score as their proxies unless `new`."""
    inner = tree.starts[-1]
    nodes = np.empty(sum(tree.sizes), NODE)
    nodes["index"] = np.concatenate([children.values for children in tree.children])
    nodes["row"][:inner] = np.arange(inner)
    nodes["step"][:inner] = products.codes.steps[:inner]
    nodes["bias"] = tree.by_slot([*products.biases[:-1], penalties])
    items = tree.children[-1].values
    nodes[inner:] = _leaves(scorer, products, items, proxies, penalties)
    new_places = np.full(len(nodes) if len(new.rows) else 0, -1, np.int32)
    new_places[tree.slots[-1][: len(new.places)]] = new.places
    return layout_of(scorer, products, tree, proxies, new, nodes, new_places)


def lay_out_changes(
    base: TreeLayout,
    items: Ints,
    scorer: Scorer,
    products: InnerProducts,
    tree: Tree,
    proxies: Ints,
    penalties: Floats,
    new: NewVectors,
) -> TreeLayout:
    """Gives what `lay_out` would, where only these `items` were added or score otherwise than in `base`."""
    slots = tree.slots[-1][items]
    nodes = patched(base.nodes, slots, _leaves(scorer, products, items, proxies, penalties), sum(tree.sizes))
    new_places = base.new_places
    if len(new.rows):
        new_places = patched(new_places, slots, new.places[items], len(nodes), -1)
    return layout_of(scorer, products, tree, proxies, new, nodes, new_places)


def layout_of(
    scorer: Scorer,
    products: InnerProducts,
    tree: Tree,
    proxies: Ints,
    new: NewVectors,
    nodes: NDArray[Any],
    new_places: Ints,
) -> TreeLayout:
    """Joins the two arrays that `lay_out` computes with those that exist already."""
    digits = products.codes.digits
    digits = read_only(digits).view([("digits", np.int8, digits.shape[1:])])[:, 0]
    vectors = read_only(scorer.item_vectors)
    loose = np.sort(tree.slots[-1][tree.loose])
    return TreeLayout(
        nodes, tree.child_ranges, digits, vectors, proxies, read_only(new.rows), new_places, loose
    )


def _leaves(
    scorer: Scorer, products: InnerProducts, items: Ints, proxies: Ints, penalties: Floats
) -> NDArray[Any]:
    leaves = np.empty(len(items), NODE)
    leaves["index"] = items
    leaves["row"] = scorer.tree.slots[-1][proxies[items]]
    leaves["step"] = products.codes.steps[leaves["row"]]
    leaves["bias"] = products.biases[-1][proxies[items]] - penalties[items]
    return leaves


@dataclass(slots=True)
class CompiledSearch:
    layout: TreeLayout
    user: Floats  # (D,)

    def best(
        self, eligibility: Eligibility, widths: Ints, count: int, terms: PackedTerms = NO_TERMS
    ) -> tuple[Found, int, Ints]:
        """Ranks the `count` best of a shortlist of the leaves reached, and of all loose ones.

        It also returns how many those were together, and the beams (inner levels, widest), padded with -1.
        """
        # Numba tells the types of plain tuples twice as fast.
        items, scores, reached, beams = descend(
            self.layout[:], terms[:], eligibility.open_slots, eligibility.excluded, self.user, widths, count
        )
        return Found(items, scores), reached, beams


@interruptible
@compiled
def descend(
    layout_fields: tuple[Any, ...],
    terms_fields: tuple[Any, ...],
    open_slots: Mask,
    excluded: Ints,
    user: Floats,
    widths: Ints,
    wanted: int,
) -> tuple[Ints, Floats, int, Ints]:
    """Shortlists items by their codes, and ranks those by their exact scores."""
    layout = TreeLayout(*layout_fields)
    terms = PackedTerms(*terms_fields)
    query = np.zeros(layout.digits.itemsize, np.int16)
    step = _quantise(user, query)
    shortlist = wanted + wanted // 20 + _SPARE
    beam = np.full(1, len(layout.child_ranges) - 1, np.int32)
    widest = min(widths.max() if len(widths) else 0, len(layout.child_ranges))
    beams = np.full((len(widths), widest), -1, np.int32)
    for level in range(len(widths) + 1):
        leaves = level == len(widths)
        # The steps allocate nothing themselves, which spares them the counting of references.
        room = _count_children(layout, beam, open_slots, terms) + PADDING
        work = np.empty((4, room + -room % PADDING), np.int32)
        slots = work[0]
        scores = work[1].view(np.float32)
        rows = work[2]
        steps = work[3].view(np.float32)
        count = _list_children(layout.child_ranges, beam, slots)
        count = _score(layout, slots[:count], open_slots, query, step, scores, rows, steps)
        if leaves:
            _score_new(layout, slots[:count], scores, user)
        add_terms(slots[:count], scores, terms, leaves)
        if leaves and len(excluded):
            _sink_excluded(layout, slots[:count], scores, excluded)
        width = shortlist if leaves else widths[level]
        beam = slots[: keep_best(slots, scores[:count].view(np.int32), width, rows)]
        if not leaves:
            for place in range(len(beam)):
                beams[level, place] = layout.nodes[np.uint32(beam[place])].index
    if len(layout.loose):
        beam = _with_loose(beam, layout.loose, open_slots)
    items, exact = _rescored(layout, beam, user, terms, excluded)
    best_items, best_scores = ranked(items, exact, wanted)
    return best_items, best_scores, len(items), beams


@compiled
def _quantise(user: Floats, query: Ints) -> np.float32:
    """Rounds the vector into `query`, and returns the step."""
    largest = np.float32(1e-30)
    for value in user:
        largest = max(largest, abs(value))
    step = largest / np.float32(_QUERY_STEPS)
    for column in range(len(user)):
        query[column] = np.int32(np.rint(user[column] / step))
    return step


@compiled
def _count_children(layout: TreeLayout, beam: Ints, open_slots: Mask, terms: PackedTerms) -> int:
    """It also asks for all that will be read of them, but for their digits."""
    child_ranges = layout.child_ranges
    categories = terms.categories
    total = 0
    for parent in beam:
        prefetch(child_ranges, 2 * parent)
    for parent in beam:
        first = child_ranges[np.uint32(parent), 0]
        end = child_ranges[np.uint32(parent), 1]
        total += end - first
        for line in range(_LINES_OF_SIBLINGS):
            prefetch(layout.nodes, min(first + line * _NODES_A_LINE, end - 1))
        prefetch(open_slots, first)
        prefetch(categories, first * categories.shape[1])
    for table in terms.tables:
        if len(table):
            for parent in beam:
                prefetch(table, child_ranges[np.uint32(parent), 0])
    return total


@compiled
def _list_children(child_ranges: Ints, beam: Ints, slots: Ints) -> int:
    """Writes `_SIBLINGS` slots for each parent, needed or not: a loop to the last would end unforeseen."""
    count = 0
    for parent in beam:
        first = child_ranges[np.uint32(parent), 0]
        size = child_ranges[np.uint32(parent), 1] - first
        children = slots[count:]
        for offset in range(max(size, _SIBLINGS)):
            children[offset] = first + offset
        count += size
    return count


@compiled
def _score(
    layout: TreeLayout,
    slots: Ints,
    open_slots: Mask,
    query: Ints,
    step: np.float32,
    scores: Floats,
    rows: Ints,
    steps: Floats,
) -> int:
    """Moves the open slots to the front, sets their `scores` before the terms, and counts them.

    `rows` and `steps` are room to work in.
    """
    count = 0
    for slot in slots:
        node = layout.nodes[np.uint32(slot)]
        at = np.uint64(count)
        slots[at] = slot
        rows[at] = node.row
        steps[at] = node.step
        scores[at] = node.bias
        is_open = open_slots[np.uint32(slot)]
        prefetch(layout.digits, node.row * is_open)  # A branch would cost more than asking for row 0.
        count += is_open
    for place in range(BLOCK):
        rows[np.uint64(count + place)] = 0
    for start in range(0, count, BLOCK):
        dots(layout.digits, rows, query, rows, start)  # The products take the place of the rows.
    for place in range(count):
        scores[place] += np.float32(rows[place]) * step * steps[place]
    return count


@compiled
def _score_new(layout: TreeLayout, slots: Ints, scores: Floats, user: Floats) -> None:
    """Replaces the scores of the leaves that have a vector of their own."""
    for place in range(len(slots) if len(layout.new_places) else 0):
        row = layout.new_places[np.uint32(slots[place])]
        if row >= 0:
            total = layout.new_rows[row, len(user)]
            for column in range(len(user)):
                total += layout.new_rows[row, column] * user[column]
            scores[place] = total


@compiled
def _sink_excluded(layout: TreeLayout, slots: Ints, scores: Floats, excluded: Ints) -> None:
    """Keeps the `excluded` items (ascending) from taking the places of others in the shortlist."""
    sieve = np.zeros(_SIEVE, np.bool_)
    for item in excluded:
        sieve[item & (_SIEVE - 1)] = True
    for place in range(len(slots)):
        item = layout.nodes[np.uint32(slots[place])].index
        if sieve[item & (_SIEVE - 1)] and _is_among(item, excluded):
            scores[place] = -np.inf


@compiled
def _is_among(item: int, ascending: Ints) -> bool:
    at = np.searchsorted(ascending, item)
    return bool(at < len(ascending) and ascending[at] == item)


@compiled
def _with_loose(slots: Ints, loose: Ints, open_slots: Mask) -> Ints:
    """Adds the open ones of the `loose` slots. The descent may have reached some of them already."""
    places = np.minimum(np.searchsorted(loose, slots), len(loose) - 1)
    return np.concatenate((slots[loose[places] != slots], loose[open_slots[loose]]))


@compiled
def _rescored(
    layout: TreeLayout, slots: Ints, user: Floats, terms: PackedTerms, excluded: Ints
) -> tuple[Ints, Floats]:
    """Returns the items of the slots that are not `excluded` (ascending), with scores in full precision."""
    items = np.empty(len(slots), np.int64)
    count = 0
    for slot in slots:
        item = layout.nodes[np.uint32(slot)].index
        prefetch(layout.proxies, item)
        if not (len(excluded) and _is_among(item, excluded)):
            slots[count] = slot
            items[count] = item
            count += 1
    scores = row_products(layout.item_vectors, layout.proxies[items[:count]], user)
    for place in range(count):
        scores[place] += layout.nodes[np.uint32(slots[place])].bias
    _score_new(layout, slots[:count], scores, user)
    add_terms(slots[:count], scores, terms, True)
    return items[:count], scores
