"""The hunt for a counterexample to each claim of a stability result."""

import itertools
from dataclasses import replace
from types import SimpleNamespace

import numpy as np

from campaign.adversary import Adversary, DrawnPlants
from campaign.oracle import axes_of, holds, jacobians, level, spectral_radius
from campaign.searching import (
    TOLERANCE,
    Area,
    Finding,
    area_of,
    cell_points,
    climb,
    furthest,
    race,
    volume_finding,
)
from gpcert.model.sets.ellipsoid import Ellipsoid
from gpcert.proof.claims.stability.trap import Trap

# Every run is followed for the first, and the few furthest from home for the second.
_STEPS, _PATIENT_STEPS = 150, 30_000


def hunt(result, random):
    plan = result.basin and result.basin.uncertainty
    adversary = Adversary(result.problem, random, noisy=False, plan=plan)
    if result.verdict == "refuted":
        yield _refutation(result, adversary)
        return
    region, share = _region_area(result, adversary)
    found = climb("region", lambda *runs: _trouble(result, adversary, *runs), region, adversary, 2)
    yield found._replace(closeness=share)
    yield volume_finding(result, random)
    yield from (_trap if isinstance(result.basin.core, Trap) else _core)(result, adversary)
    if result.convergence is not None:
        yield _convergence(result, adversary)
    if result.problem.is_about_fixed_plant:
        yield _drawn_plants(result, region, random)
    if result.end is None:
        yield _equilibrium(result, adversary.oracle)
    if result.gain_margins is not None:
        yield _gain_margins(result, adversary.oracle)
    if result.settling is not None:
        yield _settling(result, adversary)
    if result.disturbance_core is not None:
        yield from _disturbance(result, adversary)
    if result.disturbance_basin is not None and result.disturbed[0] is not None:
        yield _disturbed_cells(result, adversary)


def _region_area(result, adversary):
    """Points of the region's boundary that face failing starts, and its share of the basin."""
    domain, random = result.problem.domain, adversary.random
    points = domain.sample(300, random)
    trouble = _trouble(result, adversary, points, adversary.tactics(len(points)), patient=False)
    fails, is_in = ~(trouble <= 1 + TOLERANCE), result.contains(points)
    inside = np.vstack([points[is_in], area_of(result.core, random, 16).points])
    inside = inside[result.contains(inside)]
    distances = np.abs((points[fails, None] - inside) / domain.widths).sum(axis=2)
    facing = furthest(result.contains, inside[distances.argmin(axis=1)], points[fails])
    corners = cell_points(result.basin.cells, result.contains, random, 200)
    area = Area(result.contains, np.vstack([inside[-16:], facing, corners]), np.diag(domain.widths))
    return area, min(is_in.sum() / max((~fails).sum(), 1), 1.0)


def _trouble(result, adversary, points, tactics, *, patient=True):
    """Above 1 for a run that leaves the domain or never enters the core. Slow ones score highly."""
    domain, core = adversary.domain, result.core
    worst, running = np.zeros(len(points)), np.arange(len(points))
    for step in range(_PATIENT_STEPS if patient else _STEPS):
        levels = level(core, points)
        going = (levels > 1) & (worst[running] <= 1 + TOLERANCE)
        if step == _STEPS:
            going &= levels >= np.sort(levels * going)[-4:][0]
        points, running = points[going], running[going]
        if not len(running):
            return worst
        points = adversary.step(points, tactics[running])
        outward = (2 * np.abs(points - domain.center) / domain.widths).max(axis=1)
        worst[running] = np.maximum(worst[running], np.maximum(outward, step / (step + 3)))
    if patient:
        worst[running] = np.inf
    return worst


def _drawn_plants(result, region, random):
    plants = DrawnPlants(result.problem, random, noisy=False)
    core = result.basin.core
    # From the first of these sets, runs stay in the second.
    is_trap = isinstance(core, Trap)
    inner = _level_set(core, core.low if is_trap else core.floor * (1 + 1e-6))
    outer = _level_set(core, core.floor) if is_trap else inner

    def stays(points, tactics):
        alive, ended = np.ones(len(points), bool), holds(inner, points)
        for _ in range(4):
            points = plants.step(points, tactics)
            alive &= holds(plants.domain, points) & (holds(outer, points) | ~ended)
            ended |= holds(inner, points)
        return alive

    area = region._replace(points=np.vstack([region.points, area_of(inner, random).points]))
    area = area._replace(points=area.points[result.contains(area.points)])
    confidence = result.problem.confidence
    return race("drawn plants", stays, lambda x: np.full(len(x), confidence), area, plants)


