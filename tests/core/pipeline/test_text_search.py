from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given

from matchtree_core.catalogue.catalogue import Catalogue
from matchtree_core.indexes import Indexes
from matchtree_core.indexes.popular import PopularIndex
from matchtree_core.models.tree import Tree
from matchtree_core.models.version import Version
from matchtree_core.pipeline.pipeline import Pipeline
from matchtree_core.pipeline.queries import SearchQuery, SimilarQuery
from matchtree_core.schema.items import ItemRecord
from matchtree_core.schema.records import ItemActivity
from tests.support.models import ids_in, model_of, pipeline_of, user_of
from tests.support.noisy_shops import noisy_model, random_activity, some
from tests.support.strategies import generators, quickly, uneven_tree

TITLES = ["Red Mug", "Red Kettle", "Teapot", "Blue mug", "Red Rug", "Lamp", "红色连衣裙", "蓝色茶杯"]
ITEMS = [ItemRecord(title, details={"title": title}) for title in TITLES]
# The first three are one taste, and the next three another.
VECTORS = np.eye(4)[[0, 0, 0, 1, 1, 1, 2, 3]] + np.random.default_rng(0).normal(0, 0.02, (8, 4))
MODEL = model_of(TITLES, VECTORS.astype("f"), Tree.balanced(np.arange(8), 2))


@pytest.fixture(params=[MODEL, None], ids=["trained", "no model"])
def shop(request):
    return pipeline_of(request.param, Catalogue().with_items(ITEMS))


def item(title, item_id=None, **fields):
    return ItemRecord.of({"item_id": item_id or f"<{title}>", "title": title, **fields})


def matches_in(shop, text, synonyms=(), **parameters):
    reply = shop.run(SearchQuery(q=text, **parameters).with_synonyms(synonyms)).reply()
    found = [row["item_id"].strip("<>") for row in reply["items"] if row["source"] == "text"]
    assert reply["matched"] == len(found)
    return found


@pytest.mark.parametrize("share", [0.5, 1])
@pytest.mark.parametrize("k", [3, 4, 6])
def test_exploring_puts_nothing_above_a_match(shop, k, share):
    answer = shop.run(SearchQuery(q="red", k=k, explore=share))
    found = ids_in(answer)
    assert (sorted(found[:3]), len(set(found))) == (["Red Kettle", "Red Mug", "Red Rug"], k)
    assert answer.reply()["matched"] == 3


def test_an_explored_match_comes_after_those_that_may_be_better(shop):
    rows = shop.run(SearchQuery(q="red mug", k=4, explore=0.5)).rows()
    assert [row["source"] for row in rows] == ["text", "text", "explore", "explore"]


STOCK = [
    *map(item, ["Lithium battery", "Linen dress", "Linen shirt", "Raincoat", "Blue Ox drink", "Ox, blue"]),
    *map(item, ["Dog food", "Yogurt", "C primer", "C++ primer", "Dishwasher tablets", "Grey sofa"]),
    *map(item, ["Case for phone", "Phone, unlocked, with 128 GB", "Coffee table", "Ground coffee 250 g"]),
    *map(item, ["Chocolate milk", "Milk chocolate", "Media console", "Games console", "Apple sauce"]),
    *map(item, ["Red cap", "Red hat", "Red top", "Suede belt", "Carpet", "Car", "红色连衣裙", "蓝色茶杯"]),
    item("Tea mug white only 300 ml"),
    item("Mug tree"),
    item("Apples, Gala", categories=["Fruit > Apples"]),
    item("Brass hinge", "NOR.4411-20", labels={"brand": ["Norden"]}, description="Code XK-7"),
    item("Trilby", categories=["Hats"], tags=["felt"]),
]


@pytest.fixture(scope="module", params=["in the base", "posted since"])
def store(request):
    blanks = [item("Placeholder", each.item_id) for each in STOCK] + [
        item("Filler", str(-n)) for n in range(99)
    ]
    catalogue = Catalogue().with_items(blanks).merged()
    popular = PopularIndex.of(catalogue)
    # One with little to do with the words must not come first for being a best seller.
    sales = [ItemActivity(f"<{each}>", {1: 99}) for each in ("Apple sauce", "Coffee table", "Case for phone")]
    catalogue = catalogue.with_items(STOCK).with_activity(sales)
    assert catalogue.search_words.base
    later = popular.following(catalogue.merged() if request.param == "in the base" else catalogue)
    return Pipeline(Indexes.of(later, Version()), None)


