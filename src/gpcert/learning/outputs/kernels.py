"""The GPs of a model with hidden states, whose hyperparameters are chosen by free runs.

One-step residuals of noisy differences say little of the plant, so no likelihood is searched.
"""

from collections.abc import Callable
from typing import NamedTuple, TypeVar

import numpy as np

from gpcert._base.values import BoolArray
from gpcert.learning.outputs.selection import Selection
from gpcert.learning.settings import GpSettings
from gpcert.learning.transitions import Transitions
from gpcert.model.gp.kernels import Kernel, simple_kernel

T = TypeVar("T")
NO_SIGNAL = 1e-6


class Width(NamedTuple):
    """A GP's prior. `slowings` is as for `estimate_equations`."""

    signal: float = 0.5  # over the residuals' root mean square
    length: float = 3.0  # in each variable's standard deviations
    slowings: int = 0

    def kernel(self, form: GpSettings, data: Transitions, seen: BoolArray, spread: float) -> Kernel:
        lengths = np.where(seen & data.varies, self.length * data.scales, np.inf)
        return simple_kernel(form.family, lengths, self.signal * spread, form.shape)


def best_width(selection: Selection[T], choice: Callable[[Width], T], first: Width) -> Width:
    """Search from `first`, one hyperparameter at a time.

    Of priors that predict equally well the widest is taken, since it claims the least.
    """
    width = first
    for _ in range(2):
        start = width
        for name, factors in (("signal", (4, 1, 0.25)), ("length", (1, 0.6, 1.7))):
            tried = [width._replace(**{name: getattr(width, name) * each}) for each in factors]
            width = {choice(each): each for each in tried}[selection.best(map(choice, tried))]
        if width == start:
            break
    return width
