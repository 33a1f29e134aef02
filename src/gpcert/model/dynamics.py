"""The open-loop model: x⁺ = prior(x, u) + g(x, u) + w."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from pkgutil import resolve_name
from typing import Any

import numpy as np

from gpcert._base import archive
from gpcert._base.errors import ModelError
from gpcert._base.files import PathLike
from gpcert._base.values import (
    LARGEST,
    SMALLEST,
    Array,
    as_array,
    frozen,
    require,
    require_known,
    require_moderate,
    require_name,
    set_array,
    set_field,
)
from gpcert._jit.gpu.devices import using_device
from gpcert.model.formula.graph import Graph
from gpcert.model.gp.posterior import Posterior
from gpcert.model.points import Points, by_name
from gpcert.model.priors import LinearPrior, Prior, prior_graph
from gpcert.model.record import LogRecord
from gpcert.model.sets.box import Box
from gpcert.model.structure import Parameter, Structure

MAX_STATES = 16
MAX_INPUTS = 8
CHECKS = (
    "data_size",
    "held_reading",
    "angle_seam",
    "input_shift",
    "excitation",
    "ignored_inputs",
    "input_signs",
    "one_step",
    "free_run",
    "coverage",
    "tails",
    "residual_correlation",
    "spikes",
    "disturbances",
    "noise_floor",
    "gaps",
)
# In seconds: the units, from a nanosecond to a day, in which a log's bare numbers may count time.
_TIME_UNITS = (1e-9, 1e-6, 1e-3, 1.0, 60.0, 3600.0, 86400.0)
_STEP_TOLERANCE = 0.05


@frozen
class Finding:
    """The outcome of one model check. A failed, blocking one stops the analyses.

    One that is `overridden` would have stopped them, had it not been accepted.
    """

    name: str
    passed: bool
    blocking: bool
    message: str
    overridden: bool = False

    @property
    def stops(self) -> bool:
        return self.blocking and not self.passed


@frozen
class Scores:
    """Root-mean-square errors of each state on held-out data, beside a linear model's."""

    one_step: Array
    linear_one_step: Array
    free_run: Array
    linear_free_run: Array
    free_run_steps: int


