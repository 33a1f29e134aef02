"""Pictures of the probability of success, proved or estimated."""

from collections.abc import Callable
from typing import Protocol

import numpy as np

from gpcert._base.values import Array, BoolArray
from gpcert.model.problem import Problem
from gpcert.model.questions.reach import ReachQuestion
from gpcert.proof.claims.grid.moments import has_moves
from gpcert.proof.claims.reach.certificate import ReachCertificate
from gpcert.report.chart import (
    AVOID,
    BLUE,
    ESTIMATED,
    ESTIMATED_BAND,
    GUIDE,
    ORANGE,
    PROVED,
    PROVED_DETAIL,
    PROVED_LINE,
    START,
    TARGET,
    Chart,
    Exhibit,
    Layer,
    Mark,
    Shading,
    Slicer,
    States,
    curve,
)
from gpcert.report.outlines import grid, limits_of, outline, shadow
from gpcert.report.regions import (
    Probability,
    data_marks,
    intervals,
    nominal_marks,
    run_marks,
    sample_runs,
    window_around,
    with_slice_note,
)
from gpcert.search.equilibrium import likely_rest

_MAX_STEPS = 100
_LINE_POINTS = 1000


class EstimatedSuccess(Protocol):
    """Probabilities of success that are estimated, and not proved."""

    @property
    def problem(self) -> Problem: ...

    @property
    def question(self) -> ReachQuestion: ...

    def probability(self, points: Array) -> Array: ...

    def contains(self, points: Array) -> BoolArray: ...


def reach_exhibits(result: ReachCertificate | EstimatedSuccess) -> list[Exhibit]:
    pictures = _Pictures(result)
    if len(result.problem.states) == 1:
        return [Exhibit("The probability of success from each start.", False, [0], pictures.line)]
    if not isinstance(result, ReachCertificate):
        return [pictures.estimate_map(result.probability, "The estimated probability of success.")]
    if result.grid is None:
        return [pictures.region()]
    if has_moves(result.problem):
        return [pictures.region(), pictures.lower_map(result)]
    caption = "The estimated probability of success, with the edge of the proved region."
    estimates = pictures.estimate_map(lambda points: result.stored_bounds(points)[1], caption)
    return [pictures.region(), estimates, pictures.lower_map(result)]


class _Pictures:
    def __init__(self, result: ReachCertificate | EstimatedSuccess) -> None:
        self.result, self.question = result, result.question
        self.center = _middle(result.problem, result.question)
        self.window = window_around(result, self.center)
        self.level = f"P ≥ {self.question.probability:.15g}"

    def line(self, states: States) -> Chart:
        result, limits = self.result, np.vstack([limits_of(self.window, states), [-0.03, 1.03]])
        points = grid(self.window, states, self.center, _LINE_POINTS)
        x, inside = points[:, 0], result.contains(points)
        layers: list[Layer]
        if isinstance(result, ReachCertificate):
            lower, estimate, upper = result.stored_bounds(points)
            layers = [
                *nominal_marks(result, points, limits),
                intervals(f"proved: {self.level}", PROVED._replace(width=0), inside, limits),
                Mark("proved lower bound", PROVED_LINE, [curve(x, lower)]),
                Mark("proved upper bound", PROVED_DETAIL, [curve(x, upper)]),
            ]
        else:
            estimate = result.probability(points)
            layers = [intervals(f"estimated: {self.level}", ESTIMATED_BAND, inside, limits)]
        layers.append(Mark("estimate", ESTIMATED, [curve(x, estimate)]))
        layers.append(Mark("", GUIDE, [curve(limits[0], np.array(self.question.probability))]))
        return Chart((result.problem.states[0], "probability of success"), limits, layers)

    def region(self) -> Exhibit:
        problem, steps = self.result.problem, int(min(self.question.horizon, _MAX_STEPS))
        runs = sample_runs(problem, self.window, self.result.contains, steps, "redrawn")

        def slice_layers(states: States, through: Array, side: int) -> list[Layer]:
            points, limits = (
                grid(self.window, states, through, side),
                limits_of(self.window, states),
            )
            proved = self._proved(states, through, side)._replace(style=PROVED)
            return [*nominal_marks(self.result, points, limits), proved]

        def behind(states: States) -> list[Mark]:
            return data_marks(problem, states) + run_marks(runs, states, "simulated runs")

        caption = "The proved starts, over the data and some noisy runs."
        return self._exhibit(caption, slice_layers, 1_000_000, behind)

    def estimate_map(self, probability: Probability, caption: str) -> Exhibit:
        def slice_layers(states: States, through: Array, side: int) -> list[Layer]:
            values = probability(grid(self.window, states, through, side)).reshape(side, side)
            edge = outline(values >= self.question.probability, limits_of(self.window, states))
            proved = isinstance(self.result, ReachCertificate)
            return [
                Shading("estimated probability", ORANGE, values),
                Mark(f"estimated: {self.level}", ESTIMATED._replace(colour="#7a3500"), edge),
                *([self._proved(states, through, side)] if proved else []),
            ]

        return self._exhibit(caption, slice_layers, 90_000)

    def lower_map(self, result: ReachCertificate) -> Exhibit:
        def slice_layers(states: States, through: Array, side: int) -> list[Layer]:
            lower = result.stored_bounds(grid(self.window, states, through, side))[0]
            shading = Shading("proved lower bound", BLUE, lower.reshape(side, side))
            return [shading, self._proved(states, through, side)]

        return self._exhibit(
            "The proved lower bound on the probability of success.", slice_layers, 90_000
        )

    def _proved(self, states: States, through: Array, side: int) -> Mark:
        inside = self.result.contains(grid(self.window, states, through, side))
        edge = outline(inside.reshape(side, side), limits_of(self.window, states))
        return Mark(f"proved: {self.level}", PROVED_LINE, edge)

    def _exhibit(
        self,
        caption: str,
        slice_layers: Callable[[States, Array, int], list[Layer]],
        samples: int,
        behind: Callable[[States], list[Mark]] = lambda states: [],
    ) -> Exhibit:
        question, names, window = self.question, self.result.problem.states, self.window
        sets = [
            ("target", TARGET, [question.target] if question.target else []),
            ("avoid", AVOID, question.avoid),
            ("given starts", START, question.start),
        ]

        def chart(states: States) -> Chart:
            marks = [
                Mark(label, style, [shadow(region, states, window) for region in regions])
                for label, style, regions in sets
                if regions
            ]
            labels = names[states[0]], names[states[1]]
            return Chart(labels, limits_of(window, states), [*behind(states), *marks])

        caption = with_slice_note(caption, len(names))
        return Exhibit(
            caption,
            True,
            range(len(names)),
            chart,
            Slicer(slice_layers, self.center, window, samples),
        )


def _middle(problem: Problem, question: ReachQuestion) -> Array:
    """Where the loop rests, if that is in the target; else the middle of the target."""
    rest, target = likely_rest(problem), question.target
    return rest if target is None or target.contains(rest) else question.aim(problem.domain)
