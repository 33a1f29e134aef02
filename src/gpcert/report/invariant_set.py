"""The picture of an invariant set."""

import numpy as np

from gpcert.estimate.simulation.simulator import Simulator
from gpcert.model.sets.box import Box
from gpcert.proof.claims.invariance.certificate import InvariantCertificate
from gpcert.report.chart import (
    NOMINAL,
    NOMINAL_LABEL,
    POINT,
    PROVED,
    SIMULATED_DOTS,
    TARGET,
    Chart,
    Exhibit,
    Layer,
    Mark,
    States,
    band,
    curve,
    padded,
)
from gpcert.report.outlines import limits_of, shadow
from gpcert.search.equilibrium import likely_rest

_STEPS = 60
_DOTS = 1200


def invariant_exhibits(result: InvariantCertificate) -> list[Exhibit]:
    problem, names = result.problem, result.problem.states
    ellipsoid = result.ellipsoid or result.question.set
    label, style = ("proved set", PROVED) if result.ellipsoid else ("given set, unproved", TARGET)
    center = ellipsoid.center if ellipsoid else likely_rest(problem)
    nominal = getattr(getattr(result, "nominal", None), "ellipsoid", None)
    far = 1e3 * problem.domain.widths
    simulator = Simulator(problem.loop, Box(center - far, center + far))
    # With many states there are many pairs to draw, so each gets fewer dots.
    runs = max(2, _DOTS * 4 // max(len(names), 4) // _STEPS)
    visited = simulator.trajectories(np.tile(center, (runs, 1)), _STEPS)[1:].reshape(-1, len(names))
    edges = [
        shadow(ellipsoid, (state,), problem.domain)[:, 0] if ellipsoid else center[[state]]
        for state in range(len(names))
    ]
    shown = [padded(np.append(edge, x), 0.1) for edge, x in zip(edges, visited.T, strict=True)]
    window = Box(*np.transpose(shown))

    def plane(states: States) -> Chart:
        layers: list[Layer] = [Mark("simulated states", SIMULATED_DOTS, [visited[:, states]])]
        if ellipsoid:
            layers.insert(0, Mark(label, style, [shadow(ellipsoid, states, window)]))
        if nominal:
            layers.append(Mark(NOMINAL_LABEL, NOMINAL, [shadow(nominal, states, window)]))
        if result.witness is not None:
            layers.append(Mark("refuting start", POINT, [result.witness[None, states]]))
        return Chart((names[states[0]], names[states[1]]), limits_of(window, states), layers)

    def over_time(_: States) -> Chart:
        steps, span = np.repeat(np.arange(1.0, _STEPS + 1), runs), np.array([0.0, _STEPS + 1])
        layers: list[Layer] = [Mark("simulated states", SIMULATED_DOTS, [curve(steps, *visited.T)])]
        if ellipsoid:
            layers.insert(0, Mark(label, style, [band(span, edges[0].min(), edges[0].max())]))
        if nominal:
            edge = shadow(nominal, (0,), problem.domain)[:, 0]
            layers.append(Mark(NOMINAL_LABEL, NOMINAL, [band(span, edge.min(), edge.max())]))
        return Chart(("step", names[0]), np.array([span, shown[0]]), layers)

    caption = "The set, among the states of runs that were simulated from its centre."
    if not ellipsoid:
        caption = "The states of runs that were simulated from the set point."
    if len(names) > 2:
        caption += " Everything is projected onto these axes."
    paired = len(names) > 1
    return [Exhibit(caption, paired, range(len(names)), plane if paired else over_time)]
