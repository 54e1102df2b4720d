"""Each shared or overlaid form reads as the plain one does."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from matchtree_core.models.arrays import Ragged
from matchtree_core.models.hashed_vocabulary import HashedVocabulary
from matchtree_core.models.mapped import MappedFile, extended, patched
from matchtree_core.models.overlaid_rows import OverlaidInverse, OverlaidRows
from matchtree_core.models.vocabulary import Vocabulary
from tests.support.strategies import generators, quickly

ids = st.lists(st.text('ab"\\,\n\0é商', max_size=3), max_size=30)


@quickly
@given(ids, ids, ids)
def test_a_hashed_vocabulary_numbers_any_text_as_a_plain_one_does(first, later, asked):
    plain, hashed = Vocabulary(first), HashedVocabulary.of(Vocabulary(first))
    assert hashed.added([later]).values.tolist() == plain.added([later]).values.tolist()
    for each in hashed, HashedVocabulary.of(hashed):
        assert each.indices(asked + first).tolist() == plain.indices(asked + first).tolist()
        assert list(each.ids) == plain.ids
        assert each.ids_of(np.arange(len(plain))[::-1]) == plain.ids[::-1]
        assert np.array_equal(each.fingerprints(), plain.fingerprints())


def listed(rows):
    return [rows[row].tolist() for row in range(len(rows))]


@quickly
@given(generators)
def test_overlaid_rows_and_their_inverse_read_as_plain_ones(rng):
    def random_rows(count, values):
        return Ragged.of(rng.permutation(values)[: rng.integers(3)] for _ in range(count))

    base = plain = random_rows(rng.integers(12), 5)
    overlaid = OverlaidRows(base)
    for _ in range(4):
        length = len(plain) + rng.integers(1, 3)
        rows = rng.permutation(length)[: rng.integers(4)]
        new, before = random_rows(len(rows), 7), (plain, overlaid)
        plain, overlaid = plain.replaced(rows, new, length), overlaid.replaced(rows, new, length)
        assert overlaid.replaced(rows, new, length) is overlaid
        assert overlaid.differing_rows(before[1]).tolist() == plain.differing_rows(before[0]).tolist()
        inverse = OverlaidInverse(base.inverse(5), overlaid, 7)
        for ours, theirs in (overlaid, plain), (inverse, plain.inverse(7)):
            asked = rng.integers(len(theirs), size=9)
            assert listed(ours) == listed(theirs)
            assert listed(ours.take(asked)) == listed(theirs.take(asked))
            assert ours.lengths_of(asked).tolist() == theirs.lengths[asked].tolist()
            assert "whole" not in vars(ours)
            assert listed(ours.whole) == listed(theirs)


@pytest.mark.parametrize("added", [10, 10_000], ids=["within the file", "past its end"])
def test_a_patched_copy_of_a_mapped_array_changes_neither_it_nor_its_neighbour(tmp_path, added):
    stored = np.arange(6000, dtype=np.int32)
    stored.tofile(tmp_path / "arrays")
    with (tmp_path / "arrays").open("rb") as file:
        content = MappedFile.of(file)
        first, neighbour = (np.ndarray((1000, 2), np.int32, content, offset) for offset in (4400, 12_400))
        once = extended(patched(first, np.array([3]), [[-1, -2]]), np.full((added, 2), 7))
        twice = patched(once, np.array([900]), 0)
    expected = np.concatenate([stored[1100:3100].reshape(-1, 2), np.full((added, 2), 7)])
    expected[3] = -1, -2
    assert np.array_equal(once, expected)
    expected[900] = 0
    assert np.array_equal(twice, expected)
    assert isinstance(twice.base, MappedFile) == (added == 10)
    assert np.array_equal(np.concatenate([first, neighbour]).ravel(), stored[1100:5100])
    assert np.array_equal(np.fromfile(tmp_path / "arrays", np.int32), stored)