@pytest.mark.parametrize(
    ("text", "first"),
    [
        ("batteries", "Lithium battery"),
        ("DRÉSSES!", "Linen dress"),
        ("lith", "Lithium battery"),
        ("linen sh", "Linen shirt"),
        ("lin shirt", "Linen shirt"),
        ("yog", "Yogurt"),
        ("250 grams", "Ground coffee 250 g"),
        ("co", "Coffee table"),
        ("car", "Car"),
        ("yougrt", "Yogurt"),
        ("dishwoshr", "Dishwasher tablets"),
        ("linen press", "Linen dress"),
        ("rain coat", "Raincoat"),
        ("blueox", "Blue Ox drink"),
        ("c++", "C++ primer"),
        ("nor.4411-20", "NOR.4411-20"),
        ("red NOR.4411-20", "NOR.4411-20"),
        ("norden", "NOR.4411-20"),
        ("xk-7", "NOR.4411-20"),
        ("felt hats", "Trilby"),
        ("hat", "Red hat"),
        ("phone", "Phone, unlocked, with 128 GB"),
        ("coffee", "Ground coffee 250 g"),
        ("mug", "Tea mug white only 300 ml"),
        ("apple", "Apples, Gala"),
        ("milk chocolate", "Milk chocolate"),
        ("chocolate milk", "Chocolate milk"),
        ("red suede", "Suede belt"),
        ("茶杯蓝色", "蓝色茶杯"),
        ("连衣裙", "红色连衣裙"),
    ],
)
def test_the_item_that_was_meant_comes_first(store, text, first):
    assert matches_in(store, text)[0] == first


@pytest.mark.parametrize(
    "text", ["trombone", "?!", "placeholder", "hog", "cake", "bell", "trombone for bands", "x" * 1000]
)
def test_words_that_no_item_holds_match_nothing(store, text):
    assert matches_in(store, text) == []


def test_synonyms_stand_for_each_other_in_any_form(store):
    synonyms = (("couch", "sofa"), ("TV stand", "media console"), ("mac", "rain coat", "raincoat"))
    assert matches_in(store, "couches") == []
    assert matches_in(store, "couches", synonyms) == ["Grey sofa"]
    assert matches_in(store, "tv stands", synonyms) == ["Media console"]
    assert matches_in(store, "mac", synonyms) == ["Raincoat"]
    assert matches_in(store, "cou", synonyms) == ["Grey sofa"]


@pytest.mark.parametrize("text", ["men's", "MEN\u2019S", "mens", "men"])
def test_a_possessive_is_one_word(text):
    shop = pipeline_of(None, Catalogue().with_items([*map(item, ["Men's hat", "Sofa", "Shampoo"])]))
    assert matches_in(shop, text) == ["Men's hat"]


@pytest.mark.parametrize(
    ("language", "titles", "text"),
    [
        ("german", ["Haus", "Hose"], "Häuser"),
        ("russian", ["Красный стол", "Синий стол"], "красные столы"),
        ("french", ["Café moulu", "Tasse à café", "Gros café"], "cafés"),
    ],
)
def test_the_language_decides_the_forms_and_where_a_title_names_its_thing(language, titles, text):
    shop = replace(pipeline_of(None, Catalogue().with_items([*map(item, titles)])), language=language)
    assert matches_in(shop, text)[0] == titles[0]
    assert not shop.run(SearchQuery(q=text, k=1)).notes


def test_titles_are_alike_by_their_rare_words():
    titles = Catalogue().with_items(ITEMS).titles
    itself, by_red, by_mug, by_nothing = titles.cosines(
        titles.mean_vector(np.array([0])), np.array([0, 1, 3, 2])
    )
    assert itself == pytest.approx(1) and 1 > by_mug > by_red > by_nothing == 0


@pytest.mark.parametrize(("one", "several"), [("Mug", "Mugs"), ("Box", "Boxes"), ("Berry", "Berries")])
def test_a_plural_is_like_its_singular(one, several):
    titles = ["Lamp", f"Red {one}", "Rug", f"Blue {several}", "Sofa"]
    shop = pipeline_of(None, Catalogue().with_items([item(each, each) for each in titles]))
    for given_title, alike in ((titles[1], titles[3]), (titles[3], titles[1])):
        assert ids_in(shop.run(SimilarQuery(item_id=given_title, k=1))) == [alike]


@pytest.mark.parametrize(
    ("language", "title", "word", "typo"),
    [("english", "Case", "cake", "csae"), ("german", "Küche", "Kühe", "Kcühe")],
)
def test_a_word_of_the_language_is_no_typo(language, title, word, typo):
    shop = replace(pipeline_of(None, Catalogue().with_items([item(title)])), language=language)
    assert (matches_in(shop, word), matches_in(shop, typo)) == ([], [title])