@frozen
class Model:
    """Each state has its own GP g, or None, and Gaussian process noise w, which may be zero.

    `extent` is the range of the states in the data, and `dt` the length of a step: in seconds
    if `dt_in_seconds`, and otherwise in the unit of the log's time column, which is not known.
    `log_settings` holds, as JSON, the keys with which its log was read, for reading new ones.
    A controller reads each state through Gaussian noise of `sensor_std`. A fitted model has a
    `record`, unless it is from a file of format 1, which may have a `plane_taken_as_exact`.

    If it has `outputs`, the other states are hidden; with a `structure`, gpcert built them. The
    plant itself holds its states within `saturation`. `parameters` were fitted into its prior.

    >>> model = gpcert.fit({"data": "rig.csv", "states": ["x"], "inputs": ["u"]}).model
    >>> mean, std = model.predict({"x": [0.1], "u": [0.5]})
    """

    saved_as = "model"
    states: tuple[str, ...]
    inputs: tuple[str, ...]
    prior: Prior
    posteriors: tuple[Posterior | None, ...]
    noise_std: Array
    extent: Box | None = None
    dt: float | None = None
    findings: tuple[Finding, ...] = ()
    scores: Scores | None = None
    log_settings: str = "{}"
    dt_in_seconds: bool = True
    sensor_std: Array | None = None
    record: LogRecord | None = None
    plane_taken_as_exact: bool = False
    outputs: tuple[str, ...] | None = None
    structure: Structure | None = None
    saturation: Box | None = None
    parameters: tuple[Parameter, ...] = ()

    def __post_init__(self) -> None:
        for name in ("states", "inputs", "posteriors"):
            set_field(self, name, tuple(getattr(self, name)))
        count, names = len(self.states), self.variables
        require_names(self.states, self.inputs)
        if self.sensor_std is None:
            set_field(self, "sensor_std", np.zeros(count))
        for name in ("noise_std", "sensor_std"):
            set_array(self, name, (count,))
            require((getattr(self, name) >= 0).all(), f"{name} must not be negative")
            require_moderate(name, getattr(self, name))
        require(self.dt is None or 0 < self.dt < np.inf, "dt must be a positive number of seconds")
        require(len(self._prior_graph[1]) == count, "prior_mean needs one entry for each state")
        require(len(self.posteriors) == count, "a model needs one GP, or none, for each state")
        for _, posterior in self.learned:
            require(posterior.rows.shape[1] == len(names), "a GP must span the states and inputs")
            _require_computable(posterior)
        require(
            self.extent is None or self.extent.dimension == count, "extent must span the states"
        )
        require(
            not self.saturation or self.saturation.dimension == count, "saturate needs each state"
        )
        for name in self.outputs or ():
            require_known(name, self.states, "state")
        if self.structure is not None:
            built = self.structure.names(self.outputs or (), self.inputs)
            require(built == self.states, "the states are not those that its structure builds")
        if (record := self.record) is not None:
            fits = (len(record.planes), record.support.dimension) == (count, len(names))
            require(fits, "the record of the log must span the states and inputs")
            limits = np.array([record.noise_upper, record.sensor_upper])
            noises = np.array([self.noise_std, self.sensor_std])
            require((noises <= limits).all(), "the noise must not exceed its upper limit")

    @property
    def variables(self) -> tuple[str, ...]:
        return self.states + self.inputs

    @property
    def measured(self) -> list[int]:
        """The positions of the outputs among the states."""
        return [self.states.index(name) for name in self.outputs or self.states]

    @property
    def step_seconds(self) -> float | None:
        """The length of a step, if it is known in seconds. Results state no other duration."""
        return self.dt if self.dt_in_seconds else None

    def may_step_by(self, seconds: float) -> bool:
        """Whether a step of that length agrees with what is known of the model's."""
        return self.dt is None or steps_agree(seconds, self.dt, in_seconds=self.dt_in_seconds)

    @property
    def learned(self) -> list[tuple[int, Posterior]]:
        """The states that have a GP, by position."""
        return [(state, gp) for state, gp in enumerate(self.posteriors) if gp is not None]

    @property
    def logged_rows(self) -> Array:
        """The states and inputs of the logged steps that it keeps. There may be none."""
        if self.record is not None:
            return self.record.rows
        none = np.zeros((0, len(self.variables)))
        return max((gp.rows for _, gp in self.learned), key=len, default=none)

    def steps_behind(self, posterior: Posterior) -> int:
        """The number of logged steps that one of its GPs was learned from."""
        return self.record.steps if self.record else len(posterior.rows)

    def with_planes(self, *, exact: bool) -> "Model":
        """The same mean, with each fitted plane taken as exact, or as uncertain as it is.

        The first is the best-fit model. Its variance is bounded, as the papers' methods need.
        """
        if self.record is None or not isinstance(self.prior, LinearPrior):
            return self
        matrix, offset, posteriors = self.prior.matrix.copy(), self.prior.offset.copy(), {}
        for state, gp in self.learned:
            plane = self.record.planes[state]
            if plane is not None and exact != (gp.kernel.linear is None):
                # The plane's part of the mean moves between the GP and the prior.
                (slopes, height), sign = plane.plane(gp.rows, gp.weights), 1 if exact else -1
                matrix[state] += sign * slopes
                offset[state] += sign * (height - math.fsum(slopes * plane.origin))
                kernel = replace(gp.kernel, linear=None if exact else plane)
                posteriors[state] = replace(gp, kernel=kernel)
        if not posteriors:
            return self
        merged = tuple(posteriors.get(state, gp) for state, gp in enumerate(self.posteriors))
        return replace(self, prior=LinearPrior(matrix, offset), posteriors=merged)

    @cached_property
    def _prior_graph(self) -> tuple[Graph, list[int]]:
        return prior_graph(self.prior, self.variables)

    def prior_mean(self, rows: Array) -> Array:
        """The mean of the next state, less the GPs: (n, states + inputs) → (n, states)."""
        graph, outputs = self._prior_graph
        return graph.evaluate(rows, outputs)

    def mean(self, rows: Array) -> Array:
        """The mean of the next state: (n, states + inputs) → (n, states)."""
        return self.add_gp_means(rows, self.prior_mean(rows))

    def moments(self, rows: Array) -> tuple[Array, Array]:
        """`predict` on rows that need no checking."""
        return self.add_gp_moments(rows, self.prior_mean(rows))

    def add_gp_means(self, rows: Array, means: Array) -> Array:
        """Add to the known part, in place. Columns past the model's states are left alone."""
        for state, posterior in self.learned:
            means[:, state] += posterior.mean(rows)
        return means

    def add_gp_moments(self, rows: Array, means: Array) -> tuple[Array, Array]:
        """The same, and the standard deviations, noise included."""
        variances = np.zeros_like(means)
        variances[:, : len(self.states)] = self.noise_std**2
        for state, posterior in self.learned:
            mean, variance = posterior.predict(rows)
            means[:, state] += mean
            variances[:, state] += variance
        return means, np.sqrt(variances)

    def predict(self, rows: Points, *, device: str | None = None) -> tuple[Array, Array]:
        """The mean and standard deviation of the next state, noise included.

        Each of the n `rows` holds the states and then the inputs, in the log's units, by position
        or by name. Both results are (n, states). `device` chooses the CPU or a GPU.

        Example: `mean, std = model.predict({"angle": [0.1], "spin": [0.0], "torque": [0.5]})`.
        """
        ordered = by_name(rows, self.variables, log_settings=self.log_settings)
        with using_device(device):
            return self.moments(as_array("rows", ordered, (None, len(self.variables))))

    def saturated(self, states: Array) -> Array:
        """The states after the plant has held them within its `saturation`."""
        if self.saturation is None:
            return states
        held = np.clip(states, self.saturation.low, self.saturation.high)
        if self.structure is not None:  # An output's differences lose what it does.
            count, order = len(self.measured), self.structure.order
            held[:, count : count * order] += np.tile((held - states)[:, :count], order - 1)
        return held

    def simulate(self, log: Any, warm_up: int | None = None) -> Array:
        """Run the model on a log's inputs alone: a row for each of the log's, a column an output.

        `log` is a path, a DataFrame or a mapping of arrays, read as the model's own log was. Each
        run's state is found from the outputs in its first `warm_up` rows, by default 50.

        Example: `model.simulate("monday.csv", warm_up=20)`.
        """
        return resolve_name("gpcert.app.simulating:simulate")(self, log, warm_up).outputs

    def accepting(self, checks: Sequence[str]) -> "Model":
        """The same model, with the named `checks` no longer blocking. Results then warn of it.

        Example: `model.accepting(["excitation"])`.
        """
        for name in checks:
            require_known(name, CHECKS, "check")
        findings = tuple(
            replace(finding, blocking=False, overridden=finding.overridden or finding.stops)
            if finding.name in checks
            else finding
            for finding in self.findings
        )
        return replace(self, findings=findings)

    def require_fit(self) -> None:
        """Raise ModelError if a blocking check has failed."""
        failed = [finding for finding in self.findings if finding.stops]
        if failed:
            reasons = "".join(f"\n  {finding.name}: {finding.message}" for finding in failed)
            names = ", ".join(f'"{finding.name}"' for finding in failed)
            raise ModelError(
                f"the model failed its checks, so a proof about it would mislead.{reasons}\n"
                f"To go on in spite of this, add accept = [{names}] to [model]."
            )

    def save(self, path: PathLike) -> None:
        """Write a file that `gpcert.load` opens, as in `model.save("pendulum.gpcert")`."""
        archive.write(path, self)

    def __repr__(self) -> str:
        rows = self.record.steps if self.record else len(self.logged_rows)
        return f"Model(states={list(self.states)}, inputs={list(self.inputs)}, rows={rows})"


