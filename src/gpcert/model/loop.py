"""The closed loop: a model and its controller, as one map of the state."""

from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from gpcert._base.values import Array, BoolArray, frozen, require
from gpcert.model.control.controller import Controller
from gpcert.model.control.state_space import unlimited
from gpcert.model.dynamics import MAX_STATES, Model
from gpcert.model.formula.graph import Graph
from gpcert.model.sensors import SensorNoise

# A prediction averages over this many errors of the sensors.
_SENSOR_SAMPLES = 32


class LoopGraph(NamedTuple):
    """All of the loop but its GPs. The graph's variables are the loop's states."""

    graph: Graph
    rows: list[int]  # the nodes that the GPs see: the plant's states, then its inputs
    outputs: list[int]  # each state's next value, less its GP


@frozen
class Loop:
    """The loop's states are the plant's, followed by the controller's own.

    The graph leaves the sensors' noise out, unless `sensor_bounds` confines it for each reading.
    """

    model: Model
    controller: Controller | None
    sensor_bounds: Array | None = None

    def __post_init__(self) -> None:
        model, controller = self.model, self.controller
        if controller is None:
            require(not model.inputs, "the model has inputs, so it needs a [controller]")
            return
        require(len(controller.setpoint) == len(model.states), "setpoint needs a number per state")
        require(
            len(controller.feedforward) == len(model.inputs),
            "the controller's outputs and the model's inputs differ in number",
        )
        require(self.dimension <= MAX_STATES, f"a loop has at most {MAX_STATES} states")
        for name in controller.memory:
            require(
                name not in model.variables, f"the controller's state {name!r} is already a name"
            )

    @property
    def states(self) -> tuple[str, ...]:
        return self.model.states + (self.controller.memory if self.controller else ())

    @property
    def dimension(self) -> int:
        return len(self.states)

    @property
    def noise_std(self) -> Array:
        """The process noise of each of the loop's states."""
        return np.pad(self.model.noise_std, (0, self.dimension - len(self.model.states)))

    @cached_property
    def is_read(self) -> BoolArray:
        """For each of the plant's states, whether the controller uses its reading."""
        plant = len(self.model.states)
        graph, rows, outputs = replace(self, sensor_bounds=np.zeros(plant)).graph
        needed = graph.needed_by(rows + outputs)
        return np.array([node in needed for node in graph.noises])

    @cached_property
    def sensor_noise(self) -> SensorNoise:
        """What the controller sees of it, at the best estimate."""
        return SensorNoise.of(self.model, self.is_read)

    def with_sensor_noise(self) -> "Loop":
        """The same loop, whose graph has nodes for any sensor noise, with no bound on them."""
        if not self.sensor_noise.is_present:
            return self
        return replace(self, sensor_bounds=np.where(self.sensor_noise.stds > 0, np.inf, 0.0))

    def without_limits(self) -> "Loop":
        """The same loop, with no input clipped."""
        if self.controller is None:
            return self
        limits = unlimited(len(self.model.inputs))
        return replace(self, controller=replace(self.controller, limits=limits))

    @cached_property
    def graph(self) -> LoopGraph:
        graph, plant = Graph(self.dimension), len(self.model.states)
        states, memory = list(range(plant)), list(range(plant, self.dimension))
        inputs: list[int] = []
        readings = states
        if self.sensor_bounds is not None:
            pairs = zip(states, self.sensor_bounds, strict=True)
            readings = [graph.linear([x, graph.noise(bound)], [1.0, 1.0]) for x, bound in pairs]
        if self.controller is not None:
            inputs, memory = self.controller.add_to(graph, readings, memory)
        variables = dict(zip(self.model.variables, states + inputs, strict=True))
        return LoopGraph(graph, states + inputs, self.model.prior.add_to(graph, variables) + memory)

    def rows(self, points: Array) -> Array:
        """The plant's states and inputs at each point: (n, states) → (n, model's variables)."""
        return self.graph.graph.evaluate(points, self.graph.rows)

    def mean(self, points: Array, random: np.random.Generator | None = None) -> Array:
        """The mean of the next state. Given `random`, bounded errors are drawn and not zero."""
        return self.model.add_gp_means(*self._known_part(points, random))

    def predict(
        self, points: Array, random: np.random.Generator | None = None
    ) -> tuple[Array, Array]:
        """The mean and standard deviation of the next state, given exact readings."""
        return self.model.add_gp_moments(*self._known_part(points, random))

    def predict_through_sensors(self, points: Array) -> tuple[Array, Array]:
        """`predict`, with the sensors' noise. It is exact where the loop is linear in that."""
        if not self.sensor_noise.is_present:
            return self.predict(points)
        loop, errors = self.with_sensor_noise(), self.sensor_noise.samples(_SENSOR_SAMPLES)
        mean, squares = np.zeros((2, *points.shape))
        for count, error in enumerate(errors, 1):
            means, stds = self.model.add_gp_moments(*loop._known_part(points, None, error))
            # Welford's update, which loses nothing when the mean dwarfs the spread.
            change = means - mean
            mean += change / count
            squares += change * (means - mean) + stds**2
        return mean, np.sqrt(squares / len(errors))

    def _known_part(
        self, points: Array, random: np.random.Generator | None, noise: Array | None = None
    ) -> tuple[Array, Array]:
        graph, rows, outputs = self.graph
        values = graph.evaluate(points, rows + outputs, random, noise)
        return values[:, : len(rows)].copy(), values[:, len(rows) :].copy()
