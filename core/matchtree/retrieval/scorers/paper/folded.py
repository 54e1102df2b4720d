"""`AttentionDnn` for one user and many nodes, on a CPU.

With the history fixed, the activation unit's first layer is linear in the node, and the network's first layer
in the events' weights. Each becomes one matrix product, and no (node, event) input is ever built.
"""

import numba
import numpy as np
from torch import Tensor

from matchtree.retrieval.arrays import Floats
from matchtree.retrieval.scorers.paper.networks import AttentionDnn, Layer

_NODES_AT_ONCE, _EVENTS_AT_ONCE = 512, 4
"""A block's hidden units stay in the processor's cache."""


# With their signatures given, these compile on import and never inside a request.
@numba.njit("void(f4[:, :, ::1], f4[::1], f4[::1], f4[:, ::1])", nogil=True, fastmath=True)
def _add_weights(hidden: Floats, slopes: Floats, output: Floats, weights: Floats) -> None:
    """The activation unit's PReLU and last layer in one pass: adds (T, H, M) into (T, M)."""
    for event in range(weights.shape[0]):
        for unit in range(len(slopes)):
            above, below = output[unit], output[unit] * slopes[unit]
            for node in range(weights.shape[1]):
                value = hidden[event, unit, node]
                weights[event, node] += value * (above if value > 0 else below)


@numba.njit("void(f4[:, ::1], f4[::1], f4[::1])", nogil=True, fastmath=True)
def _shift_and_prelu(values: Floats, shifts: Floats, slopes: Floats) -> None:
    """In place, on (H, M)."""
    for unit in range(values.shape[0]):
        shift, slope = shifts[unit], slopes[unit]
        for node in range(values.shape[1]):
            value = values[unit, node] + shift
            values[unit, node] = value if value > 0 else value * slope


def _array(tensor: Tensor) -> Floats:
    return tensor.detach().numpy().copy()


class _FoldedLayer:
    """A layer with its batch norm multiplied in."""

    def __init__(self, layer: Layer) -> None:
        norm = layer.norm
        assert norm.running_mean is not None and norm.running_var is not None
        scales = norm.weight / (norm.running_var + norm.eps).sqrt()
        self.weights = _array(layer.linear.weight * scales[:, None])
        self._shifts, self._slopes = (
            _array(norm.bias - norm.running_mean * scales),
            _array(layer.prelu.weight),
        )

    def activated(self, products: Floats) -> Floats:
        _shift_and_prelu(products, self._shifts, self._slopes)
        return products


class FoldedNetwork:
    """What can be folded once for all users."""

    def __init__(self, network: AttentionDnn) -> None:
        self.window_of = network.window_of.numpy()
        self.first, *self.later = map(_FoldedLayer, (network.first, network.second, network.third))
        parts = np.stack(np.split(self.first.weights, network.window_count + 1, axis=1))
        self.first_by_window, self.first_by_node = parts[:-1], parts[-1]  # (K, H, D), (H, D)
        self.by_item, self.by_product, self.by_node = np.split(_array(network.unit_input.weight), 3, axis=1)
        self.unit_shifts, self.unit_slopes = (
            _array(network.unit_input.bias),
            _array(network.unit_prelu.weight),
        )
        self.unit_output, self.unit_bias = (
            _array(network.unit_output.weight[0]),
            network.unit_output.bias.item(),
        )
        self.output, self.bias = _array(network.output.weight[0]), network.output.bias.item()


class FoldedUser:
    def __init__(self, network: FoldedNetwork, history: Floats) -> None:
        """`history` (T, D) is newest first."""
        self._network, (self._length, self._width) = network, history.shape
        by_node = history[:, None] * network.by_product + network.by_node
        constants = history @ network.by_item.T + network.unit_shifts
        self._unit = np.ascontiguousarray(np.dstack([by_node, constants]))  # (T, H, D + 1)
        windows = network.window_of[: self._length]
        means = history / np.bincount(windows).astype(np.float32)[windows, None]
        by_event = (network.first_by_window[windows] @ means[:, :, None])[:, :, 0].T
        self._first = np.hstack([by_event, network.first_by_node])  # (H, T + D)

    def __call__(self, nodes: Floats) -> Floats:
        """Vectors (M, D) to logits (M,)."""
        logits = np.empty(len(nodes), np.float32)
        for start in range(0, len(nodes), _NODES_AT_ONCE):
            logits[start : start + _NODES_AT_ONCE] = self._logits(nodes[start : start + _NODES_AT_ONCE])
        return logits

    def _logits(self, nodes: Floats) -> Floats:
        network, length = self._network, self._length
        # One column a node: its events' weights, its vector, and a one that takes up the constants.
        columns = np.empty((length + self._width + 1, len(nodes)), np.float32)
        columns[:length], columns[length:-1], columns[-1] = network.unit_bias, nodes.T, 1
        weights, inputs = columns[:length], columns[length:]
        for start in range(0, length, _EVENTS_AT_ONCE):
            events = slice(start, start + _EVENTS_AT_ONCE)
            _add_weights(
                self._unit[events] @ inputs, network.unit_slopes, network.unit_output, weights[events]
            )
        values = network.first.activated(self._first @ columns[:-1])
        for layer in network.later:
            values = layer.activated(layer.weights @ values)
        logits: Floats = network.output @ values + network.bias
        return logits
