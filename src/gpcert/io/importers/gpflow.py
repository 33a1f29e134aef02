"""Import from GPflow. This module, and saving what it returns, also run on NumPy 1."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from gpcert._base.values import Array, require
from gpcert.io.importers.affine import affine_form
from gpcert.io.importers.algebra import KernelSum, Variables, product_of, sum_of, unmatched_kernel
from gpcert.io.importers.source import (
    TOLERANCE,
    SourceGp,
    Targets,
    import_model,
    name_of,
    split_outputs,
)
from gpcert.io.schema import Numbers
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
    """Import GPflow's `GPR`: one with an output for each state, or a list with one for each.

    The arguments and their units are those of `from_sklearn`.

    >>> model = gpcert.from_gpflow(gpr, states=["x"], inputs=["u"], targets="next", dt=0.05)
    """
    return import_model(_outputs, estimators, states, inputs, targets, dt, noise_std)


def _outputs(gp: Any) -> list[SourceGp]:
    require(
        hasattr(gp, "log_marginal_likelihood") and hasattr(gp, "data"),
        f"{name_of(gp)} cannot be matched: it is not an exact GPflow regression, like GPR",
    )
    stored = [np.array(part) for part in gp.data]
    rows, targets = (part.astype(float) for part in stored)
    precision, prior = stored[0].dtype, gp.mean_function
    noise = np.array(gp.likelihood.variance_at(stored[0]), dtype=float).ravel()
    require(np.ptp(noise) == 0, "a likelihood whose variance depends on x cannot be matched")
    name = f"the mean function {name_of(prior)}"
    mean = affine_form(name, lambda points: prior(points.astype(precision)), rows)
    return split_outputs(
        gp,
        _kernel(gp.kernel, Variables.every(rows.shape[1])),
        rows,
        targets,
        noise[:1],
        predict=lambda points: map(np.array, gp.predict_f(points.astype(precision))),
        mean=mean,
        # In single precision, GPflow's own predictions are only rough.
        tolerance=TOLERANCE * (10 if precision == np.float32 else 1),
    )


def _kernel(kernel: Any, every: Variables) -> KernelSum:
    def value(parameter: str) -> Array:
        return np.array(getattr(kernel, parameter).numpy(), dtype=float)

    if (name := name_of(kernel)) in ("Sum", "Product"):
        combine = sum_of if name == "Sum" else product_of
        return combine(_kernel(part, every) for part in kernel.kernels)
    axes = every.select(kernel.active_dims)
    match name:
        case "Linear":
            return axes.linear(value("variance"))
        case "White":
            return axes.white(value("variance"))
        case "Constant":
            return axes.constant(value("variance"))
        case "SquaredExponential":
            shape = axes.stationary("squared_exponential", value("lengthscales"))
        case "RationalQuadratic":
            alpha = value("alpha").item()
            shape = axes.stationary("rational_quadratic", value("lengthscales"), alpha)
        case "Exponential":  # GPflow defines it as exp(−r/2), where ours is exp(−r).
            shape = axes.stationary("matern", 2 * value("lengthscales"), 0.5)
        case _ if name in _MATERN_ORDERS:
            shape = axes.stationary("matern", value("lengthscales"), _MATERN_ORDERS[name])
        case _:
            raise unmatched_kernel(name)
    return shape * axes.constant(value("variance"))
