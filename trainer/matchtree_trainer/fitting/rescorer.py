"""Fits the re-scorer to the search's own output for held-out users, and keeps it if it wins for others."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from scipy.sparse import csr_array
from torch import Tensor, nn
from torch.nn import functional

from matchtree_core.models.arrays import Floats, Ints, Ragged, padded_to
from matchtree_core.models.rescorer import Evidence, Neighbours, Network, Rescorer
from matchtree_core.models.scorers.base import Scorer
from matchtree_core.models.tensors import padded, weights_of
from matchtree_core.models.tree_model import TreeModel
from matchtree_core.pipeline.pipeline import Pipeline
from matchtree_core.schema.records import HOUR_MS
from matchtree_core.schema.settings import Settings
from matchtree_trainer.cores import in_background
from matchtree_trainer.data.timeline import Timeline
from matchtree_trainer.evaluation.validation import HeldOut, Outcome, Validation
from matchtree_trainer.fitting.signals import TREND_FADE_DAYS, with_signals

WIDTHS = 48, 16
_PASSES = 16
_MIN_STEPS = 200
_MAX_STEPS = 5000
_BATCH_SIZE = 32
_PEAK_RATE = 0.005
_DECAY = 0.3
_ALWAYS_KEPT = 48
_SHARE_KEPT = 0.2
"""Of the items that are no targets, the best are all kept, and a share of the others stands for the rest."""
_MIN_EXAMPLES = 100
_MIN_TO_REPLACE = 2000
_LEAST_REPLAYED_MS = 6 * HOUR_MS
"""To replace a network. In a shorter stretch the checks would reward learning its few items by heart."""
_PERIODS_A_COUNT = 5
"""Earlier periods that share their evidence, which is slow to count."""

_PILOT_CASES = 2000
_LEAST_PILOT_STRIDE = 4
_PILOT_CHECKS = 1000
_PILOT_MARGIN = 0.03
"""Training stops if a pilot network loses this share of the quality, which more cases would not make up."""
_FOLLOWING = 0.5 ** np.arange(4)
"""The weight of a pair by its distance in events."""
_NEARBY = 1 / np.sqrt(np.arange(1, 11))
_FOLLOWING_KEPT = 48
_NEARBY_KEPT = 96
_PRIOR_EVENTS = 3
"""Added to an item's own events, so that a rare item's few pairs count for less."""
_PRIOR_USERS = 10


class Example(NamedTuple):
    features: Floats  # (M, F)
    scores: Floats  # (M,) the search's, plus the log of how many items each stands for
    labels: Floats  # (M,)
    context: Ints  # (width,)

    def thinned(self, rng: np.random.Generator) -> "Example":
        places = (-self.scores).argsort().argsort()
        sure = (places < _ALWAYS_KEPT) | (self.labels > 0)
        kept = sure | (rng.random(len(sure)) < _SHARE_KEPT)
        scores = self.scores - ~sure * np.log(_SHARE_KEPT, dtype=np.float32)
        return Example(self.features[kept].astype(np.float16), scores[kept], self.labels[kept], self.context)


class _TrainedNetwork(nn.Module):
    """`Network` on standardised features. It starts as no correction."""

    def __init__(self, features: int, contexts: int) -> None:
        super().__init__()
        self.first = nn.Linear(features, WIDTHS[0])
        self.second = nn.Linear(*WIDTHS)
        self.contexts = nn.Parameter(torch.zeros(contexts + 1, WIDTHS[0]))  # The last is for no token.
        self.linear = nn.Parameter(torch.zeros(features))
        self.output = nn.Parameter(torch.zeros(WIDTHS[1]))

    def forward(self, features: Tensor, tokens: Tensor) -> Tensor:
        """Returns the corrections (B, M), given the features (B, M, F) and the tokens (B, width)."""
        context = (self.contexts[tokens] * (tokens >= 0)[..., None]).sum(dim=1, keepdim=True)
        hidden = self.second((self.first(features) + context).relu()).relu()
        corrections: Tensor = hidden @ self.output + features @ self.linear
        return corrections


def fit_network(examples: Sequence[Example], contexts: int, rng: np.random.Generator) -> Network:
    """Trains the network by a softmax over the items that the search found for each case."""
    stride = len(examples) // 2000 + 1
    sample = np.concatenate([each.features for each in examples[::stride]], dtype=np.float32)
    lowest = sample.min(axis=0)
    highest = sample.max(axis=0)
    mean = sample.mean(axis=0)
    # A rare feature is scaled by its range, or its few values would be huge.
    scale = (highest > lowest) / np.maximum(sample.std(axis=0), (highest - lowest) / 10 + 1e-6)
    network = _TrainedNetwork(len(mean), contexts)
    layers = [weight for weight in network.parameters() if weight is not network.linear]
    groups = [{"params": layers, "weight_decay": _DECAY}, {"params": [network.linear], "weight_decay": 0}]
    optimiser = torch.optim.AdamW(groups, fused=True)
    steps = int(np.clip(_PASSES * len(examples) // _BATCH_SIZE, _MIN_STEPS, _MAX_STEPS))
    passes = steps * _BATCH_SIZE // len(examples) + 1
    order = np.concatenate([rng.permutation(len(examples)) for _ in range(passes)])
    for step, places in enumerate(order[: steps * _BATCH_SIZE].reshape(steps, -1).tolist()):
        features, scores, labels, tokens = zip(*(examples[place] for place in places), strict=True)
        inputs = padded(features, 0, "cpu").float().clamp(*map(torch.from_numpy, (lowest, highest)))
        inputs = (inputs - torch.from_numpy(mean)) * torch.from_numpy(scale)
        logits = padded(scores, -1e4, "cpu") + network(inputs, torch.from_numpy(np.stack(tokens)))
        for group in optimiser.param_groups:
            group["lr"] = _PEAK_RATE * (1 - step / steps)
        optimiser.zero_grad()
        functional.cross_entropy(logits, padded(labels, 0, "cpu")).backward()  # type: ignore[no-untyped-call]
        optimiser.step()
    weights = weights_of(network)
    first = weights["first.weight"].T * scale[:, None]
    return Network(
        lowest,
        highest,
        weights["linear"] * scale,
        np.ascontiguousarray(first),
        weights["first.bias"] - mean @ first,
        weights["contexts"][:-1],
        np.ascontiguousarray(weights["second.weight"].T),
        weights["second.bias"],
        weights["output"],
    )


def fit_rescorer(
    model: TreeModel,
    early_model: TreeModel | None,
    held: HeldOut,
    settings: Settings,
    earlier: Network | None,
) -> Network | None:
    """Returns a new network if it wins, or else `earlier`. `early_model` has seen no earlier period."""
    if (
        earlier
        and held.holdout.replay
        and np.ptp([case.time for case in held.holdout.cases]) < _LEAST_REPLAYED_MS
    ):
        return earlier
    rng = np.random.default_rng(settings.seed)
    contexts = len(model.vocabularies.contexts)
    counted = with_rescorer(model, None, held.holdout.train, settings)
    checks = held.checks

    def outcome(network: Network | None) -> Outcome:
        rescorer = replace(counted.rescorer, network=network) if network and counted.rescorer else None
        return checks.outcome(replace(model, rescorer=rescorer))

    to_beat = outcome(earlier)
    if early_model:
        early_model = with_signals(early_model, model.signals, held.periods[-1].activity)
        pilot = _pilot_network(early_model, held, settings)
        if pilot and outcome(pilot).most_gained_on(to_beat) < -_PILOT_MARGIN * to_beat.quality:
            return earlier
    examples = _examples(counted, held.examples, rng)
    later = list[Example]()
    if early_model:
        # What sells in a period is the same for all its users, so the checks' period must teach nothing.
        later = examples
        examples = _earlier_examples(early_model, held, settings, rng)
    if len(examples) < (_MIN_TO_REPLACE if earlier else _MIN_EXAMPLES):
        return earlier

    def on_all_cases(rng: np.random.Generator) -> Network:
        return fit_network([*examples, *later, *_examples(counted, checks, rng)], contexts, rng)

    with in_background(partial(on_all_cases, *rng.spawn(1))) as final:
        has_won = outcome(fit_network(examples, contexts, rng)).quality > to_beat.quality
        return final() if has_won else earlier


def _pilot_network(early_model: TreeModel, held: HeldOut, settings: Settings) -> Network | None:
    """Fits one to a few cases of each earlier period, where all would take long and the checks can tell."""
    stride = sum(len(period.cases) for period in held.periods) // _PILOT_CASES
    if stride < _LEAST_PILOT_STRIDE or len(held.checks.cases) < _PILOT_CHECKS:
        return None
    rng = np.random.default_rng(settings.seed)
    examples = _earlier_examples(early_model, held, settings, rng, stride)
    contexts = len(early_model.vocabularies.contexts)
    return fit_network(examples, contexts, rng) if len(examples) >= _MIN_EXAMPLES else None


def _earlier_examples(
    model: TreeModel, held: HeldOut, settings: Settings, rng: np.random.Generator, stride: int = 1
) -> list[Example]:
    """Makes those of the earlier periods. With a `stride` it takes fewer cases, and counts less often."""
    examples = []
    for number, period in enumerate(reversed(held.periods)):
        if not number % (_PERIODS_A_COUNT * stride):
            model = with_rescorer(model, None, period.known, settings)
        catalogue = replace(held.checks.catalogue, activity=period.activity)
        examples += _examples(
            model, replace(held.checks, catalogue=catalogue, cases=period.cases[::stride]), rng
        )
    return examples


def inherited_network(start: TreeModel, model: TreeModel) -> Network | None:
    """Adapts the network that a warm start began with to the new model's context tokens."""
    network = start.rescorer and start.rescorer.network
    if not network or bool(start.pace) != bool(model.pace):  # Live counts are further inputs.
        return None
    rows = start.vocabularies.contexts.indices(model.vocabularies.contexts.ids)
    return network._replace(contexts=padded_to(network.contexts, len(network.contexts) + 1, 0)[rows])


