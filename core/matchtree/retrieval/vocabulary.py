from collections.abc import Iterable, Iterator

import numpy as np

from matchtree.retrieval.arrays import Ints


class Vocabulary:
    """Converts between outside *ids* (text) and dense *indices*. It only ever grows."""

    def __init__(self, ids: Iterable[str] = ()) -> None:
        self.ids = list(dict.fromkeys(ids))
        self._indices = {each: index for index, each in enumerate(self.ids)}

    def __len__(self) -> int:
        return len(self.ids)

    def __contains__(self, each: str) -> bool:
        return each in self._indices

    def pieces(self) -> Iterator[list[str]]:
        """All the ids, in order."""
        yield self.ids

    def add(self, each: str) -> int:
        index = self._indices.get(each)
        if index is None:
            # The list first: a reader on another thread must never get an index that has no id.
            self.ids.append(each)
            index = self._indices[each] = len(self.ids) - 1
        return index

    def indices(self, ids: Iterable[str]) -> Ints:
        """The index of each id, or -1 where it is unknown."""
        find = self._indices.get
        return np.array([find(each, -1) for each in ids], np.int64)

    def known(self, ids: Iterable[str]) -> Ints:
        indices = self.indices(ids)
        return indices[indices >= 0]

    def ids_of(self, indices: Ints) -> list[str]:
        ids = self.ids
        return [ids[index] for index in indices.tolist()]
