"""The second stage: what each kind of query is scored by. With nothing to go by, that is popularity."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from matchtree_core.indexes import Indexes
from matchtree_core.indexes.filters import FilterCache
from matchtree_core.indexes.likeness import Likeness
from matchtree_core.indexes.tree import TreeIndex
from matchtree_core.models.arrays import Floats, Ints, is_among
from matchtree_core.pipeline.live_counts import LiveCounts, with_bursts
from matchtree_core.pipeline.lookup import Request
from matchtree_core.pipeline.queries import (
    AgainQuery,
    NewQuery,
    SearchQuery,
    SimilarQuery,
    TagsQuery,
    TogetherQuery,
    TrendingQuery,
)
from matchtree_core.pipeline.rescoring import Rescoring
from matchtree_core.pipeline.rules.base import Factor
from matchtree_core.pipeline.text_search import Reader, query_vector
from matchtree_core.schema.fields import MAX_MAP_KEYS, now_ms
from matchtree_core.schema.records import UserRecord, context_key, tag_key
from matchtree_core.schema.replies import Source
from matchtree_core.schema.settings import DEFAULT_LANGUAGE
from matchtree_core.search.ordered import Ranking
from matchtree_core.search.plain import Found, summed
from matchtree_core.search.scoring import Terms, TermTable
from matchtree_core.search.top_k import Scoring

Explanations = list[dict[str, float]]

COSINE_TEMPERATURE = 0.1
_TOGETHER_TEMPERATURE = 10.0
"""So the counts of orders weigh ten times what the model does."""
_BEST_SELLERS = 1000
_FEW_MATCHES = 1000
"""More than these fill any page but for a narrow filter, and then popular items follow them."""


@dataclass(frozen=True, slots=True)
class Encoded:
    """Which tree to search, and how to score its nodes."""

    source: Source
    filters: FilterCache
    scoring: Scoring
    base: str | Callable[[Ints], Explanations]
    """What explanations call the score before its terms, or how to split that score up."""
    notes: Sequence[str] = ()
    temperature: float = 1.0
    """A score this much higher stands for e times the rate."""
    rescoring: Rescoring | None = None
    tastes: Callable[[Ints], Floats] | None = None
    """How well items suit the user, where the model can tell that from their popularity."""

    def explain(self, found: Found, corrections: dict[str, Floats]) -> Explanations:
        """Returns the parts of each item's score. `corrections` are those that came after the search."""
        parts = self.scoring.parts(found.items) | corrections
        if isinstance(self.base, str):
            parts = {self.base: found.scores - sum(parts.values())} | parts
            rows: Explanations = [{} for _ in found.items]
        else:
            rows = self.base(found.items)
        for name, values in parts.items():
            for row, value in zip(rows, values.tolist(), strict=True):
                row[name] = value
        return rows


def encode(request: Request, indexes: Indexes, language: str = DEFAULT_LANGUAGE) -> list[Encoded]:
    """Returns the request's encodings. A second one fills up the list, and the last reaches every item."""
    match request.query:
        case TagsQuery(tag=tags):
            encoded = [_by_tags(request, indexes, tags)]
            if encoded[0].source == "tags":  # The tag model reaches only the items that have a tag.
                encoded.append(_popular(request, indexes))
        case SimilarQuery():
            encoded = [_similar(request, indexes)]
        case TogetherQuery():
            encoded = [_together(request, indexes)]
        case SearchQuery(q=text, synonyms=synonyms, is_public=is_public):
            reader = Reader(text, request.catalogue, language, synonyms, is_public)
            encoded = _by_words(request, indexes, reader)
        case TrendingQuery():
            encoded = [_trending(request, indexes)]
        case AgainQuery():
            encoded = [_again(request, indexes)]
        case NewQuery():
            encoded = [_ranked("new", indexes, "newness", indexes.popular.newest)]
        case _:
            encoded = [_own_list(request, indexes)]
    factors = tuple(rule for rule in request.rules if isinstance(rule, Factor))
    return [_with_factors(each, factors) for each in encoded] if factors else encoded


