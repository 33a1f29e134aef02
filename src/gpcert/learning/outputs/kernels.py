"""The GPs of a model with hidden states, whose hyperparameters are chosen by free runs.

One-step residuals of noisy differences say little of the plant, so no likelihood is searched.
"""

from collections.abc import Callable
from typing import NamedTuple, TypeVar

import numpy as np

from gpcert._base.values import Array
from gpcert.learning.outputs.selection import Selection
from gpcert.learning.settings import GpSettings
from gpcert.model.dynamics import Model
from gpcert.model.gp.kernels import Kernel, simple_kernel

T = TypeVar("T")
NO_SIGNAL = 1e-6
_ROUNDS = 2
_MOVES = {
    "signal": (4, 1, 0.25),
    "inputs": (1, 4, 0.5),
    "hidden": (1, 4, 0.5),
    "outputs": (1, 2, 0.5),
}


class Width(NamedTuple):
    """A GP's prior. `slowings` is as for `estimate_equations`."""

    signal: float = 0.5  # over the residuals' root mean square
    # The length scales along each kind of variable, in its standard deviations.
    outputs: float = 3.0
    hidden: float = 3.0
    inputs: float = 3.0
    slowings: int = 0

    def kernel(self, form: GpSettings, model: Model, scales: Array, spread: float) -> Kernel:
        """`scales` are infinite along the variables that the GP is not to see."""
        lengths = np.full(len(scales), self.hidden)
        lengths[model.measured] = self.outputs
        past = model.structure.past_inputs if model.structure else 0
        lengths[len(scales) - (past + 1) * len(model.inputs) :] = self.inputs
        return simple_kernel(form.family, lengths * scales, self.signal * spread, form.shape)


def best_width(selection: Selection[T], choice: Callable[[Width], T], first: Width) -> Width:
    """Search from `first`, one hyperparameter at a time.

    A move must clearly help, unless it raises the signal: that prior claims less.
    """
    width = first
    for _ in range(_ROUNDS):
        start = width
        for name, factors in _MOVES.items():
            tried = [width._replace(**{name: getattr(width, name) * each}) for each in factors]
            width = {choice(each): each for each in tried}[selection.best(map(choice, tried))]
        if width == start:
            break
    return width
