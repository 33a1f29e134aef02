"""The true dynamics behind the demos: (n, states), (n, inputs) → the next states, with no noise."""

from collections.abc import Callable

import numpy as np

from gpcert._base.values import Array

GRAVITY = 9.81

_TANK_LEAKS = np.array([0.99916035, 0.9993702, 0.99950012])
_TANK_VALVES = np.array(
    [
        [0.10695507, -0.03698446, -0.03698446],
        [-0.02799118, 0.07997481, -0.02799118],
        [-0.0219945, -0.0219945, 0.063984],
    ]
)


def pendulum(states: Array, inputs: Array) -> Array:
    """A rod of 1 m and 1 kg, with its angle measured from upright. A step is 0.1 s."""

    def rates(angle: Array, velocity: Array) -> list[Array]:
        return [velocity, 1.5 * GRAVITY * np.sin(angle) - 0.05 * velocity + 3 * inputs[:, 0]]

    return integrate(rates, states, 0.1)


def mountain_car(states: Array, inputs: Array) -> Array:
    """A car that is too weak to drive straight up to the hilltop at 0. A step is 0.1 s."""

    def rates(position: Array, velocity: Array) -> list[Array]:
        return [velocity, 0.5 * GRAVITY * np.sin(3 * position) - velocity + inputs[:, 0]]

    return integrate(rates, states, 0.1)


def cart_pole(states: Array, inputs: Array) -> Array:
    """A cart of 0.5 kg that carries an upright pole of 0.5 kg and 0.6 m. A step is 0.05 s."""
    total_mass, pole_mass, half_length, friction = 1.0, 0.5, 0.3, 0.1

    def rates(_: Array, velocity: Array, angle: Array, spin: Array) -> list[Array]:
        sin, cos, share = np.sin(angle), np.cos(angle), pole_mass / total_mass
        push = (inputs[:, 0] - friction * velocity) / total_mass
        push += share * half_length * spin**2 * sin
        turning = (GRAVITY * sin - cos * push) / (half_length * (4 / 3 - share * cos**2))
        return [velocity, push - share * half_length * turning * cos, spin, turning]

    return integrate(rates, states, 0.05)


def bistable(states: Array, inputs: Array) -> Array:
    """A map with stable fixed points near −0.1 and 0.1."""
    return 0.1 * np.tanh(25 * states)


def water_tanks(states: Array, inputs: Array) -> Array:
    """Three levels, as offsets from their references, with flows between them. A step is 1 s."""
    flows = 0.05 * np.sin(0.7 * states) * np.cos(0.7 * np.roll(states, 1, axis=1))
    return _TANK_LEAKS * states + inputs @ _TANK_VALVES.T + flows


def integrate(rates: Callable[..., list[Array]], states: Array, seconds: float) -> Array:
    """Five steps of the classical Runge–Kutta method."""
    x, h = states.T, seconds / 5
    for _ in range(5):
        k1 = np.array(rates(*x))
        k2 = np.array(rates(*(x + h / 2 * k1)))
        k3 = np.array(rates(*(x + h / 2 * k2)))
        k4 = np.array(rates(*(x + h * k3)))
        x = x + h / 6 * (k1 + 2 * k2 + 2 * k3 + k4)
    return x.T
