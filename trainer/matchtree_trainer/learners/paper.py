"""Trains the paper's networks by binary cross-entropy on a sample of nodes. It holds the published recipe."""

from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, ClassVar, NamedTuple

import numpy as np
import torch
from scipy.sparse import csr_array
from torch import Tensor
from torch.nn import functional

from matchtree_core.models.arrays import Floats, Ints, Mask, Ragged, prefixed, under, unit
from matchtree_core.models.scorers.paper import PAPER_SCORERS, HierarchicalScorer, PaperScorer
from matchtree_core.models.scorers.paper_networks import AttentionDnn, Dnn, Layer, ProductDnn
from matchtree_core.models.tensors import weights_of
from matchtree_core.models.tree import Tree
from matchtree_core.models.tree_model import TreeModel
from matchtree_core.schema.settings import Settings
from matchtree_trainer import parallel
from matchtree_trainer.data.dataset import Dataset
from matchtree_trainer.data.timeline import Timeline
from matchtree_trainer.learners.base import Learner, Plan, Round, gradient_of
from matchtree_trainer.learners.embeddings import RowTable
from matchtree_trainer.learners.examples import Examples, draw_examples
from matchtree_trainer.learners.softmax import matmul_dtype, mixed_precision

_FEWEST_NEGATIVES = 100
_MOST_NEGATIVES = 600
_NETWORK_RATE = 0.01
_NODE_RATE = 0.02
_INITIAL_SPREAD = 0.1
_SMALLEST_BATCH = 32
NETWORK_LIST_S = 0.005


class NodeLabels(NamedTuple):
    """The nodes that are sampled for each example, and their labels."""

    nodes: Ints  # (B, M) rows of the table of nodes
    labels: Floats  # (B, M) from 0 to 1
    mask: Floats  # (B, M) 0 for padding, else 1


def negative_counts(tree: Tree) -> Ints:
    """Counts each level's negatives: more towards the leaves, and never more than the level has."""
    depths = np.arange(1, len(tree.sizes) + 1)
    counts = np.ceil(depths * np.clip(depths.sum(), _FEWEST_NEGATIVES, _MOST_NEGATIVES) / depths.sum())
    possible: Ints = np.minimum(counts.astype(np.int64), np.array(tree.sizes) - 1)
    return possible


def against_level(tree: Tree, targets: Ints, rng: np.random.Generator) -> NodeLabels:
    """Sets each target (B,) and its ancestors against other nodes of their levels."""
    positives = np.stack(tree.ancestors(targets), axis=1)
    levels = np.repeat(tree.levels, negative_counts(tree))
    others = rng.integers(np.array(tree.sizes)[levels] - 1, size=(len(targets), len(levels)))
    negatives = others + (others >= positives[:, levels])
    nodes = np.hstack([positives + tree.starts, negatives + tree.starts[levels]])
    labels = np.zeros(nodes.shape, np.float32)
    labels[:, : len(tree.sizes)] = 1
    return NodeLabels(nodes, labels, np.ones_like(labels))


def against_siblings(tree: Tree, targets: Ints) -> NodeLabels:
    """Sets each row's targets (B, P) and their ancestors against their siblings."""
    columns = []
    for level, (path, start) in enumerate(zip(tree.ancestors(targets.ravel()), tree.starts, strict=True)):
        siblings = tree.children[level].take(tree.parents[level][path])
        nodes = siblings.table(int(siblings.lengths.max()))
        columns.append((np.maximum(nodes, 0) + start, nodes == path[:, None], nodes >= 0))
    nodes, labels, mask = (np.hstack(part).reshape(len(targets), -1) for part in zip(*columns, strict=True))
    return NodeLabels(nodes, labels.astype(np.float32), mask.astype(np.float32))


