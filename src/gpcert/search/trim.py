"""Where a plant or a loop is at rest, and the LQR gain there. These are designs, not proofs."""

import dataclasses
from collections.abc import Callable
from functools import partial

import numpy as np
import scipy.linalg

from gpcert._base.errors import ModelError
from gpcert._base.values import Array, BoolArray
from gpcert.model.control.controller import Controller
from gpcert.model.control.laws import LinearLaw
from gpcert.model.control.state_space import unlimited
from gpcert.model.dynamics import Model
from gpcert.model.loop import Loop
from gpcert.model.sets.box import Box

Batched = Callable[[Array], Array]

# These four are shares of a variable's range.
_AT_REST = 1e-8  # the most that a state may move in a step, and still be at rest
_DIFFERENCE = 1e-4  # the step of central differences
_NEAR = 0.05  # how far a trim may be from the set point
_AT_LIMIT = 0.01  # an input this close to a limit is reported as resting at it
_STARTS = 8
_REWEIGHTINGS = 12


class _RestSolver:
    """Looks for a row of states and inputs at which the plant's mean does not move."""

    def __init__(self, model: Model, domain: Box, limits: Box) -> None:
        self.model, self.domain, self.limits = model, domain, limits
        self.usual_inputs = _usual_inputs(model, domain, limits)
        self.scales = np.append(domain.widths, self.usual_inputs.widths)

    def motion(self, rows: Array) -> Array:
        """The change of each state in one step, as a share of its range."""
        return (self.model.mean(rows) - rows[:, : self.domain.dimension]) / self.domain.widths

    def solve(self, start: Array, states: Box, inputs: Box) -> tuple[Array, float]:
        return _gauss_newton(self.motion, start, self.scales, _joined(states, inputs))


def lqr_controller(
    model: Model,
    domain: Box,
    wanted: Controller,
    named: BoolArray,
    q: Array | None,
    r: Array | None,
) -> Controller:
    """`wanted` with the trim and the gain for the `named` states of its set point.

    By default each state is weighed against half its range, and each input likewise.
    """
    count = len(model.states)
    solver = _RestSolver(model, domain, Box(*wanted.limits.T))
    trim, scales = _plant_trim(solver, wanted.setpoint, named), solver.scales
    slopes = _jacobian(model.mean, trim, scales) / scales[:count, None]
    weights = [
        np.eye(len(part)) if given is None else given * np.outer(part, part) / 4
        for given, part in ((q, scales[:count]), (r, scales[count:]))
    ]
    gain = _lqr_gain(slopes[:, :count], slopes[:, count:], *weights)
    gain *= np.outer(scales[count:], 1 / scales[:count])
    setpoint = np.where(named, wanted.setpoint, trim[:count])
    feedforward = trim[count:] - gain @ (trim[:count] - setpoint)
    return dataclasses.replace(
        wanted, law=LinearLaw(gain), setpoint=setpoint, feedforward=feedforward
    )


def loop_rest(loop: Loop, start: Array, scales: Array, held: int = 0) -> Array:
    """An equilibrium of the loop near `start`, or the nearest that it comes to one.

    The first `held` states stay as they are in `start`, and need not be at rest.
    """
    # A saturated input hides which way the equilibrium lies.
    loop, free = loop.without_limits(), np.arange(len(start)) >= held
    bounds = Box(np.where(free, -np.inf, start), np.where(free, np.inf, start))
    return _gauss_newton(lambda x: (loop.mean(x) - x) / scales * free, start, scales, bounds)[0]


@np.errstate(all="ignore")
def rest_within(loop: Loop, domain: Box, target: Array, tolerance: Array) -> Array | None:
    """The plant's states and inputs at a rest within the limits and the tolerance, if one is found.

    With fewer inputs than states, the target itself is seldom at rest, and the input that moves it
    least in one step may hold the plant far away. So the states are unknowns too.
    """
    assert loop.controller is not None
    model, limits, count = loop.model, Box(*loop.controller.limits.T), len(loop.model.states)
    states, aim = Box(domain.low[:count], domain.high[:count]), target[:count]
    solver, bounds = _RestSolver(model, states, limits), _joined(states, limits)
    allowed = np.maximum(tolerance[:count], _AT_REST * states.widths)

    def motion_and_offset(weights: Array, rows: Array) -> Array:
        return np.hstack([solver.motion(rows), weights * (rows[:, :count] - aim) / allowed])

    for start in (loop.rows(target[None])[0, count:], solver.usual_inputs.center):
        point, weights = np.append(aim, start), np.ones(count)
        for _ in range(_REWEIGHTINGS):
            # The offset counts for less each time, until only the motion is left.
            for pull in (1e-2, 1e-4, 1e-6):
                residuals = partial(motion_and_offset, pull * weights)
                point = _gauss_newton(residuals, point, solver.scales, bounds)[0]
            point, left = solver.solve(point, states, limits)
            misses = np.abs(point[:count] - aim) / allowed
            if left <= _AT_REST and misses.max() <= 1:
                return point
            # Lawson's reweighting turns least squares into minimising the largest miss. If even the
            # weighted mean square exceeds 1, no weights will bring every miss within tolerance.
            if not (left <= _AT_REST and weights**2 @ misses**2 <= weights @ weights):
                break
            weights *= np.sqrt(misses / misses.max())
    return None


