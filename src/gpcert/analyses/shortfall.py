"""Why a claim about the rig is not proved: the controller, the log, or the proof falls short.

It is judged by simulating the best-fit model, and plants drawn from the posterior.
"""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gpcert._base.values import Array
from gpcert._base.wording import named
from gpcert.estimate.coverage import beyond_the_log
from gpcert.estimate.linearisation import unstable_share
from gpcert.estimate.simulation.simulator import Reading, Simulator
from gpcert.model.loop import Loop
from gpcert.model.problem import Problem, asked
from gpcert.model.questions.reach import ReachQuestion, Region
from gpcert.model.sets.box import Box
from gpcert.model.sets.ellipsoid import sample_ball
from gpcert.proof.claims.stability.certificate import tolerance_of
from gpcert.proof.enclosure.closed_loop import Enclosure
from gpcert.results.base import CertifiedResult, Shortfall
from gpcert.search.equilibrium import find_equilibrium, likely_rest

_PLANTS, _RUNS, _STARTS = 400, 1000, 32
_SETTLING_STEPS, _MAX_STEPS = 1000, 500
# As shares of the domain: how far from rest a run starts, and how far it moves once it has settled.
_NUDGE, _AT_REST = 0.002, 0.01
_MOST = 0.9
_TYPICAL_BAND = 6.0  # in latent standard deviations
_OUT_OF_TIME = "Time ran out: give more --seconds, or leave that option out."


class Trial(NamedTuple):
    """The shares of simulated runs that fail, and the share that the claim allows."""

    best_fit: float
    drawn: float
    allowed: float
    runs: int
    paths: Array  # (n, states): where the best-fit model's runs go
    subject: str
    agree: bool  # whether the drawn plants behave as the best fit does


@np.errstate(all="ignore")
def find_shortfall(result: CertifiedResult, *, out_of_time: bool = False) -> Shortfall:
    problem, rest = result.problem, _rest(result.problem)
    trial = _settling(problem, rest) if result.section == "stability" else _success(result, rest)
    drawn = f"{round(trial.drawn * trial.runs)} of {trial.runs} {trial.subject}"
    beyond = beyond_the_log(problem.loop, trial.paths)
    if beyond:
        return Shortfall("log", f"The log has too little data: {beyond} Log steps there.")
    margin = 2 * math.sqrt(trial.allowed / trial.runs)
    more = f"Log more steps near {named(problem.states, rest)}, and vary the inputs there."
    if trial.best_fit > trial.allowed + margin:
        if trial.agree:
            text = f"The controller falls short: the best-fit model fails, and so do {drawn}."
            return Shortfall("controller", f"{text} Change it, or ask for less.")
        text = (
            f"The best-fit model fails, and so do {drawn}, but the log cannot tell if the rig does."
        )
        return Shortfall("log", f"{text} {more} A controller with more margin needs fewer.")
    if trial.drawn > trial.allowed + 1 - problem.confidence:
        text = f"the best-fit model does what is asked, but {drawn} fail."
        return Shortfall("log", f"The log has too little data: {text} {more}")
    text = f"The proof, not the loop, falls short: {drawn} fail, so the claim is probably true."
    return Shortfall("proof", f"{text} {_loss(result, rest, out_of_time)}")


def _rest(problem: Problem) -> Array:
    guess, domain = likely_rest(problem), problem.domain
    found = find_equilibrium(Enclosure(problem.loop, domain), guess, 0.05 * domain.widths)
    return found.point if found is not None and domain.contains(found.point) else guess


def _settling(problem: Problem, rest: Array) -> Trial:
    """A plant fails unless its noise-free run from near `rest` settles within tolerance."""
    question, domain, model = asked(problem.stability, "stability"), problem.domain, problem.model
    silent = replace(model, noise_std=0 * model.noise_std, sensor_std=None, record=None)
    loop, random = Loop(silent, problem.controller), np.random.default_rng(0)
    starts = rest + _NUDGE * domain.widths * random.choice([-1, 1], (_PLANTS, len(rest)))

    def ends(reading: Reading, count: int) -> Array:
        """Where each run settles, in tolerances from the target; NaN if it does not."""
        paths = Simulator(loop, domain, reading).trajectories(starts[:count], _SETTLING_STEPS)
        has_settled = (np.ptp(paths[-20:], axis=0) <= _AT_REST * domain.widths).all(axis=1)
        offsets = (paths[-1] - question.target) / tolerance_of(problem, question)
        return np.where(has_settled[:, None], offsets, np.nan)

    own, drawn = ends("mean", _STARTS), ends("fixed", _PLANTS)
    shares = [1 - float((np.abs(each) <= 1).all(axis=1).mean()) for each in (own, drawn)]
    # A plant that is barely unstable takes longer to leave than these runs last.
    jacobian = Enclosure(problem.loop, domain).at(rest[None]).slope[0]
    shares[1] = max(shares[1], unstable_share(problem, rest, jacobian))
    # Plants that miss the target on all sides show only that the log leaves their rest in doubt.
    alike = max((~(side * drawn <= 1)).mean(axis=0).max() for side in (1, -1))
    subject = "plants drawn from the posterior"
    return Trial(shares[0], shares[1], 0.0, _PLANTS, rest[None], subject, alike > _MOST)


