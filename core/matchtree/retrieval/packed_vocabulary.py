"""A model's item ids as they are stored. A server only walks through them, so it keeps no copy."""

import time
from collections.abc import Iterator
from functools import cached_property
from itertools import pairwise

import numpy as np
import orjson

from matchtree.retrieval.arrays import Arrays
from matchtree.retrieval.vocabulary import Vocabulary

_PIECE = 256


def packed(vocabulary: Vocabulary) -> Arrays:
    """JSON arrays of ids, one after another in `text`, and the `edges` between them."""
    ids = vocabulary.ids
    pieces = [orjson.dumps(ids[start : start + _PIECE]) for start in range(0, len(ids), _PIECE)]
    return {"text": np.frombuffer(b"".join(pieces), np.uint8), "edges": np.cumsum([0, *map(len, pieces)])}


class PackedVocabulary(Vocabulary):
    """Unpacks itself when it is first asked for more than `pieces`."""

    def __init__(self, arrays: Arrays) -> None:
        self._text, self._edges = arrays["text"].data, arrays["edges"]

    def pieces(self) -> Iterator[list[str]]:
        for start, end in pairwise(self._edges):
            yield orjson.loads(self._text[start:end])
            time.sleep(0)  # A swap walks millions of ids, and requests need the GIL meanwhile.

    @cached_property
    def ids(self) -> list[str]:  # type: ignore[override]
        return [each for piece in self.pieces() for each in piece]

    @cached_property
    def _indices(self) -> dict[str, int]:  # type: ignore[override]
        return {each: index for index, each in enumerate(self.ids)}
