"""Cross-validation: how the model does on stretches of the log that it was not given."""

from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from gpcert.gp.posterior import condition
from gpcert.learning.prior_fit import least_squares, residuals_of
from gpcert.learning.subset import evenly, representative
from gpcert.learning.transitions import Transitions
from gpcert.system.model import Model, Scores
from gpcert.values import Array, BoolArray, IntArray

FOLDS = 5
_STRETCHES = 10
_TRAINING_ROWS, _TESTED_PAIRS = 1000, 2000
_FREE_RUN_STEPS, _FREE_RUNS = 100, 100


class Fold(NamedTuple):
    """The model and a linear one, both learned without the rows that are `held` out."""

    held: BoolArray
    model: Model
    linear: Model


class Validation:
    """Each fold keeps the hyperparameters, and learns the GPs and a least-squares prior again."""

    def __init__(self, model: Model, data: Transitions, *, fits_prior: bool) -> None:
        self.model, self.data, self.fits_prior = model, data, fits_prior
        self.has_runs = bool(data.continued.mean() > 0.5)
        # Neighbours in a run resemble each other, so whole stretches are held out.
        places = np.arange(len(data))
        self._stretches = places * _STRETCHES // len(data) if self.has_runs else places
        used = representative(data.standardised, _TRAINING_ROWS)
        self.folds = [self._fold(self._stretches % FOLDS == k, used) for k in range(FOLDS)]
        firsts = evenly(len(data) - 1, _TESTED_PAIRS)
        self.tested = np.union1d(firsts, firsts + 1)
        self.errors, self.deviations, self.linear_errors = self._one_step()

    @cached_property
    def free_run_errors(self) -> tuple[Array, Array]:
        """The model's and the linear model's mean squared errors: (steps, states) each.

        Both start from logged states, and are then given only the logged inputs.
        """
        goes_on = self.data.continued & np.append(np.diff(self._stretches) == 0, False)
        places, ends = np.arange(len(goes_on)), np.flatnonzero(~goes_on)
        remaining = ends[np.searchsorted(ends, places)] - places + 1
        steps = min(_FREE_RUN_STEPS, int(np.median(remaining)))
        if steps == 1:
            return np.mean(self.errors**2, axis=0)[None], np.mean(self.linear_errors**2, axis=0)[
                None
            ]
        starts = np.flatnonzero(remaining >= steps)
        starts = starts[evenly(len(starts), _FREE_RUNS)]
        totals = np.zeros((2, steps, len(self.data.states)))
        for fold in self.folds:
            for total, model in zip(totals, (fold.model, fold.linear), strict=True):
                total += self._free_run(model, starts[fold.held[starts]], steps)
        return totals[0] / len(starts), totals[1] / len(starts)

    def scores(self) -> Scores:
        squares = (self.errors**2, self.linear_errors**2, *self.free_run_errors)
        one_step, linear, free_run, linear_free_run = (np.sqrt(s.mean(axis=0)) for s in squares)
        return Scores(one_step, linear, free_run, linear_free_run, len(squares[2]))

    def _fold(self, held: BoolArray, used: IntArray) -> Fold:
        model, linear = self.model, least_squares(self.data[~held])
        prior, training = linear if self.fits_prior else model.prior, self.data[used[~held[used]]]
        posteriors, targets = list(model.posteriors), residuals_of(prior, training)
        for state, gp in model.learned:
            noise = gp.noise_variance.mean()
            posteriors[state] = condition(gp.kernel, training.rows, targets[:, state], noise)
        return Fold(
            held,
            replace(model, prior=prior, posteriors=tuple(posteriors)),
            replace(model, prior=linear, posteriors=(None,) * len(posteriors)),
        )

    def _one_step(self) -> Array:
        tested = self.data[self.tested]
        means, deviations, linear = np.empty((3, *tested.successors.shape))
        for fold in self.folds:
            held = fold.held[self.tested]
            means[held], deviations[held] = fold.model.moments(tested.rows[held])
            linear[held] = fold.linear.mean(tested.rows[held])
        return np.array([tested.successors - means, deviations, tested.successors - linear])

    def _free_run(self, model: Model, starts: IntArray, steps: int) -> Array:
        data, count = self.data, len(self.data.states)
        low, high = self._walls
        states, squares = data.starts[starts], np.empty((steps, count))
        for step in range(steps):
            states = model.mean(np.hstack([states, data.rows[starts + step, count:]]))
            # A run that has diverged stays one range beyond the data, so that sums stay finite.
            states = np.fmin(np.fmax(states, low), high)
            squares[step] = np.square(states - data.successors[starts + step]).sum(axis=0)
        return squares

    @cached_property
    def _walls(self) -> tuple[Array, Array]:
        low, high = self.data.successors.min(axis=0), self.data.successors.max(axis=0)
        return 2 * low - high, 2 * high - low
