"""The scorers, by the name that `--scorer` takes."""

from matchtree.retrieval.scorers.base import Scorer
from matchtree.retrieval.scorers.paper.scorers import PAPER_SCORERS
from matchtree.retrieval.scorers.sequence import SequenceScorer

SCORERS: dict[str, type[Scorer]] = {"sequence": SequenceScorer, **PAPER_SCORERS}
