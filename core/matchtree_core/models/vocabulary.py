from collections.abc import Iterable, Iterator, Sequence
from hashlib import blake2b
from itertools import chain, filterfalse, repeat
from operator import itemgetter

import numpy as np
import orjson
from numpy.typing import NDArray

from matchtree_core.models.arrays import Ints, Ragged

Bytes = NDArray[np.uint8]


class Vocabulary:
    """Converts between outside *ids* (text) and dense *indices*. It only ever grows."""

    def __init__(self, ids: Iterable[str] = ()) -> None:
        self.ids = list(dict.fromkeys(ids))
        self._indices = {each: index for index, each in enumerate(self.ids)}
        self._fingerprints: Ints = np.empty((0, 2), np.int64)

    def __len__(self) -> int:
        return len(self.ids)

    def __contains__(self, each: str) -> bool:
        return each in self._indices

    def add(self, each: str) -> int:
        index = self._indices.get(each)
        if index is None:
            # The list first: a reader on another thread must never get an index that has no id.
            self.ids.append(each)
            index = self._indices[each] = len(self.ids) - 1
        return index

    def add_all(self, ids: Iterable[str]) -> None:
        for each in filterfalse(self._indices.__contains__, ids):
            self.add(each)

    def added(self, rows: Sequence[Sequence[str]]) -> Ragged:
        """The indices of these rows of ids, of which it adds the unknown ones."""
        ids = list(chain.from_iterable(rows))
        self.add_all(ids)
        return Ragged.of_lengths(np.fromiter(map(len, rows), np.int64, len(rows)), self.indices(ids))

    def indices(self, ids: Iterable[str]) -> Ints:
        """The index of each id, or -1 where it is unknown."""
        return np.fromiter(map(self._indices.get, ids, repeat(-1)), np.int64)

    def known(self, ids: Iterable[str]) -> Ints:
        indices = self.indices(ids)
        return indices[indices >= 0]

    def ids_of(self, indices: Ints) -> list[str]:
        if len(indices) < 2:
            return [self.ids[index] for index in indices.tolist()]
        # In one call, the waits for memory overlap.
        return list(itemgetter(*indices.tolist())(self.ids))

    def json_of(self, indices: Ints) -> Bytes:
        """`ids_of` as a JSON array."""
        return np.frombuffer(bytearray(orjson.dumps(self.ids_of(indices))), np.uint8)

    def indices_in(self, other: "Vocabulary") -> Ints:
        """The other's index of each id here, or -1."""
        return other.indices(self.ids)

    def missing_from(self, other: "Vocabulary") -> Iterator[str]:
        return (each for each in self.ids if each not in other)

    def fingerprints(self) -> Ints:
        """(N, 2): a hash of 128 bits for each id. Each is computed once."""
        known = self._fingerprints
        if new := self.ids[len(known) :]:
            digests = np.fromiter((blake2b(each.encode(), digest_size=16).digest() for each in new), "V16")
            self._fingerprints = known = np.concatenate([known, digests.view("<i8").reshape(-1, 2)])
        return known
