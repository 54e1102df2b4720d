from dataclasses import dataclass
from typing import Any, Self

from matchtree.errors import DamagedModelError
from matchtree.retrieval.arrays import Arrays, prefixed, under
from matchtree.retrieval.scorers import SCORERS
from matchtree.retrieval.scorers.base import Scorer
from matchtree.retrieval.signals.rates import SignalWeights
from matchtree.retrieval.tree import Tree
from matchtree.retrieval.vocabulary import Vocabulary


@dataclass(frozen=True)
class Vocabularies:
    items: Vocabulary
    types: Vocabulary
    contexts: Vocabulary


@dataclass(frozen=True)
class TreeModel:
    """All that training learns for `/v1/candidates`. It never changes; `live/` keeps it up to date."""

    vocabularies: Vocabularies
    scorer_name: str
    scorer: Scorer
    signals: SignalWeights | None = None
    """None where no signal helped."""

    @classmethod
    def restore(cls, config: dict[str, Any], arrays: Arrays, device: str = "cpu") -> Self:
        name = config["scorer_name"]
        if name not in SCORERS:
            raise DamagedModelError(f"This release has no scorer called {name!r}.")
        tree = Tree.restore(under("tree.", arrays))
        return cls(
            Vocabularies(*(Vocabulary(config[ids]) for ids in ("items", "types", "contexts"))),
            name,
            SCORERS[name](config["scorer"], under("scorer.", arrays), tree, device),
            SignalWeights.restore(config["signals"], under("signals.", arrays))
            if config["signals"]
            else None,
        )

    def config(self) -> dict[str, Any]:
        signals = self.signals and self.signals.config()
        ids = {name: vocabulary.ids for name, vocabulary in vars(self.vocabularies).items()}
        return {"scorer_name": self.scorer_name, "scorer": self.scorer.config, "signals": signals, **ids}

    def arrays(self) -> Arrays:
        signals = prefixed("signals.", self.signals.arrays()) if self.signals else {}
        return (
            prefixed("tree.", self.scorer.tree.arrays()) | prefixed("scorer.", self.scorer.arrays) | signals
        )
