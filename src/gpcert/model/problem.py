"""The whole problem, validated when it is built."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import TypeVar

import numpy as np

from gpcert._base.errors import InputError, located
from gpcert._base.values import (
    LARGEST,
    SMALLEST,
    Array,
    as_array,
    frozen,
    require,
    require_choices,
    require_moderate,
    set_array,
    set_field,
)
from gpcert._jit.gpu.devices import using_device
from gpcert.model.control.controller import Controller
from gpcert.model.dynamics import Model
from gpcert.model.loop import Loop
from gpcert.model.points import Points, by_name
from gpcert.model.questions.invariant import InvariantQuestion
from gpcert.model.questions.propagate import PropagateQuestion, StationaryQuestion, Uncertainty
from gpcert.model.questions.reach import ReachQuestion
from gpcert.model.questions.stability import StabilityQuestion
from gpcert.model.sensors import SensorNoise
from gpcert.model.sets.box import Box

T = TypeVar("T")
SECTIONS = ("stability", "reach", "invariant", "propagate", "stationary")
_NARROWEST = 1e-14  # range, beside the size of its ends


@frozen
class Problem:
    """A model, a controller, a domain and the questions that are asked of them.

    `domain` and the questions span the loop's states: the plant's, then the controller's.

    `trim` is where the controller's own states start when a point leaves them out. `typed` names
    what gpcert can compute but was given: `prior_mean`, `sensor_std`, `uncertainty`, `gain`, and
    `setpoint.STATE`.

    >>> problem = gpcert.load_problem("pendulum.toml")
    >>> mean, std = problem.predict([[0.1, 0.0]])
    >>> region = gpcert.stability(problem)
    """

    model: Model
    controller: Controller | None
    domain: Box
    stability: StabilityQuestion | None = None
    reach: ReachQuestion | None = None
    invariant: InvariantQuestion | None = None
    propagate: PropagateQuestion | None = None
    stationary: StationaryQuestion | None = None
    uncertainty: Uncertainty = "redrawn"
    confidence: float = 0.99
    trim: Array | None = None
    typed: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        set_field(self, "model", self.model.with_planes(exact=self.uncertainty == "redrawn"))
        with located("[controller]"):
            dimension = self.loop.dimension
        with located("[domain]"):
            require(
                self.domain.dimension == dimension, f"box needs {dimension} ranges, one a state"
            )
            require_extent(self.states, self.domain)
        with located("[model]"):
            require_choices(self)
            require(0 < self.confidence < 1, "confidence must lie strictly between 0 and 1")
        memory = dimension - len(self.model.states)
        if self.trim is None:
            set_field(self, "trim", np.zeros(memory))
        set_array(self, "trim", (memory,))
        for section in self.sections:
            with located(f"[{section}]"):
                getattr(self, section).require_fits(self.domain)

    @cached_property
    def loop(self) -> Loop:
        return Loop(self.model, self.controller)

    @property
    def states(self) -> tuple[str, ...]:
        return self.loop.states

    @property
    def trims(self) -> dict[str, float]:
        """`trim`, by the names of the controller's states."""
        memory = self.states[len(self.model.states) :]
        return dict(zip(memory, np.asarray(self.trim).tolist(), strict=True))

    @property
    def sections(self) -> list[str]:
        """The questions that are asked."""
        return [section for section in SECTIONS if getattr(self, section) is not None]

    @cached_property
    def best_fit(self) -> "Problem":
        """The same questions about the best-fit model, in place of the rig."""
        return replace(self, uncertainty="redrawn")

    @property
    def is_about_fixed_plant(self) -> bool:
        """With no learned part, the two readings are the same."""
        return self.uncertainty == "fixed" and bool(self.model.learned)

    @property
    def is_about_rig(self) -> bool:
        """Whether claims must cover what is not known of the plant, or of its noise."""
        is_fitted = self.uncertainty == "fixed" and self.model.record is not None
        return is_fitted or self.is_about_fixed_plant

    @property
    def noise_upper(self) -> Array:
        """The process noise that upper bounds must allow for: a rig's may exceed its estimate."""
        record, noise = self.model.record, self.loop.noise_std
        if record is not None and self.uncertainty == "fixed":
            noise[: len(record.noise_upper)] = record.noise_upper
        return noise

    @cached_property
    def sensor_upper(self) -> SensorNoise:
        """The same, for the sensor noise that the controller sees."""
        return SensorNoise.of(self.model, self.loop.is_read, upper=self.uncertainty == "fixed")

    def as_points(self, points: Points) -> Array:
        """Points, given by position or by name, as a checked array (n, states).

        The controller's states are at trim if they are left out.

        Example: `problem.domain.contains(problem.as_points({"angle": [0.1], "spin": [0.0]}))`.
        """
        ordered = by_name(points, self.states, self.trims, self.model.log_settings)
        array = as_array("points", ordered, (None, None), infinite=True)
        if self.trim is not None and array.shape[1] == len(self.model.states) < len(self.states):
            return np.hstack([array, np.tile(self.trim, (len(array), 1))])
        require(array.shape[1] == len(self.states), f"points need the columns {list(self.states)}")
        return array

    def predict(self, points: Points, *, device: str | None = None) -> tuple[Array, Array]:
        """The mean and standard deviation after one step of the closed loop, with all noise.

        `points` are n states, as `as_points` takes them. Both results are (n, states), in the
        states' own units. `device` chooses the CPU or a GPU.

        Example: `mean, std = problem.predict([[0.1, 0.0]])`.
        """
        with using_device(device):
            return self.loop.predict_through_sensors(self.as_points(points))

    def __repr__(self) -> str:
        return f"Problem(states={list(self.states)}, sections={self.sections})"


def require_extent(states: Sequence[str], domain: Box) -> None:
    for name, low, high in zip(states, domain.low.tolist(), domain.high.tolist(), strict=True):
        place = f"the range of {name!r}"
        require(0 < high - low < np.inf, f"{place} must be finite and not empty")
        require_moderate(place, low, high)
        is_resolved = high - low > max(SMALLEST, _NARROWEST * abs(low))
        require(is_resolved, f"{place} is too narrow to compute with; shift or scale that state")
    require(
        SMALLEST**5 < domain.volume < LARGEST**5, "its volume is out of range; scale the states"
    )


def asked(question: T | None, section: str) -> T:
    """A problem's question, which an analysis cannot do without."""
    if question is None:
        raise InputError(f"the problem has no [{section}] section")
    return question
