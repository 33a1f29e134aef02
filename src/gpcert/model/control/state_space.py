"""Linear control laws with states of their own, PID among them."""

from collections.abc import Sequence

import numpy as np

from gpcert._base.values import Array, frozen, require, require_shape, set_array
from gpcert.model.control.laws import Law
from gpcert.model.formula.graph import Graph
from gpcert.model.sets.box import Box

# An integrator never forgets, so its swing is that of so many steps of the largest error.
_INTEGRATED_STEPS = 30
_REMEMBERED_STEPS = 300


@frozen
class StateSpaceLaw(Law):
    """f = C·z + D·e, and z⁺ = clip(A·z + B·e − unwind·(wanted − applied input), bounds)."""

    saved_as = "state_space"
    names: tuple[str, ...]
    A: Array
    B: Array
    C: Array
    D: Array
    unwind: Array
    bounds: Array

    def __post_init__(self) -> None:
        count = len(self.names)
        set_array(self, "D", (None, None))
        inputs, states = self.D.shape
        set_array(self, "A", (count, count))
        set_array(self, "B", (count, states))
        set_array(self, "C", (inputs, count))
        set_array(self, "unwind", (count, inputs))
        set_array(self, "bounds", (count, 2), infinite=True)
        require((self.bounds[:, 0] < self.bounds[:, 1]).all(), "its states' limits are reversed")

    @property
    def memory(self) -> tuple[str, ...]:
        return self.names

    def require_sizes(self, states: int, inputs: int) -> None:
        require_shape("D (a row per input, a column per state)", self.D, (inputs, states))

    def outputs(self, graph: Graph, errors: list[int], memory: list[int]) -> list[int]:
        return graph.affine(memory + errors, np.hstack([self.C, self.D]), np.zeros(len(self.D)))

    def next_memory(
        self, graph: Graph, errors: list[int], memory: list[int], clipped_off: list[int]
    ) -> list[int]:
        matrix = np.hstack([self.A, self.B, -self.unwind])
        nodes = graph.affine(memory + errors + clipped_off, matrix, np.zeros(len(matrix)))
        return [graph.clip(node, *ends) for node, ends in zip(nodes, self.bounds, strict=True)]

    def remarks(self, states: tuple[str, ...], seconds: float | None) -> list[str]:
        step = "step" if seconds is None else f"step of {seconds:g} s"
        gains = []
        for at, name in enumerate(self.names):
            read = np.flatnonzero(self.B[at])
            if np.array_equal(self.A[at], np.eye(len(self.A))[at]):
                gains += [f"ki = {self.B[at, x]:g} on {states[x]}" for x in read]
            elif name.endswith("_last_error") and len(read) == 1:
                slopes = -self.C[:, at] / self.B[at, read[0]]
                gains += [f"kd = {kd:g} on {states[read[0]]}" for kd in slopes if kd]
        per_step = f" Its gains, counted per {step}, are {', '.join(gains)}." if gains else ""
        return [f"The controller acts on x − setpoint, with no minus sign.{per_step}"]

    def memory_swing(self, errors: Box, applied: Box) -> Box:
        # Written in the applied input, a law with anti-windup is stable.
        limited = np.isfinite(applied.widths)
        unwind = self.unwind * limited
        step = self.A - unwind @ self.C
        response = np.hstack([self.B - unwind @ self.D, unwind])
        ends = np.array([[*errors.low, *applied.low], [*errors.high, *applied.high]])
        ends = np.where(np.isfinite(ends), ends, 0.0)[:, None]
        forgets = np.isfinite(step).all() and (np.abs(np.linalg.eigvals(step)) < 1 - 1e-9).all()
        low, high = np.zeros((2, len(step)))
        for _ in range(_REMEMBERED_STEPS if forgets else _INTEGRATED_STEPS):
            low += (response * ends).min(axis=0).sum(axis=1)
            high += (response * ends).max(axis=0).sum(axis=1)
            response = step @ response
        return Box(low, high)


def pid_law(
    gains: Array,
    states: Sequence[str],
    inputs: Sequence[str],
    anti_windup: float,
    smoothing: float,
    integral_limits: Array,
) -> StateSpaceLaw:
    """f = kp·e + integral + kd·(1 − smoothing)·(e − last error), for `gains` = (kp, ki, kd).

    Each input with a ki has an integral, in its own units, and each state with a kd has a last
    error, low-pass filtered by `smoothing`.
    """
    require(0 <= anti_windup <= 1, "anti_windup must lie between 0 and 1")
    require(0 <= smoothing < 1, "filter must be at least 0 and below 1")
    kp, ki, kd = gains
    integrated, differenced = np.flatnonzero(ki.any(axis=1)), np.flatnonzero(kd.any(axis=0))
    names = [f"{inputs[at]}_integral" for at in integrated.tolist()]
    names += [f"{states[at]}_last_error" for at in differenced.tolist()]
    integrals, fresh = np.eye(len(inputs))[integrated], 1 - smoothing
    return StateSpaceLaw(
        tuple(names),
        A=np.diag([1.0] * len(integrated) + [smoothing] * len(differenced)),
        B=np.vstack([ki[integrated], fresh * np.eye(len(states))[differenced]]),
        C=np.hstack([integrals.T, -fresh * kd[:, differenced]]),
        D=kp + fresh * kd,
        unwind=np.vstack([anti_windup * integrals, np.zeros((len(differenced), len(inputs)))]),
        bounds=np.vstack([integral_limits[integrated], unlimited(len(differenced))]),
    )


def unlimited(count: int) -> Array:
    """So many rows of [−inf, inf]."""
    return np.tile([-np.inf, np.inf], (count, 1))