def _success(result: CertifiedResult, rest: Array) -> Trial:
    """From the worst of the given starts or, with none, from the best place to start."""
    problem, question = result.problem, _as_reach(result)
    best_fit = Simulator(problem.best_fit.loop, problem.domain)
    steps = int(min(question.horizon, _MAX_STEPS))

    def failures(simulator: Simulator, starts: Array, runs: int) -> Array:
        rules = question.when, question.target, question.avoid
        return 1 - simulator.success(starts, steps, *rules, runs=runs)

    random = np.random.default_rng(0)
    starts = np.vstack([rest, problem.domain.sample(_STARTS, random)])
    if question.start:
        starts = np.vstack([_edge_points(each, problem.domain, random) for each in question.start])
    tried = failures(best_fit, starts, 100)
    start = starts[None, tried.argmax() if question.start else tried.argmin()]
    drawn = failures(Simulator(problem.loop, problem.domain, "fixed"), start, _RUNS)[0]
    paths = Simulator(problem.loop, problem.domain, "mean").trajectories(start, steps)[:, 0]
    subject = f"runs of drawn plants from {named(problem.states, start[0])}"
    own = failures(best_fit, start, _RUNS)[0]
    return Trial(own, drawn, 1 - question.probability, _RUNS, paths, subject, drawn > own / 2)


def _as_reach(result: CertifiedResult) -> ReachQuestion:
    """An invariant set's runs start in it and stay there. With none given, take the domain."""
    if result.section == "reach":
        return asked(result.problem.reach, "reach")
    question = asked(result.problem.invariant, "invariant")
    starts = () if question.set is None else (question.set,)
    if question.horizon is None:
        return ReachQuestion(100, question.probability, "each", question.set, start=starts)
    return ReachQuestion(question.horizon, question.probability, "always", question.set, (), starts)


def _edge_points(region: Region, domain: Box, random: np.random.Generator) -> Array:
    """Points at the region's edge, where its worst starts usually are."""
    if isinstance(region, Box):
        low, high = np.clip([region.low, region.high], domain.low, domain.high)
        return np.where(random.random((_STARTS, domain.dimension)) < 0.5, low, high)
    axes, points = region.bounded_axes, domain.sample(_STARTS, random)
    directions = sample_ball(_STARTS, int(axes.sum()), random)
    directions *= 0.999 / np.linalg.norm(directions, axis=1, keepdims=True)
    root = np.linalg.cholesky(region.shape[np.ix_(axes, axes)])
    points[:, axes] = region.center[axes] + np.linalg.solve(root.T, directions.T).T
    return points


def _loss(result: CertifiedResult, rest: Array, out_of_time: bool) -> str:
    """Where the proof was lost."""
    problem, model = result.problem, result.problem.model
    if result.nominal is None or result.nominal.verdict != "proved":
        if out_of_time:
            return _OUT_OF_TIME
        return (
            "It is lost to the noise or to the loop's own dynamics, not to the log: the best-fit "
            "model has no proof either."
        )
    rows, widths = problem.loop.rows(rest[None]), np.zeros(len(model.states))
    for state, posterior in model.learned:
        widths[state] = _TYPICAL_BAND * math.sqrt(posterior.predict(rows)[1][0])
    is_on_the_way = problem.reach and result.section == "reach" and problem.reach.start
    place = "near the equilibrium"
    if is_on_the_way and result.query(rest[None])["inside"][0]:
        place = "on the way from the given starts"
    opening = f"{_OUT_OF_TIME} If that does not help, the proof" if out_of_time else "It"
    return (
        f"{opening} is lost {place}, to the band that must hold every plausible plant. At rest "
        f"that adds up to about {named(model.states, widths)} to each step. Four times the rows "
        "there would halve it."
    )
