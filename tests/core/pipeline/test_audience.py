from dataclasses import astuple, replace

import numpy as np
import pytest

from matchtree_core.indexes.popular import PopularIndex
from matchtree_core.models.arrays import unit
from matchtree_core.models.history import History
from matchtree_core.models.tree import Tree
from matchtree_core.pipeline.audience import Softmax, UserIndex, activity_of
from matchtree_core.pipeline.lookup import look_up
from matchtree_core.pipeline.queries import AudienceQuery, Query
from matchtree_core.schema.errors import UnavailableError
from matchtree_core.schema.interest import disliked_items
from matchtree_core.schema.items import ItemRecord
from matchtree_core.schema.records import DAY_MS
from tests.support.models import user_of
from tests.support.noisy_shops import changed, random_query, random_shop


def shop(scorer="sequence", items=60):
    rng = np.random.default_rng(0)
    return random_shop(rng, scorer, Tree.balanced(rng.permutation(items), 4), "cpu", signals=False)


def audience(index, item_id, latest=None, **more):
    return dict(index.scored(AudienceQuery(item_id=item_id, **more), latest).take(1000))


def exhaustive(pipeline, user):
    """The score of each item, one user at a time and with nothing rounded or sampled."""
    index = pipeline.indexes.tree
    inputs = look_up(Query(), user, index.catalogue, 1, pipeline.impression_types).inputs_for(index)
    if not inputs:
        return None
    scorer = index.model.scorer
    if scorer.inner_products():
        *events, context = astuple(inputs.history)
        ends = {max(int(len(events[0]) * share), 1) for share in (0.25, 0.5, 0.75, 1)}
        histories = [History(*(each[:end] for each in events), context) for end in ends]
        vector = np.mean([scorer.user_vector(each) for each in histories], axis=0)
        trained = scorer.item_vectors @ vector + scorer.biases[-1]
        logits = trained[index.item_map.readable]
        items, rows = index.item_map.new.among(np.arange(len(logits)))
        logits[items] = rows @ np.append(vector, 1)
    else:
        directions = unit(scorer.item_vectors)
        trained = 10 * directions @ unit(directions[inputs.history.items].mean(axis=0))
        logits = trained[index.item_map.readable]
    rates = np.exp(logits - np.logaddexp.reduce(trained), dtype=float)
    own = np.unique(inputs.stats.items)
    rates[own] += (len(inputs.stats.items) - len(own)) / len(own) ** 2
    return np.log(rates * activity_of(inputs.stats))


@pytest.mark.parametrize("scorer", ["sequence", "product-dnn"])
def test_it_equals_exhaustive_scoring_up_to_rounding(scorer):
    rng = np.random.default_rng(1)
    pipeline = changed(rng, shop(scorer))
    ids, item_map = pipeline.indexes.catalogue.items.ids, pipeline.indexes.tree.item_map
    users = {f"u{n}": random_query(rng, ids)[1] for n in range(80)}
    pages = [dict(list(users.items())[start : start + 7]) for start in range(0, len(users), 7)]
    index = UserIndex.of(pipeline, [{}, *pages])
    exact = {name: exhaustive(pipeline, user) for name, user in users.items()}
    assert (item_map.readable[60:] >= 0).any()
    for item in np.flatnonzero(item_map.readable >= 0):
        for exclude_seen in (True, False):
            expected = {
                name: exact[name][item]
                for name, user in users.items()
                if exact[name] is not None
                and ids[item] not in (user.item_ids if exclude_seen else disliked_items(user))
            }
            found = audience(index, ids[item], exclude_seen=exclude_seen)
            assert found == pytest.approx(expected, abs=0.06)
            assert list(found.values()) == sorted(found.values(), reverse=True)


def test_a_sample_of_the_items_estimates_the_normaliser(monkeypatch):
    index = shop(items=2000).indexes.tree
    users = np.random.default_rng(0).normal(size=(50, 8)).astype(np.float32)
    exact = Softmax(index).normalisers(users)
    monkeypatch.setattr("matchtree_core.pipeline.audience.SAMPLED_ITEMS", 500)
    errors = Softmax(index).normalisers(users) - exact
    assert 0 < np.abs(errors).mean() < exact.std() / 3


def test_impressions_are_not_seen_and_like_returned_purchases_show_no_taste():
    users = {
        "plain": user_of("i1"),
        "shown": user_of("i1", "i2", types=["view", "impression"]),
        "returned": user_of("i1", "i2", "i2", types=["view", "purchase", "return"]),
        "only shown": user_of("i3", types=["impression"]),
    }
    index = UserIndex.of(shop(), [users])
    assert audience(index, "i2").keys() == {"plain", "shown"}
    scores = audience(index, "i2", exclude_seen=False)
    assert scores == pytest.approx(dict.fromkeys(["plain", "shown", "returned"], scores["plain"]), abs=1e-5)


def test_a_regular_leads_the_audience_of_what_they_kept_but_not_of_what_they_returned():
    bought = ["i1", "i1", "i1", "i1"]
    users = {
        "never had it": user_of(*bought),
        "kept": user_of("i2", *bought),
        "returned": user_of("i2", "i2", *bought, types=["purchase", "return", *["view"] * 4]),
    }
    scores = audience(UserIndex.of(shop(), [users]), "i2", exclude_seen=False)
    assert scores["kept"] > scores["never had it"] + 1
    assert scores["returned"] == pytest.approx(scores["never had it"], abs=0.01)


def test_an_item_that_came_after_the_index():
    pipeline = shop("product-dnn")  # It reads no content, so a new item scores as its proxy.
    users = {
        "gone quiet": user_of("i1", start=-90 * DAY_MS + 9 * DAY_MS),
        "regular": user_of("i1", "i2", "i3", start=7 * DAY_MS, step=DAY_MS),
        "once": user_of("i1", start=9 * DAY_MS),
    }
    index = UserIndex.of(pipeline, [users])
    later = pipeline.indexes.catalogue.with_items([ItemRecord("like", ["a"]), ItemRecord("unlike")])
    latest = pipeline.following(PopularIndex.of(later, pipeline.indexes.popular)).indexes.tree
    proxy = later.items.ids[latest.item_map.readable[-2]]
    assert audience(index, "like", latest) == audience(index, proxy, exclude_seen=False)
    assert list(audience(index, "unlike", latest)) == ["regular", "once", "gone quiet"]
    assert "most active users" in index.scored(AudienceQuery(item_id="unlike"), latest).notes[0]
    with pytest.raises(UnavailableError, match="newer than the index"):
        audience(index, "like", replace(latest, model=replace(latest.model)))
