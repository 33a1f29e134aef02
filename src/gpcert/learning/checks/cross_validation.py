"""Cross-validation: how the model does on stretches of the log that it was not given."""

from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from gpcert._base.values import Array, BoolArray, IntArray
from gpcert._jit.threads import in_threads
from gpcert.learning.prior_fit import least_squares, residuals_of
from gpcert.learning.subset import evenly, representative
from gpcert.learning.transitions import Transitions
from gpcert.model.dynamics import Model, Scores
from gpcert.model.gp.posterior import condition

FOLDS = 5
_STRETCHES = 10
_TRAINING_ROWS, _TESTED_PAIRS = 1000, 2000
_FREE_RUN_STEPS, _FREE_RUNS = 100, 100


class Fold(NamedTuple):
    """The model and a linear one, both learned without the rows that are `held` out."""

    held: BoolArray
    model: Model
    linear: Model


class FreeRuns(NamedTuple):
    """Root-mean-square errors of the model and of the linear one, each (steps, states).

    `expected` is what the model's own noise would cause. On an unstable plant it grows fast.
    """

    own: Array
    linear: Array
    expected: Array


class CrossValidation:
    """Each fold keeps the hyperparameters, and learns the GPs and a least-squares prior again."""

    def __init__(self, model: Model, data: Transitions, *, fits_prior: bool) -> None:
        self.model, self.data, self.fits_prior = model, data, fits_prior
        self.has_runs = bool(data.continued.mean() > 0.5)
        # Neighbours in a run resemble each other, so whole stretches are held out.
        self._stretches = _stretches(data) if self.has_runs else np.arange(len(data))
        used = representative(data.standardised, _TRAINING_ROWS)
        self.folds = in_threads(
            lambda k: self._fold(self._stretches % FOLDS == k, used), range(FOLDS)
        )
        firsts = evenly(len(data) - 1, _TESTED_PAIRS)
        self.tested = np.union1d(firsts, firsts + 1)
        self.errors, self.deviations, self.linear_errors = self._one_step()

    @cached_property
    def free_runs(self) -> FreeRuns:
        """Each run starts from a logged state, and is then given only the logged inputs."""
        goes_on = self.data.continued & np.append(np.diff(self._stretches) == 0, False)
        places, ends = np.arange(len(goes_on)), np.flatnonzero(~goes_on)
        remaining = ends[np.searchsorted(ends, places)] - places + 1
        steps = min(_FREE_RUN_STEPS, int(np.median(remaining)))
        if steps == 1:
            one_step = (self.errors, self.linear_errors, self.deviations)
            return FreeRuns(*(_rms(errors[:, None]) for errors in one_step))
        starts = np.flatnonzero(remaining >= steps)
        runs = starts[evenly(len(starts), _FREE_RUNS), None] + np.arange(steps)
        by_fold = [self._run_errors(fold, runs[fold.held[runs[:, 0]]]) for fold in self.folds]
        return FreeRuns(*map(_rms, np.concatenate(by_fold, axis=1)))

    def scores(self) -> Scores:
        own, linear, _ = self.free_runs
        one_step, linear_one_step = _rms(self.errors), _rms(self.linear_errors)
        return Scores(one_step, linear_one_step, _rms(own), _rms(linear), len(own))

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

    def _run_errors(self, fold: Fold, runs: IntArray) -> Array:
        """The three parts of `FreeRuns` for each run, before averaging."""
        logged = self.data.successors[runs]
        noise = self.model.noise_std * np.random.default_rng(0).standard_normal(logged.shape)
        both = self._replay(fold.model, np.vstack([runs, runs]), np.vstack([0 * noise, noise]))
        own, disturbed = np.split(both, 2)
        linear = self._replay(fold.linear, runs, 0 * noise)
        return np.array([own - logged, linear - logged, disturbed - own])

    def _replay(self, model: Model, runs: IntArray, noise: Array) -> Array:
        """The states along `runs`, each a row of transition numbers: (runs, steps, states)."""
        low, high = self._walls
        states, paths = self.data.starts[runs[:, 0]], np.empty_like(noise)
        for step, places in enumerate(runs.T):
            inputs = self.data.rows[places, len(low) :]
            states = model.mean(np.hstack([states, inputs])) + noise[:, step]
            # A run that has diverged stays one range beyond the data, so that sums stay finite.
            paths[:, step] = states = np.fmin(np.fmax(states, low), high)
        return paths

    @cached_property
    def _walls(self) -> tuple[Array, Array]:
        low, high = self.data.successors.min(axis=0), self.data.successors.max(axis=0)
        return 2 * low - high, 2 * high - low


def _stretches(data: Transitions) -> IntArray:
    """Each row's stretch. They are shorter where the inputs move, so that no fold has it all."""
    inputs = data.standardised[:, len(data.states) :]
    moves = np.abs(np.diff(inputs, axis=0, prepend=inputs[:1])).sum(axis=1)
    # One large move must not use up a whole stretch.
    shares = 1 / len(data) + np.minimum(moves / (moves.sum() or 1.0), 0.25 / _STRETCHES)
    middles = (np.cumsum(shares) - 0.499 * shares) / shares.sum()
    return (middles * _STRETCHES).astype(np.int64)


def _rms(values: Array) -> Array:
    return np.sqrt(np.mean(np.square(values), axis=0))
