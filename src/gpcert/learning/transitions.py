"""The data that a model is learned from."""

from functools import cached_property

import numpy as np

from gpcert._base.values import (
    Array,
    BoolArray,
    IntArray,
    frozen,
    require,
    require_moderate,
    set_array,
)
from gpcert.model.sets.box import Box

_AT_LIMIT = 1e-3  # of a state's logged range


@frozen
class Transitions:
    """`rows` (n, states + inputs) and the states that followed them, in the order of the log."""

    states: tuple[str, ...]
    inputs: tuple[str, ...]
    rows: Array
    successors: Array

    def __post_init__(self) -> None:
        set_array(self, "rows", (None, len(self.variables)))
        set_array(self, "successors", (len(self.rows), len(self.states)))
        require(len(self.rows) > 0, "the data has no transitions")
        require_moderate("the data", self.rows, self.successors)

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, chosen: IntArray | BoolArray | slice) -> "Transitions":
        return Transitions(self.states, self.inputs, self.rows[chosen], self.successors[chosen])

    @property
    def variables(self) -> tuple[str, ...]:
        return self.states + self.inputs

    @property
    def starts(self) -> Array:
        return self.rows[:, : len(self.states)]

    @cached_property
    def varies(self) -> BoolArray:
        """Whether each variable changes by more than rounding."""
        return np.ptp(self.rows, axis=0) > 1e-13 * np.abs(self.rows).max(axis=0) + 1e-100

    @cached_property
    def scales(self) -> Array:
        """The standard deviation of each variable, or 1 for one that does not vary."""
        return np.where(self.varies, self.rows.std(axis=0), 1.0)

    @cached_property
    def change_scales(self) -> Array:
        """The standard deviation of each state's change in a step."""
        return (self.successors - self.starts).std(axis=0)

    @cached_property
    def standardised(self) -> Array:
        """The rows in no units: centred, and divided by `scales`."""
        return (self.rows - self.rows.mean(axis=0)) / self.scales * self.varies

    @cached_property
    def continued(self) -> BoolArray:
        """Whether the next transition starts where each ends, so that both lie in one run."""
        gaps = np.abs(self.successors[:-1] - self.starts[1:])
        return np.append((gaps <= 1e-9 * self.scales[: len(self.states)]).all(axis=1), False)

    @cached_property
    def runs(self) -> IntArray:
        """The number of the run that each transition lies in."""
        return np.append(0, np.cumsum(~self.continued[:-1]))

    @property
    def extent(self) -> Box:
        """The range of the states."""
        visited = np.vstack([self.starts, self.successors])
        return Box(visited.min(axis=0), visited.max(axis=0))

    def unsaturated(self, limits: Box | None) -> BoolArray:
        """Whether each step keeps inside the states' `limits`. A reading at one is only a bound."""
        if limits is None:
            return np.ones(len(self), bool)
        ends, margin = np.array([self.starts, self.successors]), _AT_LIMIT * self.extent.widths
        inside = ((ends > limits.low + margin) & (ends < limits.high - margin)).all(axis=(0, 2))
        require(inside.any(), "saturate: no logged step keeps inside the limits")
        return np.asarray(inside)

    def has_distinct_rows(self, count: int) -> bool:
        rows = self.rows
        for _ in range(count - 1):
            rows = rows[(rows != rows[:1]).any(axis=1)]
        return len(rows) > 0
