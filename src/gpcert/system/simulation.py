"""Simulated runs of a loop. These are estimates: nothing here may enter a proof.

Runs go in fixed batches, each with its own stream of random numbers, so a seed gives the same
result on any number of threads.
"""

import threading
from collections.abc import Callable, Sequence
from typing import Literal, NamedTuple

import numpy as np

from gpcert.control.controller import Controller
from gpcert.control.laws import LinearLaw
from gpcert.gp.draws import FunctionBasis
from gpcert.gp.predictor import Predictor
from gpcert.gp.table import Table, tabulate
from gpcert.numerics.blas import one_blas_thread
from gpcert.numerics.threads import for_chunks
from gpcert.sets.box import Box
from gpcert.sets.ellipsoid import Ellipsoid
from gpcert.system.loop import Loop
from gpcert.system.model import Model
from gpcert.values import Array, BoolArray, IntArray, require

BATCH = 8192
_ANCHORS = 1500
_FUNCTION_LEFTOVER, _MAX_FUNCTION_RANK = 1e-3, 300
# Steps of single runs, from which a table may repay its cost.
_TABLE_WORK = 2**19
_MAX_COEFFICIENTS = 2**27
_PILOT_RUNS, _PILOT_STEPS = 200, 50

# "mean": the mean dynamics. "redrawn": noise, bounded errors, and the GP drawn afresh at each step.
# "fixed": the same, but with one drawn function for each whole run.
Reading = Literal["mean", "redrawn", "fixed"]
Region = Box | Ellipsoid
# Called with the step, the numbers of the live runs of one batch, and their states, all inside the
# domain. It may return which of them go on. Batches call it from several threads.
Visit = Callable[[int, IntArray, Array], BoolArray | None]


class SimulatedGp(NamedTuple):
    """One state's GP, made ready for some runs. `coefficients` has a row for each run."""

    state: int
    predictor: Predictor | Table
    basis: FunctionBasis | None = None
    coefficients: Array = np.empty((0, 0))

    def drawn(self, runs: int, random: np.random.Generator) -> "SimulatedGp":
        if self.basis is None:
            return self
        return self._replace(coefficients=self.basis.coefficients(runs, random))

    def predict(self, rows: Array, runs: IntArray) -> tuple[Array, Array]:
        """Each run's own mean, and the variance that is left to draw afresh."""
        mean, variance = self.predictor.predict(rows)
        if self.basis is None:
            return mean, variance
        features = self.basis.features(rows)
        mean += np.einsum("nk,kn->n", self.coefficients[runs], features)
        return mean, np.maximum(variance - np.einsum("kn,kn->n", features, features), 0.0)


