"""A snapshot serves what the catalogue that it was made of does, from pages that workers share."""

import hashlib
import time

import numpy as np
import pytest

from matchtree_core.catalogue.catalogue import Catalogue
from matchtree_core.indexes.snapshot import Snapshot, publish_snapshot
from matchtree_core.models.mapped import MappedFile
from matchtree_core.pipeline.pipeline import Pipeline
from matchtree_core.pipeline.queries import (
    NewQuery,
    Query,
    SearchQuery,
    SimilarQuery,
    TagsQuery,
    TrendingQuery,
)
from matchtree_core.registry.snapshot_files import FORMAT, SnapshotFiles
from matchtree_core.schema.settings import Settings
from tests.support.changing_shops import IDS, TAGS, after, random_changes, random_shop
from tests.support.models import user_of
from tests.support.noisy_shops import some

pytestmark = pytest.mark.usefixtures("small_trees_are_searched_like_large_ones")

QUERIES = (
    Query(k=30, explain=True),
    Query(k=9, exclude_seen=False, range=["price:2..6"], label=["brand:acme"]),
    SimilarQuery(k=30, item_id=IDS[50]),
    TagsQuery(k=30, tag=TAGS[:1]),
    SearchQuery(k=9, q="red mugg"),
    TrendingQuery(k=9, category=["a"]),
    NewQuery(k=30),
)


@pytest.fixture
def files(tmp_path):
    return SnapshotFiles(Settings(data_dir=tmp_path))


def published(files, catalogue, models):
    return Snapshot(
        files, files.record(publish_snapshot(files, catalogue, {}, {"v": models}, time.monotonic()))
    )


def stored_and_plain(rng, files):
    records, models = random_shop(rng, IDS[:62])
    stored = Pipeline(published(files, after(Catalogue(), records), models).indexes("v", models), 4)
    return stored, Pipeline.of(after(Catalogue(), records), models, 4, "v"), models


def lists_of(pipeline):
    return [pipeline.run(query, user_of(IDS[3], IDS[55], IDS[7])).rows() for query in QUERIES]


def following(pipeline, changes):
    popular = pipeline.indexes.popular
    return pipeline.following(popular.following(after(popular.catalogue, changes)))


@pytest.mark.parametrize("seed", range(3))
def test_a_snapshot_its_changes_and_the_next_one_serve_as_in_memory(files, seed):
    rng = np.random.default_rng(seed)
    stored, plain, models = stored_and_plain(rng, files)
    assert lists_of(stored) == lists_of(plain)
    for _ in range(2):
        changes = random_changes(rng, some(rng, IDS, 0.15))
        stored = following(stored, changes)
        plain = following(plain, changes)
        assert stored.indexes.catalogue.base
        assert lists_of(stored) == lists_of(plain)
    renewed = Pipeline(published(files, stored.indexes.catalogue, models).indexes("v", models), 4)
    assert lists_of(renewed) == lists_of(Pipeline.of(plain.indexes.catalogue, models, 4, "v"))


def test_changed_arrays_still_share_the_file_and_none_of_the_models_is_copied(files):
    rng = np.random.default_rng(3)
    indexes = following(stored_and_plain(rng, files)[0], random_changes(rng, IDS[55:65])).indexes
    searchable = indexes.tree.searchable
    for array in (
        indexes.catalogue.available,
        indexes.catalogue.activity.decayed,
        indexes.catalogue.categories.base.members.values,
        indexes.tags.leaves.directions,
        searchable.compiled[1].nodes,
        searchable.signals.slot_trend,
        searchable.proxies,
        searchable.new.rows,
        searchable.tree.slots[-1],
    ):
        assert isinstance(array.base, MappedFile)
    assert np.shares_memory(searchable.compiled[1].item_vectors, searchable.scorer.item_vectors)


def outline(contents):
    """Returns the names and the arrays' types, without the values."""
    match contents:
        case {"$array": [_, kind, _]}:
            return kind
        case dict():
            return {name: outline(each) for name, each in sorted(contents.items())}
        case list():
            return list(map(outline, contents))
    return type(contents).__name__


def test_the_format_is_raised_whenever_the_arrays_change(files):
    stored_and_plain(np.random.default_rng(0), files)
    digest = hashlib.sha256(str(outline(files.newest_record().contents)).encode()).hexdigest()
    # A format that no release has written may change under its number.
    assert (FORMAT, digest[:12]) == (3, "e8f58fd19a11")


def test_an_array_of_objects_is_refused(files):
    stored_and_plain(np.random.default_rng(0), files)
    record = files.newest_record()
    record.contents["catalogue"]["available"]["$array"][1] = "|O"
    with pytest.raises(ValueError, match="holds objects"):
        Snapshot(files, record)
