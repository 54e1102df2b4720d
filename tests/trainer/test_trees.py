import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from matchtree.retrieval.arrays import Ragged
from matchtree_trainer.tree_learning import category_tree, clustered_tree, random_tree
from tests.retrieval.strategies import generators, quickly


@quickly
@given(generators, st.integers(1, 150), st.integers(2, 12), st.booleans())
def test_every_item_is_exactly_one_leaf(rng, items, branching, all_alike):
    categories = Ragged.of(rng.choice(4, rng.integers(3), replace=False).tolist() for _ in range(items))
    vectors = rng.normal(size=(items, 3)).astype(np.float32) * (not all_alike)
    for tree in (
        random_tree(items, branching, rng),
        category_tree(categories, branching, rng),
        clustered_tree(vectors, branching, rng),
    ):
        nodes = np.zeros(1, int)
        for children in tree.children:
            assert 1 <= children.lengths.min() <= children.lengths.max() <= branching
            assert children.lengths.max() - children.lengths.min() <= 1
            nodes = children.take(nodes).values
        assert sorted(nodes) == list(range(items))


@pytest.mark.parametrize("learnt", [False, True])
def test_planted_groups_become_subtrees(learnt):
    rng = np.random.default_rng(0)
    groups = rng.permutation(np.arange(256) % 4)
    vectors = (np.array([[8, 2], [8, -2], [-8, 2], [-8, -2]])[groups] + rng.normal(0, 0.3, (256, 2))).astype(
        "f"
    )
    tree = (
        clustered_tree(vectors, 4, rng)
        if learnt
        else category_tree(Ragged.of(groups[:, None].tolist()), 4, rng)
    )
    assert len(set(zip(groups, tree.ancestors(np.arange(256))[0], strict=True))) == 4
