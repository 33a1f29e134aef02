"""The hunt for a counterexample to each claim of a reach result."""

import math
from types import SimpleNamespace

import numpy as np
from reach_truth import true_probability

from campaign.adversary import Adversary, DrawnPlants
from campaign.oracle import axes_of, holds
from campaign.searching import Area, Finding, area_of, cell_points, furthest, race, volume_finding
from campaign.units import log_uniform
from gpcert.model.sets.box import Box

_ENDLESS_STEPS = 60
_EVEN, _QUERIES = 600, 12


def hunt(result, random):
    problem, question = result.problem, result.question
    adversary, samples = Adversary(problem, random, noisy=True), _samples(problem, random)
    everywhere = Area(problem.domain.contains, samples, np.diag(problem.domain.widths / 4))

    def test(claim, bound, area, adversary=adversary, **options):
        def successes(points, tactics):
            return _successes(problem, adversary, points, tactics, options.get("upper", False))

        bounds = bound if callable(bound) else lambda points: np.full(len(points), bound)
        return race(claim, successes, bounds, area, adversary, **options)

    region = _region_area(result, samples, random)
    if len(region.points):
        yield test("region", question.probability, region)
    if len(region.points) and problem.is_about_fixed_plant:
        plants = DrawnPlants(problem, random, noisy=True)
        yield test("drawn plants", problem.confidence * question.probability, region, plants)
    if result.volume > 0:
        yield volume_finding(result, random)
    if result.start_lower:
        starts = [_start_area(start, problem.domain, random) for start in question.start]
        yield max((test("start", result.start_lower, area) for area in starts), key=_badness)
    if result.witness is not None:
        yield _witness(result, test)
    elif result.verdict == "refuted":
        yield test("refutation", question.probability, everywhere, upper=True)

    if result.grid is not None:
        highest = result.figures()["highest_upper"]

        def lower(points):
            return result.stored_bounds(points)[0]

        def upper(points):
            return np.minimum(result.stored_bounds(points)[2], highest)

        if problem.domain.dimension == 1 and not adversary.has_choices:
            yield from _by_quadrature(problem, adversary.oracle, samples, lower, upper)
        yield test("lower", lower, _telling(everywhere, lower))
        yield test("upper", upper, _telling(everywhere, upper), upper=True)
    if question.method != "grid":
        points = _queries(result, samples, region, random)
        answers = dict(zip(map(bytes, points), result.query(points)["lower"], strict=True))

        def queried(points):
            return np.array([answers[bytes(point)] for point in points])

        if any(answers.values()):
            yield test("query", queried, everywhere._replace(points=points), breeds=False)


def _successes(problem, adversary, points, tactics, upper):
    """For each run, or for "each" at each step. An endless run counts for the claim."""
    question, count = problem.reach, len(points)
    steps = _ENDLESS_STEPS if question.horizon == math.inf else int(question.horizon)
    hits, running = np.zeros((count, steps + 1), bool), np.arange(count)
    for step in range(steps + 1):
        if step and len(running):
            points = adversary.step(points, tactics[running])
        alive = holds(problem.domain, points)
        for region in question.avoid:
            alive &= ~holds(region, points)
        hits[running, step] = hit = alive & holds(question.target or problem.domain, points)
        going = {"within": alive & ~hit, "always": hit}.get(question.when, alive)
        points, running = points[going], running[going]
    hits[running, -1] |= question.horizon == math.inf and not upper
    return {"each": hits, "within": hits.any(axis=1)}.get(question.when, hits[:, -1])


def _samples(problem, random):
    """Points all over the domain, on its walls, and on and beside the boundaries of the sets."""
    domain, question = problem.domain, problem.reach
    parts = [domain.sample(_EVEN, random), area_of(domain, random, 40).points]
    for region in filter(None, (question.target, *question.avoid)):
        middle = question.aim(domain) if region is question.target else domain.sample(80, random)
        inside, towards = np.broadcast_arrays(middle, domain.sample(80, random))
        edge = furthest(lambda x, region=region: holds(region, x), inside, towards)
        parts += [edge, inside + (edge - inside) * random.uniform(0, 1.1, (80, 1))]
    return np.vstack(parts)


