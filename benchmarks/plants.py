"""Simulated plants that nothing was tuned to: `python -m benchmarks.plants NAME FOLDER [ROWS]`.

Each has the controller that an engineer would design on its physics, and writes a log and a
problem file that asks every question.
"""

import json
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
from scipy.linalg import solve_discrete_are

from gpcert._base.files import write_text
from gpcert._base.values import Array
from gpcert.app.demos.physics import GRAVITY, integrate

STEPS_PER_RUN = 4


def unicycle(states: Array, inputs: Array) -> Array:
    """At 1.5 m/s, beside a circle of radius 4 m. A step is 0.1 s."""

    def rates(offset, heading):
        return [1.5 * np.sin(heading), inputs[:, 0] - 1.5 * np.cos(heading) / (4 - offset)]

    return integrate(rates, states, 0.1)


def reactor(states: Array, inputs: Array) -> Array:
    """An exothermic stirred tank, in mol/mL and kelvin, that is open-loop unstable. 3 s a step."""

    def rates(concentration, temperature):
        reaction = 7.2e10 * np.exp(-8750 / temperature) * concentration
        cooling = 2.092 * (temperature - inputs[:, 0])
        return [1e-3 - concentration - reaction, 350 - temperature + 2.092e5 * reaction - cooling]

    return integrate(rates, states, 0.05)


def quadrotor(states: Array, inputs: Array) -> Array:
    """1 kg in a vertical plane, with rotors 0.2 m from its centre, and drag. A step is 0.05 s."""
    thrust, torque = inputs.sum(axis=1), 0.2 * (inputs[:, 0] - inputs[:, 1])

    def rates(x, y, tilt, x_speed, y_speed, spin):
        drag = 0.1 * np.hypot(x_speed, y_speed)
        across = -thrust * np.sin(tilt) - drag * x_speed
        upward = thrust * np.cos(tilt) - GRAVITY - drag * y_speed
        return [x_speed, y_speed, spin, across, upward, torque / 0.02]

    return integrate(rates, states, 0.05)


