"""Trains the re-scorer's network: a softmax over the items that the search found for each held-out case."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from matchtree_core.models.arrays import Floats, Ints
from matchtree_core.models.device import padded
from matchtree_core.models.rescorer.model import Network
from matchtree_core.models.weights import weights_of

WIDTHS = 48, 16
_PASSES, _MIN_STEPS, _MAX_STEPS, _BATCH_SIZE = 16, 200, 5000, 32
_PEAK_RATE, _DECAY = 0.005, 0.3
_ALWAYS_KEPT, _SHARE_KEPT = 48, 0.2
"""Of the items that are no targets, the best are all kept, and a share of the others stands for the rest."""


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


class _Network(nn.Module):
    """`Network` on standardised features. It starts as no correction."""

    def __init__(self, features: int, contexts: int) -> None:
        super().__init__()
        self.first, self.second = nn.Linear(features, WIDTHS[0]), nn.Linear(*WIDTHS)
        self.contexts = nn.Parameter(torch.zeros(contexts + 1, WIDTHS[0]))  # The last is for no token.
        self.linear, self.output = nn.Parameter(torch.zeros(features)), nn.Parameter(torch.zeros(WIDTHS[1]))

    def forward(self, features: Tensor, tokens: Tensor) -> Tensor:
        """(B, M) from (B, M, F) and (B, width)."""
        context = (self.contexts[tokens] * (tokens >= 0)[..., None]).sum(dim=1, keepdim=True)
        hidden = self.second((self.first(features) + context).relu()).relu()
        corrections: Tensor = hidden @ self.output + features @ self.linear
        return corrections


def fit_network(examples: Sequence[Example], contexts: int, rng: np.random.Generator) -> Network:
    sample = np.concatenate(
        [each.features for each in examples[:: len(examples) // 2000 + 1]], dtype=np.float32
    )
    lowest, highest, mean = sample.min(axis=0), sample.max(axis=0), sample.mean(axis=0)
    # A rare feature is scaled by its range, or its few values would be huge.
    scale = (highest > lowest) / np.maximum(sample.std(axis=0), (highest - lowest) / 10 + 1e-6)
    network = _Network(len(mean), contexts)
    layers = [weight for weight in network.parameters() if weight is not network.linear]
    groups = [{"params": layers, "weight_decay": _DECAY}, {"params": [network.linear], "weight_decay": 0}]
    optimiser = torch.optim.AdamW(groups, fused=True)
    steps = int(np.clip(_PASSES * len(examples) // _BATCH_SIZE, _MIN_STEPS, _MAX_STEPS))
    order = np.concatenate(
        [rng.permutation(len(examples)) for _ in range(steps * _BATCH_SIZE // len(examples) + 1)]
    )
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
