"""Success probabilities by plain Gauss–Legendre quadrature, for questions whose sets are boxes."""

import itertools
import math

import numpy as np


def true_probability(problem, points, panels=6, order=8):
    """Accurate to about 10⁻⁹ where the dynamics are smooth and a panel is under 3 noises wide."""
    question, domain = problem.reach, problem.domain
    target = question.target or domain
    rules = [_rule(problem, axis, panels, order) for axis in range(domain.dimension)]
    nodes = np.array(list(itertools.product(*(nodes for nodes, _ in rules))))
    everywhere = np.vstack([nodes, points])
    means, stds = problem.loop.predict(everywhere)
    kernel = np.ones((len(everywhere), 1))
    for (line, weights), mean, std in zip(
        rules, means.T[..., None], stds.T[..., None], strict=True
    ):
        along = weights * np.exp(-0.5 * ((line - mean) / std) ** 2) / (std * math.sqrt(2 * math.pi))
        kernel = (kernel[:, :, None] * along[:, None, :]).reshape(len(everywhere), -1)

    alive = domain.contains(everywhere)
    for region in question.avoid:
        alive &= ~region.contains(everywhere)
    hit = alive & target.contains(everywhere)
    value = least = hit.astype(float)
    for _ in range(int(min(question.horizon, 3000))):
        value = (hit if question.when == "always" else alive) * (kernel @ value[: len(nodes)])
        if question.when == "within":
            value = np.where(hit, 1.0, value)
        least = np.minimum(least, value)
    return (least if question.when == "each" else value)[len(nodes) :]


def _rule(problem, axis, panels, order):
    question, low, high = problem.reach, problem.domain.low[axis], problem.domain.high[axis]
    boxes = [box for box in (question.target, *question.avoid) if box]
    sides = [side[axis] for box in boxes for side in (box.low, box.high)]
    edges = np.unique(np.clip([*np.linspace(low, high, panels + 1), *sides], low, high))
    roots, weights = np.polynomial.legendre.leggauss(order)
    halves = np.diff(edges)[:, None] / 2
    return (edges[:-1, None] + halves * (1 + roots)).ravel(), (halves * weights).ravel()
