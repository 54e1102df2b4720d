"""What a person does in the console, for a Playwright page."""

import json
from urllib.parse import urlencode

from playwright.sync_api import expect

CARDS = "#candidates .card"

expect.set_options(timeout=30_000)


def give_key(page, key):
    page.get_by_label("API key").fill(key)
    page.keyboard.press("Enter")


def enter(page, http, place, key="read-secret", **view):
    """As someone who has given the key before."""
    page.add_init_script(f"sessionStorage.setItem('matchtree read key', '{key}')")
    texts = {name: each if isinstance(each, str) else json.dumps(each) for name, each in view.items()}
    page.goto(f"{http.base_url}/#{place}?{urlencode(texts)}")


def press(page, name, within=None):
    (within or page).get_by_role("button", name=name, exact=True).click()


def pick(page, words):
    page.get_by_label("Title or id").fill(words)
    page.keyboard.press("Enter")
    expect(page.get_by_role("dialog")).to_be_hidden()


def add_rule(page, title, *values, item=None):
    page.get_by_label("Filter or rule").select_option(label=title)
    for field, value in zip(page.locator("#rule-fields input").all(), values, strict=True):
        field.fill(str(value))
    page.locator("#add-rule").click()
    if item:
        pick(page, item)


def expect_list(page, http, path="/v1/candidates", **body):
    """The page shows what the API gives for this body. Returns those ids."""
    ids = [
        item["item_id"] for item in http.post(path, json={"k": 12} | body).raise_for_status().json()["items"]
    ]
    assert ids
    expect(page.locator(f"{CARDS} .title")).to_have_text([title_of(each) for each in ids])
    return ids


def title_of(item_id):
    return item_id.replace("-", " ").capitalize()


def refresh(page):
    """What the page does every two seconds, and also when its tab comes into view."""
    page.evaluate("""() => {
        document.querySelector("main > [id$=page]:not([hidden])").ariaBusy = "true";
        document.dispatchEvent(new Event("visibilitychange"));
    }""")
    expect(page.locator("[aria-busy=true]:visible")).to_have_count(0)
