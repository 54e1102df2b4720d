import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from matchtree.retrieval.packed_vocabulary import PackedVocabulary, packed
from matchtree.retrieval.vocabulary import Vocabulary
from tests.retrieval.strategies import quickly


@quickly
@given(st.lists(st.text(), max_size=8), st.sampled_from([0, 255, 256, 600]))
def test_packed_ids_come_back_the_same(texts, numbers):
    vocabulary = Vocabulary([*texts, *map(str, range(numbers))])
    restored = PackedVocabulary(packed(vocabulary))
    assert [each for piece in restored.pieces() for each in piece] == vocabulary.ids
    assert np.array_equal(restored.indices(vocabulary.ids), np.arange(len(vocabulary)))
