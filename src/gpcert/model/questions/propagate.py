"""The `[propagate]` and `[stationary]` questions: where does a distribution of states go?"""

from typing import Literal

import numpy as np

from gpcert._base.values import (
    Array,
    as_array,
    frozen,
    require,
    require_choices,
    require_moderate,
    set_array,
    set_field,
)
from gpcert.model.questions.reach import MAX_HORIZON, RuleKind
from gpcert.model.sets.box import Box

MAX_RUNS = 10**7

Method = Literal["auto", "quadrature", "moment_matching", "linearisation", "monte_carlo"]
Uncertainty = Literal["redrawn", "fixed"]
LimitMethod = Literal["auto", "quadrature", "monte_carlo"]


@frozen
class PropagateQuestion:
    """The start is a Gaussian with independent coordinates, or a mixture of them.

    For a mixture `mean` has a row for each, and `weights` default to equal. Samples are a mixture
    with `std` zero. `inputs`, a row for each step, drive the model in place of the controller.
    `uncertainty` overrides the problem's, for this question alone.
    """

    mean: Array
    std: Array
    horizon: int
    method: Method = "auto"
    weights: Array | None = None
    inputs: Array | None = None
    rule: RuleKind = "gauss"
    runs: int | None = None
    seed: int = 0
    uncertainty: Uncertainty | None = None

    def __post_init__(self) -> None:
        _require_settings(self)
        require(0 <= self.horizon <= MAX_HORIZON, f"horizon must be 0 to {MAX_HORIZON} steps")
        set_array(self, "mean", (None, None) if _has_rows(self.mean) else (None,))
        set_array(self, "std", self.mean.shape if _has_rows(self.std) else self.mean.shape[-1:])
        require((self.std >= 0).all(), "std must not be negative")
        require_moderate("the start", self.mean, self.std)
        count = len(np.atleast_2d(self.mean))
        require(count, "the start must not be empty")
        if self.weights is not None:
            weights = as_array("weights", self.weights, (count,))
            usable = weights.min() >= 0 and 0 < weights.sum() < np.inf
            require(usable, "weights must not be negative, nor all zero")
            set_field(self, "weights", weights)
        if self.inputs is not None:
            inputs = as_array("inputs", self.inputs, (None, None))
            require(
                len(inputs) in (1, self.horizon),
                f"inputs needs one row, or one for each of {self.horizon} steps, not {len(inputs)}",
            )
            set_field(self, "inputs", inputs)

    def require_fits(self, domain: Box) -> None:
        require(self.mean.shape[-1] == domain.dimension, f"mean needs {domain.dimension} states")


@frozen
class StationaryQuestion:
    method: LimitMethod = "auto"
    rule: RuleKind = "gauss"
    runs: int | None = None
    seed: int = 0
    uncertainty: Uncertainty | None = None

    def __post_init__(self) -> None:
        _require_settings(self)

    def require_fits(self, domain: Box) -> None:
        """Any domain will do."""


def _has_rows(value: object) -> bool:
    return np.array(value, dtype=object).ndim > 1


def _require_settings(question: PropagateQuestion | StationaryQuestion) -> None:
    require_choices(question)
    require(
        question.runs is None or 100 <= question.runs <= MAX_RUNS,
        f"runs must be 100 to {MAX_RUNS:,}",
    )
    require(0 <= question.seed < 2**63, "seed must be 0 to 2**63 - 1")