def with_rescorer(
    model: TreeModel, network: Network | None, trained_on: Timeline, settings: Settings
) -> TreeModel:
    """Gives the model this network, and the evidence of the events that its scorer was trained on."""
    today = trained_on.activity(model.scorer.tree.item_count).today
    fade = None if settings.objective == "next-period" else TREND_FADE_DAYS
    return replace(model, rescorer=Rescorer(count_evidence(trained_on, model.scorer), network, today, fade))


def _examples(model: TreeModel, validation: Validation, rng: np.random.Generator) -> list[Example]:
    """Makes one for each case of which a target was found. The model must not have seen those."""
    seed = int(rng.integers(2**32))

    def example(pipeline: Pipeline, place: int) -> Example | None:
        case = validation.cases[place]
        first, *_ = pipeline.run(*case.asking(validation.query)).passes
        if rescoring := first.encoded.rescoring:
            found = rescoring.candidates(first.search)
            labels = case.labels_of(found.items)
            if labels.any():
                # A large order says more than a small one, but not in proportion.
                labels /= np.sqrt(len(case.targets))
                features = rescoring.features(found, first.search.scoring)
                whole = Example(features, found.scores, labels, rescoring.context)
                return whole.thinned(np.random.default_rng([seed, place]))
        return None

    return [*filter(None, validation.each(model, example))]


