"""Import from GPyTorch, and from BoTorch, which builds on it."""

import copy
from collections.abc import Sequence
from functools import partial
from importlib import import_module
from typing import Any

import numpy as np

from gpcert._base.errors import InputError
from gpcert._base.values import Array, require
from gpcert.io.importers.affine import Scaling, affine_form, scaling_into, scaling_of
from gpcert.io.importers.algebra import KernelSum, Variables, product_of, sum_of, unmatched_kernel
from gpcert.io.importers.source import SourceGp, Targets, import_model, name_of
from gpcert.io.schema import Numbers
from gpcert.model.dynamics import Model
from gpcert.model.gp.posterior import MAX_ROWS


def from_gpytorch(
    estimators: Any,
    *,
    states: Sequence[str],
    inputs: Sequence[str] = (),
    targets: Targets,
    dt: float | None = None,
    noise_std: Numbers = None,
) -> Model:
    """Import exact GPyTorch or BoTorch models: one for all states, or a list with one for each.

    One for all is a batch of independent outputs, or a list model such as `ModelListGP`.
    The arguments and their units are those of `from_sklearn`.

    >>> model = gpcert.from_gpytorch(gp, states=["x"], inputs=["u"], targets="next", dt=0.05)
    """
    return import_model(_outputs, estimators, states, inputs, targets, dt, noise_std)


def _outputs(estimator: Any) -> list[SourceGp]:
    if hasattr(estimator, "models"):
        return [source for each in estimator.models for source in _outputs(each)]
    for part in ("train_targets", "mean_module", "covar_module"):
        require(
            getattr(estimator, part, None) is not None,
            f"{name_of(estimator)} cannot be matched: it is not an ExactGP with {part}",
        )
    # The copy leaves the user's model as it was, and computes single-precision ones accurately.
    gp = _TorchGp(copy.deepcopy(estimator).double().eval())
    return [gp.source(output) for output in range(len(gp.targets))]


class _TorchGp:
    """A GPyTorch model, with its data as arrays whose first axis is the output."""

    def __init__(self, gp: Any) -> None:
        self.gp, self.tensor = gp, gp.train_targets.new_tensor
        self.is_multitask = name_of(gp.likelihood) == "MultitaskGaussianLikelihood"
        rows, targets = _array(gp.train_inputs[0]), _array(gp.train_targets)
        require(targets.ndim <= 2, f"{name_of(gp)} cannot be matched: it has nested batches")
        self.targets = targets.T if self.is_multitask else np.atleast_2d(targets)
        self.rows = np.broadcast_to(rows, (*self.targets.shape, rows.shape[-1]))

    def source(self, output: int) -> SourceGp:
        rows, mean = self.rows[output], self.gp.mean_module
        kernel = _kernel(self.gp.covar_module, Variables.every(rows.shape[1]), output)
        slopes, offsets = affine_form(
            f"the mean function {name_of(mean)}",
            lambda points: _of_output(mean(self.tensor(points)), output),
            rows,
        )
        return SourceGp(
            name=name_of(self.gp),
            kernel=kernel,
            rows=rows,
            targets=self.targets[output],
            noise=self._noise(output),
            slopes=slopes[:, 0],
            offset=offsets[0],
            inputs=self._input_scaling(rows),
            output=self._output_scaling()[output],
            predict=partial(self._predict, output),
        )

    def _noise(self, output: int) -> Array:
        likelihood = self.gp.likelihood
        if name_of(likelihood) in ("GaussianLikelihood", "FixedNoiseGaussianLikelihood"):
            return _of_output(likelihood.noise, output)
        if not self.is_multitask or likelihood.rank > 0:
            raise InputError(
                f"the likelihood {name_of(likelihood)} cannot be matched: the noise must be "
                "Gaussian, and independent between states"
            )
        shared = _array(likelihood.noise) if likelihood.has_global_noise else np.zeros(1)
        return shared + (_array(likelihood.task_noises)[output] if likelihood.has_task_noise else 0)

    def _input_scaling(self, rows: Array) -> Scaling:
        transform = getattr(self.gp, "input_transform", None)
        if transform is None:
            return Scaling.none(rows.shape[1])
        return scaling_into(
            f"the input transform {name_of(transform)}",
            lambda points: _array(transform(self.tensor(points))),
            rows,
        )

    def _output_scaling(self) -> Scaling:
        transform = getattr(self.gp, "outcome_transform", None)
        if transform is None:
            return Scaling.none(len(self.targets))
        return scaling_of(
            f"the outcome transform {name_of(transform)}",
            lambda values: _array(transform.untransform(self.tensor(values))[0]),
            self.targets.T,
        )

    def _predict(self, output: int, points: Array) -> tuple[Array, Array]:
        settings = import_module("gpytorch").settings
        is_botorch = hasattr(self.gp, "posterior")
        # By default GPyTorch solves large models only roughly, and rounds small variances up.
        with settings.max_cholesky_size(100 * MAX_ROWS), settings.min_variance(double_value=1e-300):
            latent = (self.gp.posterior if is_botorch else self.gp)(self.tensor(points))
            moments = np.array([_array(latent.mean), _array(latent.variance)])
        if is_botorch or self.is_multitask:
            moments = moments.swapaxes(-1, -2)
        means, variances = moments.reshape(2, -1, len(points))[:, output]
        return means, variances


def _kernel(kernel: Any, outer: Variables, output: int) -> KernelSum:
    active = getattr(kernel, "active_dims", None)
    return _on_axes(kernel, outer.select(None if active is None else _array(active)), output)


def _on_axes(kernel: Any, axes: Variables, output: int) -> KernelSum:
    def parameter(name: str) -> Array:
        return _of_output(getattr(kernel, name), output)

    match name_of(kernel):
        case "AdditiveKernel":
            return sum_of(_kernel(part, axes, output) for part in kernel.kernels)
        case "ProductKernel":
            return product_of(_kernel(part, axes, output) for part in kernel.kernels)
        case "ScaleKernel":
            # A ScaleKernel takes over the active_dims of its base, which does not select again.
            scales = _array(kernel.outputscale).ravel()
            base = _on_axes(kernel.base_kernel, axes, output)
            return axes.constant(scales[output % len(scales)]) * base
        case "RBFKernel":
            return axes.stationary("squared_exponential", parameter("lengthscale"))
        case "MaternKernel":
            return axes.stationary("matern", parameter("lengthscale"), kernel.nu)
        case "RQKernel":
            alpha = parameter("alpha").item()
            return axes.stationary("rational_quadratic", parameter("lengthscale"), alpha)
        case "LinearKernel":
            return axes.linear(parameter("variance"))
        case "ConstantKernel":
            return axes.constant(parameter("constant"))
    raise unmatched_kernel(name_of(kernel))


def _array(tensor: Any) -> Array:
    return np.array(tensor.tolist(), dtype=float)


def _of_output(tensor: Any, output: int) -> Array:
    """One output's vector, from a tensor that holds one for each output or one for all."""
    values = np.atleast_1d(_array(tensor))
    batch = values.reshape(-1, values.shape[-1])
    return batch[output % len(batch)]