def limit_sentences(loop: Loop, domain: Box, rest: Array) -> list[str]:
    """A sentence for each input that rests at a limit, judged by its range over the domain."""
    if loop.controller is None:
        return []
    points = np.vstack([rest, domain.sample(256, np.random.default_rng(0))])
    inputs = loop.rows(points)[:, len(loop.model.states) :].T
    sentences = []
    for name, values, limits in zip(loop.model.inputs, inputs, loop.controller.limits, strict=True):
        margins = np.abs(limits - values[0])
        if margins.min() <= _AT_LIMIT * np.ptp(values[np.isfinite(values)]):
            sentences.append(
                f"The input {name} rests at its limit of {limits[margins.argmin()]:g}, with "
                f"{margins.min():.2g} to spare, so it can correct in one direction only."
            )
    return sentences


def _plant_trim(solver: _RestSolver, setpoint: Array, named: BoolArray) -> Array:
    """States and inputs at rest, within the limits, at the named states or as near as may be."""
    model, domain, limits, count = solver.model, solver.domain, solver.limits, len(setpoint)
    held = Box(np.where(named, setpoint, domain.low), np.where(named, setpoint, domain.high))
    usual = _joined(held, solver.usual_inputs)
    starts = [usual.center, *usual.sample(_STARTS - 1, np.random.default_rng(0))]
    attempts = []
    for start in starts:
        attempts.append(solver.solve(start, held, limits))
        if attempts[-1][1] <= _AT_REST:
            return attempts[-1][0]
    best = min(attempts, key=lambda attempt: attempt[1])[0]
    # With more named states than inputs, a learned model is never at rest exactly there.
    near, miss = solver.solve(best, domain, limits)
    inside = ((near[count:] > limits.low) & (near[count:] < limits.high)).all()
    is_close = (np.abs(near - best)[:count] <= _NEAR * domain.widths)[named].all()
    if miss <= _AT_REST and inside and is_close:
        return near

    def listed(row: Array, shown: BoolArray) -> str:
        return ", ".join(f"{model.variables[at]} = {row[at]:.4g}" for at in np.flatnonzero(shown))

    message = f"[controller]: no trim: no input within the limits holds {listed(best, named)}"
    needed, left = solver.solve(best, held, Box(*unlimited(len(model.inputs)).T))
    if left <= _AT_REST:
        message += f"; that would take {listed(needed, np.arange(len(needed)) >= count)}"
    elif miss <= _AT_REST:
        message += f"; it can rest at {listed(near, np.ones(len(near), bool))}"
    raise ModelError(f"{message}. Move the setpoint, name fewer states in it, or widen the limits.")


def _joined(states: Box, inputs: Box) -> Box:
    return Box(np.append(states.low, inputs.low), np.append(states.high, inputs.high))


def _usual_inputs(model: Model, domain: Box, limits: Box) -> Box:
    """Each input's limits, else its logged range, else what moves a state by a tenth of its own."""
    count = len(model.states)
    middle = np.clip(0.0, limits.low, limits.high)
    if model.learned:
        logged = model.learned[0][1].rows[:, count:]
        middle, widths = logged.mean(axis=0), np.ptp(logged, axis=0)
    else:
        scales = np.append(domain.widths, np.ones(len(middle)))
        slopes = _jacobian(model.mean, np.append(domain.center, middle), scales)[:, count:]
        widths = 0.1 / np.abs(slopes / domain.widths[:, None]).max(axis=0)
    widths = np.where((widths > 0) & (widths < np.inf), widths, 1.0)
    limited = (limits.widths > 0) & (limits.widths < np.inf)
    return Box(
        np.where(limited, limits.low, middle - widths / 2),
        np.where(limited, limits.high, middle + widths / 2),
    )


def _lqr_gain(a: Array, b: Array, q: Array, r: Array) -> Array:
    try:
        cost = scipy.linalg.solve_discrete_are(a, b, q, r)
        gain = -np.linalg.solve(r + b.T @ cost @ b, b.T @ cost @ a)
        if np.abs(np.linalg.eigvals(a + b @ gain)).max() < 1:
            return gain
    except ValueError:
        pass
    raise ModelError(
        "[controller]: no LQR gain stabilises the model at its trim: an unstable motion does not "
        "respond to the inputs, or has no weight in Q"
    )


def _jacobian(function: Batched, point: Array, scales: Array) -> Array:
    """By central differences, per unit of `scales`."""
    steps = _DIFFERENCE * np.diag(scales)
    after, before = np.split(function(np.vstack([point + steps, point - steps])), 2)
    return (after - before).T / (2 * _DIFFERENCE)


def _gauss_newton(
    function: Batched, start: Array, scales: Array, bounds: Box
) -> tuple[Array, float]:
    """Minimise ‖function‖ within bounds, and return the point and the norm there.

    Each step is the shortest that solves the linearised problem, so among many solutions it finds
    one near `start`. A variable at a bound is held if it would move outward.
    """
    point = np.clip(start, bounds.low, bounds.high)
    residual = function(point[None])[0]
    for _ in range(50):
        slopes = _jacobian(function, point, scales)
        if not (np.isfinite(slopes).all() and np.isfinite(residual).all()):
            return point, np.inf
        downhill = -slopes.T @ residual
        stuck = np.where(downhill > 0, point >= bounds.high, point <= bounds.low)
        step = np.linalg.lstsq(slopes * ~stuck, -residual, rcond=1e-10)[0] * scales
        trials = np.clip(point + np.outer(0.5 ** np.arange(12), step), bounds.low, bounds.high)
        residuals = function(trials)
        better = np.linalg.norm(residuals, axis=1) < (1 - 1e-6) * np.linalg.norm(residual)
        if not better.any():
            break
        point, residual = trials[better.argmax()], residuals[better.argmax()]
    return point, float(np.linalg.norm(residual))