def for_exploring(request: Request, encoded: Encoded, indexes: Indexes) -> Encoded:
    """Returns the encoding that finds the items worth trying, among those that suit the same query."""
    searched = indexes.tree, indexes.tags, indexes.popular
    index = next(each for each in searched if each and each.filters is encoded.filters)
    scoring = encoded.scoring
    if scoring.ranking:  # It holds no taste, and with its popularity taken out nothing would be left.
        scoring = replace(scoring, score=indexes.popular.newest.score, ranking=indexes.popular.newest)
    terms = scoring.terms or Terms(index.filters.tree)
    # `prospects` takes out today's popularity, so the trend must not fade for a user who has been away.
    if trend := terms.tables.get("trend"):
        terms = terms.with_table(
            "trend", TermTable(trend.values, (request.query.weights or {}).get("trend", 1))
        )
    terms = terms.with_table("explore", TermTable(index.prospects, encoded.temperature))
    bonuses = {name: bonus for name, bonus in scoring.bonuses.items() if name != "repeat"}
    beam = scoring.beam and scoring.beam // 2  # It wants few items, and draws among those by lot.
    scoring = replace(scoring, terms=terms, bonuses=bonuses, beam=beam)
    return replace(encoded, source="explore", scoring=scoring, notes=(), rescoring=None)


def _own_list(request: Request, indexes: Indexes) -> Encoded:
    """Scores by the model and by the live counts."""
    encoded = _for_user(request, indexes)
    live = LiveCounts.of(request, indexes, encoded.scoring, encoded.filters.tree, with_followers=True)
    if not (live and indexes.tree):
        return _with_bursts(request, indexes, encoded)
    rescoring = Rescoring.of(request, indexes.tree, request.inputs_for(indexes.tree), live)
    return replace(encoded, scoring=live.scoring, rescoring=rescoring)


def _for_user(request: Request, indexes: Indexes) -> Encoded:
    if not (index := indexes.tree):
        return _popular(request, indexes, "No model is trained yet")
    if not request.user.item_ids:
        return _popular(request, indexes, "There are no events to go by")
    if not (inputs := request.inputs_for(index)):
        return _popular(request, indexes, "The model knows no item of this history")
    scoring = index.searchable.scoring(inputs, request.query.weights)
    rescoring = Rescoring.of(request, index, inputs)
    return Encoded(
        "tree", index.filters, scoring, "model", rescoring=rescoring, tastes=_tastes(index, scoring)
    )


def _tastes(index: TreeIndex, scoring: Scoring) -> Callable[[Ints], Floats] | None:
    return partial(index.searchable.tastes, scoring) if index.searchable.signals else None


def _trending(request: Request, indexes: Indexes) -> Encoded:
    encoded = _in_context(request, indexes, "trend", indexes.popular.trending, "rising")
    live = LiveCounts.of(request, indexes, encoded.scoring, encoded.filters.tree, with_followers=False)
    return replace(encoded, scoring=live.scoring) if live else _with_bursts(request, indexes, encoded)


def _with_bursts(request: Request, indexes: Indexes, encoded: Encoded) -> Encoded:
    scoring = with_bursts(request, indexes, encoded.scoring)
    return encoded if scoring is encoded.scoring else replace(encoded, scoring=scoring)


def _again(request: Request, indexes: Indexes) -> Encoded:
    """Scores as the user's own list does, where the model has learnt the rates of repeats."""
    encoded = _for_user(request, indexes)
    if encoded.rescoring:
        return replace(encoded, source="again")
    due = request.trades().due(request.catalogue.activity, indexes.tree)
    if "repeat" in encoded.scoring.bonuses:  # As with a re-scorer, the counts have half the say.
        learnt = encoded.scoring.of_items(encoded.filters.tree.leaf_level, due.items)
        halfway = Found(due.items, (due.scores - learnt.scores) / 2)
        return replace(encoded, source="again", scoring=encoded.scoring.with_bonus("due", halfway))
    return Encoded("again", indexes.popular.filters, Scoring(lambda _, items: due.scores_of(items)), "repeat")


def _similar(request: Request, indexes: Indexes) -> Encoded:
    given = request.given
    index = indexes.tree
    if index and (scoring := index.similarity(given, request.filters)):
        return Encoded("tree", index.filters, scoring, "similarity", temperature=COSINE_TEMPERATURE)
    likeness = Likeness(request.catalogue, given)
    items = likeness.most_alike()
    if is_among(items, given).all():
        cause = "No trained item is like this one yet" if index else "No model is trained yet"
        return _popular(request, indexes, cause)
    encoded = _ranked("text", indexes, "popularity", indexes.popular.popular)
    bonus = Found(items, likeness.of(items) / COSINE_TEMPERATURE**2)
    return replace(encoded, scoring=encoded.scoring.with_bonus("similarity", bonus))


