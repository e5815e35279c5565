"""Does sharing help on this table? `run` is the place to start reading."""

from lrl.evaluation.results import Evaluation
from lrl.evaluation.run import evaluate

__all__ = ["Evaluation", "evaluate"]
