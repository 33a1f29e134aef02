"""Simulated runs of a loop. These are estimates: nothing here may enter a proof."""

from collections.abc import Sequence
from typing import Literal

import numpy as np

from gpcert._base.values import Array, BoolArray, IntArray, require
from gpcert._jit.ranges import read_only
from gpcert._jit.streams import stream_key
from gpcert._jit.threads import one_blas_thread
from gpcert.estimate.simulation.draws import FunctionBasis
from gpcert.estimate.simulation.runs import RunBatch, RunRecords, follow, pack_rules
from gpcert.estimate.simulation.stepping import PackedSimulator, SimulatedGp, pack_simulator
from gpcert.estimate.simulation.table import tabulate
from gpcert.model.control.controller import Controller
from gpcert.model.control.laws import LinearLaw
from gpcert.model.control.state_space import unlimited
from gpcert.model.gp.posterior import Posterior
from gpcert.model.loop import Loop, LoopGraph
from gpcert.model.priors import prior_graph
from gpcert.model.questions.reach import Region
from gpcert.model.sets.box import Box

# Tables and drawn functions are made accurate at so many likely arguments of the GPs.
_ANCHORS = 1500
# A drawn function may leave out these shares of the noise's variance and of its own.
_FUNCTION_LEFTOVERS = 1e-3, 0.01
_MAX_FUNCTION_RANK = 300
# Below this many runs × steps, a table would not repay the cost of making it.
_TABLE_WORK = 2**19
_PILOT_RUNS, _PILOT_STEPS = 200, 50

# "mean": the mean dynamics. "redrawn": process and sensor noise, bounded errors, and the GP drawn
# afresh at each step. "fixed": the same, but with one drawn function for each whole run.
Reading = Literal["mean", "redrawn", "fixed"]


class Simulator:
    """A run ends when it leaves `domain`. GPs are evaluated in reduced-rank form, or from tables.

    With `inputs`, a row for each step, those drive the model in place of the controller.
    """

    def __init__(
        self, loop: Loop, domain: Box, reading: Reading = "redrawn", inputs: Array | None = None
    ) -> None:
        self.loop, self.domain, self.reading, self.inputs = loop, domain, reading, inputs
        self._predictors = [(state, gp.reduced_rank) for state, gp in loop.model.learned]

    def moments(self, points: Array, step: int = 0) -> tuple[Array, Array]:
        """The mean and standard deviation of the next state, as in `Loop.predict`."""
        graph, seen, outputs = self.loop_at(step).graph
        values = graph.evaluate(points, seen + outputs)
        rows, means = np.array(values[:, : len(seen)]), np.asfortranarray(values[:, len(seen) :])
        variances = np.full_like(means, self.loop.noise_std**2)
        for state, predictor in self._predictors:
            mean, variance = predictor.predict(rows)
            means[:, state] += mean
            variances[:, state] += variance
        return means, np.sqrt(variances, out=variances)

    def loop_at(self, step: int) -> Loop:
        """The loop that makes this step: with `inputs`, one whose controller is constant."""
        if self.inputs is None:
            return self.loop
        model, inputs = self.loop.model, self.inputs[step]
        law = LinearLaw(np.zeros((len(inputs), len(model.states))))
        controller = Controller(law, np.zeros(len(model.states)), inputs, unlimited(len(inputs)))
        return Loop(model, controller)

    def trajectories(self, starts: Array, steps: int, seed: int = 0) -> Array:
        """(steps + 1, runs, states), with NaN once a run has left the domain."""
        runs, rules = _batch(starts, 1, steps, seed), pack_rules(self.domain, "end", None, ())
        return follow(self.prepare(starts, steps), rules, runs, steps + 1).paths.swapaxes(1, 2)

    def arrivals(self, starts: Array, steps: int, goal: Region) -> BoolArray:
        """Whether each run enters `goal` within so many steps."""
        return self.success(starts, steps, "within", goal, runs=1) > 0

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
        won, _, hits, _ = self.outcomes(starts, steps, when, target, avoid, runs, seed)
        return hits.min(axis=0) / runs if len(hits) else won.reshape(-1, runs).mean(axis=1)

    def outcomes(
        self,
        starts: Array,
        steps: int,
        when: str = "end",
        target: Region | None = None,
        avoid: Sequence[Region] = (),
        runs: int = 100,
        seed: int = 0,
    ) -> RunRecords:
        """How and when each run ends, given the same arguments as `success`."""
        packed = self.prepare(starts, steps, runs)
        rules = pack_rules(self.domain, when, target, avoid)
        return follow(packed, rules, _batch(starts, runs, steps, seed))

    def step(
        self, states: Array, step: int, runs: IntArray, packed: PackedSimulator, seed: int
    ) -> Array:
        """One step of many runs; NaN where one leaves. Equal `runs` share a drawn function."""
        one_step = _batch(states, 1, step + 1, seed)._replace(
            first_step=step, noise_key=stream_key(seed, 2, step), functions=runs
        )
        return follow(packed, pack_rules(self.domain, "end", None, ()), one_step, 1).paths[0].T

    def prepare(self, starts: Array, steps: int, runs: int = 1) -> PackedSimulator:
        """The loop, made ready for so many runs from each start."""
        model, work = self.loop.model, len(starts) * runs * steps
        if self.reading == "mean":
            gps = [
                SimulatedGp(state, predictor.packed_mean) for state, predictor in self._predictors
            ]
        else:
            with one_blas_thread():
                wanted = self._predictors and work >= (
                    1 if self.reading == "fixed" else _TABLE_WORK
                )
                anchors = self._likely_rows(starts, steps) if wanted else np.zeros((0, 0))
                gps = [self._noisy_gp(*pair, anchors, work) for pair in model.learned]
        noise_std = None if self.reading == "mean" else self.loop.noise_std
        if self.inputs is None and noise_std is not None:
            graph, taps = self.loop.with_sensor_noise().graph, self.loop.sensor_noise.taps
            return pack_simulator(graph, gps, noise_std, np.zeros((0, 0)), taps)
        if self.inputs is None:
            return pack_simulator(self.loop.graph, gps, noise_std, np.zeros((0, 0)))
        require(len(self.inputs) >= steps, "inputs needs a row for each step")
        prior, outputs = prior_graph(model.prior, model.variables)
        open_loop = LoopGraph(prior, list(range(len(model.variables))), outputs)
        return pack_simulator(open_loop, gps, noise_std, self.inputs)

    def _noisy_gp(self, state: int, posterior: Posterior, anchors: Array, work: int) -> SimulatedGp:
        predictor = posterior.reduced_rank
        gp, noise = SimulatedGp(state, predictor.packed), self.loop.noise_std[state] ** 2
        if not len(anchors):
            return gp
        if work >= _TABLE_WORK and (table := tabulate(predictor, noise, anchors, work)):
            gp = gp._replace(table=table)
        if self.reading == "fixed":
            basis = FunctionBasis(posterior, anchors, *_FUNCTION_LEFTOVERS, _MAX_FUNCTION_RANK)
            gp = gp._replace(basis=basis.as_predictor().packed)
        return gp

    @np.errstate(all="ignore")
    def _likely_rows(self, starts: Array, steps: int) -> Array:
        """Likely arguments of the GPs: half from pilot runs, half from all over the domain."""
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


def _batch(starts: Array, each: int, steps: int, seed: int) -> RunBatch:
    keys = stream_key(seed, 0), stream_key(seed, 1)
    return RunBatch(read_only(starts.T), int(each), 0, int(steps), *keys, np.zeros(0, np.int64))
