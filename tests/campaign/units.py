"""Loops are drawn in plain units, where all is about 1 and rests at 0, and then put in odd ones."""

from typing import NamedTuple

import numpy as np

from gpcert.model.sets.box import Box
from gpcert.model.sets.ellipsoid import Ellipsoid


class Units(NamedTuple):
    """value = origin + scale·plain, for each variable."""

    origin: np.ndarray
    scale: np.ndarray

    def of(self, plain):
        return self.origin + self.scale * plain

    def box(self, low, high):
        return Box(self.of(low), self.of(high))

    def ellipsoid(self, center, shape):
        return Ellipsoid(self.of(center), shape / np.outer(self.scale, self.scale))

    def texts(self, names):
        """A formula for each variable's plain value."""
        parts = zip(names, self.origin.tolist(), self.scale.tolist(), strict=True)
        return [f"(({name} - ({origin}))/{scale})" for name, origin, scale in parts]


def random_units(random, count):
    decades, offset = pick(random, [0, 1, 3, 6]), pick(random, [0, 0, 1, 300, 1e5])
    scale = 10 ** random.uniform(-decades, decades, count)
    return Units(scale * offset * random.uniform(-1, 1, count), scale)


def joined(*parts):
    return Units(*map(np.concatenate, zip(*parts, strict=True)))


def pick(random, options):
    return options[random.integers(len(options))]


def log_uniform(random, low, high, size=None):
    return np.exp(random.uniform(np.log(low), np.log(high), size))


def weighted_sum(weights, texts):
    return " + ".join(f"({weight})*{text}" for weight, text in zip(weights, texts, strict=True))
