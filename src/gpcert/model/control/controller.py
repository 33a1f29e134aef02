"""A control law with its set point, feed-forward, limits and imperfections."""

import numpy as np

from gpcert._base.values import Array, frozen, require, require_name, set_array, set_field

# A saved controller is read into a subclass of Law, so each must have been imported.
from gpcert.model.control import state_space  # noqa: F401
from gpcert.model.control.laws import Law
from gpcert.model.formula.graph import Graph

MAX_DELAY = 15


@frozen
class Controller:
    """u = clip(law(x − setpoint) + feedforward, limits), with a [low, high] per input.

    The law sees each state up to `sensor_error` off. The plant gets u `delay` steps later, and up
    to `input_error` off. `queue` names the states that hold the inputs on their way, newest first.
    """

    law: Law
    setpoint: Array
    feedforward: Array
    limits: Array
    sensor_error: Array | None = None
    input_error: Array | None = None
    queue: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        set_array(self, "setpoint", (None,))
        set_array(self, "feedforward", (None,))
        states, inputs = len(self.setpoint), len(self.feedforward)
        require(inputs, "a controller needs at least one input to set")
        set_array(self, "limits", (inputs, 2), infinite=True)
        for low, high in self.limits.tolist():
            require(high - low >= 0, f"limits [{low:g}, {high:g}] are reversed")
        for name, count in (("sensor_error", states), ("input_error", inputs)):
            if getattr(self, name) is None:
                set_field(self, name, np.zeros(count))
            set_array(self, name, (count,))
            require((getattr(self, name) >= 0).all(), f"{name} must not be negative")
        require(len(self.queue) % inputs == 0, "a delay needs a state for each input and step")
        require(len(set(self.memory)) == len(self.memory), "its states need different names")
        for name in self.memory:
            require_name(name)
        self.law.require_sizes(states, inputs)

    @property
    def delay(self) -> int:
        return len(self.queue) // len(self.feedforward)

    @property
    def has_errors(self) -> bool:
        """Whether the loop depends on bounded errors, so that it has no one equilibrium."""
        return bool(np.any(self.sensor_error) or np.any(self.input_error))

    @property
    def memory(self) -> tuple[str, ...]:
        """The names of the states that the controller adds after the plant's."""
        return self.law.memory + self.queue

    def add_to(
        self, graph: Graph, states: list[int], memory: list[int]
    ) -> tuple[list[int], list[int]]:
        """The nodes of the plant's inputs, and of the controller's own states after the step."""
        own, queue = memory[: len(self.law.memory)], memory[len(self.law.memory) :]
        seen = _disturbed(graph, states, self.sensor_error)
        errors = [graph.linear([x], [1.0], -s) for x, s in zip(seen, self.setpoint, strict=True)]
        outputs = zip(self.law.outputs(graph, errors, own), self.feedforward, strict=True)
        wanted = [graph.linear([node], [1.0], bias) for node, bias in outputs]
        sent = [graph.clip(node, *limit) for node, limit in zip(wanted, self.limits, strict=True)]
        if own:
            pairs = zip(wanted, sent, strict=True)
            clipped_off = [graph.linear(pair, [1.0, -1.0]) for pair in pairs]
            own = self.law.next_memory(graph, errors, own, clipped_off)
        on_their_way = sent + queue
        arrived = on_their_way[len(queue) :]
        return _disturbed(graph, arrived, self.input_error), own + on_their_way[: len(queue)]


def queue_names(inputs: tuple[str, ...], delay: int) -> tuple[str, ...]:
    """`pump_lag2` is the value that the controller gave `pump` two steps ago."""
    require(0 <= delay <= MAX_DELAY, f"delay must be 0 to {MAX_DELAY} whole steps")
    return tuple(f"{name}_lag{age}" for age in range(1, delay + 1) for name in inputs)


def _disturbed(graph: Graph, nodes: list[int], bounds: Array | None) -> list[int]:
    return [
        graph.linear([node, graph.uncertain(bound)], [1.0, 1.0]) if bound else node
        for node, bound in zip(nodes, np.asarray(bounds), strict=True)
    ]
