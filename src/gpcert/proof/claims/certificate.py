"""A certificate's verdict and figures are true of its problem if its `verify` passes."""

from abc import ABC, abstractmethod
from typing import ClassVar, Literal

from gpcert._base.progress import Progress
from gpcert._base.values import BoolArray, frozen
from gpcert.model.points import Points
from gpcert.model.problem import Problem

Verdict = Literal["proved", "refuted", "unknown"]


@frozen
class Certificate(ABC):
    """A verdict on the question that `problem` asks in `section`. Subclasses add the evidence.

    Failing to prove a claim gives `unknown`. Only a proof that it is false gives `refuted`.
    """

    section: ClassVar[str]
    problem: Problem
    verdict: Verdict

    @abstractmethod
    def contains(self, points: Points) -> BoolArray:
        """Whether each point lies in the proved set.

        `points` has a row for each point and a column for each state, in the states' own units.
        It may also be a table or a dictionary whose columns are named after the states.

        >>> result.contains([[0.1, 0.0], [3.0, 9.0]])
        array([ True, False])
        """

    @abstractmethod
    def verify(self, progress: Progress | None = None) -> None:
        """Raise ProofError unless the evidence proves the verdict and every figure.

        It repeats no search. `gpcert.check` calls it, and also tests the model's weights.
        """
