"""Import from GPy."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from gpcert._base.values import require
from gpcert.io.importers.affine import affine_form, scaling_of
from gpcert.io.importers.algebra import KernelSum, Variables, product_of, sum_of, unmatched_kernel
from gpcert.io.importers.source import SourceGp, Targets, import_model, name_of, split_outputs
from gpcert.io.schema import Numbers
from gpcert.model.dynamics import Model

_JITTER = 1e-8  # GPy's exact inference adds this to the noise variance.
_MATERN_ORDERS = {"Exponential": 0.5, "OU": 0.5, "Matern32": 1.5, "Matern52": 2.5}


def from_gpy(
    estimators: Any,
    *,
    states: Sequence[str],
    inputs: Sequence[str] = (),
    targets: Targets,
    dt: float | None = None,
    noise_std: Numbers = None,
) -> Model:
    """Import GPy's exact regressions: one with an output for each state, or one for each.

    The arguments and their units are those of `from_sklearn`.

    >>> model = gpcert.from_gpy(regression, states=["x"], inputs=["u"], targets="next", dt=0.05)
    """
    return import_model(_outputs, estimators, states, inputs, targets, dt, noise_std)


def _outputs(gp: Any) -> list[SourceGp]:
    inference = getattr(gp, "inference_method", None)
    require(
        name_of(inference) == "ExactGaussianInference" and "Warped" not in name_of(gp),
        f"{name_of(gp)} cannot be matched: it is not an exact GPy regression, like GPRegression",
    )
    require(
        name_of(gp.likelihood) in ("Gaussian", "HeteroscedasticGaussian"),
        f"the likelihood {name_of(gp.likelihood)} cannot be matched",
    )
    rows, targets = np.array(gp.X, dtype=float), np.array(gp.Y_normalized, dtype=float)
    mean = scaling = None
    if (prior := gp.mean_function) is not None:
        mean = affine_form(f"the mean function {name_of(prior)}", prior.f, rows)
    if (normalizer := gp.normalizer) is not None:
        scaling = scaling_of(name_of(normalizer), normalizer.inverse_mean, targets)
    return split_outputs(
        gp,
        _kernel(gp.kern, Variables.every(rows.shape[1])),
        rows,
        targets,
        noise=np.array(gp.likelihood.variance, dtype=float).ravel(),
        predict=lambda points: gp.predict(points, include_likelihood=False),
        mean=mean,
        scaling=scaling,
        jitter=getattr(inference, "jitter", _JITTER),
    )


def _kernel(kernel: Any, every: Variables) -> KernelSum:
    if (name := name_of(kernel)) in ("Add", "Prod"):
        combine = sum_of if name == "Add" else product_of
        return combine(_kernel(part, every) for part in kernel.parts)
    axes = every.select(kernel.active_dims)
    match name:
        case "Linear":
            return axes.linear(np.array(kernel.variances))
        case "White":
            return axes.white(np.array(kernel.variance))
        case "Bias":
            return axes.constant(np.array(kernel.variance))
        case "RBF" | "ExpQuad":
            shape = axes.stationary("squared_exponential", np.array(kernel.lengthscale))
        case "RatQuad":  # GPy defines it as (1 + r²/2)^−α, where ours is (1 + r²/2α)^−α.
            power = np.array(kernel.power).item()
            scales = np.array(kernel.lengthscale) / np.sqrt(power)
            shape = axes.stationary("rational_quadratic", scales, power)
        case _ if name in _MATERN_ORDERS:
            shape = axes.stationary("matern", np.array(kernel.lengthscale), _MATERN_ORDERS[name])
        case _:
            raise unmatched_kernel(name)
    return shape * axes.constant(np.array(kernel.variance))
