"""The console in real Chromium, on a desktop and on a phone, against a server with keys.

The tests share one shop, so each uses users and items of its own.
"""

import os
import re
import shutil
import subprocess
from contextlib import contextmanager, redirect_stdout
from dataclasses import replace
from io import StringIO

import numpy as np
import orjson
import pytest
from playwright.sync_api import expect, sync_playwright

from matchtree.demo_shop import generate_shop
from matchtree_core.models.version import load_version
from matchtree_core.registry.model_files import Verdict
from matchtree_core.registry.versions import Registry
from matchtree_core.schema.queries import Query
from matchtree_core.schema.settings import Settings
from matchtree_service.candidates import LIST_QUERIES
from matchtree_trainer.run import train_once
from tests.support.console import (
    CARDS,
    add_rule,
    enter,
    expect_list,
    give_key,
    pick,
    press,
    refresh,
    title_of,
)
from tests.support.noisy_shops import noisy_rescorer
from tests.support.posting import store_rows
from tests.support.redis_server import RedisServer, free_port
from tests.support.servers import running, wait_for

MARKUP = "<img src=x onerror=alert(1)>`b`'$(id)\"\\"
SCREENS = {
    "desktop": {"viewport": {"width": 1280, "height": 900}},
    "phone": {"viewport": {"width": 390, "height": 740}, "has_touch": True},
}


@pytest.fixture(scope="module")
def http(tmp_path_factory):
    """It holds the admin key. `http.versions` are an earlier one, the active one and a refused one.

    `http.rescored` is one more, with a re-scorer, for which this shop has too few users.
    """
    folder, shop = tmp_path_factory.mktemp("console"), generate_shop(users=100, large=True)
    with RedisServer(folder / "redis") as redis:
        keys = {"read_keys": "read-secret", "write_keys": "write-secret", "admin_keys": "admin-secret"}
        settings = Settings(redis_url=redis.url, data_dir=folder / "data", epochs=4, **keys)
        store_rows(settings, shop.events, shop.items)
        train_once(settings)
        registry = Registry(settings)
        first, parts = registry.load(registry.routing().active)
        same = first.model_dump(include={"watermark", "settings", "metrics"})
        second = registry.publish(parts, verdicts=first.verdicts, **same)
        version = load_version(registry, first.version, "cpu")
        tree = replace(version.tree, rescorer=noisy_rescorer(np.random.default_rng(0), version.tree))
        told = {"metrics": first.metrics | {"tree": first.metrics["tree"] | {"rescorer": True}}}
        rescored = registry.publish(
            replace(version, tree=tree).parts(), verdicts=first.verdicts, **same | told
        )
        failed = Verdict(part="tree", passed=False, reason="It is worse than the serving model.")
        refused = registry.publish(parts, verdicts=[failed], refused=True, **same)
        registry.activate(second.version)
        with running(settings, "up", "--no-trainer") as http:
            http.headers["Authorization"] = "Bearer admin-secret"
            http.versions = [each.version for each in (first, second, refused)]
            http.redis, http.settings, http.rescored = redis, settings, rescored.version
            yield http


@pytest.fixture(scope="module")
def browser(http):
    """After `http`, which cannot store its rows once Playwright runs this thread's event loop."""
    chromium = shutil.which("chromium") or pytest.fail("These tests need `chromium` on PATH.")
    options = {"executable_path": chromium, "args": ["--disable-gpu"]}  # An emulated one is far slower.
    with sync_playwright() as playwright, playwright.chromium.launch(**options) as browser:
        yield browser


@contextmanager
def opened(browser, screen):
    """It fails on a script error, a breach of the content security policy, or a page that is too wide."""
    with browser.new_context(**SCREENS[screen]) as context:
        page, faults = context.new_page(), []
        page.on("pageerror", lambda error: faults.append(error))
        page.on("console", lambda line: "Content Security Policy" in line.text and faults.append(line.text))
        page.screen = screen
        yield page
        assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
        assert page.locator("body [title]").count() == 0  # Only a mouse could read it.
    assert faults == []


