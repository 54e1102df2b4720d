"""The shared tanh tower and its tied decoder, in the form that is trained. `TagModel` serves its weights."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from scipy.sparse import csr_array
from torch import Tensor, nn
from torch.nn import functional

from matchtree.retrieval.tags.inputs import Floats, TagInputs


class Tower(nn.Module):
    """Encodes users and items alike. The decoder owns only biases: its weights are the encoder's."""

    def __init__(
        self, inputs: TagInputs, layers: Sequence[int], tag_scale: float, generator: torch.Generator
    ) -> None:
        super().__init__()
        self.n_tags = inputs.n_tags
        # An id starts at zero, so an item is what its tags say until its users show otherwise.
        first = torch.zeros(inputs.n_columns, layers[0])
        first[: self.n_tags].normal_(std=tag_scale, generator=generator)
        deeper = [torch.randn(n, m, generator=generator) / n**0.5 for n, m in pairwise(layers)]
        self.weights = nn.ParameterList([first, *deeper])
        self.biases = nn.ParameterList([torch.zeros(n) for n in layers])
        self.decoder_biases = nn.ParameterList([torch.zeros(n) for n in (*layers[-2::-1], self.n_tags)])

    def encode(self, inputs: csr_array) -> Tensor:
        """(N, C) sparse inputs to (N, F) features."""
        first, *deeper = self.weights
        columns, starts, values = (
            torch.as_tensor(array, dtype=dtype, device=first.device)
            for array, dtype in (
                (inputs.indices, torch.int64),
                (inputs.indptr[:-1], torch.int64),
                (inputs.data, torch.float32),
            )
        )
        summed = functional.embedding_bag(columns, first, starts, mode="sum", per_sample_weights=values)
        hidden = torch.tanh(summed + self.biases[0])
        for layer, weight in enumerate(deeper, 1):
            hidden = torch.tanh(hidden @ weight + self.biases[layer])
        return hidden

    def decode(self, features: Tensor) -> Tensor:
        """(N, F) features back to (N, T) tags. Ids are not reconstructed."""
        first, *deeper = self.weights
        for weight, bias in zip([*deeper[::-1], first[: self.n_tags]], self.decoder_biases, strict=True):
            features = torch.tanh(features @ weight.T + bias)
        return features

    def encoder_layers(self) -> list[tuple[Floats, Floats]]:
        """A copy of each layer's weight and bias."""
        return [
            (weight.numpy(force=True).copy(), bias.numpy(force=True).copy())
            for weight, bias in zip(self.weights, self.biases, strict=True)
        ]
