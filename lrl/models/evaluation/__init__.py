"""Does sharing help on this table? `run` is the place to start reading."""

from lrl.models.evaluation.results import Evaluation
from lrl.models.evaluation.run import evaluate

__all__ = ["Evaluation", "evaluate"]
