"""Pictures of estimated distributions."""

import numpy as np

from gpcert._base.values import Array
from gpcert.estimate.propagation.forward import Forecast
from gpcert.estimate.propagation.limit import LimitEstimate
from gpcert.model.problem import Problem
from gpcert.report.chart import (
    BLACK,
    ESTIMATED,
    ESTIMATED_BAND,
    ORANGE,
    Chart,
    Exhibit,
    Layer,
    Mark,
    Shading,
    States,
    band,
    curve,
    padded,
)
from gpcert.report.outlines import centres, limits_of

_MAX_COLUMNS, _ROWS = 60, 150
_SAMPLES = 40_000


def propagation_exhibits(problem: Problem, forecast: Forecast) -> list[Exhibit]:
    moments, dt = forecast.moments, problem.model.step_seconds
    count = len(moments.mean)
    times, label = np.arange(count, dtype=float) * (dt or 1), "time (s)" if dt else "step"
    span = np.array([-0.5, count - 0.5]) * (dt or 1)
    steps = np.round(centres(span / (dt or 1), min(count, _MAX_COLUMNS))).astype(int).tolist()
    # Counting samples is quick for every method, and cannot step over a narrow peak.
    size = _SAMPLES // len(problem.states)
    samples = [
        found.sample(size) if (found := forecast.distribution(step)) else moments.mean[:0]
        for step in steps
    ]

    def density_chart(states: States) -> Chart:
        mean, std = moments.mean[:, states[0]], moments.std[:, states[0]]
        walls = limits_of(problem.domain, states)[0]
        limits = np.array(padded(np.clip(np.append(mean - 3 * std, mean + 3 * std), *walls)))
        columns = [np.histogram(each[:, states[0]], _ROWS, tuple(limits))[0] for each in samples]
        layers: list[Layer] = [
            Shading("estimated density, over its peak", ORANGE, _over_peak(np.transpose(columns))),
            Mark("estimated mean", ESTIMATED._replace(colour=BLACK), [curve(times, mean)]),
        ]
        return Chart((label, problem.states[states[0]]), np.array([span, limits]), layers)

    def escape_chart(_: States) -> Chart:
        limits = np.array([span, padded(np.append(moments.escaped, [0, 0.01]))])
        line = Mark("estimate", ESTIMATED, [curve(times, moments.escaped)])
        return Chart((label, "probability of having left"), limits, [line])

    caption = "The density of each state at each step, among the runs that are still in the domain."
    return [
        Exhibit(caption, False, range(len(problem.states)), density_chart),
        Exhibit("The runs that have left the domain.", False, [0], escape_chart),
    ]


def stationary_exhibits(problem: Problem, estimate: LimitEstimate) -> list[Exhibit]:
    limit, mean, std = estimate.distribution, estimate.moments.mean[0], estimate.moments.std[0]

    def chart(states: States) -> Chart:
        labels, walls = (problem.states[states[0]], "density"), limits_of(problem.domain, states)[0]
        if limit is None:
            return Chart(labels, np.array([walls, [0, 1]]), [])
        ends = mean[states[0]] + 5 * std[states[0]] * np.array([-1, 1])
        limits = np.array(padded(np.clip(ends, *walls), 0))
        values = centres(limits, _ROWS)
        density = limit.marginal(states[0], values)
        area = Mark("estimated density", ESTIMATED_BAND, [band(values, 0 * values, density)])
        return Chart(labels, np.array([limits, [0, padded(density, 0.1)[1]]]), [area])

    caption = "The distribution that each state tends to, among the runs that stay in the domain."
    return [Exhibit(caption, False, range(len(problem.states)), chart)]


def _over_peak(columns: Array) -> Array:
    peaks = columns.max(axis=0)
    return columns / np.where(peaks > 0, peaks, 1)
