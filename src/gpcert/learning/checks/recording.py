"""Checks for faults in how a log was recorded: a held reading, an angle's seam, a shifted input.

Each gives a wrong model that may still predict the log well, so they look at the log itself.
"""

import math
from collections.abc import Iterator

import numpy as np

from gpcert._base.values import Array, IntArray
from gpcert.learning.checks.faults import Fault, finding
from gpcert.learning.prior_fit import copied_variables, resolutions
from gpcert.learning.subset import evenly
from gpcert.learning.transitions import Transitions
from gpcert.model.dynamics import Finding

RECORDING_CHECKS = ("held_reading", "angle_seam", "input_shift")
_LEAST_UPDATES, _REGULAR_SHARE = 12, 0.9
_MAX_SHIFT, _TESTED_ROWS = 10, 2000
# A shift must lower the logarithm of the errors' variance by this much: for a row, and in all.
_LEAST_GAIN, _LEAST_TOTAL_GAIN = 0.05, 25.0
# The input on other rows may add at most this share to what the shift gains.
_OTHER_ROWS_SHARE = 0.25
_IN_COLUMNS = "(around the formula, if it has one already)"


def recording_findings(data: Transitions) -> list[Finding]:
    # A copy, such as a lag, only repeats the faults of its source.
    states = sorted(set(range(len(data.states))) - set(copied_variables(data)))
    held = finding("held_reading", _held_readings(data, states), "No reading is held.")
    seams = finding("angle_seam", _seams(data, states), "No state jumps by a full turn.")
    # Either of those faults can pass for a shift.
    shifts = _shifted_inputs(data, states) if held.passed and seams.passed else []
    return [held, seams, finding("input_shift", shifts, "No input fits better on another row.")]


def hold_period(updates: IntArray, runs: IntArray) -> int:
    """The rows for which a reading is held, given the rows at which it changes. 1 if it is not."""
    gaps = _gaps(updates, runs)
    if len(gaps) < _LEAST_UPDATES:
        return 1
    periods = (int(n) for n in np.unique(gaps) if np.mean(gaps % n == 0) >= _REGULAR_SHARE)
    return max(periods, default=1)


def _gaps(updates: IntArray, runs: IntArray) -> IntArray:
    return np.diff(updates)[np.diff(runs[updates]) == 0]


def _held_readings(data: Transitions, states: list[int]) -> Iterator[Fault]:
    periods = {}
    for state in states:
        name, changes = data.states[state], np.abs(data.successors - data.starts)[:, state]
        updates = np.flatnonzero(changes)
        gaps = _gaps(updates, data.runs)
        if (period := hold_period(updates, data.runs)) > 1:
            periods[name] = period
        elif len(gaps) >= _LEAST_UPDATES and gaps.mean() > 2:
            is_regular = np.mean(np.abs(gaps - gaps.mean()) < 1.2) >= _REGULAR_SHARE
            # A quantised reading on a ramp also changes regularly, but by one level at a time.
            if is_regular and np.median(changes[updates]) > 1.5 * changes[updates].min():
                yield Fault(
                    f"{name} is updated only about every {gaps.mean():.1f} rows, and held in "
                    "between. Keep only the rows on which it is updated.",
                    True,
                )
    if periods:
        listed = ", ".join(f"{name} only every {period} rows" for name, period in periods.items())
        yield Fault(
            f"The sensor updates {listed}, and holds its reading in between, so a controller "
            f"cannot act on every row. Set every = {math.lcm(*periods.values())} in [model], or "
            "multiply it by that if it is set.",
            True,
        )


def _seams(data: Transitions, states: list[int]) -> Iterator[Fault]:
    for state in states:
        name, readings = data.states[state], data.successors[:, state]
        changes = readings - data.starts[:, state]
        for turn, unit in ((math.tau, "2π"), (360.0, "360")):
            turns = np.round(changes / turn)
            if not turns.any() or np.ptp(readings) > 1.1 * turn:
                continue
            targets = np.column_stack([changes, changes - turn * turns])
            logged, unwrapped = np.abs(_residuals(targets, data.standardised)).T
            if np.median(unwrapped[turns != 0]) < min(0.05 * turn, 0.5 * logged[turns != 0].mean()):
                low = "" if readings.min() < -0.25 * turn else ", 0"
                formula = f"wrap({name}{low})" if turn < 360 else f"wrap({name}*pi/180{low})*180/pi"
                yield Fault(
                    f"{name} jumps by {unit} in {np.count_nonzero(turns)} steps, as an angle does "
                    f'at its seam. Set columns = {{ {name} = "{formula}" }} in [model] '
                    f"{_IN_COLUMNS}, and use the same inside any diff of it. Periodic `angles` "
                    "are not modelled: results cover only runs that do not cross the seam.",
                    True,
                )