def _core(result, adversary):
    core, domain = result.basin.core, result.problem.domain
    area, unit = area_of(result.core, adversary.random), _level_set(core, 1.0)
    rounding = _rounding(result, unit)

    def contraction(points, tactics):
        allowed = core.rate * level(unit, points) + core.offset + rounding
        return level(unit, adversary.step(points, tactics)) / allowed

    yield climb("core", contraction, area, adversary)
    room = np.minimum(domain.high - unit.center, unit.center - domain.low)
    yield _fact("core in domain", (np.linalg.norm(area.axes, axis=1) / room).max())
    pushes = result.figures()["largest_disturbance"]
    yield _withstands("largest disturbance", _level_set(core, core.radius), pushes, adversary)
    if result.end is not None and result.convergence is None:
        yield _withstands("end", result.end, 0 * pushes, adversary)


def _trap(result, adversary):
    """Runs from it reach its lowest level, and from there keep within its floor."""
    trap, domain = result.basin.core, result.problem.domain
    unit = _level_set(trap, 1.0)

    def used(points, tactics):
        worst, has_arrived = np.zeros(len(points)), level(unit, points) <= trap.low
        for _ in range(min(2 * trap.steps, _STEPS)):
            points = adversary.step(points, tactics)
            levels = level(unit, points)
            outward = (2 * np.abs(points - domain.center) / domain.widths).max(axis=1)
            worst = np.max([worst, outward, has_arrived * levels / trap.floor], axis=0)
            has_arrived |= levels <= trap.low
        return worst

    for name, radius in (("trap", trap.radius), ("trap's floor", trap.low)):
        area = area_of(_level_set(trap, radius * (1 - 1e-6)), adversary.random)
        yield climb(name, used, area, adversary, 2)


def _convergence(result, adversary):
    """Plants on the edge of both bands have a stable resting point in `end`."""
    oracle, random, plan = adversary.oracle, adversary.random, result.basin.uncertainty
    widths, rest, used = oracle.domain.widths, result.equilibrium[None], [0.0]
    factor, anchor = min(zone.band.factor for zone in plan.zones), oracle.control(rest)[0]
    for _ in range(12):
        leanings = random.standard_normal(len(widths)) * np.isin(range(len(widths)), [*oracle.gps])
        leanings *= min(factor, plan.slopes.factor) / np.linalg.norm(leanings)
        # A plant of this norm in the posterior's own space is within so many σ in value and slope.
        near = anchor + random.normal(0, 0.3, (2, anchor.shape[1])) * plan.slopes.box.widths
        mixture, norms = random.choice([-1.0, 1.0], 2), {}
        for state, gp in oracle.gps.items():
            floor = 1e-9 * sum(term.signal_std**2 for term in gp.kernel.terms)
            norms[state] = np.sqrt(abs(mixture @ gp.covariance(near, near) @ mixture) + floor)

        def step(points, leanings=leanings, near=near, mixture=mixture, norms=norms):
            rows, memory = oracle.control(points)
            means = oracle.moments(rows, memory, spread=False)[0]
            for state, gp in oracle.gps.items():
                means[:, state] += (
                    leanings[state] * gp.covariance(rows, near) @ mixture / norms[state]
                )
            return means

        point = _newton(SimpleNamespace(domain=oracle.domain, mean=step), rest)
        radius = np.nan_to_num(_smooth_radii(step, point, widths)[0]) - 1e-4
        used += [level(result.end, point)[0], radius]
    return _fact("convergence", max(used))


def _starts_area(starts, adversary):
    parts = [area_of(starts.ellipsoid, adversary.random).points] if starts.ellipsoid else []
    if starts.cells:
        parts.append(cell_points(starts.cells, starts.contains, adversary.random, 200))
    return Area(starts.contains, np.vstack(parts), np.diag(adversary.domain.widths))


def _disturbed_cells(result, adversary):
    """Each run is pushed away from the equilibrium, and must stay in the domain."""
    domain, bounds = adversary.domain, result.question.disturbance
    whole = _level_set(result.disturbance_basin.core, 1.0)

    def used(points, tactics):
        worst = np.zeros(len(points))
        for step in range(len(bounds) + 40):
            bound = bounds[min(step, len(bounds) - 1)]
            points = _pushed(whole, adversary.step(points, tactics), bound)
            worst = np.maximum(worst, (2 * np.abs(points - domain.center) / domain.widths).max(1))
        return worst

    return climb(
        "disturbed cells", used, _starts_area(result.disturbed[0], adversary), adversary, 2
    )


def _withstands(claim, ellipsoid, bounds, adversary):
    def used(points, tactics):
        return level(ellipsoid, _pushed(ellipsoid, adversary.step(points, tactics), bounds))

    return climb(claim, used, area_of(ellipsoid, adversary.random), adversary)


def _pushed(ellipsoid, points, bounds):
    """Each point plus the corner of ±bounds that takes it furthest out."""
    moved = points[:, None] + bounds * list(itertools.product([-1, 1], repeat=len(bounds)))
    return moved[np.arange(len(points)), level(ellipsoid, moved).argmax(axis=1)]