def _region_area(result, samples, random):
    """Points of the region's boundary."""
    contains, domain = result.contains, result.problem.domain
    is_in = contains(samples)
    parts = [samples[is_in][:8]]
    if is_in.any() and not is_in.all():
        pairs = (random.choice(samples[side], 90) for side in (is_in, ~is_in))
        parts.append(furthest(contains, *pairs))
    if result.tubes is not None:
        shear = np.eye(domain.dimension) if result.tubes.shear is None else result.tubes.shear
        corners = cell_points(result.tubes.cells, lambda y: contains(y @ shear.T), random, 40)
        parts.append(corners @ shear.T)
    return Area(contains, np.vstack(parts), np.diag(domain.widths / 4))


def _start_area(start, domain, random):
    """A set with a proved bound lies in the domain, or else is unbounded and should have none."""
    is_finite = np.isfinite(start.widths) if isinstance(start, Box) else np.diag(start.shape) > 0
    assert is_finite.all(), "an unbounded set of starts has a positive bound"
    return area_of(start, random)


def _witness(result, test):
    point, question = result.witness[None], result.question
    if not any(holds(start, point)[0] for start in question.start):
        return Finding("refutation", 1.0, "the witness is not one of the starts")
    area = Area(None, np.repeat(point, 8, axis=0), None)
    return test("refutation", question.probability, area, upper=True, breeds=False)


def _telling(area, bound):
    """The points at which a simulation has the best chance of contradicting the bound."""
    bounds = bound(area.points)
    middling = np.flatnonzero((bounds > 0.01) & (bounds < 0.99))
    return area._replace(points=np.vstack([area.points[middling[::2]], area.points[::40]]))


def _queries(result, samples, region, random):
    """Points near the stored region's boundary, chosen for bounds that are far from 0 and 1."""
    points = random.choice(samples, 6 * _QUERIES)
    near = random.choice(region.points if len(region.points) else samples[_EVEN:], len(points))
    points = near + (points - near) * log_uniform(random, 3e-3, 1, (len(points), 1))
    # A query also simulates each point, which would take longer than all the rest.
    lower = result._point_bounds.prover.lower_bounds(points)
    return points[np.argsort(-(lower**4) * (1 - lower))[:_QUERIES]]


def _by_quadrature(problem, oracle, points, lower, upper):
    """With one state, the truth is known to about the change between two rules."""
    question, domain = problem.reach, problem.domain
    panels = int(domain.widths[0] / oracle.noise[0] / 3) + 12
    if panels > 60 or question.horizon == math.inf:
        return
    asked = SimpleNamespace(**vars(question))
    asked.target = question.target and _interval(question.target)
    asked.avoid = tuple(map(_interval, question.avoid))
    plain = SimpleNamespace(reach=asked, domain=domain, loop=oracle)
    points = points[:_EVEN]  # the rest lie on boundaries, which an ellipsoid's interval rounds
    rough, truth = (true_probability(plain, points, count) for count in (panels, 2 * panels + 1))
    doubt = 10 * np.abs(truth - rough).max() + 1e-7
    if not doubt < 1e-2:
        return
    excess = np.maximum(lower(points) - truth, truth - upper(points))
    worst = excess.argmax()
    message = f"at {points[worst]}, the truth is {excess[worst]:.3g} beyond a bound"
    gap = np.mean(upper(points) - lower(points))
    yield Finding("bounds by quadrature", 1 - gap, message if excess[worst] > doubt else "")


def _interval(region):
    if isinstance(region, Box):
        return region
    half = axes_of(region)[0]
    return Box(region.center - half, region.center + half)


def _badness(finding):
    return bool(finding.violation), finding.closeness
