"""Places items that came after training.

A new item borrows a *stand-in*: a trained item that is like it. It becomes that item's sibling, scores just
below it, and reads as it in a history, so placement works with any scorer and changes no weight. The choice
depends only on the model and the catalogue, so every replica, restart and swap arrives at it again.
"""

import zlib
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Self

import numpy as np

from matchtree.retrieval.arrays import Floats, Ints, padded_to, ranked, unit
from matchtree.retrieval.live.catalogue import Catalogue

_SAMPLE = 64
"""Trained items looked at for each category or tag."""
_CLOSEST = 8
"""Stand-ins among which alike newcomers spread, so that they do not reach a list as one block."""
_NEW_HANDICAP = 0.01
_BLIND_HANDICAP = 20.0

_Evidence = tuple[tuple[int, ...], tuple[str, ...], tuple[int, ...]]
"""An item's categories, tags, and trained companions."""


@dataclass(frozen=True)
class Placement:
    """Indexed by the catalogue's items; holds the model's."""

    trained: Ints
    """The item's own index in the model, or -1."""
    stand_ins: Ints
    handicaps: Floats
    readable: Ints
    """What a history reads the item as; -1 where nothing is known of it yet."""
    evidence: Mapping[int, _Evidence] = field(default_factory=dict)

    @classmethod
    def of_trained(cls, trained: Ints) -> Self:
        return cls(trained, np.maximum(trained, 0), np.zeros(len(trained), np.float32), trained)

    def updated(self, catalogue: Catalogue, vectors: Floats) -> "Placement":
        """Places again each untrained item whose evidence has changed. `vectors` (N, D) are the model's."""
        trained = padded_to(self.trained, catalogue.size, -1)
        evidence = {
            item: _evidence(catalogue, trained, item) for item in np.flatnonzero(trained < 0).tolist()
        }
        changed: dict[_Evidence, list[int]] = defaultdict(list)
        for item, known in evidence.items():
            if self.evidence.get(item) != known:
                changed[known].append(item)
        if not changed:
            return self
        stand_ins, handicaps, readable = (
            padded_to(column, catalogue.size, 0) for column in (self.stand_ins, self.handicaps, self.readable)
        )
        tagged = _trained_by_given_tag(catalogue, trained) if any(tags for _, tags, _ in changed) else {}
        for known, items in changed.items():
            closest = _closest(_look_alikes(catalogue, trained, tagged, known), vectors)
            spread = np.array(
                [zlib.crc32(item_id.encode()) for item_id in catalogue.items.ids_of(np.array(items))]
            )
            stand_ins[items] = closest[spread % len(closest)] if len(closest) else spread % len(vectors)
            handicaps[items] = _NEW_HANDICAP if len(closest) else _BLIND_HANDICAP
            readable[items] = stand_ins[items] if len(closest) else -1
        return Placement(trained, stand_ins, handicaps, readable, evidence)


def _evidence(catalogue: Catalogue, trained: Ints, item: int) -> _Evidence:
    companions = trained[catalogue.companions[item]]
    return (
        tuple(catalogue.categories.rows[item].tolist()),
        tuple(sorted(catalogue.tag_profile(item))),
        tuple(companions[companions >= 0].tolist()),
    )


def _trained_by_given_tag(catalogue: Catalogue, trained: Ints) -> dict[str, list[int]]:
    tagged = defaultdict(list)
    for item, profile in catalogue.given_tags.items():
        if trained[item] >= 0:
            for key in profile:
                tagged[key].append(item)
    return tagged


def _look_alikes(
    catalogue: Catalogue, trained: Ints, tagged: Mapping[str, list[int]], known: _Evidence
) -> list[tuple[Ints, float]]:
    """Groups of trained items, each with its weight. A few users' behaviour outweighs the description."""
    categories, tags, companions = known
    members = [catalogue.categories.members[category] for category in categories]
    for key in tags:
        by_shop = catalogue.tags.members.take(catalogue.tags.known([key])).values
        members.append(np.concatenate([by_shop, np.array(tagged.get(key, []), np.int64)]))
    groups = [group for items in members if len(group := np.unique(trained[items][trained[items] >= 0]))]
    # A narrow category says more than a broad one.
    weights = np.array([len(group) ** -0.5 for group in groups])
    described = [
        (group[:: -(-len(group) // _SAMPLE)], float(weight / weights.sum()))
        for group, weight in zip(groups, weights, strict=True)
    ]
    return described + ([(np.array(companions), len(companions) / 3)] if companions else [])


def _closest(groups: list[tuple[Ints, float]], vectors: Floats) -> Ints:
    if not groups:
        return np.empty(0, np.int64)
    centre = sum(weight * unit(vectors[group]).mean(axis=0) for group, weight in groups)
    candidates = np.unique(np.concatenate([group for group, _ in groups]))
    count = min(_CLOSEST, -(-len(candidates) // 4))
    return candidates[ranked(unit(vectors[candidates]) @ centre, count)]
