"""How well the log determines what each input does."""

import numpy as np

from gpcert._base.values import Array, BoolArray, frozen
from gpcert.learning.checks.cross_validation import FOLDS, CrossValidation
from gpcert.learning.prior_fit import copied_variables
from gpcert.learning.subset import evenly
from gpcert.learning.transitions import Transitions
from gpcert.model.dynamics import Model
from gpcert.model.gp.kernels import Factor

_PROBES, _POLICY_ROWS = 60, 250
_NUDGE = 0.25  # in standard deviations of the input
_FIRM_ERRORS = 2.5  # an effect is firm if it exceeds this many standard errors


@frozen
class Effect:
    """What one input does in a step to `state`, the state that it moves most.

    `size` is the typical change per unit of input, and `error` its standard error. `firm_share`
    is the share of the log where its sign, or its absence, is settled. `own_share` is the part of
    the input's spread that the other variables do not predict, and `moves` the number of
    independent values that it took.
    """

    input: str
    state: str
    size: float
    error: float
    is_negligible: bool
    firm_share: float
    own_share: float
    moves: float


def learned_inputs(validation: CrossValidation) -> list[int]:
    """The inputs, as variables, whose effect comes from the data and not from a given prior."""
    model = validation.model
    return [
        variable
        for variable in range(len(model.states), len(model.variables))
        if validation.fits_prior or any(gp.kernel.sees[variable] for _, gp in model.learned)
    ]


def measure_effect(validation: CrossValidation, variable: int) -> Effect:
    """The standard errors are the jackknife's, over the models that each lack one fold."""
    data, model = validation.data, validation.model
    moved, scale = _with_its_lags(data, variable), data.scales[variable]
    probes = data.rows[evenly(len(data), _PROBES)]
    whole = _slopes(model, probes, moved, _NUDGE * scale)
    by_fold = np.array([_slopes(f.model, probes, moved, _NUDGE * scale) for f in validation.folds])
    sizes = np.quantile(np.abs(whole), 0.75, axis=0)
    strengths = sizes / (data.change_scales + 1e-300)
    state = int(np.where(moved[: len(data.states)], -1.0, strengths).argmax())

    own_share = _own_share(validation, variable, moved)
    noise = model.noise_std[state]
    # Five folds can agree by luck, but no estimate beats that of a plain regression.
    least_error = noise / (scale * max(own_share, 1e-3) * np.sqrt(len(data)))
    errors = np.maximum(np.sqrt(FOLDS - 1) * by_fold[..., state].std(axis=0), least_error)
    agreed = by_fold[..., state].mean(axis=0) * np.sign(whole[:, state])
    is_firm = np.maximum(agreed, 0.3 * sizes[state]) > _FIRM_ERRORS * errors
    return Effect(
        input=data.variables[variable],
        state=data.states[state],
        size=float(np.copysign(sizes[state], whole[:, state].mean())),
        error=float(np.median(errors)),
        is_negligible=bool(sizes[state] * scale <= 0.15 * noise + 1e-9 * data.change_scales[state]),
        firm_share=float(is_firm.mean()),
        own_share=own_share,
        moves=_moves(data.standardised[:, variable]) if validation.has_runs else len(data),
    )


def _with_its_lags(data: Transitions, variable: int) -> BoolArray:
    """An input that acts after a delay acts through the states that remember it."""
    moved = np.arange(len(data.variables)) == variable
    copies = copied_variables(data)
    for _ in copies:
        for state, source in copies.items():
            moved[state] |= moved[source]
    return moved


def _slopes(model: Model, probes: Array, moved: BoolArray, nudge: float) -> Array:
    nudged = np.vstack([probes + nudge * moved, probes - nudge * moved])
    above, below = np.split(model.mean(nudged), 2)
    return (above - below) / (2 * nudge)


def _own_share(validation: CrossValidation, variable: int, moved: BoolArray) -> float:
    """The held-out error of the best of a few regressions of the input on everything else."""
    chosen = evenly(len(validation.data), _POLICY_ROWS)
    points = validation.data.standardised[chosen]
    others, values = points[:, ~moved], points[:, variable]
    distances = Factor("squared_exponential", np.ones(others.shape[1]))
    halved = distances.half_squared_distances(others, others)
    plane = 10 * (1 + others @ others.T) + 0.01 * np.eye(len(chosen))
    misses = [np.linalg.norm(values)]
    for curved in (0.0, np.exp(-halved / 4), np.exp(-2 * halved)):
        inverse = np.linalg.inv(plane + curved)
        weights, parts = inverse @ values, [fold.held[chosen] for fold in validation.folds]
        errors = [np.linalg.solve(inverse[held][:, held], weights[held]) for held in parts]
        misses.append(np.linalg.norm(np.concatenate(errors)))
    return float(np.min(misses) / (misses[0] or 1))


def _moves(values: Array) -> float:
    """The length of the series over the lag at which its autocorrelation falls to 1/e."""
    products = np.fft.irfft(np.abs(np.fft.rfft(values, 2 * len(values))) ** 2)[: len(values)]
    return len(values) / max(1, int(np.argmax(products < products[0] / np.e)))