class Simulator:
    """Runs that end when they leave `domain`. GPs are evaluated by their sketches or by tables.

    With `inputs`, a row for each step, those drive the model in place of the controller.
    """

    def __init__(
        self, loop: Loop, domain: Box, reading: Reading = "redrawn", inputs: Array | None = None
    ) -> None:
        self.loop, self.domain, self.reading, self.inputs = loop, domain, reading, inputs
        self._sketches = [(state, gp.sketch) for state, gp in loop.model.learned]

    def moments(self, points: Array, step: int = 0) -> tuple[Array, Array]:
        """The mean and standard deviation of the next state, as in `Loop.predict`."""
        gps = [SimulatedGp(state, sketch) for state, sketch in self._sketches]
        return self._moments(points, step, np.arange(0), gps, None)

    def loop_at(self, step: int) -> Loop:
        """The loop that makes this step: with `inputs`, one whose controller is constant."""
        if self.inputs is None:
            return self.loop
        model, inputs = self.loop.model, self.inputs[step]
        law = LinearLaw(np.zeros((len(inputs), len(model.states))))
        limits = np.tile([-np.inf, np.inf], (len(inputs), 1))
        return Loop(model, Controller(law, np.zeros(len(model.states)), inputs, limits))

    def run(self, starts: Array, steps: int, visit: Visit, seed: int = 0) -> None:
        """Show `visit` steps 0 to `steps` of a run from each start."""

        def work(_: int, first: int, stop: int) -> None:
            random = np.random.default_rng([seed, first])
            own = [gp.drawn(stop - first, random) for gp in gps]
            runs, states = np.arange(first, stop), np.asfortranarray(starts[first:stop])
            for step in range(steps + 1):
                runs, states = keep(self.domain.contains(states), runs, states)
                runs, states = keep(visit(step, runs, states), runs, states)
                if step == steps or not len(runs):
                    return
                states = self._advance(states, step, runs - first, own, random)

        with one_blas_thread():
            gps = self._gps(starts, steps)
            for_chunks(work, len(starts), BATCH)

    def prepare(self, starts: Array, steps: int, seed: int) -> list[SimulatedGp]:
        """What `step` needs for a run from each start."""
        gps, random = self._gps(starts, steps), np.random.default_rng([seed, 0, 1])
        most = _MAX_COEFFICIENTS // max(sum(gp.basis.rank for gp in gps if gp.basis), 1)
        require(len(starts) <= most, f"at most {most:,} runs can each have a function of their own")
        return [gp.drawn(len(starts), random) for gp in gps]

    def step(
        self, states: Array, step: int, runs: IntArray, gps: list[SimulatedGp], seed: int
    ) -> Array:
        """One step of many runs at once. `runs` are the numbers of their starts."""
        after = np.empty(states.shape, order="F")

        def work(_: int, first: int, stop: int) -> None:
            random, part = np.random.default_rng([seed, step + 1, first]), slice(first, stop)
            after[part] = self._advance(states[part], step, runs[part], gps, random)

        with one_blas_thread():
            for_chunks(work, len(states), BATCH // 2)
        return after

    def trajectories(self, starts: Array, steps: int, seed: int = 0) -> Array:
        """(steps + 1, runs, states), with NaN once a run has left the domain."""
        paths = np.full((steps + 1, *starts.shape), np.nan)

        def record(step: int, runs: IntArray, states: Array) -> None:
            paths[step, runs] = states

        self.run(starts, steps, record, seed)
        return paths

    def arrivals(self, starts: Array, steps: int, goal: Region, seed: int = 0) -> BoolArray:
        """Whether each run enters `goal` within so many steps."""
        return self.success(starts, steps, "within", goal, runs=1, seed=seed) > 0

    def success(
        self,
        starts: Array,
        steps: int,
        when: str = "end",
        target: Region | None = None,
        avoid: Sequence[Region] = (),
        runs: int = 100,
        seed: int = 0,
    ) -> Array:
        """For each start, the share of `runs` runs that succeed, as `[reach]` defines it."""
        won = np.zeros(len(starts) * runs, dtype=bool)
        counts = np.zeros((steps + 1, len(starts)) if when == "each" else 0, dtype=np.int32)
        shared_starts = threading.Lock()

        def judge(step: int, numbers: IntArray, states: Array) -> BoolArray:
            safe = np.ones(len(numbers), dtype=bool)
            for region in avoid:
                safe &= ~region.contains(states)
            if when == "end" and step < steps:
                return safe
            hit = safe if target is None else safe & target.contains(states)
            if when == "each":
                with shared_starts:
                    np.add.at(counts[step], numbers[hit] // runs, np.int32(1))
            elif when == "within" or step == steps:
                won[numbers[hit]] = True
            return {"within": safe & ~hit, "always": hit}.get(when, safe)

        self.run(np.repeat(starts, runs, axis=0), steps, judge, seed)
        return counts.min(axis=0) / runs if when == "each" else won.reshape(-1, runs).mean(axis=1)

    @np.errstate(all="ignore")
    def _advance(
        self,
        states: Array,
        step: int,
        runs: IntArray,
        gps: list[SimulatedGp],
        random: np.random.Generator,
    ) -> Array:
        if self.reading == "mean":
            rows, means = self._known_part(states, step, None)
            for state, sketch in self._sketches:
                means[:, state] += sketch.mean(rows)
            return means
        means, stds = self._moments(states, step, runs, gps, random)
        return means + stds * random.standard_normal(means.T.shape).T

    def _moments(
        self,
        points: Array,
        step: int,
        runs: IntArray,
        gps: list[SimulatedGp],
        random: np.random.Generator | None,
    ) -> tuple[Array, Array]:
        rows, means = self._known_part(points, step, random)
        variances = np.empty_like(means)
        variances[:] = self.loop.noise_std**2
        for gp in gps:
            mean, variance = gp.predict(rows, runs)
            means[:, gp.state] += mean
            variances[:, gp.state] += variance
        return means, np.sqrt(variances, out=variances)

    def _known_part(
        self, points: Array, step: int, random: np.random.Generator | None
    ) -> tuple[Array, Array]:
        """What the GPs see, and the next state less the GPs. Both are stored by columns."""
        graph, seen, outputs = self.loop_at(step).graph
        values = np.asfortranarray(graph.evaluate(points, seen + outputs, random))
        return values[:, : len(seen)], values[:, len(seen) :]

    def _gps(self, starts: Array, steps: int) -> list[SimulatedGp]:
        gps, work = [SimulatedGp(*pair) for pair in self._sketches], len(starts) * steps
        long = work >= _TABLE_WORK and self.reading != "mean"
        if not (gps and work and (long or self.reading == "fixed")):
            return gps
        anchors = self._likely_rows(starts, steps)
        for number, (state, posterior) in enumerate(
            self.loop.model.learned if len(anchors) else []
        ):
            noise = float(self.loop.noise_std[state]) ** 2
            if long and (table := tabulate(posterior.sketch, noise, anchors, work)):
                gps[number] = gps[number]._replace(predictor=table)
            if self.reading == "fixed":
                basis = FunctionBasis(posterior, anchors, _FUNCTION_LEFTOVER, _MAX_FUNCTION_RANK)
                gps[number] = gps[number]._replace(basis=basis)
        return gps

    @np.errstate(all="ignore")
    def _likely_rows(self, starts: Array, steps: int) -> Array:
        """What the GPs will see: half where some pilot runs go, and half all over the domain."""
        random = np.random.default_rng(0)
        pilot = Simulator(self.loop, self.domain, "redrawn", self.inputs)
        paths = pilot.trajectories(random.choice(starts, _PILOT_RUNS), min(steps, _PILOT_STEPS))
        visited = random.permutation(paths[np.isfinite(paths).all(axis=2)])[: _ANCHORS // 2]
        points = random.permutation(np.vstack([visited, self.domain.sample(_ANCHORS // 2, random)]))
        if self.inputs is None:
            rows = self.loop.rows(points)
        else:
            rows = np.hstack([points, random.choice(self.inputs[:steps], len(points))])
        return rows[np.isfinite(rows).all(axis=1)]


def most_fixed_runs(model: Model) -> int:
    """So many runs can each have their own functions, whatever their rank, with memory to spare."""
    return _MAX_COEFFICIENTS // (2 * _MAX_FUNCTION_RANK * len(model.learned))


def keep(wanted: BoolArray | None, runs: IntArray, states: Array) -> tuple[IntArray, Array]:
    """Those runs, and their states, still stored by columns."""
    if wanted is None or wanted.all():
        return runs, states
    return runs[wanted], states.T.compress(wanted, axis=1).T
