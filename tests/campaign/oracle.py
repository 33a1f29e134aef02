"""A problem's loop in plain NumPy, from its stored numbers. It calls none of gpcert's code."""

import functools

import numpy as np
import scipy.linalg
import scipy.spatial
import scipy.special

from gpcert.model.control.laws import FormulaLaw, LinearLaw, NetworkLaw, RbfLaw
from gpcert.model.priors import LinearPrior
from gpcert.model.sets.box import Box

_FUNCTIONS = {
    **{name: getattr(np, name) for name in ("sin", "cos", "tan", "tanh", "exp", "log", "sqrt")},
    **{"abs": np.abs, "min": np.minimum, "max": np.maximum},
}
_ACTIVATIONS = {
    "relu": lambda x, leak: np.where(x > 0, x, leak * x),
    "tanh": lambda x, leak: np.tanh(x),
    "sigmoid": lambda x, leak: scipy.special.expit(x),
    "identity": lambda x, leak: x,
}
_MATERN_POLYNOMIALS = {0.5: [1], 1.5: [1, 1], 2.5: [1 / 3, 1, 1]}


class Oracle:
    """`errors` has a row for each point: the sensors' errors, then the inputs', from −1 to 1."""

    def __init__(self, problem):
        self.model, self.controller = problem.model, problem.controller
        self.domain, self.plant = problem.domain, len(problem.model.states)
        self.gps = {state: Gp(posterior) for state, posterior in problem.model.learned}
        self.noise = np.pad(self.model.noise_std, (0, self.domain.dimension - self.plant))

    def control(self, points, errors=None, sensor_noise=0.0):
        """The model's arguments, and the controller's own states after the step."""
        controller, states = self.controller, points[:, : self.plant]
        if controller is None:
            return states, points[:, :0]
        errors = np.zeros((1, len(self.model.variables))) if errors is None else errors
        law, queued = controller.law, self.plant + len(controller.law.memory)
        own, queue = points[:, self.plant : queued], points[:, queued:]
        seen = states + errors[:, : self.plant] * controller.sensor_error - controller.setpoint
        seen = seen + sensor_noise
        wanted = law_outputs(law, seen, own) + controller.feedforward
        sent = np.clip(wanted, *controller.limits.T)
        if law.memory:
            own = own @ law.A.T + seen @ law.B.T - (wanted - sent) @ law.unwind.T
            own = np.clip(own, *law.bounds.T)
        line, waiting = np.hstack([sent, queue]), queue.shape[1]
        inputs = line[:, waiting:] + errors[:, self.plant :] * controller.input_error
        return np.hstack([states, inputs]), np.hstack([own, line[:, :waiting]])

    def moments(self, rows, memory, *, spread=True):
        """The mean of the next state, and the GPs' own standard deviations if `spread`."""
        prior = self.model.prior
        if isinstance(prior, LinearPrior):
            known = rows @ prior.matrix.T + prior.offset
        else:
            known = _formulas(prior.formulas, self.model.variables, rows)
        means = np.hstack([known, memory])
        stds = np.zeros_like(means)
        for state, gp in self.gps.items():
            covariances = covariance(gp.kernel, rows, gp.rows)
            means[:, state] += covariances @ gp.weights
            if spread:
                stds[:, state] = gp.std(rows, covariances)
        return means, stds

    def mean(self, points):
        return self.moments(*self.control(points), spread=False)[0]

    def predict(self, points):
        means, stds = self.moments(*self.control(points))
        return means, np.hypot(stds, self.noise)


class Gp:
    def __init__(self, posterior):
        self.kernel, self.rows, self.weights = posterior.kernel, posterior.rows, posterior.weights
        gram = covariance(self.kernel, self.rows, self.rows) + np.diag(posterior.noise_variance)
        self._factor = np.linalg.cholesky(gram)

    def std(self, rows, covariances):
        prior = sum(term.signal_std**2 for term in self.kernel.terms)
        if self.kernel.linear is not None:
            prior = prior + np.square(_slopes(self.kernel.linear, rows)).sum(axis=1)
        return np.sqrt(np.maximum(prior - np.square(self._whitened(covariances)).sum(axis=0), 0))

    def covariance(self, left, right):
        """Of the posterior."""
        one, other = (self._whitened(covariance(self.kernel, x, self.rows)) for x in (left, right))
        return covariance(self.kernel, left, right) - one.T @ other

    def _whitened(self, covariances):
        return scipy.linalg.solve_triangular(
            self._factor, covariances.T, lower=True, check_finite=False
        )


