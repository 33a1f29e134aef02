"""Import from scikit-learn."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from gpcert._base.errors import InputError
from gpcert._base.values import Array
from gpcert.io.importers.affine import Scaling, scaling_into, scaling_of
from gpcert.io.importers.algebra import KernelSum, Variables, product_of, unmatched_kernel
from gpcert.io.importers.source import (
    SourceGp,
    Targets,
    column_of,
    import_model,
    name_of,
    split_outputs,
)
from gpcert.io.logs.headers import require_order
from gpcert.io.schema import Numbers
from gpcert.model.dynamics import Model

_MAX_EXPONENT = 16


def from_sklearn(
    estimators: Any,
    *,
    states: Sequence[str],
    inputs: Sequence[str] = (),
    targets: Targets,
    dt: float | None = None,
    noise_std: Numbers = None,
) -> Model:
    """Import fitted `GaussianProcessRegressor`s, and check that the model predicts as they do.

    Args:
        estimators: One with an output for each state, or a list in the order of the states. Each
            may be inside a Pipeline, TransformedTargetRegressor, MultiOutputRegressor or search.
        states, inputs: The names of the columns that they were fitted on, states first.
        targets: "increment" if they were fitted to x⁺ − x, and "next" if to x⁺.
        dt: The length of a step, in seconds.
        noise_std: The process noise in each state's own unit, if it is not the estimators'.

    >>> model = gpcert.from_sklearn(gp, states=["x"], inputs=["u"], targets="next", dt=0.05)
    """
    orders = [[*states, *inputs]]

    def read(estimator: Any) -> list[SourceGp]:
        # Columns with other names are taken by position, so all estimators need the same order.
        columns = _columns(estimator)
        for names in orders:
            require_order(f"{name_of(estimator)} was fitted on the columns", columns, names)
        orders.append(columns)
        return _outputs(estimator)

    return import_model(read, estimators, states, inputs, targets, dt, noise_std)


def _columns(estimator: Any) -> list[str]:
    """The names of the columns that it was fitted on, if it was given any."""
    if hasattr(estimator, "feature_names_in_"):
        return [str(name) for name in estimator.feature_names_in_]
    parts = [step for _, step in getattr(estimator, "steps", ())]
    parts += [getattr(estimator, name, None) for name in ("best_estimator_", "regressor_")]
    return next(filter(None, (_columns(part) for part in parts if part is not None)), [])


def _outputs(estimator: Any) -> list[SourceGp]:
    if hasattr(estimator, "best_estimator_"):
        return _outputs(estimator.best_estimator_)
    if hasattr(estimator, "steps"):
        return _pipeline(estimator)
    if hasattr(estimator, "regressor_"):
        return _transformed_targets(estimator)
    if name_of(estimator) == "MultiOutputRegressor" and hasattr(estimator, "estimators_"):
        return [source for each in estimator.estimators_ for source in _outputs(each)]
    if hasattr(estimator, "kernel_") and hasattr(estimator, "alpha_"):
        return _regressor(estimator)
    raise InputError(f"{name_of(estimator)} is not a fitted GaussianProcessRegressor")


def _regressor(gp: Any) -> list[SourceGp]:
    rows = np.asarray(gp.X_train_, dtype=float)
    targets = np.asarray(gp.y_train_, dtype=float).reshape(len(rows), -1)
    ones = np.ones(targets.shape[1])

    def predict(points: Array) -> tuple[Array, Array]:
        means, deviations = gp.predict(points, return_std=True)
        return means, deviations**2

    kernel = _kernel(gp.kernel_, Variables.every(rows.shape[1]))
    noise = np.asarray(gp.alpha, dtype=float).ravel()
    scaling = Scaling(ones * gp._y_train_std, ones * gp._y_train_mean)
    return split_outputs(gp, kernel, rows, targets, noise, predict, scaling=scaling)


def _pipeline(pipeline: Any) -> list[SourceGp]:
    sources = _outputs(pipeline.steps[-1][1])
    scaling = Scaling.none(sources[0].rows.shape[1])
    for _, step in reversed(pipeline.steps[:-1]):
        if step not in (None, "passthrough"):
            images = scaling.undo(sources[0].user_rows)
            scaling = scaling_into(name_of(step), step.transform, images).then(scaling)
    return [
        replace(
            source,
            inputs=scaling.then(source.inputs),
            predict=partial(_wrapped_prediction, pipeline, output, source, scaling, 1.0),
        )
        for output, source in enumerate(sources)
    ]


def _transformed_targets(wrapper: Any) -> list[SourceGp]:
    sources, transformer = _outputs(wrapper.regressor_), wrapper.transformer_
    seen = np.column_stack([source.output(source.targets) for source in sources])
    name = f"the targets' {name_of(transformer)}"
    scaling = scaling_of(name, transformer.inverse_transform, seen)
    unscaled = Scaling.none(sources[0].rows.shape[1])
    return [
        replace(
            source,
            output=source.output.then(scaling[output]),
            predict=partial(_wrapped_prediction, wrapper, output, source, unscaled, gain),
        )
        for output, (source, gain) in enumerate(zip(sources, scaling.scale, strict=True))
    ]


def _wrapped_prediction(
    wrapper: Any, output: int, inner: SourceGp, inputs: Scaling, gain: float, points: Array
) -> tuple[Array, Array]:
    """A wrapper predicts only the mean, so the variance comes from the GP inside it."""
    return column_of(wrapper.predict(points), output), gain**2 * inner.predict(inputs(points))[1]


def _kernel(kernel: Any, axes: Variables) -> KernelSum:
    match name_of(kernel):
        case "Sum":
            return _kernel(kernel.k1, axes) + _kernel(kernel.k2, axes)
        case "Product":
            return _kernel(kernel.k1, axes) * _kernel(kernel.k2, axes)
        case "Exponentiation" if kernel.exponent in range(1, _MAX_EXPONENT + 1):
            return product_of([_kernel(kernel.kernel, axes)] * int(kernel.exponent))
        case "ConstantKernel":
            return axes.constant(kernel.constant_value)
        case "WhiteKernel":
            return axes.white(kernel.noise_level)
        case "RBF":
            return axes.stationary("squared_exponential", kernel.length_scale)
        case "Matern":
            return axes.stationary("matern", kernel.length_scale, kernel.nu)
        case "RationalQuadratic":
            return axes.stationary("rational_quadratic", kernel.length_scale, kernel.alpha)
        case "DotProduct":
            return axes.constant(kernel.sigma_0**2) + axes.linear(1.0)
    raise unmatched_kernel(name_of(kernel))