@pytest.fixture(params=SCREENS)
def page(browser, request):
    with opened(browser, request.param) as page:
        yield page


@pytest.fixture
def desktop(browser):
    with opened(browser, "desktop") as page:
        yield page


def tile(page, name):
    return page.locator(".tile:visible", has=page.get_by_text(name, exact=True))


def row(page, name):
    return page.get_by_role("row").filter(has=page.get_by_role("rowheader", name=name, exact=True))


def test_a_wrong_key_and_a_wrong_scope_are_told_apart_and_both_show_in_traffic(page, http):
    page.goto(f"{http.base_url}/#traffic")
    give_key(page, "wrong")
    expect(page.get_by_role("dialog")).to_contain_text("does not know that key")
    give_key(page, "write-secret")
    expect(page.get_by_role("dialog")).to_contain_text("valid, but it lacks the read scope")
    give_key(page, "read-secret")
    for key, name in (("wrong", "No valid key (401)"), ("write-secret", "Wrong scope or origin (403)")):
        failed = row(page, name).get_by_role("cell").nth(1)
        before = int(failed.inner_text())
        http.get("/v1/candidates", headers={"Authorization": f"Bearer {key}"})
        refresh(page)
        expect(failed).to_have_text(str(before + 1))
    press(page, "Forget keys")
    expect(page.get_by_role("dialog")).to_contain_text("This server needs a key")


def test_the_first_screen_shows_the_health_of_the_data(page, http):
    stray = f"Stray {page.screen}"
    wishes = [{"user_id": f"u{n}", "item_id": stray, "type": "wish"} for n in range(3)]
    http.post("/v1/events", json=wishes)
    http.post("/v1/items", json={"item_id": f"Wordless {page.screen}", "categories": ["bare"]})
    http.get("/v1/candidates?k=350")
    http.redis.ask("CONFIG", "SET", "maxmemory-policy", "allkeys-lru")
    page.goto(str(http.base_url))
    give_key(page, "read-secret")
    expect(row(page, stray)).to_contain_text("3")
    expect(page.locator("#health-page")).to_contain_text(f"Wordless {page.screen}")
    for kind in ("view", "purchase", "wish"):
        expect(page.get_by_role("img", name=f"{kind}: events ends at")).to_be_visible()
    expect(tile(page, "Catalogue shown")).to_contain_text(re.compile(r"about [3-9]\d\d of 1,4\d\d items"))
    expect(tile(page, "Model trained")).to_contain_text(http.get("/v1/models").json()["active"])
    expect(page.locator("#warnings")).to_contain_text("Redis has allkeys-lru")
    expect(tile(page, "Server")).to_contain_text("1 warning")
    http.redis.ask("CONFIG", "SET", "maxmemory-policy", "noeviction")
    expect(page.locator("#warnings")).to_be_hidden()
    for scheme, background in (("light", "rgb(244, 245, 242)"), ("dark", "rgb(16, 20, 19)")):
        page.emulate_media(color_scheme=scheme)
        expect(page.locator("body")).to_have_css("background-color", background)


def run_calls(page, monkeypatch):
    """The ids that the curl command gives. The Python must print the same."""
    curl, python = page.locator("#calls pre").all_inner_texts()
    monkeypatch.setenv("MATCHTREE_KEY", "read-secret")
    assert "secret" not in curl + python
    reply = orjson.loads(
        subprocess.check_output(f"{curl} -s", shell=True, env=os.environ | {"no_proxy": "*"})
    )
    ids = [each.get("item_id") or each["user_id"] for each in reply.get("items") or reply["users"]]
    with redirect_stdout(StringIO()) as printed:
        exec(python, {})
    assert printed.getvalue() == f"{ids}\n"
    return ids


