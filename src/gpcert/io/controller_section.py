"""The `[controller]` section: the keys of each type, and the controller that they describe."""

from pathlib import Path
from typing import Any

import numpy as np

from gpcert.control.controller import Controller
from gpcert.control.laws import Law, LinearLaw
from gpcert.io.networks import read_network
from gpcert.io.schema import Keys, Numbers, as_table, depth, per_name, require_known
from gpcert.sets.box import Box
from gpcert.system.model import Model
from gpcert.values import require


class ControllerKeys(Keys):
    type: str
    setpoint: Numbers = None
    feedforward: Numbers = None
    limits: Numbers = None

    def law(self, model: Model, folder: Path) -> Law:
        raise NotImplementedError

    def controller(self, model: Model, domain: Box, folder: Path) -> Controller:
        states, inputs = model.states, model.inputs
        require(inputs, "the model has no inputs, so leave this section out")
        free = np.tile([-np.inf, np.inf], (len(inputs), 1))
        return Controller(
            self.law(model, folder),
            per_name("setpoint", self.setpoint, states, np.zeros(len(states))),
            per_name("feedforward", self.feedforward, inputs, np.zeros(len(inputs))),
            per_name("limits", self.limits, inputs, free, infinite=True),
        )


class LinearKeys(ControllerKeys):
    gain: Numbers

    def law(self, model: Model, folder: Path) -> Law:
        return LinearLaw([self.gain] if depth(self.gain) == 1 else self.gain)


class ConstantKeys(ControllerKeys):
    def law(self, model: Model, folder: Path) -> Law:
        return LinearLaw(np.zeros((len(model.inputs), len(model.states))))


class NetworkKeys(ControllerKeys):
    file: Any

    def law(self, model: Model, folder: Path) -> Law:
        return read_network(folder / self.file)


_TYPES: dict[str, type[ControllerKeys]] = {
    "linear": LinearKeys,
    "constant": ConstantKeys,
    "network": NetworkKeys,
}


def controller_keys(table: object) -> ControllerKeys:
    given = as_table(table)
    require("type" in given, f"the key 'type' is missing; known types: {', '.join(_TYPES)}")
    require_known([given["type"]], list(_TYPES), "type")
    return _TYPES[given["type"]].parse(given)
