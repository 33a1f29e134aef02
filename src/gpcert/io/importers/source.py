"""The part of an import that every library shares: building a Model and checking its predictions.

Each library's module only describes the fitted object, as one `SourceGp` for each output.
"""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from numbers import Real
from typing import Any, Literal, get_args

import numpy as np

from gpcert._base.errors import located
from gpcert._base.values import Array, frozen, require, require_known
from gpcert._jit.threads import one_blas_thread
from gpcert.io.importers.affine import Scaling
from gpcert.io.importers.algebra import KernelSum
from gpcert.io.schema import Numbers, per_name
from gpcert.learning.checks.suite import checked
from gpcert.learning.subset import evenly
from gpcert.learning.transitions import Transitions
from gpcert.model.dynamics import CHECKS, Finding, Model
from gpcert.model.gp.posterior import Posterior, condition
from gpcert.model.priors import LinearPrior
from gpcert.model.sets.box import Box

Targets = Literal["increment", "next"]

# The number of training rows around which the predictions are compared.
_PROBES = 24
# How far the predictions may differ, in predicted standard deviations. Rounding causes much less
# than this, and a misread convention of the library much more.
TOLERANCE = 0.01


@frozen
class SourceGp:
    """One output of a fitted GP, in the scaled units in which its library holds it.

    `inputs` takes the user's x to the GP's `rows`, and `output` takes a prediction back to the
    user's units. The prior mean is rows·slopes + offset. `noise` is the likelihood's variance,
    either one number or one for each row, and `jitter` is a variance that the library adds only to
    stabilise its solve. `predict` gives the library's own mean and variance in the user's units;
    that variance includes the kernel's white noise, but not the likelihood's.
    """

    name: str
    kernel: KernelSum
    rows: Array
    targets: Array
    noise: Array
    slopes: Array
    offset: float
    inputs: Scaling
    output: Scaling
    predict: Callable[[Array], tuple[Array, Array]]
    jitter: float = 0.0
    tolerance: float = TOLERANCE

    @property
    def user_rows(self) -> Array:
        return self.inputs.undo(self.rows)

    @property
    def gain(self) -> float:
        return self.output.scale.item()

    @property
    def noise_stds(self) -> Array:
        """The standard deviation of all the noise, in the user's units."""
        return abs(self.gain) * np.sqrt(self.noise + self.kernel.white)

    def posterior(self) -> Posterior | None:
        kernel = self.kernel.in_user_units(self.inputs, self.gain)
        targets = self.gain * (self.targets - self.rows @ self.slopes - self.offset)
        noise = self.gain**2 * (self.noise + self.kernel.white + self.jitter)
        return None if kernel is None else condition(kernel, self.user_rows, targets, noise)


def name_of(value: object) -> str:
    return type(value).__name__


def split_outputs(
    gp: object,
    kernel: KernelSum,
    rows: Array,
    targets: Array,
    noise: Array,
    predict: Callable[[Array], Any],
    mean: tuple[Array, Array] | None = None,
    scaling: Scaling | None = None,
    **settings: float,
) -> list[SourceGp]:
    """One source for each column of `targets`, of a GP whose outputs share kernel, rows and noise.

    `predict` gives means and variances with a column for each output, `mean` holds the slopes and
    offsets of a prior mean, and `scaling` takes the outputs to the user's units.
    """
    count, outputs = rows.shape[1], targets.shape[1]
    slopes, offsets = mean or (np.zeros((count, 1)), np.zeros(1))

    def predict_one(output: int, points: Array) -> tuple[Array, Array]:
        means, variances = np.broadcast_arrays(*predict(points))
        return column_of(means, output), column_of(variances, output)

    return [
        SourceGp(
            name=name_of(gp),
            kernel=kernel,
            rows=rows,
            targets=targets[:, output],
            noise=noise,
            slopes=slopes[:, output % len(offsets)],
            offset=offsets[output % len(offsets)],
            inputs=Scaling.none(count),
            output=(scaling or Scaling.none(outputs))[output],
            predict=partial(predict_one, output),
            **settings,
        )
        for output in range(outputs)
    ]


def column_of(values: Array, output: int) -> Array:
    return np.reshape(values, (len(values), -1))[:, output]


