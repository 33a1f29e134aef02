"""Encloses the GPs' arguments, which are the states and the controller's inputs, for any plant.

See docs/proofs/band.md.
"""

from dataclasses import replace

import numpy as np

from gpcert._base.values import Array
from gpcert.model.loop import Loop
from gpcert.model.priors import LinearPrior
from gpcert.model.sets.box import Box
from gpcert.proof.arithmetic.rounding import UNIT, UP
from gpcert.proof.enclosure.closed_loop import Enclosure


def linear_plant_enclosure(loop: Loop, domain: Box, matrix: Array) -> Enclosure:
    """Of the loop's controller around the plant x⁺ = matrix·(x, u)."""
    prior = LinearPrior(matrix, np.zeros(len(matrix)))
    model = replace(loop.model, prior=prior, posteriors=(None,) * len(matrix))
    return Enclosure(replace(loop, model=model), domain)


def controller_enclosure(loop: Loop, domain: Box) -> Enclosure:
    """For bounds on the inputs. It is finite even where the model's own enclosure is not."""
    shape = len(loop.model.states), len(loop.model.variables)
    return linear_plant_enclosure(loop, domain, np.zeros(shape))


def arguments_over(enclosure: Enclosure, low: Array, high: Array) -> tuple[Array, Array]:
    """The corners of boxes that hold the GPs' arguments, errors included, over boxes of states."""
    radii = (0.5 * (high - low) + 2 * UNIT * (np.abs(low) + np.abs(high))) * UP
    found = enclosure.over_boxes(0.5 * (low + high), radii)
    plant = len(enclosure.loop.model.states)
    found.low[:, :plant], found.high[:, :plant] = low[:, :plant], high[:, :plant]
    return found.low, found.high


def reachable_arguments(enclosure: Enclosure) -> Box:
    """A box, perhaps infinite, that holds the GPs' arguments from anywhere in the domain."""
    low, high = arguments_over(enclosure, enclosure.domain.low[None], enclosure.domain.high[None])
    return Box(low[0], high[0])