class NetworkLearner(Learner[Examples]):
    """What both recipes share: a network, a table of nodes, and the loss."""

    config: ClassVar[dict[str, Any]]

    def __init__(self, dataset: Dataset, settings: Settings, rng: np.random.Generator) -> None:
        super().__init__(dataset, settings, rng)
        # A small log needs many steps more than it needs wide ones.
        batch_size = int(np.clip(dataset.timeline.event_count // 32, _SMALLEST_BATCH, self.plan.batch_size))
        self.plan = replace(self.plan, batch_size=batch_size)
        self.scorer_type = PAPER_SCORERS[settings.scorer]
        self.hierarchical = self.scorer_type is HierarchicalScorer
        self.network = self.scorer_type.network_type(**self.config).to(settings.device)
        self.optimiser = torch.optim.Adam(self.network.parameters(), fused=True)
        shape = dataset.item_count, self.config["width"]
        self.set_nodes(rng.standard_normal(shape, np.float32) * _INITIAL_SPREAD)

    @abstractmethod
    def node_labels(self, batch: Examples) -> NodeLabels: ...

    def set_nodes(self, vectors: Floats) -> None:
        """Replaces the table. The items come last, and an item and its leaf are one row."""
        self.nodes = RowTable(self.tensor(vectors.astype(np.float32)))

    def start_from(self, model: TreeModel) -> bool:
        if model.scorer.config != self.config:
            return False
        weights = under("network.", model.scorer.arrays)
        self.network.load_state_dict({name: torch.tensor(array) for name, array in weights.items()})
        sources = model.vocabularies.items.indices(self.dataset.vocabularies.items.ids)
        known = sources >= 0
        vectors = model.scorer.item_vectors[sources] * known[:, None]
        categories = self.dataset.catalogue.categories.rows
        initial = self._item_vectors() + _category_means(categories, vectors, known)
        self.set_nodes(np.where(known[:, None], vectors, initial))
        return True

    def use_tree(self, tree: Tree, timeline: Timeline) -> None:
        """Starts each inner node as its items' mean."""
        self.tree = tree
        items = self._item_vectors()
        uses = timeline.uses(tree.item_count)
        self.set_nodes(np.vstack([*tree.means(items, np.sqrt(uses + 1)), items]))

    def batches(self, timeline: Timeline) -> Iterator[Examples]:
        for shard in self.shards_in_turn(timeline):
            examples = draw_examples(shard, self.settings, self.rng)
            yield from examples.shuffled_batches(self.plan.own_batch_size, self.rng)

    def step(self, batch: Examples, rate: float) -> float:
        labelled = self.node_labels(batch)
        weights = labelled.mask * (batch.weights / labelled.mask.sum(axis=1))[:, None]
        events, present = batch.newest(len(self.network.window_of))
        leaves = batch.timeline.items[events[present]] + len(self.nodes.weights) - self.tree.item_count
        used, places = np.unique(np.append(leaves, labelled.nodes), return_inverse=True)
        rows = self.nodes.read(used).requires_grad_()
        loss = functional.binary_cross_entropy_with_logits(
            self._logits(rows.index_select(0, self.tensor(places)), present),
            self.tensor(labelled.labels),
            self.tensor(weights),
            reduction="sum",
        )
        loss.backward()  # type: ignore[no-untyped-call]
        self.optimiser.param_groups[0]["lr"] = rate * _NETWORK_RATE
        parallel.average_gradients(self.network.parameters())
        self.optimiser.step()
        self.optimiser.zero_grad()
        self.nodes.step(used, gradient_of(rows), rate * _NODE_RATE)
        return float(loss.detach())

    def clustering_vectors(self) -> Floats:
        vectors = self._item_vectors()
        return unit(vectors - vectors.mean(axis=0))

    def scorer(self) -> PaperScorer:
        arrays = prefixed("network.", weights_of(self.network))
        arrays["nodes"] = self.nodes.weights.cpu().numpy().copy()
        return self.scorer_type(dict(self.config), arrays, self.tree, self.settings.device)

    def _logits(self, rows: Tensor, present: Mask) -> Tensor:
        """Returns (B, M). `rows` are those of the `present` (B, T) events, and then each example's nodes."""
        events, nodes = rows.to(matmul_dtype(rows.device)).tensor_split([int(present.sum())])
        nodes = nodes.view(len(present), -1, rows.shape[1])
        with mixed_precision(rows.device):
            logits = logits_of(self.network, events, self.tensor(present), nodes)
        return logits.float()

    def _item_vectors(self) -> Floats:
        return self.nodes.weights[-self.dataset.item_count :].cpu().numpy()


def _category_means(categories: Ragged, vectors: Floats, known: Mask) -> Floats:
    """Returns for each item the mean of its categories' centres. Unknown items' vectors must be zero."""
    shape = len(categories), int(categories.values.max(initial=0)) + 1
    member = csr_array((np.ones(len(categories.values)), categories.values, categories.offsets), shape)
    centres = member.T @ vectors / np.maximum(member.T @ known, 1)[:, None]
    means: Floats = member @ centres / np.maximum(categories.lengths, 1)[:, None]
    return means


class PublishedLearner(NetworkLearner):
    """Trains on a category tree, clusters the items into a new tree, and trains again.

    The optimiser, its rates and the number of passes are our choice, not the paper's.
    """

    config: ClassVar[dict[str, Any]] = {"width": 24, "windows": [1, 1, 1, 2, 2, 2, 10, 10, 20, 20]}
    plan = Plan(
        branching=2,
        batch_size=64,
        epochs=6,
        min_steps=300,
        max_steps=20_000,
        rounds=(Round(0.5, 1.0, 0.3), Round(0.5, 0.7, 0.0, checks=2)),
        warm_rounds=(Round(0.25, 0.5, 0.0),),
        refit=Round(0.1, 0.2, 0.0),
        checked_cases=600,
        list_s=NETWORK_LIST_S,
    )

    def node_labels(self, batch: Examples) -> NodeLabels:
        targets = batch.timeline.items[batch.targets]
        if self.hierarchical:
            return against_siblings(self.tree, targets[:, None])
        return against_level(self.tree, targets, self.step_rng)


def logits_of(network: Dnn | ProductDnn, events: Tensor, present: Tensor, nodes: Tensor) -> Tensor:
    """Computes `network(history, present, nodes)` much faster, where `events` is `history[present]`.

    Nothing that belongs to the user alone is computed for each node, and the activation unit skips padding.
    PReLU is written with ReLU, since torch's own has a very slow gradient on a CPU.
    """
    history = _padded(events, present)
    if isinstance(network, ProductDnn):
        return network.forward(history, present, nodes)
    by_window, by_node = network.first_weights()
    if isinstance(network, AttentionDnn):
        means = history * network.shares(present).sum(dim=1)[:, :, None].to(history)
        slots = by_window.index_select(0, network.window_of[: present.shape[1]])
        by_event = (means.transpose(0, 1) @ slots).transpose(0, 1)  # (B, T, H)
        weights = _padded(_event_weights(network, events, present.nonzero()[:, 0], nodes), present)
        products = torch.baddbmm(nodes @ by_node, weights.mT, by_event)
    else:
        from_user = (network.shares(present) @ history).flatten(1) @ by_window.flatten(0, 1)
        products = nodes @ by_node + from_user[:, None]
    values = _activated(network.first, products.flatten(0, 1))
    for layer in (network.second, network.third):
        values = _activated(layer, layer.linear(values))
    logits: Tensor = network.output(values)
    return logits.view(nodes.shape[:2])


def _padded(values: Tensor, present: Tensor) -> Tensor:
    rows = values.new_zeros(present.numel(), values.shape[1])
    return rows.index_copy(0, present.flatten().nonzero()[:, 0], values).view(*present.shape, -1)


def _activated(layer: Layer, products: Tensor) -> Tensor:
    values = layer.norm(products)
    slopes = layer.prelu.weight.to(products)
    return torch.addcmul(values * slopes, values.relu(), 1 - slopes)


def _event_weights(network: AttentionDnn, events: Tensor, owners: Tensor, nodes: Tensor) -> Tensor:
    """Returns the weights (E, M). PReLU's linear part takes two more units: x is relu(x) - relu(-x)."""
    output = network.unit_output.weight[0]
    slopes = network.unit_prelu.weight
    units = torch.cat([network.unit_input.weight.T, network.unit_input.bias[None]])  # (3 D + 1, H)
    linear = (units * output * slopes).sum(dim=1, keepdim=True)
    units = torch.cat([units, linear, -linear], dim=1).to(events)
    output = torch.cat([output * (1 - slopes), output.new_tensor([1, -1])])
    by_item, by_product, by_node, shifts = torch.split(units, network.width)
    hidden = torch.baddbmm(
        torch.addmm(shifts, events, by_item)[:, None],
        nodes.index_select(0, owners),
        events[:, :, None] * by_product + by_node,
    )
    weights = hidden.relu_().flatten(0, 1) @ output[:, None]
    return weights.view(len(events), -1) + network.unit_output.bias.to(weights)
