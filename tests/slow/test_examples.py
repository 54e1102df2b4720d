"""Runs the manual's examples against a server that holds the generated shop."""

import json
import re
import shlex
import shutil
import subprocess
from contextlib import suppress
from pathlib import Path

import polars as pl
import pytest

from matchtree.demo_shop import generate_shop
from tests.support.saved import frames_of, served

ROOT = Path(__file__).parents[2]
PAGES = ["README.md", "docs/python.md", "docs/api.md", "docs/ingestion.md"]
WRITTEN_ADDRESS = re.compile(r"(localhost|127\.0\.0\.1):800[01]")


def blocks(page, languages):
    pattern = rf"^```(?:{languages})\n(.*?)^```"
    return re.findall(pattern, (ROOT / page).read_text(), re.MULTILINE | re.DOTALL)


def curl_examples(page):
    """Each command's words, and the reply that the page shows, if any."""
    for block in blocks(page, "sh|console"):
        for prompt, text in re.findall(
            r"^(\$ )?(curl .*?)(?=^\$ |^curl |\Z)", block, re.MULTILINE | re.DOTALL
        ):
            lines = text.replace("\\\n", "").splitlines()
            for end in range(1, len(lines) + 1):
                with suppress(ValueError):  # a quotation that is still open
                    words = shlex.split("\n".join(lines[:end]), comments=True)
                    break
            else:
                raise AssertionError(f"{page}: {text}")
            yield words, "".join(lines[end:]) if prompt else ""


@pytest.fixture(scope="module")
def shop():
    shop = generate_shop(users=40)
    shop.events.append({"user_id": "ada", "item_id": "sage-grinder"})
    return shop


@pytest.fixture(scope="module")
def address(shop, tmp_path_factory):
    with served(shop, tmp_path_factory.mktemp("examples")) as (_, http):
        yield http.base_url.netloc.decode()


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "python")])
def test_python_examples_run(page, shop, address, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, frame in zip(("events", "items"), frames_of(shop), strict=True):
        frame.write_parquet(f"{name}.parquet")
        frame.select(~pl.selectors.nested()).write_csv(f"{name}.csv")
    names = {}
    for block in blocks(page, "python"):
        # Without its address written out, an example would call whatever runs on the default port.
        assert len(re.findall(r"Client\(", block)) <= len(WRITTEN_ADDRESS.findall(block))
        exec(compile(WRITTEN_ADDRESS.sub(address, block), page, "exec"), names)


@pytest.mark.skipif(not shutil.which("curl"), reason="needs curl")
@pytest.mark.parametrize(
    ("words", "shown"), [pytest.param(*each, id=page) for page in PAGES for each in curl_examples(page)]
)
def test_curl_examples_get_the_reply_that_is_shown(words, shown, address):
    assert any(map(WRITTEN_ADDRESS.search, words))
    command = [WRITTEN_ADDRESS.sub(address, word) for word in words]
    reply = json.loads(subprocess.check_output([*command, "--silent", "--noproxy", "*"], timeout=60))
    if not shown:
        assert "error" not in reply and not reply.get("rejected") and reply.get("items") != []
    elif "items" in (expected := json.loads(shown)):  # Its ids and scores depend on the model.
        assert reply.keys() == expected.keys()
        assert [(i.keys(), i["source"]) for i in reply["items"]] == [
            (i.keys(), i["source"]) for i in expected["items"]
        ]
    else:
        assert reply == expected


def test_no_example_is_overlooked():
    assert blocks("docs/python.md", "python")
    for page in PAGES:
        written = re.findall(r"^(?:\$ )?curl ", (ROOT / page).read_text(), re.MULTILINE)
        assert len(list(curl_examples(page))) == len(written)
