"""One tower being trained: a step of the optimiser, and the model so far."""

import copy

import numpy as np
import torch
from torch import Tensor

from matchtree.retrieval.tags.model import TagModel
from matchtree.retrieval.tags.towers import Tower
from matchtree_trainer.tags import losses
from matchtree_trainer.tags.examples import Batch, Examples
from matchtree_trainer.tags.recipes import TagOptions

RECONSTRUCTED_PAIRS = 128
"""Decoding is dense in the tags, so a larger batch reconstructs only this many of its pairs."""
AVERAGE_EVERY = 5
AVERAGE_RECENCY = 3
"""The running average of the weights reaches back over about one part in this many of the steps."""


class Learner:
    def __init__(self, examples: Examples, options: TagOptions) -> None:
        self.examples, self.recipe, self.options = examples, examples.recipe, options
        self.steps = 0
        generator = torch.Generator().manual_seed(options.seed)
        self.tower = Tower(examples.inputs, self.recipe.layers, self.recipe.tag_scale, generator)
        self.tower.to(options.device)
        self._served = copy.deepcopy(self.tower) if self.recipe.average_weights else self.tower
        self._optimiser = torch.optim.Adam(self.tower.parameters(), self.recipe.learning_rate, fused=True)
        self._random = np.random.default_rng(options.seed)
        # The towers learn what popularity does not explain. Negatives from the batch are already drawn by
        # popularity; a softmax over all items needs it as a term.
        explained = self.recipe.popularity and options.model != "hdlpr-ns"
        self._log_popularity = self._tensor(np.log(examples.item_weights + 1e-6)) if explained else None

    @property
    def passes(self) -> float:
        return self.steps * self.examples.batch_size / max(1, len(self.examples))

    def step(self) -> None:
        self._optimiser.zero_grad()
        torch.autograd.backward(
            self.loss(self.examples.draw(self._random, sampled=self.options.model == "hdlpr-ns"))
        )
        self._optimiser.step()
        self.steps += 1
        if self.recipe.average_weights and self.steps % AVERAGE_EVERY == 0:
            rate = min(1.0, AVERAGE_EVERY * AVERAGE_RECENCY / self.steps)
            for average, latest in zip(self._served.parameters(), self.tower.parameters(), strict=True):
                average.detach().lerp_(latest.detach(), rate)

    def loss(self, batch: Batch) -> Tensor:
        size, recipe = len(batch.targets), self.recipe
        features = self.tower.encode(batch.inputs)
        unit = losses.directions(features)
        users = unit[:size] / recipe.temperature
        targets = (users * unit[size : 2 * size]).sum(dim=1)
        negatives = users @ unit[-len(batch.negatives) :].T
        if self._log_popularity is not None:
            targets = targets + self._log_popularity[batch.targets]
            negatives = negatives + self._log_popularity[batch.negatives]
        relevance = losses.relevance_loss(
            targets, negatives, torch.as_tensor(batch.spared, device=unit.device)
        )
        if self.options.model == "dspr":
            return relevance

        pairs = np.arange(min(size, RECONSTRUCTED_PAIRS))
        rows = np.concatenate([pairs, size + pairs])
        profiles = self._tensor(batch.inputs[rows][:, : self.tower.n_tags].toarray())
        reconstruction = losses.reconstruction_loss(profiles, self.tower.decode(features[rows]))
        norm = losses.parameter_norm(self.tower.parameters())
        return losses.hybrid_loss(
            relevance, reconstruction, norm, recipe.norm_weight, recipe.reconstruction_weight
        )

    def model(self) -> TagModel:
        """A snapshot that later steps do not change."""
        layers = self._served.encoder_layers()
        return TagModel(self.examples.inputs, layers, self.recipe.temperature, self.recipe.popularity)

    def _tensor(self, array: np.ndarray) -> Tensor:
        return torch.as_tensor(array, dtype=torch.float32, device=self.options.device)