def test_every_placement_gives_the_list_of_its_calls(page, http, monkeypatch):
    tried = set()

    def choose(placement):
        page.get_by_label("Placement").select_option(placement)

    def check(path, **body):
        tried.add(path)
        ids = expect_list(page, http, path, user_id="user-2", **body)
        expect(page.locator("#calls")).to_contain_text(f"{path}'")
        assert run_calls(page, monkeypatch) == ids
        return ids

    enter(page, http, "try", user="user-2")
    first = check("/v1/candidates")[0]
    choose("Similar items")
    check("/v1/candidates/similar", item_id=[first])
    choose("Bought together")
    press(page, "Add an item…")
    pick(page, "teal-mug")
    check("/v1/candidates/together", item_id=[first, "teal-mug"])
    choose("Search box")
    expect(page.locator("#candidates")).to_contain_text("Type what a customer would")
    page.get_by_label("Words").fill("teal kettle")
    page.keyboard.press("Enter")
    check("/v1/candidates/search", q="teal kettle")
    choose("Trending")
    check("/v1/candidates/trending")
    choose("By tags")
    page.get_by_label("Tag", exact=True).fill("espresso")
    page.keyboard.press("Enter")
    check("/v1/candidates/tags", tag=["espresso"])
    choose("New items")
    newest = check("/v1/candidates/new")
    choose("Rank given items")
    check("/v1/rank", item_id=newest)
    assert tried == set(LIST_QUERIES)

    choose("An item's audience")
    expect(page.locator(".people li")).to_have_count(12)
    users = run_calls(page, monkeypatch)
    expect(page.locator(".people .title")).to_have_text([f"{n}. {each}" for n, each in enumerate(users, 1)])
    page.locator(".people button").first.click()
    expect(page.locator("#summary")).to_contain_text(users[0])


def test_every_filter_and_rule_can_be_set_saved_and_edited(page, http, monkeypatch):
    enter(page, http, "try", user="user-5")
    add_rule(page, "In category", "coffee")
    add_rule(page, "In category", "pets")
    add_rule(page, "Not in category", "pets/bowl")
    add_rule(page, "With label", "brand:acme")
    add_rule(page, "In range", "price", "", 60)
    add_rule(page, "Exclude item", item="rust-beans")
    add_rule(page, "Seen only by type", "purchase")
    add_rule(page, "Allow seen items")
    add_rule(page, "Allow unavailable items")
    add_rule(page, "Most per category", 7)
    add_rule(page, "Share of repeats", 0.25)
    add_rule(page, "Boost range", 3, "price", 10, 20)
    add_rule(page, "Pin item", 2, item="teal-mug")
    add_rule(page, "Weigh signal", "trend", 0)
    add_rule(page, "In context", "country", "DE")
    page.get_by_label("Items", exact=True).fill("9")
    page.keyboard.press("Enter")
    rules = {
        "k": 9,
        "category": ["coffee", "pets"],
        "exclude_category": ["pets/bowl"],
        "label": ["brand:acme"],
        "range": ["price:..60"],
        "exclude": ["rust-beans"],
        "seen_types": ["purchase"],
        "exclude_seen": False,
        "available": False,
        "max_per_category": 7,
        "repeat_share": 0.25,
        "boost": [{"range": "price:10..20", "by": 3}],
        "pin": [{"item_id": "teal-mug", "position": 2}],
        "weights": {"trend": 0},
        "context": {"country": "DE"},
    }
    # Other tests set these, and a trial always asks for explanations.
    assert Query.model_fields.keys() - rules.keys() == {
        *("user_id", "history", "cursor", "why_not", "allow", "scenario", "explain")
    }
    ids = expect_list(page, http, user_id="user-5", **rules)
    assert run_calls(page, monkeypatch) == ids

    name = f"for-{page.screen}"
    page.get_by_label("Name, of").fill(name)
    press(page, "Save as a scenario")
    give_key(page, "admin-secret")
    expect(page.locator(".chip")).to_have_text([f"Scenario: {name}"])
    assert http.get(f"/v1/scenarios/{name}").json() == rules
    assert run_calls(page, monkeypatch) == ids

    add_rule(page, "Not in category", "pets")
    expect(page.locator(".chip", has_text="Not in category")).to_have_count(2)

    press(page, f"Edit {name}")
    press(page, "Remove With label: brand:acme")
    add_rule(page, "Only item", item="sage-grinder")
    press(page, "Save as a scenario")
    press(page, "Replace")
    expect(page.locator(f"{CARDS} .title")).to_have_text(["Sage grinder"])
    assert http.get(f"/v1/scenarios/{name}").json().keys() ^ rules.keys() == {"allow", "label"}
    press(page, f"Delete {name}")
    press(page, "Delete")
    expect(page.locator("#scenarios")).not_to_contain_text(name)
    expect_list(page, http, user_id="user-5")


