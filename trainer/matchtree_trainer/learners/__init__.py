"""How each scorer is trained, by the name that `--scorer` takes."""

from matchtree_trainer.learners.base import Learner
from matchtree_trainer.learners.sequence import SequenceLearner

LEARNERS: dict[str, type[Learner]] = {"sequence": SequenceLearner}
