from dataclasses import replace

import numpy as np
import pytest

from matchtree_core.catalogue.catalogue import Catalogue
from matchtree_core.models.tree import Tree
from matchtree_core.pipeline.queries import Query, SimilarQuery
from matchtree_core.schema.items import ItemRecord
from matchtree_core.schema.records import ItemActivity
from tests.support.models import ids_in, model_of, pipeline_of, user_of

SHELVES = PER_SHELF = 8
TRAINED = [
    ItemRecord(f"{s}/{n}", [f"shelf {s}"], [f"tag {s}"]) for s in range(SHELVES) for n in range(PER_SHELF)
]
# A full tree: no node has a free place.
MODEL = model_of(
    [item.item_id for item in TRAINED],
    (np.eye(SHELVES).repeat(PER_SHELF, 0) + np.random.default_rng(0).normal(0, 0.02, (64, SHELVES))).astype(
        "f"
    ),
    Tree.balanced(np.arange(64), 4),
)


def shop_after(*steps):
    pipeline = pipeline_of(MODEL, Catalogue().with_items(TRAINED))
    for step in steps:
        catalogue = pipeline.indexes.catalogue
        change = catalogue.with_items if isinstance(step[0], ItemRecord) else catalogue.with_activity
        pipeline = pipeline.following(pipeline.indexes.popular.following(change(step)))
    return pipeline


def list_after(pipeline, item_id, k=12):
    return ids_in(replace(pipeline, beam=1).run(Query(k=k), user_of(item_id)))


@pytest.mark.parametrize(
    "news",
    [
        ItemRecord("new", categories=["shelf 3"]),
        ItemRecord("new", tags=["TAG 3"]),
        ItemActivity("new", {1: 1}, tags={"tag 3": 1}),
        ItemActivity("new", {1: 2}, predecessors=["3/1", "3/5"]),
    ],
)
def test_a_new_item_joins_its_like_and_counts_in_histories(news):
    shop = shop_after([news])
    assert "new" in list_after(shop, "3/0", k=8)
    assert "new" not in list_after(shop, "5/0", k=7)
    assert {each[0] for each in list_after(shop, "new", k=8)} == {"3"}
    assert {each[0] for each in ids_in(shop.run(SimilarQuery(item_id="new", k=8)))} == {"3"}


def test_its_first_users_outweigh_its_category():
    listed = [ItemRecord("new", ["shelf 3"])]
    shop = shop_after(listed, [ItemActivity("new", {1: 6}, predecessors=[f"6/{n}" for n in range(6)])])
    assert "new" in list_after(shop, "6/0", k=8)


@pytest.mark.usefixtures("small_trees_are_searched_like_large_ones")
def test_a_new_item_of_the_base_follows_its_first_users_before_the_next_base():
    shop = pipeline_of(MODEL, Catalogue().with_items([*TRAINED, ItemRecord("new", ["shelf 3"])]))
    users = ItemActivity("new", {1: 6}, predecessors=[f"6/{n}" for n in range(6)])
    shop = shop.following(shop.indexes.popular.following(shop.indexes.catalogue.with_activity([users])))
    assert shop.indexes.catalogue.base
    assert "new" in list_after(shop, "6/0", k=8)
    assert "new" not in list_after(shop, "3/0", k=7)


def test_an_item_of_which_nothing_is_known_comes_last_and_tells_nothing():
    shop = shop_after([ItemRecord("new")])
    assert list_after(shop, "3/0", k=100)[-1] == "new"
    assert set(shop.run(Query(), user_of("new")).sources) == {"popular"}


def test_alike_items_spread_over_several_proxies():
    index = shop_after([ItemRecord(f"new {n}", ["shelf 3"]) for n in range(10)]).indexes.tree
    assert len(set(index.item_map.proxies[-10:].tolist())) > 1