def test_the_address_holds_the_whole_view(page, http):
    enter(page, http, "try", user="user-6")
    press(page, "New visitor")
    press(page, "Add a viewed item…")
    pick(page, "mug TEAL pro")
    add_rule(page, "In category", "coffee")
    page.get_by_label("Items", exact=True).fill("5")
    page.keyboard.press("Enter")
    body = {"history": ["teal-mug-pro"], "category": ["coffee"], "k": 5}
    first, second, *_ = expect_list(page, http, **body)
    press(page, f"Exclude {title_of(first)}")
    page.locator(f"{CARDS} .face", has_text=title_of(second)).first.click()
    last = body | {"exclude": [first], "history": ["teal-mug-pro", second]}
    expect_list(page, http, **last)

    page.get_by_role("link", name="Models").click()
    page.reload()
    page.get_by_role("link", name="Try").click()
    expect_list(page, http, **last)
    expect(page.get_by_label("Items", exact=True)).to_have_value("5")
    expect(page.locator(".tried .title")).to_have_text([title_of(second), "Teal mug pro"])
    press(page, "Next page")
    expect(page.locator(".rank").first).to_have_text("6")
    for _ in range(5):
        page.go_back()
    expect_list(page, http, **body)


def test_a_list_follows_posted_events_and_stores_no_tried_one(desktop, http):
    enter(desktop, http, "try", user="user-1")
    expect_list(desktop, http, user_id="user-1")
    http.post("/v1/events", json={"user_id": "user-1", "item_id": "teal-kite"})
    expect(desktop.locator("#history .title").first).to_have_text("Teal kite")
    served, stored = expect_list(desktop, http, user_id="user-1"), http.get("/v1/users/user-1").json()
    desktop.locator(".face").first.click()
    expect_list(desktop, http, user_id="user-1", history=served[:1])
    assert http.get("/v1/users/user-1").json() == stored
    press(desktop, f"Remove {title_of(served[0])}")
    expect_list(desktop, http, user_id="user-1")


def test_why_not_names_the_stage_and_the_drawing_shows_it(page, http):
    def ask(item_id, stage):
        press(page, "Why not this item?")
        pick(page, item_id)
        expect(page.locator("#why-not")).to_contain_text(re.compile(f"{item_id}.*{stage}"))

    order = http.post("/v1/candidates", json={"user_id": "user-3", "k": 400}).json()["items"]
    enter(page, http, "try", user="user-3", beam=4000)
    expect(page.locator("#drawing")).to_contain_text("no branch was pruned")
    press(page, "Narrow the beam to 12")
    expect(page.locator(".node.pruned").first).to_be_visible()
    ask("no-such-item", "Catalogue")
    ask(order[-1]["item_id"], r"Beam Its node left the beam on level \d, [\d.]+ below")

    node, details = page.locator(".node.asked.pruned"), page.locator(".details")
    node.tap() if page.screen == "phone" else node.click()
    expect(details).to_contain_text(
        f"scores {node.locator('.score').inner_text()} in the search. It was pruned"
    )
    page.keyboard.press("End")
    expect(details).to_contain_text("It is at position")

    add_rule(page, "In range", "price", "", 0)
    expect(page.locator("#why-not")).to_contain_text("Filters It has a 'price' of")
    page.go_back()
    add_rule(page, "Most per category", 1)
    ask(order[1]["item_id"], "Caps")
    titles = page.locator(f"{CARDS} .title").all_inner_texts()
    marked = page.locator(".level").last.locator(".node.path")
    shown = zip(marked.locator("b").all_inner_texts(), marked.locator(".name").all_inner_texts(), strict=True)
    assert dict(shown) == {f"#{place}": title for place, title in enumerate(titles[:8], 1)}


