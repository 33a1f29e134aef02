"""mpmath's intervals in NumPy arrays, and inputs that are built to make rounding matter."""

import itertools

import mpmath
import numpy as np
from mpmath import iv

iv.prec = 240

# Squares of the last two underflow, in part and wholly.
SIZES = (1.0, 1e-161, 1e-170)
CORNERS = np.array([[-1.0, -1.0], [-1.0, 1.0], [1.0, -1.0], [1.0, 1.0]])

exact = np.frompyfunc(lambda x: x if isinstance(x, iv.mpf) else iv.mpf(float(x)), 1, 1)
sqrt, exp, log = (np.frompyfunc(function, 1, 1) for function in (iv.sqrt, iv.exp, iv.log))
nearest = np.vectorize(lambda x: float(x.mid), otypes=[float])
_at_most = np.frompyfunc(lambda left, right: left.b <= right.a, 2, 1)


def at_most(left, right):
    """Whether it is certain that left ≤ right in every entry."""
    return bool(np.all(_at_most(exact(left), exact(right))))


def between(low, truth, high):
    return at_most(low, truth) and at_most(truth, high)


def within(truth, value, error):
    return at_most(abs(np.subtract(exact(truth), exact(value))), error)


def float_below(truth):
    """The largest double that is certainly less."""
    (truth,) = np.ravel([truth])
    found = float(truth.mid)
    return found if iv.mpf(found) < truth.a else float(np.nextafter(found, -np.inf))


def float_above(truth):
    return -float_below(-truth)


def gamma(operations):
    """The classical γₙ."""
    unit = exact(2.0**-53) * operations
    return unit / (1 - unit)


def largest(values):
    values = np.ravel(exact(values))
    return iv.mpf([max(each.a for each in values), max(each.b for each in values)])


def length(vectors):
    return sqrt((exact(vectors) ** 2).sum(axis=-1))


def determinant(matrix):
    (a, b), (c, d) = exact(matrix)
    return a * d - b * c


def is_semidefinite(matrix):
    """Of a symmetric 2 × 2 matrix."""
    return at_most(0, [matrix[0, 0], matrix[1, 1], determinant(matrix)])


def norm(matrix):
    """The spectral norm of a matrix with two rows."""
    (a, b), (_, d) = exact(matrix) @ exact(matrix).T
    return sqrt((a + d + sqrt((a - d) ** 2 + 4 * b**2)) / 2)


def inverse(matrix):
    """By elimination with no pivoting, which the intervals' precision can afford."""
    size = len(matrix)
    rows = np.hstack([exact(matrix), exact(np.eye(size))])
    for pivot, other in itertools.permutations(range(size), 2):
        rows[other] -= rows[pivot] * (rows[other, pivot] / rows[pivot, pivot])
    return rows[:, size:] / rows.diagonal()[:, None]


def monotone(function, interval):
    """A special function that `iv` lacks: mpmath's values at the ends, less their last 40 bits."""
    with mpmath.workprec(iv.prec):
        ends = sorted(function(mpmath.mpf(end)) for end in (interval.a, interval.b))
        return iv.mpf(ends) * (1 + iv.mpf([-1, 1]) * iv.mpf(2) ** (40 - iv.prec))


def normal_tail(z):
    return monotone(lambda z: mpmath.ncdf(-z), exact(z))


def chi_square_above(freedom, threshold):
    return monotone(
        lambda x: mpmath.gammainc(freedom / 2, x / 2, regularized=True), exact(threshold)
    )


def trials(count):
    """One seeded generator, so many times."""
    return itertools.repeat(np.random.default_rng(0), count)


def scattered(random, least, most, shape=None):
    """Numbers of either sign, whose sizes lie between 10^least and 10^most."""
    return random.choice([-1, 1], shape) * 10 ** random.uniform(least, most, shape)


def rotation(random):
    angle = random.uniform(0, 2 * np.pi)
    return np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])


def slanted(random, decades):
    """A 2 × 2 matrix with a condition number of up to 10^decades, so that its products cancel."""
    return rotation(random) * [1, 10 ** random.uniform(0, decades)] @ rotation(random)


def unit(vector):
    """In the same direction, with a length of exactly 1."""
    return exact(vector) / length(vector)
