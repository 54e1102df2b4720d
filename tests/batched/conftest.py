from functools import partialmethod

import pytest

from matchtree.retrieval import eligibility, search
from matchtree.retrieval.live.tree_index import TreeIndex


@pytest.fixture(autouse=True, scope="module")
def small_trees_are_searched_like_large_ones():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(eligibility, "SCORE_WHOLE", 5)
        patch.setattr(search, "_NARROWEST", 1)
        yield


@pytest.fixture
def single_searches_are_plain(monkeypatch):
    """The compiled search steers by rounded scores, so the edge of its beam differs."""
    monkeypatch.setattr(TreeIndex, "candidates", partialmethod(TreeIndex.candidates, plain=True))
