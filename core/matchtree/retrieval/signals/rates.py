"""The learnt weights of the signals.

An item's log rate is `scale * scorer + trend + category`. An item that the user has had gets a further
`repeat` term, so exploring and repeating are two rates. Untrained, every signal's weight is zero.
"""

import torch
from torch import Tensor, nn

from matchtree.retrieval.signals.activity import ITEM_FEATURES
from matchtree.retrieval.signals.habits import CATEGORY_FEATURES, OWN_FEATURES


class _Curve(nn.Module):
    """A linear term plus a tiny network, both starting at zero."""

    def __init__(self, features: int, hidden: int) -> None:
        super().__init__()
        self.hidden = nn.Linear(features, hidden)
        self.output = nn.Parameter(torch.zeros(hidden))
        self.linear = nn.Parameter(torch.zeros(features))
        self.bias = nn.Parameter(torch.zeros(()))

    def forward(self, features: Tensor) -> Tensor:
        # The network saturates, so a burst beyond anything seen in training follows the linear term.
        return torch.tanh(self.hidden(features / 2 - 1)) @ self.output + features @ self.linear + self.bias


class Rates(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.scale = nn.Parameter(torch.ones(()))
        self.trend = _Curve(ITEM_FEATURES, 16)
        self.category = nn.Parameter(torch.zeros(CATEGORY_FEATURES))
        self.repeat = _Curve(OWN_FEATURES + ITEM_FEATURES + 2, 32)

    def repeat_lift(self, own: Tensor, items: Tensor, category: Tensor, standing: Tensor) -> Tensor:
        """From the features of a user's own items (M, F), their category terms (M,), and their scores (M,)
        less the user's mean: only differences of scores have a meaning."""
        lift: Tensor = self.repeat(torch.cat([own, items, category[:, None], standing[:, None]], dim=1))
        return lift
