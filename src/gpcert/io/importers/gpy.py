"""Import from GPy."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from gpcert._base.values import Array, require
from gpcert.io.importers.affine import Scaling, affine_form, scaling_of
from gpcert.io.importers.algebra import KernelSum, Variables, product_of, sum_of, unmatched_kernel
from gpcert.io.importers.source import Source, Targets, import_model, name_of
from gpcert.io.problems.schema import Numbers
from gpcert.model.dynamics import Model

_JITTER = 1e-8  # which GPy's exact inference adds to the noise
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
    """A model from GPy's exact regressions: one for all states, or a list with one for each."""
    return import_model(_outputs, estimators, states, inputs, targets, dt, noise_std)


def _outputs(gp: Any) -> list[Source]:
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
    count, outputs = rows.shape[1], targets.shape[1]
    slopes, offsets, scaling = np.zeros((count, 1)), np.zeros(1), Scaling.none(outputs)
    if (mean := gp.mean_function) is not None:
        slopes, offsets = affine_form(f"the mean function {name_of(mean)}", mean.f, rows)
    if (normalizer := gp.normalizer) is not None:
        scaling = scaling_of(name_of(normalizer), normalizer.inverse_mean, targets)

    def predict(output: int, points: Array) -> tuple[Array, Array]:
        means, variances = np.broadcast_arrays(*gp.predict(points, include_likelihood=False))
        return means[:, output], variances[:, output]

    return [
        Source(
            name=name_of(gp),
            kernel=_kernel(gp.kern, Variables.every(count)),
            rows=rows,
            targets=targets[:, output],
            noise=np.array(gp.likelihood.variance, dtype=float).ravel(),
            slopes=slopes[:, output % len(offsets)],
            offset=offsets[output % len(offsets)],
            inputs=Scaling.none(count),
            output=scaling[output],
            predict=partial(predict, output),
            jitter=getattr(inference, "jitter", _JITTER),
        )
        for output in range(outputs)
    ]


def _kernel(kernel: Any, every: Variables) -> KernelSum:
    name = name_of(kernel)
    if name in ("Add", "Prod"):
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
    return _correlation(kernel, axes) * axes.constant(np.array(kernel.variance))


def _correlation(kernel: Any, axes: Variables) -> KernelSum:
    match name := name_of(kernel):
        case "RBF" | "ExpQuad":
            return axes.stationary("squared_exponential", np.array(kernel.lengthscale))
        case "RatQuad":
            # GPy's is (1 + r²/2)^−power, with no power under r².
            power = np.array(kernel.power).item()
            scales = np.array(kernel.lengthscale) / np.sqrt(power)
            return axes.stationary("rational_quadratic", scales, power)
        case _ if name in _MATERN_ORDERS:
            return axes.stationary("matern", np.array(kernel.lengthscale), _MATERN_ORDERS[name])
    raise unmatched_kernel(name)
