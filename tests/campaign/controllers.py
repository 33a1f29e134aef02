"""Random controllers of every kind. Most act like a stabilising gain near their set point."""

import numpy as np
import scipy.linalg

from campaign.oracle import law_outputs
from campaign.units import Units, joined, log_uniform, pick, weighted_sum
from gpcert.model.control.controller import Controller, queue_names
from gpcert.model.control.laws import FormulaLaw, Layer, LinearLaw, NetworkLaw, RbfLaw
from gpcert.model.control.state_space import StateSpaceLaw, pid_law, unlimited

_SHAPES = ["tanh({})", "sin({})", "({0} + 0.3*{0}**3)", "({0}/(1 + abs({0})))", "max({}, -0.3)"]


def random_controller(random, matrix, names, inputs, units, memory):
    """For the plain plant [A B] = `matrix`. Also returns the units of its `memory` own states."""
    count = len(names)
    states, outputs = (Units(*(x[part] for x in units)) for part in np.s_[:count, count:])
    delay = int(memory >= len(inputs) and random.random() < 0.3)
    gain, own = _regulator(random, matrix), memory - delay * len(inputs)
    gain *= 0.6 if delay else 1
    if own:
        build = pick(random, [_pid, _state_space])
        law, scales = build(random, gain, states.scale, outputs.scale, own, names, inputs)
    else:
        build = pick(random, [_linear, _linear, _constant, _formula, _rbf, _network, _network])
        law, scales = build(random, gain, states.scale, outputs.scale, names), np.zeros(0)
    at_rest = law_outputs(law, np.zeros((1, count)), np.zeros((1, own)))[0]
    limits = log_uniform(random, 0.1, 1.5, (2, len(inputs))) * [[-1], [1]]
    limits *= pick(random, [1, 1, 1, np.inf])
    errors = log_uniform(random, 1e-4, 0.02, len(units.scale)) * units.scale
    errors *= (random.random() < 0.3) * (random.random(len(errors)) < 0.7)
    controller = Controller(
        law,
        states.origin,
        outputs.origin - at_rest,
        outputs.of(limits).T,
        errors[:count],
        errors[count:],
        queue_names(inputs, delay),
    )
    return controller, joined(Units(0 * scales, scales), *[outputs] * delay)


def _regulator(random, matrix):
    """The gain of a linear-quadratic regulator."""
    a, b = np.hsplit(matrix, [len(matrix)])
    effort = log_uniform(random, 0.05, 2) * np.eye(b.shape[1])
    cost = scipy.linalg.solve_discrete_are(a, b, np.eye(len(a)), effort)
    return -np.linalg.solve(effort + b.T @ cost @ b, b.T @ cost @ a)


def _linear(random, gain, states, outputs, names):
    return LinearLaw(outputs[:, None] * gain / states)


def _constant(random, gain, states, outputs, names):
    return LinearLaw(0 * gain)


def _formula(random, gain, states, outputs, names):
    sums = [f"({weighted_sum(row / states, names)})" for row in gain]
    texts = [pick(random, _SHAPES).format(text) for text in sums]
    return FormulaLaw(tuple(map("{}*{}".format, outputs, texts)), names)


def _rbf(random, gain, states, outputs, names):
    centers = random.uniform(-1, 1, (2 * len(states) + 2, len(states)))
    lengths = random.uniform(0.8, 2, centers.shape)
    slopes = np.exp(-0.5 * np.square(centers / lengths).sum(axis=1))[:, None] * centers / lengths**2
    weights = outputs[:, None] * gain @ np.linalg.pinv(slopes)
    return RbfLaw(centers * states, lengths * states, weights)


def _network(random, gain, states, outputs, names):
    layers, width = [], 3 * len(states) + 2
    for layer in range(pick(random, [1, 1, 2])):
        seen = np.full(width, np.sqrt(width)) if layer else states
        weight = random.standard_normal((width, len(seen))) / seen
        bias = pick(random, [0, 0.5, 0.5, 0.5]) * random.standard_normal(width)
        kind = pick(random, [("relu", 0.0), ("relu", 0.1), ("tanh", 0.0), ("sigmoid", 0.0)])
        layers.append(Layer(weight, bias, *kind))
    # The last layer is fitted to the gain near the set point.
    plain = 0.3 * random.standard_normal((20 * width, len(states)))
    hidden = law_outputs(NetworkLaw(tuple(layers)), plain * states, None)
    weight = np.linalg.lstsq(hidden - hidden.mean(axis=0), plain @ gain.T, rcond=1e-2)[0].T
    return NetworkLaw((*layers, Layer(outputs[:, None] * weight, 0 * outputs, "identity")))


def _pid(random, gain, states, outputs, count, names, inputs):
    """With `count` own states: integrals, then last errors."""
    most = min(count, *gain.shape)
    integrals = random.integers(min(max(count - len(states), 0), most), most + 1)
    integrated = np.arange(len(outputs)) < integrals
    differenced = np.arange(len(states)) < count - integrals
    ki = log_uniform(random, 0.02, 0.3) * gain * integrated[:, None]
    gains = np.array([gain, ki, 0.2 * gain * differenced]) * outputs[:, None] / states
    clamp = np.outer(outputs, [-0.6, 0.8]) * pick(random, [1, np.inf])
    unwinding, smoothing = pick(random, [0, 0.5, 1]), pick(random, [0, 0.4])
    law = pid_law(gains, names, inputs, unwinding, smoothing, clamp)
    return law, np.append(outputs[integrated], states[differenced])


def _state_space(random, gain, states, outputs, count, names, inputs):
    scales = log_uniform(random, 1e-2, 1e2, count)
    law = StateSpaceLaw(
        tuple(f"z{number}" for number in range(count)),
        A=scales[:, None] * random.uniform(-0.45, 0.45, (count, count)) / scales,
        B=scales[:, None] * random.uniform(-0.4, 0.4, (count, len(states))) / states,
        C=outputs[:, None] * random.uniform(-0.3, 0.3, (len(outputs), count)) / scales,
        D=outputs[:, None] * gain / states,
        unwind=np.zeros((count, len(outputs))),
        bounds=unlimited(count),
    )
    return law, scales
