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

# All of these are shares of a variable's scale.
_AT_REST = 1e-8
_DIFFERENCE = 1e-4
_NEAR = 0.05
_AT_LIMIT = 0.01
_STARTS = 8
_REWEIGHTINGS = 12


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
    limits = Box(*wanted.limits.T)
    inputs = _usual_inputs(model, domain, limits)
    scales = np.concatenate([domain.widths, inputs.widths])
    trim = _plant_trim(model, domain, inputs, limits, wanted.setpoint, named)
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


def loop_rest(loop: Loop, start: Array, scales: Array) -> Array:
    """An equilibrium of the loop near `start`, or the nearest that it comes to one."""
    # A saturated input hides which way the equilibrium lies.
    loop = loop.without_limits()
    anywhere = Box(*unlimited(len(start)).T)
    return _settle(lambda points: (loop.mean(points) - points) / scales, start, scales, anywhere)[0]


@np.errstate(all="ignore")
def rest_within(loop: Loop, domain: Box, target: Array, tolerance: Array) -> Array | None:
    """The plant's states and inputs at a rest within the limits and the tolerance, if one is found.

    With fewer inputs than states, the target itself is seldom at rest, and the input that moves it
    least in one step may hold the plant far away. So the states are unknowns too.
    """
    assert loop.controller is not None
    model, limits, count = loop.model, Box(*loop.controller.limits.T), len(loop.model.states)
    states, aim = Box(domain.low[:count], domain.high[:count]), target[:count]
    inputs = _usual_inputs(model, states, limits)
    scales = np.append(states.widths, inputs.widths)
    bounds = Box(np.append(states.low, limits.low), np.append(states.high, limits.high))
    allowed = np.maximum(tolerance[:count], _AT_REST * states.widths)

    def drift(rows: Array) -> Array:
        return (model.mean(rows) - rows[:, :count]) / states.widths

    def drift_and_offset(weights: Array, rows: Array) -> Array:
        return np.hstack([drift(rows), weights * (rows[:, :count] - aim) / allowed])

    for start in (loop.rows(target[None])[0, count:], inputs.center):
        point, weights = np.append(aim, start), np.ones(count)
        for _ in range(_REWEIGHTINGS):
            # The offset counts for less each time, until only the drift is left.
            for pull in (1e-2, 1e-4, 1e-6):
                point = _settle(partial(drift_and_offset, pull * weights), point, scales, bounds)[0]
            point, left = _settle(drift, point, scales, bounds)
            misses = np.abs(point[:count] - aim) / allowed
            if left <= _AT_REST and misses.max() <= 1:
                return point
            # Lawson's weights lead from least squares towards the least worst miss.
            if not (left <= _AT_REST and weights**2 @ misses**2 <= weights @ weights):
                break
            weights *= np.sqrt(misses / misses.max())
    return None


@np.errstate(all="ignore")
def feedforward_at(loop: Loop, domain: Box, rest: Array, guess: Array) -> Array:
    """The feed-forward with which the controller gives the inputs of `rest` at its states.

    `guess` is a state of the loop, from which the controller's own states settle.
    """
    assert loop.controller is not None
    count, free = len(loop.model.states), loop.without_limits()
    point, held = np.append(rest[:count], guess[count:]), np.arange(loop.dimension) < count
    bounds = Box(np.where(held, point, -np.inf), np.where(held, point, np.inf))

    def drift(points: Array) -> Array:
        return (free.mean(points) - points) / domain.widths * ~held

    point = _settle(drift, point, domain.widths, bounds)[0]
    return loop.controller.feedforward + rest[count:] - free.rows(point[None])[0, count:]


