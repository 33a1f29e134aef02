"""Import from GPflow. This module, and saving what it returns, also run on NumPy 1."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from gpcert._base.values import Array, require
from gpcert.io.importers.affine import Scaling, affine_form
from gpcert.io.importers.algebra import KernelSum, Variables, product_of, sum_of, unmatched_kernel
from gpcert.io.importers.source import TOLERANCE, Source, Targets, import_model, name_of
from gpcert.io.problems.schema import Numbers
from gpcert.model.dynamics import Model

_MATERN_ORDERS = {"Matern12": 0.5, "Matern32": 1.5, "Matern52": 2.5}


def from_gpflow(
    estimators: Any,
    *,
    states: Sequence[str],
    inputs: Sequence[str] = (),
    targets: Targets,
    dt: float | None = None,
    noise_std: Numbers = None,
) -> Model:
    """A model from GPflow's `GPR`: one for all states, or a list with one for each."""
    return import_model(_outputs, estimators, states, inputs, targets, dt, noise_std)


def _outputs(gp: Any) -> list[Source]:
    require(
        hasattr(gp, "log_marginal_likelihood") and hasattr(gp, "data"),
        f"{name_of(gp)} cannot be matched: it is not an exact GPflow regression, like GPR",
    )
    stored = [np.array(part) for part in gp.data]
    rows, targets = (part.astype(float) for part in stored)
    precision, count, mean = stored[0].dtype, rows.shape[1], gp.mean_function
    noise = np.array(gp.likelihood.variance_at(stored[0]), dtype=float).ravel()
    require(np.ptp(noise) == 0, "a likelihood whose variance depends on x cannot be matched")
    slopes, offsets = affine_form(
        f"the mean function {name_of(mean)}", lambda points: mean(points.astype(precision)), rows
    )

    def predict(output: int, points: Array) -> tuple[Array, Array]:
        means, variances = (np.array(part) for part in gp.predict_f(points.astype(precision)))
        return means[:, output], variances[:, output]

    return [
        Source(
            name=name_of(gp),
            kernel=_kernel(gp.kernel, Variables.every(count)),
            rows=rows,
            targets=targets[:, output],
            noise=noise[:1],
            slopes=slopes[:, output % len(offsets)],
            offset=offsets[output % len(offsets)],
            inputs=Scaling.none(count),
            output=Scaling.none(1),
            predict=partial(predict, output),
            # In single precision, GPflow's own predictions are only rough.
            tolerance=TOLERANCE * (10 if precision == np.float32 else 1),
        )
        for output in range(targets.shape[1])
    ]


def _kernel(kernel: Any, every: Variables) -> KernelSum:
    name = name_of(kernel)
    if name in ("Sum", "Product"):
        combine = sum_of if name == "Sum" else product_of
        return combine(_kernel(part, every) for part in kernel.kernels)
    axes = every.select(kernel.active_dims)
    match name:
        case "Linear":
            return axes.linear(_value(kernel.variance))
        case "White":
            return axes.white(_value(kernel.variance))
        case "Constant":
            return axes.constant(_value(kernel.variance))
    return _correlation(kernel, axes) * axes.constant(_value(kernel.variance))


def _correlation(kernel: Any, axes: Variables) -> KernelSum:
    match name := name_of(kernel):
        case "SquaredExponential":
            return axes.stationary("squared_exponential", _value(kernel.lengthscales))
        case "RationalQuadratic":
            alpha = _value(kernel.alpha).item()
            return axes.stationary("rational_quadratic", _value(kernel.lengthscales), alpha)
        case "Exponential":
            # GPflow's is exp(−r/2).
            return axes.stationary("matern", 2 * _value(kernel.lengthscales), 0.5)
        case _ if name in _MATERN_ORDERS:
            return axes.stationary("matern", _value(kernel.lengthscales), _MATERN_ORDERS[name])
    raise unmatched_kernel(name)


def _value(parameter: Any) -> Array:
    return np.array(parameter.numpy(), dtype=float)
