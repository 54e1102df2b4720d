"""`HistoryEncoder` for one history on the CPU, in numpy: torch would spend most of a request on dispatch.

Only the last event asks, so the query is carried into the inputs' space, and no key or value is computed.
"""

import numpy as np

from matchtree.retrieval.arrays import Arrays, Floats, Ints
from matchtree.retrieval.history import History
from matchtree.retrieval.scorers.encoder import gap_buckets, gaps_before

_FIRST = np.zeros(1, np.int64)


class FoldedEncoder:
    def __init__(self, weights: Arrays, heads: int) -> None:
        self._weights = weights
        width = len(weights["query.bias"])
        # (heads, D / heads, D)
        keys, self._values = weights["key_value.weight"].reshape(2, heads, -1, width)
        self._keys = keys / np.float32(np.sqrt(width // heads))
        self._value_bias = weights["key_value.bias"][width:]
        self._averaging = np.full(width, 1 / width, np.float32)

    def user_vector(self, items: Floats, history: History) -> Floats:
        """From the vectors (T, D) of the history's items."""
        weights, times = self._weights, history.times
        inputs = items + weights["types"][history.types + 1] + weights["gaps"][gaps_before(times, _FIRST)]
        inputs = self._norm("input_norm", self._plus_contexts(inputs, "event_contexts", history.contexts))
        queries = self._linear("query", inputs[-1]).reshape(len(self._keys), 1, -1)
        biases = (
            weights["step_bias"][len(times) - 1 :: -1] + weights["age_bias"][gap_buckets(times[-1] - times)]
        )
        logits = (queries @ self._keys)[:, 0] @ inputs.T + biases.T  # (heads, T)
        attention = np.exp(logits - logits.max(axis=1, keepdims=True))
        pooled = attention @ inputs / attention.sum(axis=1, keepdims=True)  # (heads, D)
        state = inputs[-1] + self._linear(
            "mix", (self._values @ pooled[:, :, None]).ravel() + self._value_bias
        )
        state = self._norm(
            "middle_norm", self._plus_contexts(state, "request_contexts", history.request_context)
        )
        state += self._linear("contract", np.maximum(self._linear("expand", state), 0))
        return self._norm("output_norm", state)

    def _linear(self, name: str, values: Floats) -> Floats:
        outputs: Floats = self._weights[f"{name}.weight"] @ values + self._weights[f"{name}.bias"]
        return outputs

    def _norm(self, name: str, values: Floats) -> Floats:
        centred = values - (values @ self._averaging)[..., None]
        centred /= np.sqrt((centred * centred) @ self._averaging + 1e-5)[..., None]
        scaled: Floats = centred * self._weights[f"{name}.weight"] + self._weights[f"{name}.bias"]
        return scaled

    def _plus_contexts(self, values: Floats, table: str, tokens: Ints) -> Floats:
        if not tokens.size:
            return values
        summed: Floats = values + self._weights[table][tokens].sum(axis=-2, where=(tokens >= 0)[..., None])
        return summed