def test_notes_say_what_became_of_the_words(shop):
    assert shop.run(SearchQuery(q="ketle", k=1)).notes == [
        "No item holds 'ketle', so 'kettle' was taken for it."
    ]
    assert shop.run(SearchQuery(q="red trombone", k=1)).notes == ["No item holds 'trombone'."]
    for text in ("trombone", "?!"):
        answer = shop.run(SearchQuery(q=text, k=1))
        assert answer.source == "popular"
        assert answer.notes == ["No eligible item matches, so these are popular items."]


def test_taste_orders_the_matches_and_their_like_follows():
    shop = pipeline_of(MODEL, Catalogue().with_items(ITEMS))
    assert ids_in(shop.run(SearchQuery(q="mug", k=2), user_of("Teapot"))) == ["Red Mug", "Blue mug"]
    assert ids_in(shop.run(SearchQuery(q="mug", k=2), user_of("Lamp"))) == ["Blue mug", "Red Mug"]
    assert set(ids_in(shop.run(SearchQuery(q="teapot", k=3)))) == set(TITLES[:3])
    assert ids_in(shop.run(SearchQuery(q="lamp", k=1), user_of("Lamp"))) == ["Lamp"]
    assert matches_in(shop, "teapot", k=3) == ["Teapot"]


@pytest.mark.usefixtures("small_trees_are_searched_like_large_ones")
@pytest.mark.parametrize("long_lists", [40, 10**6])
def test_the_rough_pass_keeps_the_best_and_loses_no_match_to_a_filter(monkeypatch, long_lists):
    monkeypatch.setattr("matchtree_core.search.matches._CANDIDATES", 30)
    monkeypatch.setattr("matchtree_core.search.matches._LONG_LIST", long_lists)
    rng = np.random.default_rng(0)

    def drawn(numbers):
        titles = (
            " ".join(rng.choice(["red", "reed", "mug", "tea", "pot"], rng.integers(1, 4))) for _ in numbers
        )
        return [
            item(title, f"i{n}", categories=[f"c{n % 9}"]) for n, title in zip(numbers, titles, strict=True)
        ]

    base = Catalogue().with_items(drawn(range(300))).merged()
    popular = PopularIndex.of(base).following(base.with_items(drawn(range(250, 320))))
    shop = Pipeline(Indexes.of(popular, Version()), None)
    every = [f"i{n}" for n in range(320)]
    for text in ("re", "mug", "red mug", "teapot"):
        for rules in ({"k": 5}, {"k": 5, "exclude": every[::2]}, {"k": 99, "category": ["c1"]}):
            # The items of `allow` are all scored in full.
            rough, whole = (shop.run(SearchQuery(q=text, **rules, **more)) for more in ({}, {"allow": every}))
            assert rough.scores.tolist() == whole.scores.tolist()


@pytest.mark.usefixtures("small_trees_are_searched_like_large_ones")
@quickly
@given(generators)
def test_a_title_with_all_the_words_always_comes_before_one_with_none(rng):
    tree, words = uneven_tree(rng, 30), ["red", "rod", "mug", "tea"]
    titles = {f"i{n}": some(rng, words, 0.5) for n in range(tree.item_count + 5)}
    items = [
        ItemRecord(each, [f"c{rng.integers(2)}"], details={"title": " ".join(title)})
        for each, title in titles.items()
    ]
    catalogue = Catalogue().with_items(items).with_activity(random_activity(rng, titles))
    shop = pipeline_of(noisy_model(rng, rng.choice(["sequence", "dnn"]), tree), catalogue, beam=1)
    wanted, category = {*rng.choice(words, 2)}, some(rng, ["c0"], 0.5)
    query = SearchQuery(q=" ".join(wanted), k=3, category=category, boost=[{"category": "c1", "by": 1e6}])
    listed = []
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("matchtree_core.search.top_k._MOST_APART", 1)
        while True:
            reply = shop.run(query, user_of("i0")).reply()
            listed += [row["item_id"] for row in reply["items"]]
            if not reply["next"]:
                break
            query = query.with_values({"cursor": reply["next"]})
    assert len(listed) == sum(not category or item.categories == category for item in items)
    held = [len(wanted & {*titles[each]}) for each in listed]
    extremes = [count for count in held if count in (0, len(wanted))]
    assert extremes == sorted(extremes, reverse=True)