def _together(request: Request, indexes: Indexes) -> Encoded:
    """Scores by counts of orders. Where those say little, the model decides, from the items as an order."""
    given = request.given
    index = indexes.tree
    counted = indexes.cooccurrence.together(given, index.closeness if index else None)
    types = ([*index.model.vocabularies.types.ids[:1]] if index else []) or [""]
    order = UserRecord((), types * len(given), [now_ms()] * len(given), [None] * len(given))
    if index and (inputs := index.inputs(order, given, request.context)):
        scoring = index.searchable.scoring(inputs, request.query.weights)
        encoded = Encoded("together", index.filters, scoring, "model", tastes=_tastes(index, scoring))
    elif len(counted.items):
        encoded = _ranked("together", indexes, "popularity", indexes.popular.popular)
    else:
        return _popular(request, indexes, "Nothing has been bought with these items yet")
    bonus = Found(counted.items, _TOGETHER_TEMPERATURE * counted.scores)
    return replace(
        encoded, scoring=encoded.scoring.with_bonus("together", bonus), temperature=_TOGETHER_TEMPERATURE
    )


def _by_words(request: Request, indexes: Indexes, reader: Reader) -> list[Encoded]:
    """Gives the matches, in the order of the user's own list where they tie, and then items like them."""
    matches = reader.matches(indexes.popular.popular.between(0, _BEST_SELLERS))
    own = _for_user(request, indexes)
    own = replace(own, source="text", scoring=replace(own.scoring, matches=matches), rescoring=None)
    rest = _popular(request, indexes)
    if (index := indexes.tree) and reader.counts.sum() <= _FEW_MATCHES:
        items = matches.likely(index.filters.eligibility(request.filters), _FEW_MATCHES)
        if (vector := query_vector(reader, Found(items, matches.scores_of(items)), index)) is not None:
            scoring = index.cosines(vector)
            rest = Encoded("tree", index.filters, scoring, "similarity", temperature=COSINE_TEMPERATURE)
    return [replace(own, notes=reader.notes()), rest]


def _by_tags(request: Request, indexes: Indexes, tags: Sequence[str]) -> Encoded:
    if not (index := indexes.tags):
        return _popular(request, indexes, "No tag model is trained yet")
    keys = {tag: tag_key(tag) for tag in tags}
    notes = [f"The tag {tag!r} is unknown." for tag, key in keys.items() if not index.bundle.model.knows(key)]
    profile = index.profile(request.user, request.interests, [keys[tag] for tag in tags])
    if not (score := index.score(profile)):
        popular = _popular(request, indexes, "No known tag was given")
        return replace(popular, notes=[*notes, *popular.notes])
    return Encoded("tags", index.filters, Scoring(score), lambda items: index.explain(profile, items), notes)


def _popular(request: Request, indexes: Indexes, cause: str | None = None) -> Encoded:
    encoded = _in_context(request, indexes, "popularity", indexes.popular.popular, "chosen")
    return replace(encoded, notes=[f"{cause}, so these are popular items.", *encoded.notes] if cause else ())


def _in_context(request: Request, indexes: Indexes, base: str, shop: Ranking, table: str) -> Encoded:
    """Multiplies the whole shop's rates by each entry of the context, and by each of the user's labels."""
    asked = request.query.context or {}
    labels = [
        (name, each) for name, values in request.user.labels.items() if name not in asked for each in values
    ]
    changes = {
        entry: indexes.cooccurrence.in_context(table, context_key(*entry), shop)
        for entry in [*asked.items(), *labels[:MAX_MAP_KEYS]]
    }
    known = [change for change in changes.values() if change]
    notes = [f"The context {':'.join(entry)!r} is unknown." for entry in asked.items() if not changes[entry]]
    encoded = _ranked("popular", indexes, base, shop)
    scoring = encoded.scoring.with_bonus("context", summed(known)) if known else encoded.scoring
    return replace(encoded, scoring=scoring, notes=notes)


def _ranked(source: Source, indexes: Indexes, base: str, ranking: Ranking) -> Encoded:
    return Encoded(source, indexes.popular.filters, Scoring(ranking.score, ranking=ranking), base)


def _with_factors(encoded: Encoded, factors: tuple[Factor[Any], ...]) -> Encoded:
    boosts = encoded.filters.boosts(factors, encoded.temperature)
    return replace(encoded, scoring=encoded.scoring.with_boosts(boosts))
