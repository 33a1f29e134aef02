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
_ROUNDS = 3
# Each hyperparameter's factors, in order of preference.
_MOVES = {
    "signal": (4, 1, 0.25),
    "inputs": (4, 1, 0.5),
    "hidden": (4, 1, 0.5),
    "outputs": (2, 1, 0.5),
}
_LONGEST = 100.0  # for a length scale, and for the signal
_AS_GOOD = 1.04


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

    Of priors that predict equally well, it takes the smoother, and that with the larger signal.
    """
    width = first
    for _ in range(_ROUNDS):
        start = width
        for name, factors in _MOVES.items():
            tried = [width._replace(**{name: getattr(width, name) * each}) for each in factors]
            widths = {choice(each): each for each in tried if getattr(each, name) <= _LONGEST}
            width = widths[selection.best(widths, _AS_GOOD)]
        if width == start:
            break
    return width
