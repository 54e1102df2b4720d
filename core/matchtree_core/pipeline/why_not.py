"""Which stage kept an item out of a list, read from what each stage recorded as it acted."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from matchtree_core.catalogue.catalogue import Catalogue
from matchtree_core.models.arrays import Ints
from matchtree_core.pipeline.lookup import Request
from matchtree_core.pipeline.retrieval import RESCORER, Retrieval, SearchPass
from matchtree_core.pipeline.rules.base import Filter, Rule
from matchtree_core.pipeline.rules.impressions import ClickRate, Explore, PassedOver
from matchtree_core.schema.fields import now_ms
from matchtree_core.schema.replies import Stage, WhyNot
from matchtree_core.search.plain import Found
from matchtree_core.search.top_k import Scoring

_Finding = tuple[Stage, str, dict[str, Any]]
"""A stage, a sentence, and the other fields of `WhyNot`."""
_IN_WORDS = {
    RESCORER: "the re-scorer",
    ClickRate.name: "the items' clicks when shown",
    PassedOver.name: "this user's impressions of it",
    "cart": "the item left in the cart",
    "dislike": "this user's dislikes",
}
_LIVE_COUNTS = {
    "now": (" Others' latest choices raised it.", " Others' latest choices did not raise it."),
    "followers": (" It follows this user's items.", " No two users lately chose it after this user's items."),
}


def why_not(item_id: str, retrieval: Retrieval, listed: Ints) -> WhyNot:
    """Says what kept an item out of a list that holds the items `listed`."""
    item = retrieval.page.request.catalogue.known([item_id])
    stage, reason, facts = next(_findings(item, retrieval, listed))
    return WhyNot(item_id=item_id, stage=stage, reason=reason, **facts)


def _findings(item: Ints, retrieval: Retrieval, listed: Ints) -> Iterator[_Finding]:
    """Yields in the pipeline's order, for an item (1,) or none (0,). Each holds only if none came before."""
    page = retrieval.page
    request = page.request
    if not len(item):
        yield "catalogue", "No item or event with this id has arrived. Ids are case-sensitive.", {}
    if place := _place(item, listed):
        position = request.shown_count + place
        yield "listed", f"It is in the list, at position {position}.", {"position": position}
    if request.catalogue.hidden[item].any():
        yield "catalogue", _why_hidden(int(item[0]), request.catalogue), {}
    for rule in _rules_against(item, request):
        yield "filter", rule.why_not(request, item), {"rule": rule.name}
    if not retrieval.passes:
        explores = len(retrieval.explored) > 0
        reason = "Exploration takes every free place." if explores else "Pins take every place."
        yield "cap", reason, {"rule": page.reservations[-1].rule.name}
    if refusal := page.why_no_room(item):
        yield "cap", refusal[1], {"rule": refusal[0]}
    passes = [each for each in retrieval.passes if each.search.eligibility.admits(item).any()]
    matches = retrieval.encodings[0].scoring.matches
    if not passes and matches:
        yield "score", "Items that match the words better fill the list.", {}
    if not passes:
        yield "score", "It has no tag that the model knows, and items that do fill the list.", {}
    listed = np.setdiff1d(listed, retrieval.explored)
    ranked = [passes[-1].search.found, *passes[-1].reorderings.values()][-1].items
    if _place(item, ranked[~np.isin(ranked, page.held)][: len(retrieval.explored)]):
        yield "cap", "It was next, and its place went to exploration.", {"rule": Explore.name}
    last = passes[-1]
    stage, reason, facts = _lost_in_reordering(item, last, listed) or _lost_in_search(item, last, listed)
    yield stage, reason + _on_live_counts(item, last.search.scoring), facts


def _on_live_counts(item: Ints, scoring: Scoring) -> str:
    """Says, in a shop that has them, which counts of the last hours raised an item."""
    return "".join(
        sentences[0] if _place(item, scoring.bonuses[name].items) else sentences[1]
        for name, sentences in _LIVE_COUNTS.items()
        if name in scoring.bonuses
    )


