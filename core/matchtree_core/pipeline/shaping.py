"""The last stage: from the items that a page took to the answer, with its notes and explanations."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from operator import attrgetter, itemgetter
from typing import Any, NamedTuple, Self

import numpy as np

from matchtree_core.models.arrays import Floats, Ints, distinct
from matchtree_core.pipeline.encoding import Encoded, Explanations
from matchtree_core.pipeline.lookup import Request
from matchtree_core.pipeline.page import Page
from matchtree_core.pipeline.queries import MAX_K, SearchQuery
from matchtree_core.pipeline.retrieval import Retrieval, SearchPass
from matchtree_core.pipeline.rules.base import unknown_names
from matchtree_core.pipeline.why_not import why_not
from matchtree_core.schema.cursors import MAX_DEPTH, make_cursor
from matchtree_core.schema.replies import WhyNot
from matchtree_core.schema.request_ids import new_request_id
from matchtree_core.search.plain import NOTHING_FOUND, Found, summed

DECIMALS = 5


class Listed(NamedTuple):
    """Some of a list's items, as columns."""

    found: Found
    sources: list[str]
    explanations: Explanations
    """Empty unless the query asks for them."""

    def followed_by(self, other: "Listed") -> "Listed":
        found = self.found.joined(other.found)
        return Listed(found, self.sources + other.sources, self.explanations + other.explanations)


@dataclass(frozen=True, slots=True)
class Answer:
    request: Request
    version: str | None
    items: Ints
    scores: Floats
    """They fall all the way through."""
    sources: Sequence[str]
    explanations: Explanations
    notes: Sequence[str]
    has_next: bool
    why_not: Sequence[WhyNot]
    passes: Sequence[SearchPass]
    """What each search did, for whoever draws it or trains on it."""
    searched: str
    """The source of its first encoding."""
    arm: str | None = None

    @property
    def source(self) -> str:
        """That of its first item, or else of what was searched."""
        return self.sources[0] if self.sources else self.searched

    def with_notes(self, first: Sequence[str]) -> Self:
        return replace(self, notes=[*first, *self.notes]) if first else self

    def rows(self) -> list[dict[str, Any]]:
        """Returns the items in the shape of `Candidate`. Checking 200 models costs more than a search."""
        item_ids = self.request.catalogue.items.ids_of(self.items)
        scores = self.scores.astype(np.float64).round(DECIMALS).tolist()
        rows: list[dict[str, Any]] = [
            {"item_id": item_id, "score": score, "source": source}
            for item_id, score, source in zip(item_ids, scores, self.sources, strict=True)
        ]
        for parts, row in zip(self.explanations, rows, strict=False):
            row["explain"] = {name: round(value, DECIMALS) for name, value in parts.items()}
        return rows + _unranked(self.request, rows) if self.request.query.ranked_items else rows

    def taken(self) -> list[str]:
        """Returns the ids that later rows of a page must leave out: its own items, and their variants."""
        catalogue = self.request.catalogue
        own = [row["item_id"] for row in self.rows()]
        return own + catalogue.items.ids_of(catalogue.groups.sharing(catalogue.known(own)))

    def reply(self) -> dict[str, Any]:
        """Returns it in the shape of `Candidates`."""
        request = self.request
        keys = request.shown + request.catalogue.keys.of_item[self.items].tobytes()
        reply: dict[str, Any] = {
            "request_id": new_request_id(self.version, request.query.scenario),
            "model_version": self.version,
            "items": self.rows(),
            "notes": self.notes,
            "next": make_cursor(keys) if self.has_next else None,
        }
        if self.arm:
            reply["arm"] = self.arm
        if isinstance(request.query, SearchQuery):
            reply["matched"] = self.sources.count("text") + self.sources.count("explore")  # It draws matches.
        return reply | {"why_not": [each.model_dump() for each in self.why_not]} if self.why_not else reply


def shape(retrieval: Retrieval, version: str | None) -> Answer:
    """Returns the answer of a retrieval that has ended."""
    page = retrieval.page
    request = page.request
    query = request.query
    first, *others = retrieval.encodings
    listed = _found_by(first, retrieval.passes, query.explain)
    notes = [*unknown_names(request.rules, request.catalogue), *first.notes, *page.notes]
    for encoded in others:
        rest = _found_by(encoded, retrieval.passes, query.explain, below=listed.found.scores[-1:])
        if rest.sources:
            count = len(listed.sources) + len(retrieval.explored)
            notes.append(_on_filling_up(request, count, encoded.source))
            listed = listed.followed_by(rest)
    if page.reservations:
        listed = _with_reserved(listed, retrieval)
    (items, scores), sources, explanations = listed
    notes += _notes_on(page, len(items))
    has_next = query.ranked_items is None and _leaves_more(page, items)
    if has_next and request.shown_count + len(items) > MAX_DEPTH:
        has_next = False
        notes.append(f"Paging ends after {MAX_DEPTH:,} items.")
    reasons = [why_not(item_id, retrieval, items) for item_id in query.why_not]
    columns = items, scores, sources, explanations
    return Answer(request, version, *columns, notes, has_next, reasons, retrieval.passes, first.source)