def count_evidence(timeline: Timeline, scorer: Scorer) -> Evidence:
    """Counts which items come after and around each other, and which are repeated."""
    count = scorer.tree.item_count
    following = nearby = csr_array((count, count), dtype=np.float32)
    users, repeaters = np.zeros((2, count))
    for shard in timeline.shards():
        following = _largest(following + _pairs(shard, _FOLLOWING, count), _FOLLOWING_KEPT)
        forward = _pairs(shard, _NEARBY, count)
        nearby = _largest(nearby + forward + forward.T, _NEARBY_KEPT)
        pairs, events = np.unique(shard.users * count + shard.items, return_counts=True)
        users += np.bincount(pairs % count, minlength=count)
        repeaters += np.bincount(pairs % count, events > 1, count)
    uses = timeline.uses(count)
    repeated = (repeaters + _PRIOR_USERS * repeaters.sum() / users.sum()) / (users + _PRIOR_USERS)
    shares = (uses / uses.sum()).astype(np.float32)
    evidence = Evidence(
        _neighbours(following, uses),
        _neighbours(nearby, uses),
        np.stack([np.log1p(uses), repeated], axis=1, dtype=np.float32, casting="unsafe"),
        shares @ scorer.item_vectors,
    )
    return Evidence.restore(evidence.arrays())


def _pairs(shard: Timeline, weights: Floats, count: int) -> csr_array:
    """Counts the steps from each event's item to the same user's next ones. An item may follow itself."""
    total = csr_array((count, count), dtype=np.float32)
    items = shard.items.astype(np.int32)
    for distance, weight in enumerate(weights.tolist(), 1):
        first = np.flatnonzero(shard.users[distance:] == shard.users[:-distance])
        cells = items[first], items[first + distance]
        total += csr_array((np.full(len(first), weight, np.float32), cells), (count, count))
    return total


def _largest(rows: csr_array, kept: int) -> csr_array:
    """Keeps each row's largest counts, in falling order."""
    lengths = np.diff(rows.indptr)
    owners = Ragged(rows.indptr, rows.indices).owners
    order = np.lexsort((-rows.data, owners))[np.arange(rows.nnz) - rows.indptr[owners] < kept]
    offsets = np.append(0, np.minimum(lengths, kept).cumsum())
    return csr_array((rows.data[order], rows.indices[order], offsets), rows.shape)


def _neighbours(rows: csr_array, uses: Ints) -> Neighbours:
    shares = rows.data / (uses + _PRIOR_EVENTS).repeat(np.diff(rows.indptr))
    return Neighbours(rows.indptr.astype(np.int64), rows.indices.astype(np.int32), shares.astype(np.float32))