@dataclass(frozen=True)
class Plant:
    """`states` and `inputs` map each name to its value at rest and the half-width of its range."""

    name: str
    dynamics: Callable[[Array, Array], Array]
    states: dict[str, tuple[float, float]]
    inputs: dict[str, tuple[float, float]]
    noise_std: tuple[float, ...]

    @property
    def rest(self) -> Array:
        return np.array([rest for rest, _ in (self.states | self.inputs).values()])

    @property
    def spans(self) -> Array:
        return np.array([span for _, span in (self.states | self.inputs).values()])

    @cached_property
    def gain(self) -> Array:
        """LQR on the physics, with each variable weighed by its range."""
        count, nudges = len(self.states), np.diag(1e-5 * self.spans)
        ahead, behind = (
            self.dynamics(*np.hsplit(self.rest + sign * nudges, [count])) for sign in (1, -1)
        )
        a, b = np.hsplit((ahead - behind).T / (2e-5 * self.spans), [count])
        q, r = np.diag(self.spans[:count] ** -2.0), np.diag(self.spans[count:] ** -2.0)
        cost = solve_discrete_are(a, b, q, r)
        return -np.linalg.solve(r + b.T @ cost @ b, b.T @ cost @ a)

    def log(self, rows: int, seed: int = 0) -> Array:
        """Short runs from random starts, with a weaker gain and dither: states, inputs, next."""
        random, count = np.random.default_rng(seed), len(self.states)
        (rest, trim), (spans, limits) = np.split(self.rest, [count]), np.split(self.spans, [count])
        states = rest + spans * random.uniform(-1, 1, (rows, count))
        states[::2] = rest + 0.3 * (states[::2] - rest)
        strength, steps = random.uniform(0, 1.2, (rows, 1)), []
        for _ in range(STEPS_PER_RUN):
            wanted = random.normal(strength * (states - rest) @ self.gain.T, 0.5 * limits)
            inputs = trim + np.clip(wanted, -limits, limits)
            after = random.normal(self.dynamics(states, inputs), self.noise_std)
            steps.append(np.hstack([states, inputs, after]))
            states = np.clip(after, rest - 1.1 * spans, rest + 1.1 * spans)
        return np.stack(steps, axis=1).reshape(-1, steps[0].shape[1])[:rows]

    def network(self, units: int) -> dict:
        """Two hidden layers, ReLU and tanh, whose last layer is fitted to imitate the gain."""
        random, count = np.random.default_rng(0), len(self.states)
        first = random.normal(size=(units, count)) / self.spans[:count] / count**0.5
        bias, second = random.normal(0, 0.5, units), random.normal(0, 0.5, (units, units))
        second /= units**0.5
        # Centred so that the hidden units, and with them the output, are zero at rest.
        shift = -second @ np.maximum(bias, 0)
        errors = self.spans[:count] * random.uniform(-1, 1, (4000, count))
        hidden = np.tanh(np.maximum(errors @ first.T + bias, 0) @ second.T + shift)
        last = np.linalg.lstsq(hidden, errors @ self.gain.T, rcond=1e-2)[0].T
        layers = [
            (first, bias, "relu"),
            (second, shift, "tanh"),
            (last, 0 * last[:, 0], "identity"),
        ]
        return {
            "layers": [
                {"weight": weight.tolist(), "bias": bias.tolist(), "activation": activation}
                for weight, bias, activation in layers
            ]
        }

    def sections(self) -> dict[str, dict]:
        count = len(self.states)
        rest, spans = self.rest[:count], self.spans[:count]

        def ranges(share: float) -> list:
            return (self.rest[:, None] + share * np.outer(self.spans, [-1, 1])).tolist()

        return {
            "model": {
                "data": f"{self.name}.csv",
                "states": list(self.states),
                "inputs": list(self.inputs),
                "next_states": [f"{name}_next" for name in self.states],
            },
            "controller": {
                "type": "linear",
                "gain": self.gain.tolist(),
                "setpoint": rest.tolist(),
                "feedforward": self.rest[count:].tolist(),
                "limits": ranges(1)[count:],
            },
            "domain": {"box": ranges(1)[:count]},
            "stability": {},
            "reach": {"target": {"box": ranges(0.2)[:count]}, "horizon": 100, "probability": 0.95},
            "invariant": {"probability": 0.9, "horizon": 100},
            "propagate": {
                "mean": (rest + 0.3 * spans).tolist(),
                "std": (0.02 * spans).tolist(),
                "horizon": 30,
            },
            "stationary": {},
        }

    def write_log(self, path: Path, rows: int, seed: int = 0) -> Path:
        model = self.sections()["model"]
        header = ",".join(model["states"] + model["inputs"] + model["next_states"])
        lines = (",".join(f"{value:.9g}" for value in row) for row in self.log(rows, seed))
        write_text(path, "\n".join([header, *lines, ""]))
        return path

    def write(
        self, folder: Path | str, rows: int = 250, *, seed: int = 0, units: int = 0, **changes: dict
    ) -> Path:
        """Write the log and the problem file, and return the path of the latter.

        With `units`, the controller is a network that wide. `changes` holds keys to add to each
        section, as in `model={"kernel": "matern52"}, reach={"horizon": 1000}`. None removes one.
        """
        sections = {name: keys | changes.get(name, {}) for name, keys in self.sections().items()}
        if units:
            write_text(Path(folder, "network.json"), json.dumps(self.network(units)))
            sections["controller"] |= {"type": "network", "file": "network.json", "gain": None}
        self.write_log(Path(folder, f"{self.name}.csv"), rows, seed)
        path = Path(folder, f"{self.name}.toml")
        tables = ("\n".join([f"[{name}]", *_pairs(keys), ""]) for name, keys in sections.items())
        write_text(path, "\n".join(tables))
        return path


def _pairs(keys: dict) -> list[str]:
    return [f"{key} = {_toml(value)}" for key, value in keys.items() if value is not None]


def _toml(value: object) -> str:
    return f"{{ {', '.join(_pairs(value))} }}" if isinstance(value, dict) else repr(value)


PLANTS = {
    plant.name: plant
    for plant in (
        Plant(
            "unicycle",
            unicycle,
            {"offset": (0, 1.5), "heading": (0, 1.2)},
            {"turn_rate": (0.375, 1)},
            (0.008, 0.01),
        ),
        Plant(
            "reactor",
            reactor,
            {"concentration": (5e-4, 2e-4), "temperature": (350, 10)},
            {"coolant": (300, 20)},
            (1e-6, 0.08),
        ),
        Plant(
            "quadrotor",
            quadrotor,
            {"x": (0, 1), "y": (0, 1), "tilt": (0, 0.6)}
            | {"x_speed": (0, 1.5), "y_speed": (0, 1.5), "spin": (0, 3)},
            {"left": (GRAVITY / 2, 3), "right": (GRAVITY / 2, 3)},
            (0.001, 0.001, 0.001, 0.004, 0.004, 0.01),
        ),
    )
}

if __name__ == "__main__":
    print(PLANTS[sys.argv[1]].write(sys.argv[2], *map(int, sys.argv[3:])))