def _equilibrium(result, oracle):
    """It is where it is said to be, and near enough to the target."""
    widths = oracle.domain.widths
    (point,) = _newton(oracle, result.equilibrium[None])
    if not (np.abs(point - result.equilibrium) <= 1e-5 * widths).all():
        return Finding("equilibrium", 1.0, f"it is at {point.tolist()}")
    return _fact("equilibrium", _miss(result, point))


def _gain_margins(result, oracle):
    rest, radii = oracle.control(result.equilibrium[None])[0], []
    for which, (low, high) in enumerate(result.gain_margins, oracle.plant):
        for factor in np.linspace(low, high, 5):
            factors = np.where(np.arange(rest.shape[1]) == which, factor, 1.0)

            def step(points, factors=factors):
                rows, memory = oracle.control(points)
                return oracle.moments(rest + factors * (rows - rest), memory, spread=False)[0]

            radii.append(_smooth_radii(step, result.equilibrium[None], oracle.domain.widths)[0])
    # Differences are less accurate than the values that they are taken of.
    return _fact("gain margins", np.nan_to_num(radii).max() - 1e-4)


def _settling(result, adversary):
    settle = result.question.settle

    def used(points, tactics):
        worst = np.zeros(len(points))
        for step in range(settle.steps + 4):
            if step >= settle.steps:
                offsets = np.abs(points - result.equilibrium) / settle.within
                worst = np.maximum(worst, offsets.max(axis=1))
            points = adversary.step(points, tactics)
        return worst

    return climb("settle", used, _starts_area(result.settling, adversary), adversary, 2)


def _disturbance(result, adversary):
    core, bounds = result.disturbance_core, result.question.disturbance
    (start, end), whole = (
        replace(result, disturbance_basin=None).disturbed,
        _level_set(core, core.radius),
    )
    multiple = result.figures()["disturbance"]["largest_multiple"]
    if 0 < multiple < 1e12:
        yield _withstands("largest multiple", whole, multiple * bounds.max(axis=0), adversary)
    if start is None:
        return
    steps, end_radius = len(bounds) + 15, np.sqrt(whole.shape[0, 0] / end.shape[0, 0])
    # Runs only approach the set in which they end.
    allowed = end_radius + core.rate**15 + _rounding(result, whole)

    def used(points, tactics):
        worst = np.zeros(len(points))
        for step in range(steps):
            bound = bounds[min(step, len(bounds) - 1)]
            points = _pushed(whole, adversary.step(points, tactics), bound)
            worst = np.maximum(worst, level(whole, points))
        return np.maximum(worst, level(whole, points) / allowed)

    yield climb("disturbance", used, area_of(start.ellipsoid, adversary.random), adversary, 2)


def _refutation(result, adversary):
    oracle, question = adversary.oracle, result.question
    offsets = _tolerance(result) * adversary.random.uniform(-1, 1, (40, len(question.target)))
    points = _newton(oracle, question.target + offsets)
    widths = oracle.domain.widths
    rests = (np.abs(oracle.mean(points) - points) <= 1e-9 * widths).all(axis=1)
    points = points[rests & holds(oracle.domain, points)]
    if not len(points):
        return Finding("refutation", 0.0)
    radii = np.nan_to_num(_smooth_radii(oracle.mean, points, widths), nan=np.inf)
    return _fact("refutation", (1 / np.maximum(_miss(result, points), radii + 1e-4)).max())


def _newton(oracle, points):
    widths = oracle.domain.widths
    for _ in range(12):
        slopes = jacobians(oracle.mean, points, widths).mean(axis=0) - np.eye(len(widths))
        residuals = np.nan_to_num((oracle.mean(points) - points) / widths)
        moves = np.linalg.pinv(np.nan_to_num(slopes)) @ residuals[..., None]
        points = points - np.clip(moves[..., 0], -0.2, 0.2) * widths
    return points


def _smooth_radii(step, points, widths):
    """The spectral radius at each point, or NaN at a kink."""
    forward, backward = np.nan_to_num(jacobians(step, points, widths))
    is_smooth = np.abs(forward - backward).max(axis=(1, 2)) < 1e-3
    return np.where(is_smooth, spectral_radius((forward + backward) / 2), np.nan)


def _tolerance(result):
    given = result.question.tolerance
    return 0.05 * result.problem.domain.widths if given is None else given


def _miss(result, points):
    return (np.abs(points - result.question.target) / _tolerance(result)).max(axis=-1)


def _level_set(core, radius):
    return Ellipsoid(core.frame.center, core.frame.metric.T @ core.frame.metric / radius**2)


def _rounding(result, ellipsoid):
    """Generously, what the oracle's own rounding adds to a level of the ellipsoid."""
    blur = 1e-10 * result.problem.domain.widths + 1e-14 * np.abs(ellipsoid.center)
    return np.abs(np.linalg.inv(axes_of(ellipsoid))).sum(axis=0) @ blur


def _fact(claim, used):
    holds_up = used <= 1 + TOLERANCE
    return Finding(
        claim, float(used), "" if holds_up else f"it needs {used:.7g} of what is allowed"
    )
