"""Focus, scrolling, long names, and text that must stay text."""

import pytest
from playwright.sync_api import expect

from matchtree.demo_shop import generate_shop
from tests.support.console import CARDS, enter, expect_list, press, refresh, run_calls
from tests.support.redis_server import free_port
from tests.support.servers import wait_for

MARKUP = "<img src=x onerror=alert(1)>`b`'$(id)\"\\"


def test_no_redraw_moves_the_focus_or_the_scrolling(page, http):
    user = "scroller"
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
    stays(table, lambda: http.get("/v1/candidates"))
    assert table.evaluate("table => table.scrollWidth == table.clientWidth")  # No figure is cut off.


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
    held = []
    page.route("**/console/try", lambda route: held.append(route))
    with page.expect_request(lambda request: '"beam":399' in (request.post_data or "")):
        page.keyboard.press("ArrowDown")

    page.get_by_label("Filter or rule").select_option("With label")
    expect(page.get_by_text("Label, as key:value")).to_be_visible()
    page.get_by_label("Beam").fill("5000")
    while held:  # A late reply must not undo what was typed meanwhile.
        held.pop().continue_()
    page.unroute("**/console/try")
    expect(page.locator("#try-page")).to_have_attribute("aria-busy", "false")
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