def covariance(kernel, left, right):
    total = 0.0
    for term in kernel.terms:
        product = term.signal_std**2
        for factor in term.factors:
            product = product * _correlation(factor, left, right)
        total = total + product
    if kernel.linear is not None:
        total = total + _slopes(kernel.linear, left) @ _slopes(kernel.linear, right).T
    return total


def _slopes(linear, rows):
    return (rows - linear.origin) * linear.slope_std


def _correlation(factor, left, right):
    # Moving the origin to the data first keeps the digits of a state with a large offset.
    scaled = ((rows - right[0]) / factor.lengthscales for rows in (left, right))
    squares, shape = scipy.spatial.distance.cdist(*scaled, "sqeuclidean"), factor.shape
    if factor.family == "squared_exponential":
        return np.exp(-0.5 * squares)
    if factor.family == "rational_quadratic":
        return np.exp(-shape * np.log1p(squares / (2 * shape)))
    if factor.family == "gamma_exponential":
        return np.exp(-(squares ** (shape / 2)))
    far = np.sqrt(2 * shape * squares)
    if shape in _MATERN_POLYNOMIALS:
        return np.polyval(_MATERN_POLYNOMIALS[shape], far) * np.exp(-far)
    far = np.clip(far, 1e-30, 600)
    return 2 ** (1 - shape) / scipy.special.gamma(shape) * far**shape * scipy.special.kv(shape, far)


def law_outputs(law, seen, own):
    if isinstance(law, LinearLaw):
        return seen @ law.gain.T
    if isinstance(law, FormulaLaw):
        return _formulas(law.formulas, law.names, seen)
    if isinstance(law, RbfLaw):
        offsets = (seen[:, None] - law.centers) / law.lengthscales
        return np.exp(-0.5 * np.square(offsets).sum(axis=2)) @ law.weights.T
    if isinstance(law, NetworkLaw):
        for layer in law.layers:
            seen = _ACTIVATIONS[layer.activation](seen @ layer.weight.T + layer.bias, layer.leak)
        return seen
    return own @ law.C.T + seen @ law.D.T


def _formulas(texts, names, rows):
    """The campaign wrote these texts itself, so Python may evaluate them."""
    values = _FUNCTIONS | dict(zip(names, rows.T, strict=True))
    return np.column_stack([eval(_compiled(text), values) for text in texts])


@functools.lru_cache(64)
def _compiled(text):
    return compile(text, "formula", "eval")


def level(ellipsoid, points):
    """1 on the ellipsoid's boundary, and proportional to the distance from its centre."""
    offsets = points - ellipsoid.center
    return np.sqrt(np.maximum((offsets @ ellipsoid.shape * offsets).sum(axis=-1), 0))


def holds(region, points):
    if isinstance(region, Box):
        return ((region.low <= points) & (points <= region.high)).all(axis=-1)
    return level(region, points) <= 1


def axes_of(ellipsoid):
    """The matrix that maps the unit ball onto the ellipsoid."""
    scales = np.sqrt(np.diag(ellipsoid.shape))
    factor = np.linalg.cholesky(ellipsoid.shape / np.outer(scales, scales))
    return np.linalg.inv(factor).T / scales[:, None]


def jacobians(step, points, widths):
    """By forward and by backward differences, in units of `widths`: (2, points, size, size)."""
    size, nudge = len(widths), 2.0**-17
    nudges = np.multiply.outer([nudge, -nudge], np.diag(widths))[:, None]
    moved = step((points[:, None] + nudges).reshape(-1, size)).reshape(2, -1, size, size)
    changes = (moved - step(points)[:, None]) / widths
    return changes.swapaxes(2, 3) / np.reshape([nudge, -nudge], (2, 1, 1, 1))


def spectral_radius(matrices):
    return np.abs(np.linalg.eigvals(matrices)).max(axis=-1)
