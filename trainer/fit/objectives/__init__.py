"""The default model and the paper's, behind one interface."""

from foldin.trainer.fit.objectives.base import Epoch, Objective
from foldin.trainer.fit.objectives.paper import PaperObjective
from foldin.trainer.fit.objectives.softmax import SoftmaxObjective

__all__ = ["Epoch", "Objective", "objective_of"]


def objective_of(loss: str) -> Objective:
    return SoftmaxObjective() if loss == "softmax" else PaperObjective()
