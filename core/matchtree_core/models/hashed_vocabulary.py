"""A vocabulary in a few arrays, which processes can share. A dict takes 140 bytes an id in each of them."""

import secrets
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import orjson

from matchtree_core.models.arrays import Ints
from matchtree_core.models.jit import compiled, prefetch
from matchtree_core.models.vocabulary import Bytes, Vocabulary

_QUOTE, _BACKSLASH, _COMMA = b'"\\,'
_IDS_AT_ONCE = 4096


class _Table(NamedTuple):
    text: Bytes
    """Each id as a JSON string, followed by a comma."""
    edges: Ints  # (N + 1,) in `text`
    cells: Ints
    """A hash table with linear probing, of indices or -1. Its length is a power of two."""
    seed: int


class HashedVocabulary(Vocabulary):
    """Ids that are added later go into an ordinary vocabulary beside the arrays."""

    def __init__(self, table: _Table, fingerprints: Ints) -> None:
        self._table, self._count, self._added = table, len(table.edges) - 1, Vocabulary()
        self._fingerprints = fingerprints

    @classmethod
    def of(cls, vocabulary: Vocabulary) -> "HashedVocabulary":
        """With the same indices."""
        if isinstance(vocabulary, HashedVocabulary):
            if not vocabulary._added.ids:
                return vocabulary
            text = np.concatenate([vocabulary._table.text, _as_text(vocabulary._added.ids)])
        else:
            text = _as_text(vocabulary.ids)
        cells = np.full(2 << (3 * len(vocabulary) // 4).bit_length(), -1, np.int32)
        table = _Table(text, _edges(text, len(vocabulary)), cells, secrets.randbits(62))
        _fill(*table)
        return cls(table, vocabulary.fingerprints())

    @property
    def ids(self) -> Sequence[str]:  # type: ignore[override]
        return _Ids(self)

    def __len__(self) -> int:
        return self._count + len(self._added)

    def __contains__(self, each: str) -> bool:
        return bool(self.indices([each])[0] >= 0)

    def add(self, each: str) -> int:
        index = int(self.indices([each])[0])
        return index if index >= 0 else self._count + self._added.add(each)

    def add_all(self, ids: Iterable[str]) -> None:
        ids = list(ids)
        self._added.add_all(ids[place] for place in np.flatnonzero(self.indices(ids) < 0).tolist())

    def indices(self, ids: Iterable[str]) -> Ints:
        ids = list(ids)
        indices = _find(*self._table, _as_text(ids), len(ids))
        if self._added.ids and len(places := np.flatnonzero(indices < 0)):
            added = self._added.indices([ids[place] for place in places.tolist()])
            indices[places] = np.where(added < 0, -1, self._count + added)
        return indices

    def ids_of(self, indices: Ints) -> list[str]:
        ids: list[str] = orjson.loads(self._stored_json(indices).data)
        if self._added.ids:
            for place in np.flatnonzero(indices >= self._count).tolist():
                ids[place] = self._added.ids[indices[place] - self._count]
        return ids

    def json_of(self, indices: Ints) -> Bytes:
        any_added = self._added.ids and indices.max(initial=-1) >= self._count
        return super().json_of(indices) if any_added else self._stored_json(indices)

    def _stored_json(self, indices: Ints) -> Bytes:
        return _gather(self._table.text, self._table.edges, indices.astype(np.int64, copy=False))


class _Ids(Sequence[str]):
    def __init__(self, vocabulary: Vocabulary) -> None:
        self._vocabulary = vocabulary

    def __len__(self) -> int:
        return len(self._vocabulary)

    def __getitem__(self, where: Any) -> Any:
        chosen = range(len(self))[where]
        if isinstance(chosen, range):
            return self._vocabulary.ids_of(np.arange(chosen.start, chosen.stop, chosen.step))
        return self._vocabulary.ids_of(np.array([chosen]))[0]

    def __iter__(self) -> Iterator[str]:
        starts = range(0, len(self), _IDS_AT_ONCE)
        return chain.from_iterable(self[start : start + _IDS_AT_ONCE] for start in starts)


def _as_text(ids: list[str]) -> Bytes:
    return np.frombuffer(bytearray(orjson.dumps(ids)[1:-1] + b"," if ids else b""), np.uint8)


@compiled
def _edges(text: Bytes, count: int) -> Ints:
    edges, at = np.zeros(count + 1, np.int64), 0
    for index in range(count):
        at += 1
        while text[at] != _QUOTE:
            at += 2 if text[at] == _BACKSLASH else 1
        at += 2
        edges[index + 1] = at
    return edges


@compiled
def _first_cell(text: Bytes, start: int, end: int, seed: int, cells: Ints) -> int:
    state = np.uint64(seed)
    for at in range(start, end):
        state = (state ^ np.uint64(text[at])) * np.uint64(0x9E3779B97F4A7C15)
        state ^= state >> np.uint64(29)
    return np.int64(state >> np.uint64(16)) & (len(cells) - 1)  # type: ignore[return-value]


@compiled
def _fill(text: Bytes, edges: Ints, cells: Ints, seed: int) -> None:
    for index in range(len(edges) - 1):
        cell = _first_cell(text, edges[index], edges[index + 1], seed, cells)
        while cells[cell] >= 0:
            cell = (cell + 1) & (len(cells) - 1)
        cells[cell] = index


@compiled
def _find(text: Bytes, edges: Ints, cells: Ints, seed: int, wanted: Bytes, count: int) -> Ints:
    own, found = _edges(wanted, count), np.empty(count, np.int64)
    for place in range(count):
        found[place] = _first_cell(wanted, own[place], own[place + 1], seed, cells)
        prefetch(cells, found[place])
    for cell in found:
        prefetch(edges, cells[cell])
    for place in range(count):
        cell, start, length = found[place], own[place], own[place + 1] - own[place]
        while cells[cell] >= 0:
            first, same = edges[cells[cell]], 0
            if edges[cells[cell] + 1] - first == length:
                while same < length and text[first + same] == wanted[start + same]:
                    same += 1
                if same == length:
                    break
            cell = (cell + 1) & (len(cells) - 1)
        found[place] = cells[cell]
    return found


@compiled
def _gather(text: Bytes, edges: Ints, indices: Ints) -> Bytes:
    """A JSON array of these ids, with a 0 for each index past the table."""
    count, size = len(edges) - 1, 2
    for index in indices:
        prefetch(edges, index)
    for index in indices:
        if 0 <= index < count:
            prefetch(text, edges[index])
            size += edges[index + 1] - edges[index]
        else:
            size += 2
    joined, end = np.empty(size, np.uint8), 1
    for index in indices:
        if 0 <= index < count:
            for at in range(edges[index], edges[index + 1]):
                joined[end] = text[at]
                end += 1
        else:
            joined[end], joined[end + 1] = ord("0"), _COMMA
            end += 2
    end = max(end - 1, 1)
    joined[0], joined[end] = ord("["), ord("]")
    return joined[: end + 1]
