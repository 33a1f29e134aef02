"""The data that every importer's cases are fitted to: two states and an input, in awkward units."""

import numpy as np

NAMES = {"states": ["level", "temperature"], "inputs": ["valve"]}
CENTER, SPREAD = np.array([0.5, 30.0, -2.0]), np.array([0.3, 5.0, 2.0])


def log(count: int = 20) -> tuple[np.ndarray, np.ndarray]:
    """Rows, and the increments of the states."""
    random = np.random.default_rng(0)
    a, b, c = (unit := random.uniform(-1, 1, (count, 3))).T
    increments = np.column_stack([0.3 * np.sin(2 * a) + 0.2 * c, 4 + 3 * a * c - 2 * b])
    return CENTER + SPREAD * unit, increments + [0.01, 0.1] * random.standard_normal((count, 2))


POINTS = CENTER + SPREAD * np.random.default_rng(1).uniform(-1.5, 1.5, (12, 3))


def assert_matches(model, means, deviations, tolerance: float = 1e-5) -> None:
    """`means` and `deviations` are the library's increments at `POINTS`, noise included."""
    own_means, own_deviations = model.predict(POINTS)
    np.testing.assert_allclose((own_means - POINTS[:, :2] - means) / deviations, 0, atol=tolerance)
    np.testing.assert_allclose(own_deviations, deviations, rtol=tolerance)
