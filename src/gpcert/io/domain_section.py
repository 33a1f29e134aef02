"""The `[domain]` section, and its defaults."""

from collections.abc import Mapping

import numpy as np

from gpcert.io.schema import Keys, Numbers, depth, per_name
from gpcert.io.space import Space
from gpcert.problem.problem import require_extent
from gpcert.sets.box import Box
from gpcert.system.loop import Loop
from gpcert.system.model import Model
from gpcert.values import require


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
        box = Box(*ranges.T)
        require_extent(states, box)
        return box

    def space(self, loop: Loop, plant: Box) -> Space:
        rest = np.zeros(loop.dimension) if loop.controller is None else loop.controller.setpoint
        return Space(loop.states, plant.dimension, rest, plant)._replace(domain=plant)