def _require_computable(gp: Posterior) -> None:
    require_moderate("a GP's data", gp.rows, () if gp.targets is None else gp.targets)
    require_moderate("a GP's noise", () if gp.noise_factor is None else gp.noise_factor)
    require(np.abs(gp.weights).max() < LARGEST**3, "a GP's weights are too large to compute with")
    is_resolved = gp.kernel.variance(gp.rows) * SMALLEST**5 < gp.noise_variance
    require((is_resolved | (gp.noise_variance == 0)).all(), "noise_std is too small; make it zero")


def steps_agree(seconds: float, step: float, *, in_seconds: bool) -> bool:
    """Whether `step` lasts that many seconds: in any usual unit, if its own is not known."""
    units = (1.0,) if in_seconds else _TIME_UNITS
    return any(abs(step * unit - seconds) <= _STEP_TOLERANCE * seconds for unit in units)


def step_in_words(step: float, *, in_seconds: bool) -> str:
    return f"{step:g} s" if in_seconds else f"{step:g} (in no known unit)"


def require_names(states: tuple[str, ...], inputs: tuple[str, ...]) -> None:
    count, names = len(states), states + inputs
    require(1 <= count <= MAX_STATES, f"a model has 1 to {MAX_STATES} states, not {count}")
    require(len(inputs) <= MAX_INPUTS, f"a model has at most {MAX_INPUTS} inputs")
    for name in names:
        require_name(name)
        require(names.count(name) == 1, f"{name!r} names more than one state or input")