def _shifted_inputs(data: Transitions, states: list[int]) -> Iterator[Fault]:
    inputs = range(len(data.states), len(data.variables)) if states else []
    shifts = {data.variables[variable]: _best_shift(data, states, variable) for variable in inputs}
    causes, formulas = [], []
    for name, shift in shifts.items():
        if shift:
            rows = f"{abs(shift)} row{'s' * (abs(shift) > 1)}"
            causes.append(f"{name} is logged {rows} {'after' if shift > 0 else 'before'} it acts.")
            formulas.append(f'{name} = "{"lead" if shift > 0 else "lag"}({name}, {abs(shift)})"')
    if causes:
        message = f"Set columns = {{ {', '.join(formulas)} }} in [model] {_IN_COLUMNS}."
        if (delay := -min(shifts.values())) > 0:
            message += (
                f" Also set delay = {delay} in [controller], unless you know that the logger is "
                "at fault and the plant itself has no delay."
            )
        if max(shifts.values()) > 0:
            message += " Feedback with little dither can look the same; then log again with more."
        yield Fault(" ".join([*causes, message]), True)


def _best_shift(data: Transitions, states: list[int], variable: int) -> int:
    """How many rows further down the input stands that acts on each step. Usually 0."""
    gains = {0: 0.0}
    for shift in (*range(-_MAX_SHIFT, 0), *range(1, _MAX_SHIFT + 1)):
        gains[shift] = _shift_gain(data, states, variable, shift)
    return max(gains, key=gains.__getitem__)


def _shift_gain(data: Transitions, states: list[int], variable: int, shift: int) -> float:
    """How much better a regression predicts with the input shifted. 0 if that has another cause."""
    # Rows after the shifted one are left out, since under feedback they reveal the successor.
    offsets = np.array([0, shift, shift - 1, shift + 1 if shift < 0 else 0])
    rows = np.arange(-offsets.min(), len(data) - offsets.max())
    rows = rows[data.runs[rows + offsets.min()] == data.runs[rows + offsets.max()]]
    if len(rows) < 10 * len(data.variables):
        return 0.0
    rows = rows[evenly(len(rows), _TESTED_ROWS)]
    points, count = data.standardised[rows], len(data.states)
    # With powers of the states, a plant's curvature does not drown what the input does.
    others = np.hstack([np.delete(points, variable, axis=1), points[:, :count] ** 2])
    others = np.hstack([others, points[:, :count] ** 3])
    successors, nearby = data.successors[rows], data.standardised[rows[:, None] + offsets, variable]
    left = _residuals(np.hstack([nearby, successors[:, states]]), others)
    inputs, targets, floors = left[:, :4], left[:, 4:], resolutions(data)[states] + 1e-100

    def log_variance(errors: Array) -> float:
        return float(np.log(np.mean(errors**2, axis=0) + floors**2).sum())

    errors = _residuals(targets, inputs[:, :1])
    shifted = log_variance(_residuals(targets, inputs[:, 1:2]))
    gain = log_variance(errors) - shifted
    if gain < max(_LEAST_GAIN, _LEAST_TOTAL_GAIN / len(rows)):
        return 0.0
    # An effect that is spread over several rows is that of a missing state.
    if shifted - log_variance(_residuals(targets, inputs)) > _OTHER_ROWS_SHARE * gain:
        return 0.0
    # Under feedback the next input follows from the successor, and so seems to cause it. It gives
    # itself away by seeming to act against the input of the step's own row.
    own, seeming = inputs[:, :2].T @ targets / (errors.std(axis=0) + floors)
    is_opposed = own @ seeming < -3 * np.linalg.norm(inputs[:, 0]) * np.linalg.norm(seeming)
    if shift == 1 and is_opposed:
        return 0.0
    return 0.0 if shift > 0 and _is_feedback(nearby[:, 1:2], data[rows]) else gain


def _is_feedback(later_inputs: Array, data: Transitions) -> bool:
    """An input that caused a step is told by both of the step's ends, and feedback by the last."""
    by_end, by_both = (
        np.mean(_residuals(later_inputs, ends) ** 2)
        for ends in (data.successors, np.hstack([data.successors, data.starts]))
    )
    return bool(by_end < (1.1 + _LEAST_TOTAL_GAIN / len(data)) * by_both + 1e-10)


def _residuals(targets: Array, regressors: Array) -> Array:
    """What least squares, with a constant, leaves of each column of `targets`."""
    targets, regressors = targets - targets.mean(axis=0), regressors - regressors.mean(axis=0)
    scaled = regressors / np.maximum(regressors.std(axis=0), 1e-100)
    return targets - scaled @ np.linalg.lstsq(scaled, targets, rcond=1e-9)[0]