def limit_sentences(loop: Loop, domain: Box, rest: Array) -> list[str]:
    """A sentence for each input that rests at a limit, judged by its range over the domain."""
    if loop.controller is None:
        return []
    points = np.vstack([rest, domain.sample(256, np.random.default_rng(0))])
    inputs = loop.rows(points)[:, len(loop.model.states) :].T
    sentences = []
    for name, values, limits in zip(loop.model.inputs, inputs, loop.controller.limits, strict=True):
        rooms = np.abs(limits - values[0])
        if rooms.min() <= _AT_LIMIT * np.ptp(values[np.isfinite(values)]):
            sentences.append(
                f"The input {name} rests at its limit of {limits[rooms.argmin()]:g}, with "
                f"{rooms.min():.2g} to spare, so it can correct in one direction only."
            )
    return sentences


def _plant_trim(
    model: Model, domain: Box, inputs: Box, limits: Box, setpoint: Array, named: BoolArray
) -> Array:
    """States and inputs at rest, within the limits, at the named states or as near as may be."""
    count, scales = len(setpoint), np.concatenate([domain.widths, inputs.widths])

    def drift(rows: Array) -> Array:
        return (model.mean(rows) - rows[:, :count]) / domain.widths

    def within(states: Box, inputs: Box) -> Box:
        return Box(np.append(states.low, inputs.low), np.append(states.high, inputs.high))

    held = Box(np.where(named, setpoint, domain.low), np.where(named, setpoint, domain.high))
    usual = within(held, inputs)
    starts = [usual.center, *usual.sample(_STARTS - 1, np.random.default_rng(0))]
    attempts = []
    for start in starts:
        attempts.append(_settle(drift, start, scales, within(held, limits)))
        if attempts[-1][1] <= _AT_REST:
            return attempts[-1][0]
    best = min(attempts, key=lambda attempt: attempt[1])[0]
    # With more named states than inputs, a learned model is never at rest exactly there.
    near, miss = _settle(drift, best, scales, within(domain, limits))
    inside = ((near[count:] > limits.low) & (near[count:] < limits.high)).all()
    is_close = (np.abs(near - best)[:count] <= _NEAR * domain.widths)[named].all()
    if miss <= _AT_REST and inside and is_close:
        return near

    def listed(row: Array, shown: BoolArray) -> str:
        return ", ".join(f"{model.variables[at]} = {row[at]:.4g}" for at in np.flatnonzero(shown))

    message = f"[controller]: no trim: no input within the limits holds {listed(best, named)}"
    needed, left = _settle(drift, best, scales, within(held, Box(*unlimited(len(model.inputs)).T)))
    if left <= _AT_REST:
        message += f"; that would take {listed(needed, np.arange(len(needed)) >= count)}"
    elif miss <= _AT_REST:
        message += f"; it can rest at {listed(near, np.ones(len(near), bool))}"
    raise ModelError(f"{message}. Move the setpoint, name fewer states in it, or widen the limits.")


def _usual_inputs(model: Model, domain: Box, limits: Box) -> Box:
    """The limits, else the logged range, else what moves a state by a tenth of its range."""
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


def _settle(drift: Batched, start: Array, scales: Array, bounds: Box) -> tuple[Array, float]:
    """Gauss–Newton by the shortest steps that stay within bounds: the point, and its drift."""
    point = np.clip(start, bounds.low, bounds.high)
    residual = drift(point[None])[0]
    for _ in range(50):
        slopes = _jacobian(drift, point, scales)
        if not (np.isfinite(slopes).all() and np.isfinite(residual).all()):
            return point, np.inf
        downhill = -slopes.T @ residual
        stuck = np.where(downhill > 0, point >= bounds.high, point <= bounds.low)
        step = np.linalg.lstsq(slopes * ~stuck, -residual, rcond=1e-10)[0] * scales
        trials = np.clip(point + np.outer(0.5 ** np.arange(12), step), bounds.low, bounds.high)
        residuals = drift(trials)
        better = np.linalg.norm(residuals, axis=1) < (1 - 1e-6) * np.linalg.norm(residual)
        if not better.any():
            break
        point, residual = trials[better.argmax()], residuals[better.argmax()]
    return point, float(np.linalg.norm(residual))
