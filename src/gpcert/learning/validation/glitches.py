"""Telling a sensor's glitch, which later readings do not inherit, from a disturbance."""

from typing import Literal

import numpy as np

from gpcert._base.values import Array, BoolArray
from gpcert.model.dynamics import Model

GLITCH_SIGMAS = 4.0
# At most one step in so many may be a glitch. More are sensor noise, which the model must include.
_STEPS_PER_GLITCH = 20
_SPAN = 4  # the steps that one reading can spoil, through delayed or differenced states
_RUNS = 32
_MARGIN = 9.0  # in squared standard deviations: a likelihood ratio of 90


def glitched_steps(
    model: Model, rows: Array, successors: Array, stds: Array, large: BoolArray
) -> BoolArray:
    """The steps to leave out of the tests, given those whose error is `large`."""
    glitched, most = np.zeros(len(rows), bool), len(rows) // _STEPS_PER_GLITCH
    if not most or large.sum() > _SPAN * most:
        return glitched
    # Whether each step starts where the one before ended, and so belongs to the same run.
    follows = np.append(False, (rows[1:, : len(model.states)] == successors[:-1]).any(axis=1))
    inherited, count = np.zeros_like(glitched), 0
    # A glitch may be within the noise of its own state, and show a step later in another.
    for first in np.flatnonzero(large | np.append(large[1:], False)):
        length = 1 + int(np.cumprod(follows[first + 1 : first + _SPAN]).sum())
        if not glitched[first]:
            steps = slice(first, first + length)
            cause, spoilt = _cause(model, rows[steps], successors[steps], stds[first])
            glitched[first : first + spoilt] = True
            count += cause == "sensor"
            # A glitch in a run's first reading looks just like a disturbance.
            inherited[first] = cause == "plant" and follows[first]
    if count > most:
        return np.zeros_like(glitched)
    # Some errors have no clear cause, as at the end of a run. Excuse only about as many of those as
    # there were clear glitches.
    glitched[np.flatnonzero(large & ~glitched & ~inherited)[: 1 + count]] = True
    return glitched


def _cause(
    model: Model, rows: Array, successors: Array, std: Array
) -> tuple[Literal["sensor", "plant", "unknown"], int]:
    """The cause of the first step's error, and the number of steps that a glitch has spoilt.

    The model is run on the logged inputs, both ignoring and believing that step's reading.
    """
    random, size = np.random.default_rng(0), len(std)
    ignoring = random.normal(model.mean(rows[:1]), std, (_RUNS, size))
    states = np.vstack([successors[0], ignoring])
    for step in range(1, len(rows)):
        means = model.mean(np.hstack([states, np.tile(rows[step, size:], (_RUNS + 1, 1))]))
        spread = np.hypot(means[1:].std(axis=0), std) + 1e-150
        believed = (successors[step] - means[0]) / spread
        ignored = (successors[step] - means[1:].mean(axis=0)) / spread
        gain = believed @ believed - ignored @ ignored
        if gain > _MARGIN and np.abs(ignored).max() < GLITCH_SIGMAS:
            return "sensor", step + 1
        if gain < -_MARGIN and np.abs(believed).max() < GLITCH_SIGMAS:
            return "plant", 0
        states = np.vstack([means[0], random.normal(means[1:], std)])
    return "unknown", 0
