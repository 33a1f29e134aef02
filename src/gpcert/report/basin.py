"""The picture of a region of attraction."""

import numpy as np

from gpcert._base.values import Array
from gpcert.proof.claims.stability.certificate import StabilityCertificate
from gpcert.report.chart import (
    BLACK,
    GREEN,
    GUIDE,
    POINT,
    PROVED,
    PROVED_DETAIL,
    PURPLE,
    Chart,
    Exhibit,
    Layer,
    Mark,
    Slicer,
    States,
    Style,
    curve,
    padded,
)
from gpcert.report.outlines import grid, limits_of, outline, shadow, slice_outline
from gpcert.report.regions import (
    data_marks,
    intervals,
    nominal_marks,
    run_marks,
    sample_runs,
    window_around,
    with_slice_note,
)
from gpcert.search.equilibrium import likely_rest

_STEPS = 60
_LINE_POINTS = 1000
_SAMPLES = 2_000_000


def stability_exhibits(result: StabilityCertificate) -> list[Exhibit]:
    problem, names = result.problem, result.problem.states
    center = likely_rest(problem) if result.equilibrium is None else result.equilibrium
    window = window_around(result, center)
    label = (
        "proved to converge"
        if result.converges or not result.basin
        else "proved to end in the marked set"
    )
    name = "target" if result.equilibrium is None else "equilibrium"

    def line(states: States) -> Chart:
        points = grid(window, states, center, _LINE_POINTS)
        x, after = points[:, 0], problem.loop.mean(points)[:, 0]
        limits = np.vstack([limits_of(window, states), padded(after, 0.2)])
        layers: list[Layer] = [
            *nominal_marks(result, points, limits),
            intervals(label, PROVED, result.contains(points), limits),
            Mark("no change", GUIDE, [curve(x, x)]),
            Mark("the model's mean", Style(BLACK, 1.5), [curve(x, after)]),
            Mark(name, POINT, [curve(center, center)]),
        ]
        return Chart((names[0], f"next {names[0]}"), limits, layers)

    if len(names) == 1:
        return [Exhibit("The proved starts, and one step of the mean dynamics.", False, [0], line)]
    runs = sample_runs(problem, window, result.contains, _STEPS, "mean")
    sets = [
        ("core", PROVED_DETAIL, result.core),
        ("where runs end", Style(BLACK, 1.0), result.end),
    ]
    options = [
        ("proved to settle in time", Style(GREEN, 1.5), result.settling),
        ("proved under the disturbance", Style(PURPLE, 2.5), result.disturbed[0]),
    ]
    # Projected, the core could cover points of a slice that are not proved.
    shown = [(kind, style, each) for kind, style, each in sets if each and len(names) == 2]

    def plane(states: States) -> Chart:
        layers: list[Layer] = [
            *(Mark(kind, style, [shadow(each, states, window)]) for kind, style, each in shown),
            *(
                Mark(kind, style, slice_outline(starts.contains, window, states, center))
                for kind, style, starts in options
                if starts and len(names) == 2
            ),
            *data_marks(problem, states),
            *run_marks(runs, states, "simulated runs"),
            Mark(name, POINT, [center[None, states]]),
        ]
        return Chart((names[states[0]], names[states[1]]), limits_of(window, states), layers)

    def slice_layers(states: States, through: Array, side: int) -> list[Layer]:
        points, limits = grid(window, states, through, side), limits_of(window, states)
        edge = outline(result.contains(points).reshape(side, side), limits)
        return [*nominal_marks(result, points, limits), Mark(label, PROVED, edge)]

    caption = "The proved starts, over the data and some runs of the mean dynamics."
    caption = with_slice_note(caption, len(names))
    return [
        Exhibit(
            caption, True, range(len(names)), plane, Slicer(slice_layers, center, window, _SAMPLES)
        )
    ]