def test_the_re_scorer_shows_in_why_not_the_drawing_and_its_version(page, http):
    def ids(**body):
        trial = http.post("/console/try", json={"body": {"user_id": "user-3"} | body}).json()["list"]
        return trial["model_version"] == http.rescored and [each["item_id"] for each in trial["items"]]

    registry = Registry(http.settings)
    registry.challenge(http.rescored, 0.999)
    try:
        enter(page, http, "try", user="user-3", why_not=wait_for(lambda: ids(k=20))[-1:])
        expect(page.locator("#why-not")).to_contain_text(
            re.compile(r"Re-scorer .* put it at \d+, [\d.]+ below")
        )
        expect(page.locator("#drawing")).to_contain_text("The best 300 went to the re-scorer")
    finally:
        registry.end_challenge()
    expect(page.locator("#drawing")).not_to_contain_text("re-scorer")
    page.get_by_role("link", name="Models").click()
    for version, words in ((http.rescored, "with a re-scorer"), (http.versions[1], "no re-scorer")):
        expect(page.locator("summary", has_text=version)).to_contain_text(f"sequence · next-event · {words}")
    expect(page.locator("#versions")).not_to_contain_text("kept from the version before")


def test_no_redraw_moves_the_focus_or_the_scrolling(page, http):
    user = f"scroller-{page.screen}"
    views = [{"user_id": user, "item_id": item["item_id"]} for item in generate_shop(users=1).items[:45]]
    http.post("/v1/events", json=views[:40])
    http.get("/v1/candidates")
    enter(page, http, "try", user=user, beam=12)
    page.set_viewport_size(page.viewport_size | {"height": 500})

    def stays(control, change):
        control.focus()
        element, before = control.element_handle(), control.bounding_box()
        text = page.locator("main").inner_text()
        change()
        refresh(page)
        assert page.locator("main").inner_text() != text
        assert element.evaluate("each => each === document.activeElement")
        assert [element.bounding_box()[axis] - before[axis] for axis in "xy"] == pytest.approx([0, 0], abs=1)

    def post(event):
        return lambda: http.post("/v1/events", json=event)

    stays(page.locator(".level").first.locator("button").first, post(views[40]))
    stays(page.locator("#history button").last, post(views[41]))
    page.get_by_label("User id").fill("half typed")
    stays(page.get_by_label("User id"), post(views[42]))
    expect(page.get_by_label("User id")).to_have_value("half typed")

    # A control that goes hands the focus to the one in its place.
    exclude = page.locator(CARDS).nth(8).get_by_role("button", name="Exclude")
    exclude.focus()
    page.keyboard.press("Enter")
    expect(page.locator(".chip")).to_have_count(1)
    expect(exclude).to_be_focused()
    expect(exclude).to_be_in_viewport()

    page.get_by_role("link", name="Traffic").click()
    table = page.get_by_role("group", name="Routes")
    table.evaluate("table => table.scrollLeft = 1000")
    stays(table, lambda: http.get("/v1/candidates"))
    assert (table.evaluate("table => table.scrollLeft") > 0) == (page.screen == "phone")
    assert table.get_by_role("rowheader").first.bounding_box()["x"] >= table.bounding_box()["x"]


