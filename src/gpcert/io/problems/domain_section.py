"""The `[domain]` section, its defaults, and the trim of the controller's states."""

from collections.abc import Mapping

import numpy as np

from gpcert._base.values import Array, BoolArray, require
from gpcert.io.problems.schema import Keys, Numbers, depth, per_name
from gpcert.io.problems.space import Space
from gpcert.model.control.controller import Controller
from gpcert.model.dynamics import Model
from gpcert.model.loop import Loop
from gpcert.model.problem import require_extent
from gpcert.model.sets.box import Box
from gpcert.search.trim import loop_rest

# A saturated input would otherwise lie on the domain's wall.
_MARGIN = 0.1


class DomainKeys(Keys):
    box: Numbers = None

    def plant_box(self, model: Model) -> Box:
        """The ranges of the plant's states, which are needed before the controller is built."""
        states, given = model.states, self.box
        if isinstance(given, Mapping):
            given = {name: given[name] for name in states if name in given}
        elif depth(given) >= 2:
            given = given[: len(states)]
        default = np.full((len(states), 2), np.nan)
        if model.extent is not None:
            default = np.column_stack([model.extent.low, model.extent.high])
        ranges = per_name("box", given, states, default)
        require(
            not np.isnan(ranges).any(),
            "box needs a [low, high] for each state, since the model has no data to give one",
        )
        for name, (low, high), extent in zip(states, ranges, default, strict=True):
            is_constant = low == high == extent[0] == extent[1]
            require(not is_constant, f"{name!r} is constant in the data, so box needs its range")
        box = Box(*ranges.T)
        require_extent(states, box)
        return box

    def space(self, loop: Loop, plant: Box, named: BoolArray) -> Space:
        """`named` marks the states whose set point is given. Others rest where the loop does."""
        controller, count = loop.controller, plant.dimension
        rest, default = np.zeros(count) if controller is None else controller.setpoint, plant
        if controller is not None and (controller.memory or not named.all()):
            rest = _rest(loop, controller, plant, named)
            default = _with_memory(loop, controller, plant, rest)
        space = Space(loop.states, count, rest, default)
        domain = space.box(self.box, default)
        require_extent(loop.states, domain)
        for at in range(count, loop.dimension):
            require(
                domain.low[at] <= rest[at] <= domain.high[at],
                f"the range of {loop.states[at]!r} must hold its trim, {rest[at]:.6g}",
            )
        return space._replace(domain=domain)


def _rest(loop: Loop, controller: Controller, plant: Box, named: BoolArray) -> Array:
    start = np.concatenate(
        [
            np.where(named, controller.setpoint, plant.center),
            np.zeros(len(controller.law.memory)),
            np.tile(controller.feedforward, controller.delay),
        ]
    )
    rest = loop_rest(loop, start, _with_memory(loop, controller, plant, start).widths)
    rest[: plant.dimension] = np.where(
        named, controller.setpoint, np.clip(rest[: plant.dimension], plant.low, plant.high)
    )
    return rest


def _with_memory(loop: Loop, controller: Controller, plant: Box, rest: Array) -> Box:
    """The plant's box, and ranges that the controller's states have no cause to leave."""
    count, own = plant.dimension, len(controller.law.memory)
    limits = Box(*controller.limits.T)
    states = np.vstack([rest[:count], plant.sample(1000, np.random.default_rng(0))])
    trim = rest[count:]
    sent = _inputs_sent(loop, controller, states, trim)
    swing = controller.law.memory_swing(
        Box(plant.low - rest[:count], plant.high - rest[:count]),
        Box(limits.low - sent[0], limits.high - sent[0]),
    )
    lowest = np.where(np.isfinite(limits.low), limits.low, sent.min(axis=0))
    highest = np.where(np.isfinite(limits.high), limits.high, sent.max(axis=0))
    low = np.minimum(np.append(trim[:own] + swing.low, np.tile(lowest, controller.delay)), trim)
    high = np.maximum(np.append(trim[:own] + swing.high, np.tile(highest, controller.delay)), trim)
    margin = np.where(high > low, _MARGIN * (high - low), np.maximum(np.abs(trim), 1.0))
    return Box(np.append(plant.low, low - margin), np.append(plant.high, high + margin))


def _inputs_sent(loop: Loop, controller: Controller, states: Array, memory: Array) -> Array:
    """What the controller sends at each of the plant's states, before any delay."""
    points = np.hstack([states, np.tile(memory, (len(states), 1))])
    graph, rows, outputs = loop.graph
    first = loop.dimension - len(controller.queue)
    nodes = outputs[first:][: len(controller.feedforward)] or rows[states.shape[1] :]
    return np.nan_to_num(graph.evaluate(points, nodes))