def _why_hidden(item: int, catalogue: Catalogue) -> str:
    if catalogue.deleted[item]:
        return "It was deleted."
    if np.isnan(catalogue.opens[item]):
        return "It was never posted to /v1/items, and most events are of items that were."
    return "It has expired." if catalogue.closes[item] <= now_ms() else "It is not published yet."


def _rules_against(item: Ints, request: Request) -> Iterator[Rule[Any]]:
    for place, rule in enumerate(request.rules):
        fails = isinstance(rule, Filter) and not rule.passing(request.catalogue, item)[0]
        is_not_allowed = place in request.allowed and not _place(item, request.allowed[place])
        is_excluded = place in request.excluded and _place(item, request.excluded[place])
        if fails or is_not_allowed or is_excluded:
            yield rule


def _lost_in_reordering(item: Ints, searched: SearchPass, listed: Ints) -> _Finding | None:
    if not searched.reorderings:
        return None
    reordered = list(searched.reorderings.values())[-1]
    if not (place := _place(item, reordered.items)):
        return None
    name = _lowered_most_by(item, searched)
    gap = _gap(_lowest_listed(reordered, listed), reordered.scores[place - 1])
    first = _place(item, searched.search.found.items)
    came = f"The search put it at {first}" if first else "It reached the re-scorer without the search"
    reason = f"{came}, and {_in_words(name)} put it at {place}, {gap:.3g} below the list's last item."
    return "rescore", reason, {"short_by": gap, "rule": None if name == RESCORER else name}


def _lowered_most_by(item: Ints, searched: SearchPass) -> str:
    """Names the reordering in which an item lost the most places."""
    stages = searched.search.found, *searched.reorderings.values()
    places = [_place(item, each.items) or len(each.items) for each in stages]
    return list(searched.reorderings)[int(np.diff(places).argmax())]


def _lost_in_search(item: Ints, searched: SearchPass, listed: Ints) -> _Finding:
    search = searched.search
    scoring = search.scoring
    tree = search.eligibility.tree
    (score,) = search.scored(item).scores
    if searched.reorderings:
        needed = search.found.scores[-1]
        first = next(iter(searched.reorderings))
        last = "the search's last item"
        if first not in (ClickRate.name, PassedOver.name):
            last = f"the last item to reach {_in_words(first)}"
    else:
        needed = _lowest_listed(search.found, listed)
        last = "the list's last item"
    beams = [] if any(_place(item, each) for each in [*scoring.apart(), tree.loose]) else search.beams
    for level, (beam, node) in enumerate(zip(beams, tree.ancestors(item), strict=False)):
        if not _place(node, beam):
            gap = _gap(scoring.total(level, beam).min(), scoring.total(level, node)[0])
            reason = f"Its node left the beam on level {level + 1}, {gap:.3g} below the last one kept. "
            if score > needed:
                reason += f"The item scores above {last}, so a wider beam may bring it in."
            else:
                reason += f"A wider beam would not help: it scores {needed - score:.3g} below {last}."
            return "beam", reason, {"level": level + 1, "short_by": gap}
    gap = _gap(needed, score)
    return "score", f"It scores {score:.3g}, which is {gap:.3g} below {last}.", {"short_by": gap}


def _in_words(reordering: str) -> str:
    return _IN_WORDS.get(reordering, reordering)


def _lowest_listed(found: Found, listed: Ints) -> float:
    return float(found.scores[np.isin(found.items, listed)].min(initial=found.scores[0]))


def _place(one: Ints, among: Ints) -> int:
    """Returns an item's place from 1, or 0 if it is not there."""
    places = np.flatnonzero(among == one)
    return int(places[0]) + 1 if len(places) else 0


def _gap(needed: float, score: float) -> float:
    """Returns no less than 0: the compiled search compares rounded scores, so the exact one may be higher."""
    return round(max(float(needed - score), 0), 5)