def test_long_lists_and_names_and_wrong_values_are_no_obstacle(page, http):
    title = "A name that no card has room for " * 6
    http.post("/v1/items", json={"item_id": "long", "title": title, "published": "2020-01-01"})
    wait_for(lambda: http.get("/v1/candidates?allow=long").json()["items"])
    enter(page, http, "try", user="user-4", k=200, pin=[{"item_id": "long", "position": 200}])
    expect(page.locator(CARDS)).to_have_count(200)
    page.locator(".face").first.focus()
    for key in ("End", "Tab", "Tab", "Enter"):
        page.keyboard.press(key)
    heading = page.get_by_role("dialog").get_by_role("heading")
    expect(heading).to_have_text(title)
    assert heading.evaluate("each => each.scrollWidth <= each.clientWidth")
    for key in ("Escape", "Tab", "Tab"):
        page.keyboard.press(key)
    expect(page.get_by_label("Beam")).to_be_focused()
    page.keyboard.press("ArrowDown")
    expect(page.get_by_label("Beam")).to_have_value("399")

    page.get_by_label("Filter or rule").select_option("With label")
    expect(page.get_by_text("Label, as key:value")).to_be_visible()
    page.get_by_label("Beam").fill("5000")
    page.keyboard.press("Enter")
    assert "5000" not in page.url and page.get_by_label("Beam").evaluate("each => each.validationMessage")
    for view, words in (
        ("beam=5000", "“Beam”: should be at most 4000."),
        ("scenario=none", "There is no scenario 'none'."),
        ("pin=[null]&category=7", "“Pin item”: should be a valid"),
        ("label=acme", "“With label”: write it as key:value."),
    ):
        page.goto(f"{http.base_url}/#try?user=user-4&{view}")
        expect(page.locator("#candidates")).to_contain_text(words)
    press(page, "Remove With label: acme")
    expect_list(page, http, user_id="user-4")


def test_text_stays_text_and_only_pictures_come_from_elsewhere(desktop, http, monkeypatch):
    page, picture, elsewhere = desktop, f"http://127.0.0.1:{free_port()}/hat.svg", []

    def answer(route):
        elsewhere.append((route.request.url, route.request.headers.keys() & {"referer", "authorization"}))
        route.fulfill(body='<svg xmlns="http://www.w3.org/2000/svg"/>', content_type="image/svg+xml")

    page.route(lambda url: not url.startswith(str(http.base_url)), answer)
    items = [
        {"item_id": MARKUP, "title": MARKUP, "categories": [MARKUP], "image_url": "javascript:alert(1)"},
        {"item_id": "hat", "image_url": picture},
    ]
    http.post("/v1/items", json=items).raise_for_status()
    http.post("/v1/events", json=[{"user_id": MARKUP, "item_id": each} for each in ("hat", MARKUP)])
    enter(page, http, "try", user=MARKUP, category=[MARKUP], exclude_seen=False, why_not=[MARKUP])
    expect(page.locator("#history .title")).to_have_text([MARKUP, "hat"])
    expect(page.locator(f"{CARDS} .title")).to_have_text([MARKUP])
    for place in ("#summary", ".chip >> nth=0", "#why-not"):
        expect(page.locator(place)).to_contain_text(MARKUP)
    assert run_calls(page, monkeypatch) == [MARKUP]
    expect(page.locator("#history img")).to_have_count(1)
    assert elsewhere and all(request == (picture, set()) for request in elsewhere)


