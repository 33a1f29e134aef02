"""Training: the prior mean, then a GP for what it leaves of each state."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from gpcert._base.errors import located
from gpcert._base.values import Array, IntArray
from gpcert._jit.threads import in_threads
from gpcert.learning.hyperparameters import HyperparameterSearch
from gpcert.learning.prior_fit import (
    PriorChoice,
    chosen_prior,
    exact_states,
    residuals_of,
    resolutions,
    with_lags,
)
from gpcert.learning.settings import GpSettings
from gpcert.learning.spikes import find_outliers
from gpcert.learning.subset import representative
from gpcert.learning.transitions import Transitions
from gpcert.model.dynamics import Model
from gpcert.model.gp.posterior import Posterior, condition
from gpcert.model.sets.box import Box

# Many starts are tried on few rows, and ever fewer on more.
_FIRST_ROWS, _ROUGH_ROWS, _MIDDLE_ROWS, _FINAL_ROWS = 100, 300, 700, 1000
_SAMPLE_ROWS = 2000


class Training:
    """The searches of all states on one set of transitions."""

    def __init__(self, data: Transitions, choice: PriorChoice, given: Sequence[GpSettings]) -> None:
        self.data, self.given = data, given
        self.fits_plane = isinstance(choice, str) and choice == "linear"
        may_be_exact = np.array([settings.free[-2:].all() for settings in given])
        prior = chosen_prior(choice, data)
        residuals_of(prior, data)  # Refuses an unsuitable prior before it is edited.
        self._prior = with_lags(prior, data, may_be_exact)
        self.residuals = residuals_of(self._prior, data)
        self.is_exact = may_be_exact & exact_states(choice, self.residuals, data)
        resolution = resolutions(data)
        self._searches = {
            state: HyperparameterSearch(settings, data, self.residuals[:, state], resolution[state])
            for state, settings in enumerate(given)
            if settings.free.any() and not self.is_exact[state]
        }

    def fit_roughly(self) -> IntArray:
        """Search on a few rows, and return the transitions that then look like outliers."""
        used = representative(self.data.standardised, _ROUGH_ROWS)
        first = used[representative(self.data.standardised[used], _FIRST_ROWS)]

        def outliers_in(state: int) -> IntArray:
            self._searches[state].explore(first)
            self._searches[state].extend(used)
            noise_std, targets = self.settings(state).noise_std, self.residuals[:, state]
            if noise_std == 0:
                return used[:0]
            gp = self._posterior(state, used)
            return find_outliers(self.data, state, targets, noise_std, gp, used)

        found = in_threads(outliers_in, list(self._searches))
        return np.unique(np.concatenate([used[:0], *found]))

    def refine(self) -> None:
        """Carry the rough fit's best hyperparameters on to more rows."""
        final = representative(self.data.standardised, _FINAL_ROWS)
        middle = final[representative(self.data.standardised[final], _MIDDLE_ROWS)]

        def refine_state(state: int) -> None:
            if len(middle) > 1.5 * _ROUGH_ROWS:
                self._searches[state].extend(middle)
            self._searches[state].polish(final)

        in_threads(refine_state, list(self._searches))

    def model(self, dt: float | None) -> Model:
        """Exact GPs on the `sample`, with the fitted numbers taken as certain."""
        data, states = self.data, range(len(self.given))
        posteriors = in_threads(lambda state: self._posterior(state, self.sample), states)
        noise_std = np.array([self.settings(state).noise_std for state in states])
        visited = np.vstack([data.starts, data.successors])
        extent = Box(visited.min(axis=0), visited.max(axis=0))
        return Model(
            data.states, data.inputs, self._prior, tuple(posteriors), noise_std, extent, dt
        )

    def noise_floors(self) -> Array:
        """For each state, the least noise_std that the fit allowed; 0 if it fitted none."""
        floors = np.zeros(len(self.given))
        for state, search in self._searches.items():
            floors[state] = search.noise_floor() if self.given[state].free[-1] else 0.0
        return floors

    @cached_property
    def sample(self) -> IntArray:
        """The rows that exact GPs are given: all of them only if nothing is fitted."""
        is_fitted = self.fits_plane or any(settings.free.any() for settings in self.given)
        return representative(self.data.standardised, _SAMPLE_ROWS if is_fitted else len(self.data))

    def settings(self, state: int) -> GpSettings:
        given = self.given[state]
        if self.is_exact[state]:
            return given.with_values(np.append(given.lengthscales, [0.0, 0.0]))
        return self._searches[state].best() if state in self._searches else given

    def _posterior(self, state: int, used: IntArray) -> Posterior | None:
        settings = self.settings(state)
        if settings.signal_std == 0:
            return None
        rows, targets = self.data.rows[used], self.residuals[used, state]
        with located(f"state {self.data.states[state]!r}"):
            return condition(settings.kernel(), rows, targets, settings.noise_std**2)
