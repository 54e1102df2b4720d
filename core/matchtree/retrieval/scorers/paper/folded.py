"""`AttentionDnn` for one user and many nodes, on a CPU.

With the history fixed, the activation unit's first layer is linear in the node, and the network's first layer
in the events' weights. So no (node, event) input is ever built.
"""

import numba
import numpy as np
from torch import Tensor

from matchtree.retrieval.arrays import Floats
from matchtree.retrieval.scorers.paper.networks import AttentionDnn, Layer

_NODES_AT_ONCE = 512
"""A block's inputs and sums stay in the processor's cache."""


@numba.njit(inline="always")
def _eight(v: Floats, at: int) -> tuple[float, ...]:
    return v[at], v[at + 1], v[at + 2], v[at + 3], v[at + 4], v[at + 5], v[at + 6], v[at + 7]


@numba.njit(inline="always", fastmath=True)
def _dot(a: tuple[float, ...], b: tuple[float, ...]) -> float:
    first_half = a[0] * b[0] + a[1] * b[1] + a[2] * b[2] + a[3] * b[3]
    return first_half + a[4] * b[4] + a[5] * b[5] + a[6] * b[6] + a[7] * b[7]


# With their signatures given, these compile on import and never inside a request.
@numba.njit("void(f4[:, :, ::1], f4[:, ::1], f4[::1], f4[::1], f4[:, ::1])", nogil=True, fastmath=True)
def _add_weights(units: Floats, nodes: Floats, slopes: Floats, output: Floats, weights: Floats) -> None:
    """The whole activation unit: from folded units (T, H, D + 1) and nodes (D, M), adds into (T, M).

    Three units by eight inputs fill the vector registers, which beats BLAS on so short a product.
    """
    width, count = nodes.shape
    sums0, sums1, sums2 = (
        np.empty(count, np.float32),
        np.empty(count, np.float32),
        np.empty(count, np.float32),
    )
    for event in range(len(units)):
        for unit in range(0, len(slopes), 3):
            row0, row1, row2 = units[event, unit], units[event, unit + 1], units[event, unit + 2]
            constants = row0[width], row1[width], row2[width]
            for node in range(count):
                sums0[node], sums1[node], sums2[node] = constants
            for at in range(0, width, 8):
                a, b, c, v = _eight(row0, at), _eight(row1, at), _eight(row2, at), nodes[at : at + 8]
                for n in range(count):
                    inputs = v[0, n], v[1, n], v[2, n], v[3, n], v[4, n], v[5, n], v[6, n], v[7, n]
                    sums0[n] += _dot(a, inputs)
                    sums1[n] += _dot(b, inputs)
                    sums2[n] += _dot(c, inputs)
            for offset, sums in enumerate((sums0, sums1, sums2)):
                above, below = output[unit + offset], output[unit + offset] * slopes[unit + offset]
                for node in range(count):
                    weights[event, node] += sums[node] * (above if sums[node] > 0 else below)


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
        if network.width % 8:
            raise ValueError(f"The fast path needs a width that is a multiple of 8, not {network.width}.")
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
        # One column a node: its events' weights, then its vector.
        columns = np.empty((length + self._width, len(nodes)), np.float32)
        columns[:length], columns[length:] = network.unit_bias, nodes.T
        _add_weights(self._unit, columns[length:], network.unit_slopes, network.unit_output, columns[:length])
        values = network.first.activated(self._first @ columns)
        for layer in network.later:
            values = layer.activated(layer.weights @ values)
        logits: Floats = network.output @ values + network.bias
        return logits
