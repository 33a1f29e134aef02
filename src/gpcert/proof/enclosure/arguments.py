"""What the controller can hand to the plant, whatever the plant is."""

from dataclasses import replace

import numpy as np

from gpcert._base.values import Array
from gpcert.model.loop import Loop
from gpcert.model.priors import LinearPrior
from gpcert.model.sets.box import Box
from gpcert.proof.enclosure.closed_loop import Enclosure

_MARGIN = 2.0**-7


def linear_plant_enclosure(loop: Loop, domain: Box, matrix: Array) -> Enclosure:
    """Of the loop's controller around the plant x⁺ = matrix·(x, u)."""
    prior = LinearPrior(matrix, np.zeros(len(matrix)))
    model = replace(loop.model, prior=prior, posteriors=(None,) * len(matrix))
    return Enclosure(Loop(model, loop.controller), domain)


def controller_enclosure(loop: Loop, domain: Box) -> Enclosure:
    """For bounds on the inputs. It is finite even where the model's own enclosure is not."""
    shape = len(loop.model.states), len(loop.model.variables)
    return linear_plant_enclosure(loop, domain, np.zeros(shape))


def reachable_arguments(loop: Loop, domain: Box) -> Box:
    """A box that holds the GPs' arguments from anywhere in the domain, errors included."""
    plant = len(loop.model.states)
    enclosure = controller_enclosure(loop, domain)
    found = enclosure.over_boxes(domain.center[None], domain.widths * (0.5 + _MARGIN))
    low, high = found.low[0], found.high[0]
    margin = np.pad(_MARGIN * (high - low)[plant:], (plant, 0)) + 1e-12 * (abs(low) + abs(high))
    return Box(low - margin, high + margin)
