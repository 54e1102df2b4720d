import numpy as np
import torch
from torch import Tensor

from matchtree.retrieval.arrays import Ints

_BETAS = (0.9, 0.99)


class RowTable:
    """An embedding table with its own AdamW, which touches only the rows that a step used.

    That is what keeps a step's cost from growing with the catalogue.
    """

    def __init__(self, weights: Tensor) -> None:
        self.weights = weights
        self._moments = torch.zeros(len(weights), 2, weights.shape[1], device=weights.device)
        self._steps = torch.zeros(len(weights), 1, device=weights.device)
        self._lent: tuple[Tensor, Tensor] | None = None

    def lend(self, indices: Ints) -> tuple[Tensor, Tensor]:
        """The distinct rows (R, D), which gather gradients until `step`, and each index's place in them."""
        distinct, places = np.unique(indices, return_inverse=True)
        rows = torch.as_tensor(distinct, device=self.weights.device)
        self._lent = rows, self.weights.index_select(0, rows).requires_grad_()
        return self._lent[1], torch.as_tensor(places.reshape(indices.shape), device=self.weights.device)

    @torch.no_grad()
    def step(self, rate: float, decay: float = 0.0) -> None:
        lent, self._lent = self._lent, None
        if lent is None or (gradient := lent[1].grad) is None:
            return
        rows, values = lent
        steps = self._steps.index_select(0, rows) + 1
        moments = self._moments.index_select(0, rows)
        mean, square = moments.unbind(1)
        mean.lerp_(gradient, 1 - _BETAS[0])
        square.lerp_(gradient.square_(), 1 - _BETAS[1])
        size = rate * (1 - _BETAS[1] ** steps).sqrt() / (1 - _BETAS[0] ** steps)
        values.mul_(1 - rate * decay).addcdiv_(mean * size, (square + 1e-20).sqrt_(), value=-1)
        self._steps.index_copy_(0, rows, steps)
        self._moments.index_copy_(0, rows, moments)
        self.weights.index_copy_(0, rows, values)