def import_model(
    read: Callable[[Any], list[SourceGp]],
    estimators: Any,
    states: Sequence[str],
    inputs: Sequence[str],
    targets: Targets,
    dt: float | None,
    noise_std: Numbers,
) -> Model:
    """The body of every `from_*` function. `read` describes the outputs of one fitted object."""
    require_known(targets, get_args(Targets), "targets")
    require(dt is None or isinstance(dt, Real), "dt must be a positive number of seconds")
    require(not isinstance(states, str) and not isinstance(inputs, str), "give names in a list")
    fitted = estimators if isinstance(estimators, list | tuple) else [estimators]
    # The libraries would warn that our test points are far from the data, or have no names.
    with warnings.catch_warnings(action="ignore"), one_blas_thread():
        sources = [source for estimator in fitted for source in read(estimator)]
        _require_sizes(sources, len(states), len(states) + len(inputs))
        # A GP that predicts increments needs the present state added: x⁺ = carried·(x, u) + GP.
        carried = np.eye(len(states), len(states) + len(inputs)) * (targets == "increment")
        model = _assemble(sources, tuple(states), tuple(inputs), carried)
        for state, source in enumerate(sources):
            with located(f"state {states[state]!r}"):
                _require_agreement(model, state, source, carried[state])
        # The mean of the rows' noise would understate the risk wherever the plant is noisier.
        largest = [source.noise_stds.max() for source in sources]
        model = replace(
            model,
            dt=None if dt is None else float(dt),
            noise_std=per_name("noise_std", noise_std, states, largest),
        )
        model = _with_findings(model, sources, carried)
        return replace(model, findings=(*model.findings, *_noise_findings(model, sources)))


def _require_sizes(sources: list[SourceGp], states: int, variables: int) -> None:
    require(
        len(sources) == states > 0,
        f"the estimators have {len(sources)} outputs in all, but there are {states} states",
    )
    for source in sources:
        require(
            source.rows.shape[1] == variables,
            f"{source.name} was fitted on {source.rows.shape[1]} columns, but there are "
            f"{variables} states and inputs",
        )


def _assemble(
    sources: list[SourceGp], states: tuple[str, ...], inputs: tuple[str, ...], carried: Array
) -> Model:
    matrix = carried + [s.gain * s.slopes * s.inputs.scale for s in sources]
    offset = np.concatenate([s.output(s.slopes @ s.inputs.shift + s.offset) for s in sources])
    starts = np.vstack([source.user_rows[:, : len(states)] for source in sources])
    return Model(
        states,
        inputs,
        LinearPrior(matrix, offset),
        tuple(source.posterior() for source in sources),
        np.array([np.sqrt(np.mean(source.noise_stds**2)) for source in sources]),
        Box(starts.min(axis=0), starts.max(axis=0)),
    )


def _require_agreement(model: Model, state: int, source: SourceGp, carried: Array) -> None:
    """Compare our predictions with the library's: near the data, between it, and outside it."""
    near = source.user_rows[evenly(len(source.rows), _PROBES)]
    moves = np.ptp(source.user_rows, axis=0) * np.random.default_rng(0).normal(size=near.shape)
    points = np.vstack([near + distance * moves for distance in (0.01, 0.1, 0.7)])
    means, deviations = (values[:, state] for values in model.moments(points))
    their_means, variances = source.predict(points)
    theirs = np.sqrt(np.maximum(variances, 0) + source.gain**2 * np.mean(source.noise))
    gaps = np.maximum(np.abs(means - points @ carried - their_means), np.abs(deviations - theirs))
    # With almost no noise, both variances are mostly rounding error, so the scale has a floor.
    gp = model.posteriors[state]
    floor = 1e-4 * np.sqrt(gp.kernel.variance(points)) if gp else 1e-300
    worst = np.max(gaps / (theirs + floor))
    require(
        worst <= source.tolerance,
        f"the import does not reproduce the predictions of this {source.name}: they differ by "
        f"{worst:.2g} standard deviations. Either it does more than its kernel, mean and "
        "transforms say, or its noise is too small for its own solve to be accurate",
    )


def _noise_findings(model: Model, sources: list[SourceGp]) -> list[Finding]:
    ranges = [
        f"from {stds.min():.3g} to {stds.max():.3g} for {state}, where {used:.3g} is used"
        for state, source, used in zip(model.states, sources, model.noise_std, strict=True)
        if (stds := source.noise_stds).min() < 0.99 * stds.max()
    ]
    message = (
        f"The source's noise_std differs between rows: {'; '.join(ranges)}. Results are about a "
        "plant with that noise everywhere, so do not rely on one that needs noise to reach a set."
    )
    return [Finding("varying_noise", False, False, message)] if ranges else []


def _with_findings(model: Model, sources: list[SourceGp], carried: Array) -> Model:
    """Add the model checks, which never block an import, if all the GPs have the same rows."""
    rows = sources[0].user_rows
    slack = 1e-5 * np.abs(rows).max(axis=0)
    if any(s.rows.shape != rows.shape or (abs(s.user_rows - rows) > slack).any() for s in sources):
        return model
    successors = np.column_stack([s.output(s.targets) for s in sources]) + rows @ carried.T
    data = Transitions(model.states, model.inputs, rows, successors)
    return checked(model, data, fits_prior=False).accepting(CHECKS)
