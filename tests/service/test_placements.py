"""The placements over real HTTP, on the shop that this folder's tests share."""

import pytest

from matchtree_core.storage.eventlog.restore import restore_redis
from tests.support.servers import wait_for

PLACEMENTS = {
    "": ({"user_id": "user-1"}, "tree"),
    "/tags": ({"tag": ["espresso"]}, "tags"),
    "/similar": ({"item_id": ["teal-mug", "teal-kite"]}, "tree"),
    "/together": ({"item_id": ["teal-mug"]}, "together"),
    "/search": ({"q": "teal mug"}, "text"),
    "/trending": ({"context": ["country:DE"]}, "popular"),
    "/new": ({}, "new"),
}


def ask(http, route="", **params):
    return http.get(f"/v1/candidates{route}", params=params).raise_for_status().json()


def ids(reply):
    return [item["item_id"] for item in reply["items"]]


@pytest.mark.parametrize("route", PLACEMENTS)
def test_each_takes_get_and_post_and_pages_through_a_price_range(http, shop, route):
    (own, source), cheap = (
        PLACEMENTS[route],
        {i["item_id"] for i in shop.items if i["numbers"]["price"] <= 9.99},
    )
    given = own | {"range": ["price:..9.99"], "k": 30, "exclude_seen": False}
    pages = [ask(http, route, **given)]
    while cursor := pages[-1]["next"]:
        pages.append(
            http.post(f"/v1/candidates{route}", json=given | {"cursor": cursor}).raise_for_status().json()
        )
    assert len(pages) > 1
    assert sorted(each for page in pages for each in ids(page)) == sorted(cheap - {*own.get("item_id", ())})
    assert {item["source"] for item in pages[0]["items"][: pages[0].get("matched")]} == {source}


def test_together_knows_the_shops_matching_sets_and_a_visitor_their_countrys_taste(http):
    for finish in ("sage", "slate", "teal"):
        found = ids(ask(http, "/together", item_id=f"{finish}-trowel", k=3))
        assert set(found) == {f"{finish}-{kind}" for kind in ("seeds", "planter", "hose")}
    cycling = [
        sum(
            each.split("-")[1] in ("helmet", "saddle", "pump", "pannier")
            for each in ids(ask(http, k=20, **where))
        )
        for where in ({}, {"context": "country:DE"})
    ]
    assert cycling[1] >= cycling[0] + 4


def test_together_follows_new_orders_with_no_training_and_after_a_restore(http):
    lines = [
        {"user_id": f"buyer-{n}", "item_id": item_id, "type": "purchase", "order_id": f"order-{n}"}
        for item_id in ("onyx-leash", "brand-new-collar")
        for n in range(8)
    ]
    http.post("/v1/items", json={"item_id": "brand-new-collar"}).raise_for_status()
    for half in (lines[:8], lines[8:]):
        http.post("/v1/events", json=half).raise_for_status()

    def leads(given):
        reply = http.get("/v1/candidates/together", params={"item_id": given, "k": 1})
        return reply.is_success and (ids(reply.json()), reply.json()["notes"]) == (["brand-new-collar"], [])

    wait_for(lambda: leads("onyx-leash"), 30)
    with http.redis.client() as redis:
        before = redis.xlen("mt:{activity}:recent:orders")
        restore_redis(http.settings, replace=True)
        assert redis.xlen("mt:{activity}:recent:orders") == 16 != before
    # Until the server has caught up with a later order, its lists could be those from before the restore.
    later = [line | {"order_id": f"later-{n % 8}"} for n, line in enumerate(lines)]
    later[:8] = [line | {"item_id": "onyx-bowl"} for line in later[:8]]
    wait_for(lambda: http.post("/v1/events", json=later).is_success, 30)
    wait_for(lambda: leads("onyx-bowl") and leads("onyx-leash"), 30)


def test_new_goes_by_the_published_time_or_else_by_the_first_post(http):
    rows = [{"item_id": f"novel-{n}", "categories": ["novel"]} for n in range(4)]
    http.post("/v1/items", json=[rows[0] | {"published": "2001-01-01"}, *rows[1:]]).raise_for_status()
    http.post("/v1/items", json=rows[1] | {"title": "Changed, but no newer"}).raise_for_status()
    http.post("/v1/items", json=rows[2] | {"published": "2099-01-01"}).raise_for_status()
    expected = ["novel-3", "novel-1", "novel-0"]
    wait_for(lambda: ids(ask(http, "/new", category="novel")) == expected, 30)
    for row in rows:
        http.delete(f"/v1/items/{row['item_id']}").raise_for_status()


def test_rank_orders_exactly_the_given_items(http):
    best = ids(ask(http, user_id="user-2", exclude_seen=False, k=30))
    reply = http.post(
        "/v1/rank", json={"user_id": "user-2", "item_id": ["no such", *best[::-3], best[-1]]}
    ).json()
    assert (ids(reply), reply["next"]) == ([*best[2::3], "no such"], None)


@pytest.mark.parametrize(
    ("url", "status", "cause"),
    [
        ("?k=1&k=2", 422, "query.k: it takes one value"),
        ("?user_id=a&user_id=b", 422, "query.user_id: it takes one value"),
        ("?boost=x", 422, "JSON body"),
        ("?cursor=AAAAAAAAAAAA", 422, "damaged"),
        ("/search?q=+", 422, "q"),
        ("/together", 422, "item_id"),
        ("/together?item_id=no&item_id=such", 404, "no item 'no'"),
    ],
)
def test_refusals_name_their_cause(http, url, status, cause):
    reply = http.get(f"/v1/candidates{url}")
    assert reply.status_code == status
    assert cause in reply.json()["error"]["message"]


def test_every_given_item_counts_and_an_unknown_one_is_noted(http):
    reply = ask(http, "/similar", item_id=["teal-mug", "stray", "teal-kite"], k=20)
    assert reply["notes"] == ["The item 'stray' is unknown."]
    for alone in ("teal-mug", "teal-kite"):
        assert set(ids(reply)) != set(ids(ask(http, "/similar", item_id=alone, k=20)))
