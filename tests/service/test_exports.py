"""`matchtree export candidates`, run in this process."""

import asyncio

import polars as pl
import pytest
from typer.testing import CliRunner

from matchtree.cli.main import app
from matchtree_core.pipeline.queries import Query
from matchtree_core.pipeline.scenarios import with_scenario
from matchtree_core.registry.versions import Registry
from matchtree_core.schema.errors import MatchtreeError, UnavailableError
from matchtree_core.storage.eventlog.archive import catch_up
from matchtree_core.storage.online.store import LiveStore
from matchtree_service import exports
from matchtree_service.live_catalogue import LiveCatalogue
from matchtree_service.model_loader import ModelLoader
from tests.support.deployment import USERS, publish, stock
from tests.support.models import ids_in
from tests.support.posting import store_rows
from tests.support.servers import environment

pytestmark = pytest.mark.usefixtures("small_trees_are_searched_like_large_ones", "single_searches_are_plain")


@pytest.fixture
def file(tmp_path):
    (tmp_path / "out [1]").mkdir()
    return tmp_path / "out [1]" / "lists.parquet"


def export(settings, *words, **variables):
    words, env = ["export", "candidates", *map(str, words)], environment(settings) | variables
    return CliRunner().invoke(app, words, env=env, catch_exceptions=False).output


def served(settings, user_ids, **wanted):
    """Each user's rows, from the single search that the API runs."""

    async def rows():
        async with LiveStore(settings) as store:
            loader = ModelLoader(settings, LiveCatalogue(settings, store))
            await loader.follow_registry()
            for user_id in sorted(user_ids):
                answer = loader.current(user_id).run(Query(**wanted), await store.read_user(user_id))
                for rank, item_id in enumerate(ids_in(answer), 1):
                    yield user_id, rank, item_id, answer.source, answer.version

    async def gathered():
        return [row async for row in rows()]

    return asyncio.run(gathered())


def test_the_file_holds_what_the_api_gives_each_user_on_their_side_of_an_ab_test(settings, file, monkeypatch):
    monkeypatch.setattr(exports, "USERS_AT_ONCE", 4)
    stock(settings, folded=False)
    store_rows(settings, [{"user_id": "stranger", "item_id": "i0", "type": "dislike"}])
    Registry(settings).activate(publish(settings, "sequence"))
    Registry(settings).challenge(publish(settings, "product-dnn"), 0.5)
    users = [*USERS, "stranger"]

    printed = export(settings, file, "--k", 7)
    rows = pl.read_parquet(file, glob=False)
    assert f"Wrote {7 * len(users)} candidates for {len(users)} users" in printed
    assert rows.schema == exports.COLUMNS
    assert rows.drop("score").rows() == served(settings, users, k=7)
    assert (rows["model_version"].n_unique(), set(rows["source"])) == (2, {"tree", "popular"})
    assert (rows.select(pl.col("score").diff().over("user_id")).drop_nulls()["score"] <= 0).all()

    printed = export(settings, file, "-k", 30, "--no-exclude-seen", "--category", "a", "--category", "[b]z")
    assert "No item has the category '[b]z'." in printed
    assert pl.read_parquet(file, glob=False).drop("score").rows() == served(
        settings, users, k=30, category=["a"], exclude_seen=False
    )

    rules = {"k": 3, "exclude_seen": False, "category": ["a"]}
    Registry(settings).scenarios.change(lambda now: with_scenario(now, "mail", rules))
    export(settings, file, "--scenario", "mail", "--category", "b")
    assert pl.read_parquet(file, glob=False).drop("score").rows() == served(
        settings, users, **rules | {"category": ["b"]}
    )

    export(settings, text := file.with_suffix(".jsonl"), "-k", 2, MATCHTREE_SEARCH_BATCH="0")
    assert pl.read_ndjson(text.read_bytes()).drop("score").rows() == served(settings, users, k=2)
    text.unlink()

    export(settings, file, "--category", "none")
    assert pl.read_parquet(file, glob=False).equals(exports.COLUMNS.to_frame())
    assert list(file.parent.iterdir()) == [file]


def test_a_failure_half_way_leaves_the_old_file_and_nothing_else(settings, redis_server, file, monkeypatch):
    monkeypatch.setattr(exports, "USERS_AT_ONCE", 4)
    stock(settings)
    Registry(settings).activate(publish(settings, "sequence"))
    file.write_text("yesterday's")
    pages = exports.Bulk.pages

    def until_redis_dies(self, progress):
        return pages(self, lambda _: redis_server.kill())

    monkeypatch.setattr(exports.Bulk, "pages", until_redis_dies)
    with pytest.raises(UnavailableError, match="Redis"):
        export(settings, file, MATCHTREE_REDIS_TIMEOUT_S="0.5")
    assert (list(file.parent.iterdir()), file.read_text()) == ([file], "yesterday's")


def test_mistakes_get_a_sentence(settings, redis_server, file):
    settings.data_dir.mkdir()
    for words, sentence in [
        ([file], "No model is active"),
        ([file, "--scenario", "mail"], "no scenario 'mail'"),
        ([file, "--k", 1001], "--k is not valid: .* 1000"),
        ([file, "--label", "acme"], "--label is not valid: write it as key:value"),
        ([file.with_suffix(".xlsx")], "does not say a format"),
        ([file / "below.parquet"], "There is no folder"),
    ]:
        with pytest.raises(MatchtreeError, match=sentence):
            export(settings, *words)
    Registry(settings).activate(version := publish(settings, "sequence"))
    (settings.data_dir / "models" / "versions" / version / "tree.safetensors").write_bytes(b"cut")
    with pytest.raises(MatchtreeError, match=f"{version} should serve, but was not loaded"):
        export(settings, file)
    assert not list(file.parent.iterdir())
    stock(settings)
    catch_up(settings)
    Registry(settings).activate(publish(settings, "sequence"))
    redis_server.ask("FLUSHALL")
    export(settings, file)
    assert set(pl.read_parquet(file.read_bytes())["user_id"]) == set(USERS)