def _on_filling_up(request: Request, count: int, source: str) -> str:
    if not isinstance(request.query, SearchQuery):
        return f"Popular items follow the {count} eligible with a known tag."
    kind = "popular" if source == "popular" else "related"
    if count:
        return f"After {count} {'match' if count == 1 else 'matches'}, {kind} items fill the list."
    return f"No {'further ' if request.shown else ''}eligible item matches, so these are {kind} items."


def _found_by(
    encoded: Encoded, passes: list[SearchPass], explain: bool, below: Floats = NOTHING_FOUND.scores
) -> Listed:
    """Returns what one encoding found, with its scores moved `below` one score (1,), if that is given."""
    passes = [each for each in passes if each.encoded is encoded]
    taken = [each.taken for each in passes]
    found = taken[0] if len(taken) == 1 else NOTHING_FOUND.joined(*taken).best(MAX_K)
    if not len(found.items):
        return Listed(found, [], [])
    if len(below):
        found = Found(found.items, found.scores - found.scores[0] + below - 1)
    explanations = encoded.explain(found, _corrections(passes, found.items)) if explain else []
    return Listed(found, [encoded.source] * len(found.items), explanations)


def _corrections(passes: list[SearchPass], items: Ints) -> dict[str, Floats]:
    """Returns what the re-scorer and each rule that reordered the items added to their scores."""
    changes = defaultdict(list)
    for each in passes:
        taken = each.taken.items
        if each.reorderings and len(taken):
            before = each.search.scored(taken).scores
            for name, reordered in each.reorderings.items():
                after = summed([reordered]).scores_of(taken)
                changes[name].append(Found(taken, after - before))
                before = after
    return {name: summed(parts).scores_of(items) for name, parts in changes.items()}


def _with_reserved(listed: Listed, retrieval: Retrieval) -> Listed:
    """Inserts the reserved items. Each gets the score of the one that it displaces, so scores fall."""
    page = retrieval.page
    count = len(listed.sources)
    # A short page is the last, so the reservations of later ones come at its end.
    reservations = sorted(page.reservations, key=attrgetter("place"))[: page.request.query.k - count]
    if not reservations:
        return listed
    rules, items, places = zip(*reservations, strict=True)
    displaced = np.array(places) - np.arange(len(places))
    scores = listed.found.scores.take(displaced, mode="clip") if count else np.zeros(len(items), np.float32)
    reserved = Listed(Found(np.array(items), scores), [rule.name for rule in rules], [])
    if page.request.query.explain:
        reserved = reserved._replace(explanations=_explain_reserved(reserved, retrieval.explorations))
    found, sources, explanations = listed.followed_by(reserved)
    order = np.concatenate([np.arange(count), displaced - 0.5]).argsort(kind="stable")
    rows = order.tolist()
    explanations = [explanations[row] for row in rows] if explanations else []
    return Listed(found.take(order), [sources[row] for row in rows], explanations)


def _explain_reserved(reserved: Listed, explorations: list[SearchPass]) -> Explanations:
    """Gives an explored item the parts of its search. What is left of a score goes to the rule."""
    searched: dict[int, dict[str, float]] = {}
    for encoded, search, _, (items, _) in explorations:
        if len(items):
            searched.update(zip(items.tolist(), encoded.explain(search.scored(items), {}), strict=True))
    explanations = []
    for item, score, rule in zip(*map(np.ndarray.tolist, reserved.found), reserved.sources, strict=True):
        others = {name: value for name, value in searched.get(item, {}).items() if name != rule}
        explanations.append(others | {rule: score - sum(others.values())})
    return explanations


def _notes_on(page: Page, count: int) -> list[str]:
    """Returns what the rules have to say, and why a page of `count` items is short."""
    query = page.request.query
    notes = [note for rule in page.request.rules for note in rule.notes(page)]
    if query.explain:
        notes += [f"Items left out by {cap}: {many}." for cap, many in page.passed_over().items()]
    if query.ranked_items is not None:
        if left_out := len(set(query.ranked_items) - query.above) - count:
            notes.append(f"The last {left_out} are unknown, or a filter or a cap rules them out.")
    elif count < query.k:
        caps = " and ".join(page.caps_reached())
        within = f" within {caps}" if caps else ""
        notes.append(f"Eligible items{within}: {count}, fewer than the {query.k} asked for.")
    return notes


def _leaves_more(page: Page, items: Ints) -> bool:
    """Says whether a page after one with these items would have any. It leaves out their variants too."""
    if not len(items):
        return False
    gone = page.request.catalogue.groups.sharing(items)
    if page.eligibility.count > len(gone):
        return True
    return page.eligibility.count > int(page.eligibility.admits(distinct(gone)).sum())


def _unranked(request: Request, rows: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Returns the items to rank that the rows lack, in their given order, but with the unknown ones last."""
    listed = {row["item_id"] for row in rows} | request.query.above
    lowest = rows[-1]["score"] if rows else 1
    item_ids = [each for each in dict.fromkeys(request.query.ranked_items or ()) if each not in listed]
    unknown = (request.catalogue.indices(item_ids) < 0).tolist()
    return [
        {"item_id": item_id, "score": round(lowest - 1 - is_unknown, DECIMALS), "source": "given"}
        for is_unknown, item_id in sorted(zip(unknown, item_ids, strict=True), key=itemgetter(0))
    ]