def test_a_release_says_which_test_it_ends_and_what_will_serve(page, http):
    earlier, active, refused = http.versions
    dialog, outcome, report = page.get_by_role("dialog"), page.locator("#outcome"), page.locator("#report")
    enter(page, http, "models")
    expect(page.locator(".version", has_text=refused)).to_contain_text("worse than the serving model")
    old, new = (page.locator(".version", has_text=each) for each in (earlier, active))
    expect(new.get_by_role("img", name=re.compile(r"NDCG@200.* ends at 0\.\d"))).to_be_visible()

    old.locator("summary").click()
    press(page, "A/B test", old)
    expect(dialog).not_to_contain_text("This ends")
    page.get_by_label("Percent of users").fill("30")
    page.keyboard.press("Enter")
    give_key(page, "read-secret")
    expect(dialog).to_contain_text("valid, but it lacks the admin scope")
    give_key(page, "admin-secret")
    expect(outcome).to_have_text(f"{earlier} now serves 30% of users, and {active} the rest.")
    http.put("/v1/scenarios/cart", json={})
    http.get("/v1/candidates?scenario=cart")
    wait_for(lambda: http.get("/console/models/report").json()["scenarios"])
    press(page, "Measure now")
    expect(report.locator("tbody th")).to_have_text([f"{active}, all lists", f"{active}, cart"])

    press(page, "A/B test", old)
    expect(dialog).to_contain_text(f"This ends the running A/B test of {earlier}")
    press(page, "Start")
    expect(outcome).to_contain_text(f"The A/B test of {earlier} has ended. {earlier} now serves 10%")
    expect(report).to_contain_text("No list has been served")

    press(page, "Roll back")
    expect(dialog).to_contain_text(re.compile(f"{earlier} will serve everyone.*ends the running A/B test"))
    press(page, "Roll back", dialog)
    expect(outcome).to_have_text(f"The A/B test of {earlier} has ended. {earlier} now serves everyone.")
    expect(report).to_contain_text(f"{active}, cart")
    press(page, "Unpin")
    press(page, "Unpin", dialog)
    expect(page.locator("#serving")).not_to_contain_text("pinned")

    # At the foot of the screen, where anything that grows above it would push it off.
    new.get_by_role("button", name="Activate").evaluate("each => each.scrollIntoView({block: 'end'})")
    press(page, "Activate", new)
    press(page, "Activate", dialog)
    expect(outcome).to_have_text(f"{active} now serves everyone.")
    expect(page.locator("#serving")).to_contain_text(active)
    expect(report).to_contain_text("Measured at")
    expect(new.get_by_role("button", name="Active")).to_be_focused()
    expect(new.get_by_role("button", name="Active")).to_be_in_viewport()
    wait_for(lambda: http.get("/v1/models").json()["active"] == active)


def test_it_works_behind_a_path_prefix(desktop, http):
    def proxy(route):
        assert "/shop/" in route.request.url
        route.fulfill(response=route.fetch(url=route.request.url.replace("/shop/", "/", 1)))

    desktop.route("**", proxy)
    desktop.goto(f"{http.base_url}/shop/#try")
    give_key(desktop, "read-secret")
    expect(desktop.locator("#summary")).to_contain_text("For “")
    expect(desktop.locator("#calls")).to_contain_text("/shop/v1/candidates")
    desktop.unroute_all(behavior="ignoreErrors")


def test_empty_and_failed_states_say_what_to_do_and_end_by_themselves(browser, settings, redis_server):
    settings = Settings(redis_url=settings.redis_url, data_dir=settings.data_dir, read_keys="read-secret")
    with opened(browser, "phone") as page, opened(browser, "desktop") as other:
        with running(settings, "serve") as http:
            http.headers["Authorization"] = "Bearer read-secret"
            enter(page, http, "health")
            for name, advice in (
                ("Health", "matchtree import"),
                ("Models", "matchtree train"),
                ("Try", "matchtree import"),
                ("Traffic", "Authorization: Bearer"),
            ):
                page.get_by_role("link", name=name).click()
                expect(page.locator(f"#{name.lower()}-page")).to_contain_text(advice)
            http.get("/v1/candidates")
            refresh(page)
            expect(tile(page, "Lists a second").locator("b")).to_have_text(re.compile("[1-9]"))
            enter(other, http, "try")
            press(other, "Add a viewed item…")

            redis_server.kill()
            wait_for(lambda: http.get("/v1/candidates").status_code == 503)
            expect(page.locator("#warnings")).to_contain_text(re.compile("Not ready.*Redis"))
            assert http.get("/v1/candidates").status_code == 503
            refresh(page)
            expect(tile(page, "Lists a second").locator("b")).to_have_text("0")
            expect(tile(page, "Failures a second").locator("b")).to_have_text(re.compile("[1-9]"))
            other.get_by_label("Title or id").fill("mug")
            for place in (other.get_by_role("dialog"), other.locator("#problem")):
                expect(place).to_contain_text(re.compile("Redis.*keeps trying"))

            redis_server.start()
            expect(other.get_by_role("dialog")).to_contain_text("No match")
            expect(other.locator("#problem")).to_be_hidden()
            expect(page.locator("#warnings")).to_be_hidden()
        expect(page.get_by_role("alert")).to_contain_text("Check that matchtree still runs")
        expect(tile(page, "Lists a second").locator("b")).to_be_hidden()
