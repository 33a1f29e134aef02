"""What the user fixed about each state's GP."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from gpcert._base.errors import located, suggestion
from gpcert._base.values import Array, BoolArray, as_array, frozen, require, require_known
from gpcert.learning.transitions import Transitions
from gpcert.model.gp.kernels import Factor, Family, Kernel, simple_kernel

# A name, or a table such as {"type": "matern", "nu": 2}.
KernelChoice = str | Mapping[str, Any]

# Name → the family, and its shape or the key that gives the shape.
_KERNELS: dict[str, tuple[Family, float | str]] = {
    "squared_exponential": ("squared_exponential", 0.0),
    "matern52": ("matern", 2.5),
    "matern32": ("matern", 1.5),
    "exponential": ("matern", 0.5),
    "constant": ("squared_exponential", 0.0),
    "matern": ("matern", "nu"),
    "gamma_exponential": ("gamma_exponential", "gamma"),
    "rational_quadratic": ("rational_quadratic", "alpha"),
}


@frozen
class GpSettings:
    """One state's kernel. NaN marks a hyperparameter that is left to be fitted."""

    family: Family
    shape: float
    lengthscales: Array
    signal_std: float
    noise_std: float

    @property
    def values(self) -> Array:
        return np.append(self.lengthscales, [self.signal_std, self.noise_std])

    @property
    def free(self) -> BoolArray:
        return np.isnan(self.values)

    def with_values(self, values: Array) -> "GpSettings":
        return GpSettings(self.family, self.shape, values[:-2], values[-2], values[-1])

    @property
    def form(self) -> tuple[int, float]:
        return Factor(self.family, np.ones(1), self.shape).form

    def kernel(self) -> Kernel:
        return simple_kernel(self.family, self.lengthscales, self.signal_std, self.shape)


def read_settings(
    data: Transitions,
    kernel: KernelChoice | Sequence[KernelChoice],
    gp_inputs: Sequence[str] | None,
    lengthscales: ArrayLike | None,
    signal_std: ArrayLike | None,
    noise_std: ArrayLike | None,
) -> list[GpSettings]:
    """The checked settings of each state."""
    count = len(data.states)
    choices: list[Any] = list(kernel) if isinstance(kernel, list | tuple) else [kernel] * count
    require(len(choices) == count, f"kernel needs one entry, or one for each of {count} states")
    scales = _lengthscales(data, gp_inputs, lengthscales)
    signals = read_deviations("signal_std", signal_std, count)
    noises = read_deviations("noise_std", noise_std, count)
    settings = []
    for choice, row, signal, noise in zip(choices, scales, signals, noises, strict=True):
        table = {"type": choice} if isinstance(choice, str) else choice
        with located("kernel"):
            family, shape = _family(table)
        if table["type"] == "constant" or signal == 0:
            row[:] = np.inf
        settings.append(GpSettings(family, shape, row, signal, noise))
    return settings


def _family(table: Mapping[str, Any]) -> tuple[Family, float]:
    require(isinstance(table, Mapping) and "type" in table, "must be a name or a table with a type")
    name = str(table["type"])
    require_known(name, _KERNELS, "kernel")
    family, shape = _KERNELS[name]
    keys = ["type", shape] if isinstance(shape, str) else ["type"]
    for key in table:
        require(key in keys, f"{name} has no key {key!r}; {suggestion(key, keys)}")
    if isinstance(shape, str):
        require(shape in table, f'{name} needs {shape}, as in {{ type = "{name}", {shape} = 1.5 }}')
        shape = as_array(shape, table[shape], ()).item()
    return family, Factor(family, np.ones(1), shape).shape


def _lengthscales(
    data: Transitions, gp_inputs: Sequence[str] | None, given: ArrayLike | None
) -> Array:
    names = data.variables
    seen = list(names if gp_inputs is None else gp_inputs)
    with located("gp_inputs"):
        for name in seen:
            require_known(name, names, "variable")
    mask = np.array([name in seen for name in names])
    scales = np.full((len(data.states), len(names)), np.inf)
    if given is None:
        scales[:, mask & data.varies] = np.nan
        return scales
    values = as_array("lengthscales", given, (len(data.states), None), infinite=True)
    require((values > 0).all(), "lengthscales must be positive")
    require(
        values.shape[1] in (len(names), mask.sum()),
        f"each row of lengthscales needs {len(names)} entries, for {', '.join(names)}",
    )
    scales[:, mask] = values[:, mask] if values.shape[1] == len(names) else values
    return scales


def read_deviations(name: str, given: ArrayLike | None, count: int) -> Array:
    """One for each state, or NaN to have them fitted."""
    if given is None:
        return np.full(count, np.nan)
    values = as_array(name, given, (count,))
    require(((values >= 0) & (values < 1e100)).all(), f"{name} must lie between 0 and 1e100")
    return values
