"""GPyTorch and BoTorch models. A matched case returns them, their predictions and a tolerance."""

import gpytorch
import numpy as np
import torch
from botorch.fit import fit_gpytorch_mll
from botorch.models import ModelListGP, SingleTaskGP, SingleTaskVariationalGP, transforms
from gpytorch import kernels, likelihoods, means
from gpytorch.distributions import MultitaskMultivariateNormal, MultivariateNormal
from libraries.plant import POINTS, SPREAD, log

X, Y = map(torch.tensor, log())
PAIR = torch.Size([2])
torch.manual_seed(0)


class Exact(gpytorch.models.ExactGP):
    def __init__(self, rows, targets, kernel, mean=None, likelihood=None, stretch=1.0):
        super().__init__(rows, targets, likelihood or likelihoods.GaussianLikelihood())
        self.covar_module, self.mean_module = kernel, mean or means.ConstantMean()
        self.stretch = stretch

    def forward(self, x):
        prior = MultivariateNormal(self.mean_module(x), self.covar_module(x * self.stretch))
        is_multitask = self.train_targets.ndim == 2
        return MultitaskMultivariateNormal.from_batch_mvn(prior) if is_multitask else prior


def _shaken(model):
    """Parameters that differ from each other, so that mixing them up shows."""
    for parameter in model.parameters():
        parameter.data += 0.3 * torch.randn_like(parameter)
    return model


def _scaled(kind, **options):
    kernel = kind(ard_num_dims=3, **options)
    kernel.lengthscale = torch.tensor(SPREAD).float()
    return kernels.ScaleKernel(kernel, batch_shape=kernel.batch_shape)


def _case(models, tolerance=1e-5):
    points = torch.tensor(POINTS).to(models[0].train_targets)
    with torch.no_grad(), gpytorch.settings.max_cholesky_size(10_000):
        seen = [model.eval().likelihood(model(points)) for model in models]
        moments = [np.column_stack([getattr(s, k) for s in seen]) for k in ("mean", "stddev")]
    return models, *moments, tolerance


def _botorch_case(model):
    with torch.no_grad():
        seen = model.posterior(torch.tensor(POINTS), observation_noise=True)
        return model, seen.mean.numpy(), seen.variance.sqrt().numpy(), 1e-5


def sums_and_products_in_single_precision():
    first = kernels.ScaleKernel(
        kernels.MaternKernel(1.5, ard_num_dims=2, active_dims=[2, 0])
    ) * kernels.RBFKernel(active_dims=[1])
    second = (
        _scaled(kernels.RQKernel)
        + kernels.LinearKernel(ard_num_dims=2, active_dims=[0, 2])
        + kernels.ConstantKernel()
    )
    return _case(
        [
            _shaken(Exact(X.float(), Y[:, 0].float(), first, means.LinearMean(3))),
            _shaken(Exact(X.float(), Y[:, 1].float(), second)),
        ],
        tolerance=1e-3,
    )


def batch_of_independent_outputs():
    kernel, mean = (
        _scaled(kernels.RBFKernel, batch_shape=PAIR),
        means.ConstantMean(batch_shape=PAIR),
    )
    likelihood = likelihoods.MultitaskGaussianLikelihood(2)
    return _case([_shaken(Exact(X, Y, kernel, mean, likelihood)).double()])


def too_large_for_the_default_solver():
    rows, targets = map(torch.tensor, log(900))
    return _case([Exact(rows, y, _scaled(kernels.MaternKernel)).double() for y in targets.T])


def botorch_fitted_with_transforms():
    model = SingleTaskGP(X, Y, input_transform=transforms.Normalize(3))
    fit_gpytorch_mll(gpytorch.mlls.ExactMarginalLogLikelihood(model.likelihood, model))
    return _botorch_case(model)


def botorch_list_with_known_noise():
    known = SingleTaskGP(
        X, Y[:, :1], 1e-4 * (1 + X[:, :1]), input_transform=transforms.input.InputStandardize(3)
    )
    linear = SingleTaskGP(
        X[:15],
        Y[:15, 1:],
        covar_module=kernels.LinearKernel() + kernels.RBFKernel(),
        mean_module=means.LinearMean(3),
        input_transform=transforms.Normalize(3, indices=[1, 2]),
    )
    model, centers, deviations, tolerance = _botorch_case(ModelListGP(known, linear))
    # BoTorch predicts with the mean of the rows' noise, and gpcert with the largest.
    extra = 1e-4 * (X[:, 0].max() - X[:, 0].mean()).item()
    return model, centers, (deviations**2 + np.array([extra, 0])) ** 0.5, tolerance


MATCHED = [
    sums_and_products_in_single_precision,
    batch_of_independent_outputs,
    too_large_for_the_default_solver,
    botorch_fitted_with_transforms,
    botorch_list_with_known_noise,
]
REFUSED = {
    "PeriodicKernel": lambda: Exact(X, Y[:, 0], kernels.PeriodicKernel()),
    "outcome transform Log": lambda: SingleTaskGP(X, Y.abs(), outcome_transform=transforms.Log()),
    "input transform Warp": lambda: SingleTaskGP(X, Y, input_transform=transforms.Warp(3, [0])),
    "SingleTaskVariationalGP": lambda: SingleTaskVariationalGP(X, Y),
    "does not reproduce": lambda: [
        Exact(X, y, _scaled(kernels.RBFKernel), stretch=1.5) for y in Y.T
    ],
}
