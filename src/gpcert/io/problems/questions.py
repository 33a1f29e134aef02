"""The keys of the sections that ask a question, and the value that each becomes.

A key whose value needs no conversion is declared here and passed on under its own name; left out,
it takes the question's default.
"""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np

from gpcert._base.errors import located
from gpcert._base.values import Array, require
from gpcert.io.problems.domain_section import Space
from gpcert.io.schema import Keys, Numbers, as_list, depth
from gpcert.model.questions.invariant import InvariantQuestion
from gpcert.model.questions.propagate import PropagateQuestion, StationaryQuestion
from gpcert.model.questions.reach import ReachQuestion
from gpcert.model.questions.stability import Settle, StabilityQuestion, default_tolerance
from gpcert.model.sets.ellipsoid import Ellipsoid


class QuestionKeys(Keys):
    def question(self, space: Space) -> Any:
        raise NotImplementedError

    def arguments(self, **converted: Any) -> dict[str, Any]:
        """The keys that were given, with `converted` in place of their own values."""
        given = {key: getattr(self, key) for key in self.model_fields_set} | converted
        return {key: value for key, value in given.items() if value is not None}


class SettleKeys(Keys):
    within: Numbers
    steps: int


class StabilityKeys(QuestionKeys):
    target: Numbers = None
    tolerance: Numbers = None
    settle: Any = None
    disturbance: Numbers = None

    def question(self, space: Space) -> StabilityQuestion:
        require(
            self.target is not None or space.domain.contains(space.rest),
            "needs a target: the default is the set point (or zero), which lies outside the domain "
            "(by default, the extent of the data)",
        )
        arguments = self.arguments(target=space.point("target", self.target))
        if self.tolerance is not None:
            default = default_tolerance(space.domain, space.plant)
            arguments["tolerance"] = space.bounds("tolerance", self.tolerance, default)
        if self.settle is not None:
            with located("settle"):
                keys = SettleKeys.parse(self.settle)
                within = space.bounds("within", keys.within, np.inf)
                arguments["settle"] = Settle(within, keys.steps)
        if self.disturbance is not None:
            rows = self.disturbance if depth(self.disturbance) >= 2 else [self.disturbance]
            arguments["disturbance"] = np.array([space.bounds("disturbance", r, 0.0) for r in rows])
        return StabilityQuestion(**arguments)


class ReachKeys(QuestionKeys):
    horizon: float
    probability: float
    when: str | None = None
    target: Any = None
    avoid: Any = ()
    start: Any = ()
    method: str | None = None
    rule: str | None = None

    def question(self, space: Space) -> ReachQuestion:
        arguments = self.arguments(
            target=None if self.target is None else space.region("target", self.target),
            avoid=space.regions("avoid", self.avoid),
            start=space.regions("start", self.start, at_trim=True),
        )
        return ReachQuestion(**arguments)


class InvariantKeys(QuestionKeys):
    probability: float
    horizon: int | None = None
    method: str | None = None
    set: Any = None

    def question(self, space: Space) -> InvariantQuestion:
        tested = None if self.set is None else space.region("set", self.set)
        require(isinstance(tested, Ellipsoid | None), "set must be an ellipsoid: center and shape")
        return InvariantQuestion(**self.arguments(set=tested))


class EstimateKeys(QuestionKeys):
    method: str | None = None
    rule: str | None = None
    runs: int | None = None
    seed: int | None = None
    uncertainty: str | None = None


class PropagateKeys(EstimateKeys):
    horizon: int
    mean: Numbers = None
    std: Numbers = None
    weights: Numbers = None
    samples: Numbers = None
    inputs: Numbers = None

    def question(self, space: Space) -> PropagateQuestion:
        given = self.model_fields_set & {"mean", "std", "samples"}
        require(given in ({"mean", "std"}, {"samples"}), "the start needs mean and std, or samples")
        if self.samples is None:
            mean = _each(partial(space.point, "mean"), self.mean)
        else:
            mean = space.points("samples", self.samples)
        std = _each(partial(space.bounds, "std", default=0.0), self.std)
        return PropagateQuestion(**self.arguments(mean=mean, std=std, samples=None))


def _each(read: Callable[[Numbers], Array], value: Numbers) -> Array:
    """Read one point, or each of a list of points: the components of a mixture."""
    several = depth(value) > 1 or isinstance(next(iter(as_list(value)), None), Mapping)
    if several and not isinstance(value, Mapping):
        return np.array([read(entry) for entry in value])
    return read(value)


class StationaryKeys(EstimateKeys):
    def question(self, space: Space) -> StationaryQuestion:
        return StationaryQuestion(**self.arguments())


QUESTIONS: dict[str, type[QuestionKeys]] = {
    "stability": StabilityKeys,
    "reach": ReachKeys,
    "invariant": InvariantKeys,
    "propagate": PropagateKeys,
    "stationary": StationaryKeys,
}
