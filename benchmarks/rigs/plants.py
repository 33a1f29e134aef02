"""Random physical rigs, their logs, and a controller whose margin on the rig is known."""

from typing import NamedTuple

import numpy as np
import scipy.linalg
import scipy.optimize

_BENDS = (np.sin, np.tanh, lambda z: z / np.sqrt(1 + z**2), lambda z: z + np.cos(z) - 1)
_SPREAD = 0.5  # the standard deviation of the dither, and of each state in the log
_RUN_STEPS = (20, 200, 10_000)


class Rig(NamedTuple):
    """x⁺ = linear·(x, u) + along·(bend(z) − z) + noise, with z = across·(x, u). It rests at 0."""

    linear: np.ndarray
    along: np.ndarray
    across: np.ndarray
    bend: int
    noise_std: np.ndarray
    sensor_std: np.ndarray
    quantum: np.ndarray

    def mean(self, states, inputs):
        rows = np.concatenate([states, inputs], axis=-1)
        z = rows @ self.across
        return rows @ self.linear.T + np.multiply.outer(_BENDS[self.bend](z) - z, self.along)

    def read(self, states, random):
        seen = random.normal(states, self.sensor_std)
        return np.rint(seen / self.quantum) * self.quantum if self.quantum.any() else seen

    def radius(self, gain):
        a, b = np.hsplit(self.linear, [len(self.along)])
        return np.abs(np.linalg.eigvals(a + b @ gain)).max()


class Case(NamedTuple):
    rig: Rig
    log: dict
    gain: np.ndarray
    traits: dict


def output_case(seed):
    """A rig of two or three states, of which the first is read and fed back with a plain gain."""
    random, size = np.random.default_rng([seed, 1]), 2 + seed // 2 % 2
    while True:
        linear = _linear_part(size, False, random)[0]
        across = np.append(random.normal(0, 0.7, size), 0)
        along = random.normal(0, 0.1, size) * random.integers(2)
        noise = np.full(size, 0.001 * 5 ** random.random())
        sensor = noise * random.uniform(0.2, 3.0)
        rig = Rig(linear, along, across, random.integers(4), noise, sensor, np.zeros(size))
        direction = random.choice([-1, 1]) * np.eye(1, size)
        gain = _past_instability(rig, 0 * direction, random, direction)
        if seed % 2 or rig.radius(gain := 0.2 * gain) < 0.9:
            break
    rows = round(500 * 10 ** random.random())
    log = _log(rig, rows, 0 * gain, random, rows)
    log = {name: log[name] for name in ("x0", "u", "run")}
    return Case(rig, log, gain, {"states, one measured": size})


def random_case(seed):
    """Odd seeds get a loop just past instability, and even ones a comfortable margin."""
    random, size = np.random.default_rng(seed), 1 + seed // 2 % 4
    is_linear, is_closed, is_quantised = random.random(3) < (0.5, 0.5, 0.3)
    rows = round(60 * (10_000 / 60) ** random.random())
    sensor_ratio = 0.0 if random.random() < 0.3 else random.uniform(0.2, 3.0)
    linear, good, logging_gain = _linear_part(size, is_closed, random)
    across = random.standard_normal(size)
    across = np.append(across / np.linalg.norm(across), random.normal(0, 0.3))
    along = np.zeros(size) if is_linear else random.normal(0, 0.15, size)
    noise = 0.002 * 10 ** random.random() * random.uniform(0.5, 1, size)
    quantum = is_quantised * random.uniform(1, 3) * noise * max(sensor_ratio, 1)
    across *= random.uniform(0.6, 1.5)
    rig = Rig(linear, along, across, random.integers(4), noise, sensor_ratio * noise, quantum)
    gain = _past_instability(rig, good, random) if seed % 2 else good
    traits = {
        "states": size,
        "plant": "linear" if is_linear else "nonlinear",
        "logged": "closed loop" if is_closed else "open loop",
        "rows": "60 to 300" if rows < 300 else "300 to 2,000" if rows < 2000 else "2,000 to 10,000",
        "sensor noise": "none"
        if not sensor_ratio
        else "up to 1×"
        if sensor_ratio < 1
        else "1 to 3×",
        "quantised": "yes" if is_quantised else "no",
    }
    return Case(rig, _log(rig, rows, logging_gain, random), gain, traits)


def _linear_part(size, is_closed, random):
    """[A B], a good gain, and the gain in the log, in units in which the states spread alike."""
    while True:
        # A sampled system with a few time constants and oscillations. Feedback may have to hold it.
        a = scipy.linalg.expm(random.normal(0, 0.4, (size, size)))
        a *= random.uniform(0.7, 1.15 if is_closed else 0.95) / np.abs(np.linalg.eigvals(a)).max()
        b, rate = random.standard_normal((size, 1)), random.uniform(0.7, 0.9)
        cost = scipy.linalg.solve_discrete_are(a / rate, b / rate, np.eye(size), np.eye(1))
        good = -np.linalg.solve(rate**2 + b.T @ cost @ b, b.T @ cost @ a)
        logging_gain = is_closed * good
        spread = scipy.linalg.solve_discrete_lyapunov(a + b @ logging_gain, b @ b.T)
        # An engineer's dither moves every state, and a state that it cannot move is no use.
        if np.linalg.cond(spread) < 400:
            stds = np.sqrt(np.diag(spread))
            linear = np.hstack([a * stds / stds[:, None], b / stds[:, None]])
            return linear, good * stds, logging_gain * stds


def _past_instability(rig, good, random, direction=None):
    wanted = 1 + 0.003 * 10 ** random.random()
    direction = random.standard_normal(good.shape) if direction is None else direction
    far = next(2.0**k for k in range(-6, 30) if rig.radius(good + 2.0**k * direction) > wanted)
    step = scipy.optimize.brentq(lambda t: rig.radius(good + t * direction) - wanted, 0, far)
    return good + step * direction


def _log(rig, rows, gain, random, length=None):
    """Runs of equal length. One that strays far is stopped, as it would be on a rig."""
    size, length = len(rig.along), length or random.choice(_RUN_STEPS)
    table, state, run, steps = [], np.zeros(size), 0, 0
    for _ in range(rows):
        if steps == length or np.abs(state).max() > 5 * _SPREAD:
            state, run, steps = random.normal(0, 0.3 * _SPREAD, size), run + 1, 0
        seen = rig.read(state, random)
        inputs = random.normal(gain @ seen, _SPREAD)
        table.append([*seen, *inputs, run])
        state, steps = random.normal(rig.mean(state, inputs), rig.noise_std), steps + 1
    names = [*(f"x{k}" for k in range(size)), "u", "run"]
    return dict(zip(names, np.transpose(table), strict=True))
