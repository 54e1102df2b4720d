from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from matchtree_core.catalogue.catalogue import Catalogue
from matchtree_core.indexes.popular import PopularIndex
from matchtree_core.models.signals.rates import Rates, SignalWeights
from matchtree_core.models.tags import TagBundle, TagInputs, TagModel
from matchtree_core.models.vocabulary import Vocabulary
from matchtree_core.pipeline.queries import Query, SimilarQuery, TagsQuery
from matchtree_core.schema.items import ItemRecord
from matchtree_core.schema.records import ItemActivity
from tests.support.models import ids_in, model_of, pipeline_of, user_of
from tests.support.noisy_shops import some
from tests.support.strategies import generators, quickly, uneven_tree

CATEGORIES, TAGS, TYPES = list("abcde"), ["x", "y", "z"], ["view", "purchase", "dislike"]
LABELS = ["brand:1", "brand:2", "brand:1:2", "market:1", "market:2"]


def random_item(rng, item_id):
    labels = {}
    for key, value in (label.split(":", 1) for label in some(rng, LABELS, 0.6)):
        labels.setdefault(key, []).append(value)
    flags = {"available": rng.random() < 0.85, "deleted": rng.random() < 0.05}
    return ItemRecord(item_id, some(rng, CATEGORIES, 0.3), some(rng, TAGS, 0.3), labels, **flags)


def random_shop(rng, trained):
    """Models of `trained` items, over a catalogue that has since changed and grown."""
    ids = [f"i{n}" for n in range(trained + rng.integers(20))]
    records = {each: random_item(rng, each) for each in ids[:trained]}
    catalogue = Catalogue().with_items(list(records.values()))
    catalogue = catalogue.with_activity(
        [ItemActivity(each, {1: int(rng.integers(1, 9))}) for each in records]
    )
    rates = Rates().requires_grad_(False)
    rates.category += 1
    model = model_of(
        ids[:trained], rng.normal(size=(trained, 4)).astype(np.float32), uneven_tree(rng, trained)
    )
    model = replace(model, signals=SignalWeights.of(rates, catalogue.activity))
    layer = rng.normal(size=(len(TAGS), 4)).astype(np.float32), np.zeros(4, np.float32)
    tag_model = TagModel(TagInputs({tag: tag for tag in TAGS}, [], None), [layer], 1, 0.1)
    tag_tree = uneven_tree(rng, trained)
    centres = tag_tree.means(rng.normal(size=(trained, 4)).astype(np.float32), np.ones(trained))
    tags = TagBundle(tag_model, Vocabulary(ids[:trained]), tag_tree, centres)

    pipeline = pipeline_of(model, catalogue, tags, beam=1)
    changes = [random_item(rng, each) for each in ids[trained:] + some(rng, ids[:trained], 0.3)]
    later = PopularIndex.of(catalogue.with_items(changes), pipeline.indexes.popular)
    return pipeline.following(later), records | {change.item_id: change for change in changes}


def random_query(rng, ids):
    history = [*rng.choice(ids, rng.integers(8)).tolist(), "unknown"]
    query = Query(
        category=some(rng, [*CATEGORIES, "unknown"], 0.2),
        exclude_category=some(rng, CATEGORIES, 0.1),
        label=some(rng, LABELS, 0.15),
        available=rng.random() < 0.8,
        exclude=some(rng, [*ids, "unknown"], 0.1),
        allow=some(rng, [*ids, "unknown"], 0.5) * 2 if rng.random() < 0.2 else None,
        exclude_seen=rng.random() < 0.7,
        seen_types=some(rng, TYPES[:2], 0.3),
        max_per_category=int(rng.integers(1, 4)) if rng.random() < 0.3 else None,
        k=int(rng.integers(1, 25)),
    )
    return query, user_of(*history, types=rng.choice(TYPES, len(history)).tolist())


def is_eligible(item, query, user):
    kinds = [kind for each, kind in zip(user.item_ids, user.types, strict=True) if each == item.item_id]
    verdicts = [kind for kind in kinds if kind in ("dislike", "purchase")]
    labels = [label.split(":", 1) for label in query.label]
    return (
        not item.deleted
        and (item.available or not query.available)
        and (not query.category or set(query.category) & set(item.categories))
        and not set(query.exclude_category) & set(item.categories)
        and all(any(k == key and v in item.labels.get(key, ()) for k, v in labels) for key, _ in labels)
        and item.item_id not in query.exclude
        and (query.allow is None or item.item_id in query.allow)
        and verdicts[-1:] != ["dislike"]
        and not (query.exclude_seen and set(kinds) & set(query.seen_types or kinds))
    )


@settings(quickly, max_examples=100)
@given(generators, st.integers(1, 120))
def test_every_route_gives_eligible_distinct_items_and_as_many_as_it_can(rng, trained):
    pipeline, records = random_shop(rng, trained)
    query, user = random_query(rng, list(records))
    cap = query.max_per_category
    untrained = replace(pipeline, indexes=replace(pipeline.indexes, tree=None))
    answers = [
        (pipeline.run(query, user), None),
        (pipeline.run(TagsQuery(**dict(query), tag=["x"]), user), None),
        (pipeline.run(SimilarQuery(**dict(query), item_id="i0"), user), "i0"),
        (untrained.run(query, user), None),
    ]
    for answer, itself in answers:
        eligible = {
            each for each, item in records.items() if is_eligible(item, query, user) and each != itself
        }
        found = ids_in(answer)
        scores = answer.scores
        assert len(set(found)) == len(found) <= query.k
        assert set(found) <= eligible
        assert (np.diff(scores) <= 0).all()
        used = Counter(category for each in found for category in records[each].categories)
        full = {category for category, count in used.items() if count == cap}
        assert not cap or max(used.values(), default=0) <= cap
        if len(found) < query.k:
            assert not [each for each in eligible - set(found) if not full & set(records[each].categories)]
            assert any("fewer than" in note for note in answer.notes)


def test_an_unknown_category_gives_an_empty_list_with_a_note():
    pipeline, _ = random_shop(np.random.default_rng(0), 30)
    answer = pipeline.run(Query(category=["hats"]), user_of("i1"))
    assert not ids_in(answer)
    assert "No item has the category 'hats'." in answer.notes


@pytest.mark.parametrize(
    ("rule", "note"),
    [
        ({"boost": [{"item_id": ["i2", "typo"], "by": 2}]}, "The item 'typo' is unknown."),
        ({"repeat_share": 0.3}, "repeat_share has no effect"),
    ],
)
def test_a_rule_that_cannot_act_gets_a_note(rule, note):
    pipeline, _ = random_shop(np.random.default_rng(0), 30)
    assert sum(note in each for each in pipeline.run(Query(**rule), user_of("i1")).notes) == 1
