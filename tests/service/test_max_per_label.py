"""A rule is declared in its own file alone, so this one is followed through every way to ask for a list."""

import asyncio
from collections import Counter
from pathlib import Path

import polars as pl
import pytest

import matchtree
from tests.support.servers import run_in_process

RULE = {"max_per_label": ["brand:2"]}


@pytest.fixture(scope="module")
def brand_of(shop):
    return {item["item_id"]: item["labels"]["brand"] for item in shop.items}


@pytest.fixture(scope="module")
def asked(http, brand_of):
    """For a user whose list the rule must change."""
    for user in range(50):
        request = {"user_id": f"user-{user}", "k": 6, "category": ["coffee", "pets"]}
        brands = Counter(map(brand_of.get, ids(http.get("/v1/candidates", params=request).json())))
        if max(brands.values()) > 2:
            return request
    pytest.fail("Every list is within the limit already.")


@pytest.fixture(scope="module")
def uncapped(http, asked):
    return ids(http.get("/v1/candidates", params=asked | {"k": 300}).json())


@pytest.fixture(scope="module")
def expected(uncapped, brand_of):
    """The first two of each brand."""
    counts = Counter()
    kept = []
    for item_id in uncapped:
        counts[brand_of[item_id]] += 1
        if counts[brand_of[item_id]] <= 2:
            kept.append(item_id)
    assert kept[:6] != uncapped[:6]
    return kept[:6]


def ids(reply):
    return [item["item_id"] for item in reply["items"]]


def test_over_get_and_post_and_in_the_spec(http, asked, expected):
    assert ids(http.get("/v1/candidates", params=asked | RULE).json()) == expected
    assert ids(http.post("/v1/candidates", json=asked | RULE).json()) == expected
    spec = http.get("/openapi.json").json()
    assert "max_per_label" in [
        each["name"] for each in spec["paths"]["/v1/candidates/new"]["get"]["parameters"]
    ]
    assert "max_per_label" in spec["components"]["schemas"]["RankQuery"]["properties"]


def test_in_both_clients(http, asked, expected):
    async def ask():
        async with matchtree.AsyncClient(str(http.base_url)) as client:
            return await client.recommend(**asked, max_per_label=["brand:5", "brand:2"])

    assert asyncio.run(ask()).item_ids == expected
    with matchtree.Client(str(http.base_url)) as client:
        assert client.recommend(**asked, max_per_label="brand:2").item_ids == expected


def test_in_a_scenario_and_an_export(http, asked, expected, tmp_path):
    http.put("/v1/scenarios/brands", json=RULE | {"k": 6, "category": asked["category"]}).raise_for_status()
    user_id = asked["user_id"]
    assert ids(http.get(f"/v1/candidates?user_id={user_id}&scenario=brands").json()) == expected
    run_in_process(http.settings, "export", "candidates", str(tmp_path / "lists.csv"), "--scenario=brands")
    assert pl.read_csv(tmp_path / "lists.csv").filter(user_id=user_id)["item_id"].to_list() == expected


def test_in_a_local_model():
    model = matchtree.load(Path(__file__).parents[1] / "released" / "0.2.0" / "saved")
    capped = model.new_items(k=50, label=["brand:b0", "brand:b1", "brand:b2"], max_per_label="brand:1")
    assert len(capped.items) == 3
    assert "max_per_label: 3, fewer than the 50" in capped.notes[0]


def test_in_explanations_and_why_not(http, asked, uncapped, expected, brand_of):
    passed_over = [each for each in uncapped[: uncapped.index(expected[-1])] if each not in expected]
    body = asked | {"max_per_label": ["brand:2", "bradn:1"], "explain": True, "why_not": passed_over[:1]}
    reply = http.post("/v1/candidates", json=body).json()
    assert reply["notes"] == [
        "No item of the list has the label 'bradn', so its limit did nothing.",
        f"Items left out by max_per_label: {len(passed_over)}.",
    ]
    (found,) = reply["why_not"]
    assert (found["stage"], found["rule"]) == ("cap", "max_per_label")
    assert (
        found["reason"] == f"The list is at its limit of 2 with the label 'brand:{brand_of[passed_over[0]]}'."
    )


@pytest.mark.parametrize("text", ["brand", "brand:0", ":2", "brand:two", "brand:1.5", "brand:2\n"])
def test_a_bad_limit_is_refused_with_its_form(http, text):
    reply = http.get("/v1/candidates", params={"max_per_label": text})
    assert (reply.status_code, "such as brand:2" in reply.json()["error"]["message"]) == (422, True)
