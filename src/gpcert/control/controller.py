"""A control law with its set point, feed-forward and limits."""

from gpcert.control.laws import Law
from gpcert.formula.graph import Graph
from gpcert.values import Array, frozen, require, set_array


@frozen
class Controller:
    """u = clip(law(x − setpoint) + feedforward, limits), with a [low, high] per input."""

    law: Law
    setpoint: Array
    feedforward: Array
    limits: Array

    def __post_init__(self) -> None:
        set_array(self, "setpoint", (None,))
        set_array(self, "feedforward", (None,))
        set_array(self, "limits", (len(self.feedforward), 2), infinite=True)
        for low, high in self.limits:
            require(low <= high and high - low >= 0, f"limits [{low:g}, {high:g}] are reversed")
        self.law.require_sizes(len(self.setpoint), len(self.feedforward))

    @property
    def memory(self) -> tuple[str, ...]:
        """The names of the states that the controller adds after the plant's."""
        return self.law.memory

    def add_to(
        self, graph: Graph, states: list[int], memory: list[int]
    ) -> tuple[list[int], list[int]]:
        """The nodes of the inputs, and of the controller's own states after the step."""
        errors = [graph.linear([x], [1.0], -s) for x, s in zip(states, self.setpoint, strict=True)]
        outputs = zip(self.law.outputs(graph, errors, memory), self.feedforward, strict=True)
        wanted = [graph.linear([node], [1.0], bias) for node, bias in outputs]
        inputs = [graph.clip(node, *limit) for node, limit in zip(wanted, self.limits, strict=True)]
        if not memory:
            return inputs, []
        clipped_off = [graph.linear(pair, [1.0, -1.0]) for pair in zip(wanted, inputs, strict=True)]
        return inputs, self.law.next_memory(graph, errors, memory, clipped_off)
