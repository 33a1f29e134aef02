"""Random posteriors: every kernel, on data that is spread out, clustered or nearly repeated."""

import numpy as np

from campaign.units import log_uniform, pick
from gpcert.model.gp.kernels import Factor, Kernel, LinearTerm, Term
from gpcert.model.gp.posterior import condition

_ANALYTIC = [
    *[("squared_exponential", 0.0)] * 5,
    *[("rational_quadratic", alpha) for alpha in (0.4, 30.0)],
    ("gamma_exponential", 2.0),
]
_USUAL = [*_ANALYTIC, *[("matern", 2.5)] * 3]
_OTHERS = [
    *[("matern", nu) for nu in (0.5, 0.8, 1.5, 1.5, 1.5, 2.0, 3.2)],
    *[("gamma_exponential", gamma) for gamma in (0.7, 1.5, 1.9)],
]


def random_posterior(random, units, scale, noise, *, smooth):
    """For a state of that `scale` and plain `noise`. `units` are those of the model's variables.

    A `smooth` one has long length scales, and is well known from its data.
    """
    size, count = len(units.scale), pick(random, [1, 6, 12, 12, 20, 30])
    signal = log_uniform(random, 0.01, 0.3) if noise == 0 else noise * log_uniform(random, 0.5, 15)
    signal, data = min(signal, 0.3), pick(random, ["spread", "spread", "clustered", "singular"])
    count, stretch = (30, 3) if smooth else (count, 1)
    rows = random.uniform(-1, 1, (count, size))
    if data == "clustered":
        rows *= log_uniform(random, 0.02, 1, (count, 1))
    scatter = signal * log_uniform(random, 0.01, 0.5)
    if data == "singular":
        twins = rows[: count // 2]
        rows[count - len(twins) :] = twins + 1e-6 * random.standard_normal(twins.shape)
        scatter = signal * log_uniform(random, 1e-6, 1e-3)
    targets = signal * np.sin(
        rows / stretch @ random.uniform(-2.5, 2.5, size) + random.uniform(0, 6)
    )
    targets += scatter * random.standard_normal(count)
    variances = (scale * scatter * log_uniform(random, 1, pick(random, [1, 5]), count)) ** 2
    kernel = _kernel(random, units, scale * signal, stretch)
    return condition(kernel, units.of(rows), scale * targets, variances)


def _kernel(random, units, signal, stretch):
    def factor():
        families = _USUAL if random.random() < 0.75 else _OTHERS
        family, shape = pick(random, _ANALYTIC if stretch > 1 else families)
        lengths = stretch * log_uniform(random, 0.4, 4, len(units.scale))
        lengths[random.random(len(lengths)) < 0.12] = np.inf
        return Factor(family, lengths * units.scale, shape)

    form = pick(random, [*["one"] * 7, "sum", "product", "linear"])
    terms = [Term(signal, (factor(), factor()) if form == "product" else (factor(),))]
    if form == "sum":
        terms.append(Term(0.5 * signal, (factor(),)))
    linear = LinearTerm(0.5 * signal / units.scale, units.of(0.2)) if form == "linear" else None
    return Kernel(tuple(terms), linear)
