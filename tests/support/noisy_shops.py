"""Models of noise for every scorer, over catalogues that have changed since, and queries of every kind."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from matchtree_core.catalogue.catalogue import Catalogue
from matchtree_core.indexes.popular import PopularIndex
from matchtree_core.models.arrays import prefixed
from matchtree_core.models.content import ContentModel, Tokens
from matchtree_core.models.history import context_token
from matchtree_core.models.rescorer import Evidence, Neighbours, Network, Rescorer
from matchtree_core.models.rescorer_features import FEATURES
from matchtree_core.models.scorers import SCORERS
from matchtree_core.models.scorers.sequence import HistoryEncoder
from matchtree_core.models.signals.rates import Rates, SignalWeights
from matchtree_core.models.tensors import frozen_with, weights_of
from matchtree_core.models.tree_model import TreeModel, Vocabularies
from matchtree_core.models.vocabulary import Vocabulary
from matchtree_core.pipeline.queries import Query
from matchtree_core.schema.items import ItemRecord
from matchtree_core.schema.records import DAY_MS, ItemActivity, UserRecord
from tests.support.models import pipeline_of

NEEDS_A_GPU = pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA GPU")
DEVICES = ["cpu", pytest.param("cuda", marks=NEEDS_A_GPU)]
CATEGORIES = list("abcde")
TYPES = ["view", "purchase", "dislike"]
WIDTH = 8
CONTEXTS = [None, {"device": "phone"}, {"device": "desk", "page": "home"}]


def some(rng, values, chance):
    return [each for each in values if rng.random() < chance]


def noise(rng, *shape):
    return rng.normal(0, 0.4, shape).astype(np.float32)


def noisy_weights(rng, module):
    """Normalising layers keep their scales near one, so that scores stay well apart."""
    weights = weights_of(module)
    for name, array in weights.items():
        if name.endswith(("running_var", "norm.weight")):
            weights[name] = array + noise(rng, *array.shape) ** 2
        elif array.dtype == np.float32:
            weights[name] = noise(rng, *array.shape) * np.float32(0.3 if array.size > 500 else 1)
    return {name: np.asarray(array) for name, array in weights.items()}


def noisy_scorer(rng, name, tree, contexts):
    if name == "sequence":
        config = {"width": WIDTH, "heads": 2, "length": 6, "types": 2, "contexts": contexts}
        arrays = prefixed("encoder.", noisy_weights(rng, HistoryEncoder(**config)))
        for level, size in enumerate(tree.sizes):
            arrays |= {f"vectors.{level}": noise(rng, size, WIDTH), f"biases.{level}": noise(rng, size)}
    else:
        config = {"width": WIDTH, "windows": [1, 2, 3]}
        arrays = prefixed("network.", noisy_weights(rng, SCORERS[name].network_type(**config)))
        arrays["nodes"] = noise(rng, sum(tree.sizes), WIDTH)
    return SCORERS[name](config, arrays, tree)


def random_items(rng, ids):
    return [ItemRecord(each, some(rng, CATEGORIES, 0.3), available=rng.random() < 0.9) for each in ids]


def random_activity(rng, ids):
    return [ItemActivity(each, {day: int(rng.integers(1, 30)) for day in (1, 8, 9)}) for each in ids]


def noisy_model(rng, name, tree, catalogue=None):
    """With a catalogue, it has signals too."""
    tokens = [context_token(*entry) for context in CONTEXTS[1:] for entry in context.items()]
    ids = [f"i{n}" for n in range(tree.item_count)]
    vocabularies = Vocabularies(Vocabulary(ids), Vocabulary(TYPES[:2]), Vocabulary(tokens))
    model = TreeModel(vocabularies, name, noisy_scorer(rng, name, tree, len(tokens)))
    if name == "sequence":  # So that new items in some of the categories get vectors of their own.
        tokens = Tokens(Vocabulary(f"categories:{each}" for each in CATEGORIES[:3]), np.ones(3, np.float32))
        model = replace(model, content=ContentModel(tokens, noise(rng, 3, WIDTH + 1)))
    if catalogue is None:
        return model
    rates = frozen_with(Rates(), noisy_weights(rng, Rates()) | {"scale": np.array(1.3, np.float32)})
    return replace(model, signals=SignalWeights.of(rates, catalogue.activity, trend_fade_days=3))


def noisy_rescorer(rng, model):
    count = model.scorer.tree.item_count
    items = np.concatenate([rng.permutation(count)[:3] for _ in range(count)]).astype(np.int32)
    neighbours = Neighbours(np.arange(count + 1) * min(count, 3), items, noise(rng, len(items)) ** 2)
    evidence = Evidence(neighbours, neighbours, noise(rng, count, 2), noise(rng, WIDTH))
    shapes = (FEATURES,), (FEATURES, 4), (4,), (len(model.vocabularies.contexts), 4), (4, 2), (2,), (2,)
    bounds = np.full(FEATURES, 9, np.float32)
    network = Network(-bounds, bounds, *(noise(rng, *shape) / 2 for shape in shapes))
    return Rescorer(Evidence.restore(evidence.arrays()), network, 9, 3)


def changed(rng, pipeline, new_items=10):
    catalogue = pipeline.indexes.catalogue
    ids = some(rng, catalogue.items.ids, 0.2) + [f"i{catalogue.size + n}" for n in range(new_items)]
    later = catalogue.with_items(random_items(rng, ids)).with_activity(random_activity(rng, ids))
    return pipeline.following(PopularIndex.of(later, pipeline.indexes.popular))


def random_shop(rng, name, tree, device, *, signals=True, taper=1.0, beam=400, rescored=False):
    ids = [f"i{n}" for n in range(tree.item_count)]
    catalogue = Catalogue().with_items(random_items(rng, ids)).with_activity(random_activity(rng, ids))
    model = noisy_model(rng, name, tree, catalogue if signals else None)
    model = replace(model, rescorer=noisy_rescorer(rng, model)) if rescored else model
    model.scorer.taper = taper
    return pipeline_of(model, catalogue, beam=beam).batched_on(device)


def random_query(rng, ids):
    """With the stored history of its user."""
    events = rng.integers(12)
    user = UserRecord(
        rng.choice([*ids, "unknown"], events).tolist(),
        rng.choice(TYPES, events).tolist(),
        np.sort(rng.integers(10 * DAY_MS, size=events)).tolist(),
        [CONTEXTS[each] for each in rng.integers(3, size=events)],
    )
    query = Query(
        category=some(rng, CATEGORIES, 0.15),
        exclude_category=some(rng, CATEGORIES, 0.1),
        exclude=some(rng, ids, rng.choice([0, 0, 0.3, 0.9])),
        allow=some(rng, ids, rng.choice([0, 0.3])) if rng.random() < 0.15 else None,
        exclude_seen=rng.random() < 0.6,
        seen_types=some(rng, TYPES[:2], 0.2),
        k=int(rng.integers(1, 12)),
        context=CONTEXTS[rng.integers(3)],
    )
    return query, user


def assert_same_found(found, expected):
    """Items that tie may come in either order, and the last may tie with one that was left out."""
    assert len(set(found.items.tolist())) == len(found.items) == len(expected.items)
    np.testing.assert_allclose(found.scores, expected.scores, atol=2e-4)
    scores = dict(zip(expected.items.tolist(), expected.scores.tolist(), strict=True))
    for item, score in zip(found.items.tolist(), found.scores.tolist(), strict=True):
        assert score == pytest.approx(scores.get(item, expected.scores[-1]), abs=2e-4)


def assert_same_list(answer, reference):
    assert answer.sources == reference.sources
    assert_same_found(answer, reference)


def assert_same_searches(answer, reference):
    """A second search fills up a short list, so only the searches themselves show that one ran short."""
    assert len(answer.passes) == len(reference.passes)
    for searched, expected in zip(answer.passes, reference.passes, strict=True):
        assert_same_found(searched.search.found, expected.search.found)
    assert_same_list(answer, reference)
