"""The hunt for a counterexample to each claim of an invariant result."""

import math

import numpy as np

from campaign.adversary import Adversary, DrawnPlants
from campaign.oracle import axes_of, holds
from campaign.searching import Area, Finding, area_of, race

# Without a horizon, the claim is tested at each of so many steps.
_STEPS = 8


def hunt(result, random):
    problem, question = result.problem, result.problem.invariant
    adversary = Adversary(problem, random, noisy=True)
    if result.verdict == "refuted":
        yield _refutation(result, adversary)
        return
    ellipsoid, probability = result.ellipsoid, question.probability
    yield _test(f"set by {result.method}", ellipsoid, probability, question.horizon, adversary)
    yield _size(result)
    if problem.is_about_fixed_plant:
        plants, both = DrawnPlants(problem, random, noisy=True), problem.confidence * probability
        yield _test("drawn plants", ellipsoid, both, question.horizon, plants)
    if result.method == "theorem2":
        yield _test("rescaled set", result.ellipsoid_at(0.2), 0.2, None, adversary)


def _test(claim, ellipsoid, probability, horizon, adversary, area=None, **options):
    def successes(points, tactics):
        inside = np.empty((len(points), horizon or _STEPS), bool)
        for step in range(inside.shape[1]):
            points = adversary.step(points, tactics)
            inside[:, step] = holds(ellipsoid, points)
        return inside.all(axis=1) if horizon else inside

    area = area or area_of(ellipsoid, adversary.random)
    return race(
        claim, successes, lambda x: np.full(len(x), probability), area, adversary, **options
    )


def _refutation(result, adversary):
    question, point = result.problem.invariant, result.witness[None]
    if not holds(question.set, point)[0]:
        return Finding("refutation", 1.0, "the witness is not in the set")
    area, options = Area(None, np.repeat(point, 8, axis=0), None), {"upper": True, "breeds": False}
    return _test("refutation", question.set, question.probability, 1, adversary, area, **options)


def _size(result):
    axes = axes_of(result.ellipsoid)
    halves, half_size = np.linalg.norm(axes, axis=1), len(axes) / 2
    volume = math.pi**half_size / math.gamma(half_size + 1) * np.prod(np.diag(axes))
    is_right = math.isclose(volume, result.volume, rel_tol=1e-3)
    is_right &= (halves <= result.half_widths * (1 + 1e-6)).all()
    return Finding("size", 1.0, "" if is_right else f"it is {volume:.7g}, and ±{halves.tolist()}")
