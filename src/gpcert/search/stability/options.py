"""The searches for the starts that meet `settle`, and for those that withstand `disturbance`."""

from dataclasses import replace

import numpy as np

from gpcert._base.values import Array
from gpcert.model.questions.stability import Settle
from gpcert.proof.claims.core import Core
from gpcert.proof.claims.stability.demands import holds_settled_runs
from gpcert.proof.claims.stability.margins import (
    disturbed_radii,
    largest_multiple,
    settling_radius,
)
from gpcert.proof.claims.stability.trap import Trap
from gpcert.proof.enclosure.step import Step
from gpcert.search.stability.traps import with_low

_LOWS = 8


def soonest_settling(cores: list[Core], settle: Settle) -> Core:
    return max(cores, key=lambda c: c.frame.volume_lower(max(settling_radius(c, settle), 0.0)))


def most_robust(cores: list[Core], bounds: Array) -> Core:
    def robustness(core: Core) -> tuple[float, float]:
        start, _ = disturbed_radii(core, bounds) or (0.0, 0.0)
        return core.frame.volume_lower(start), largest_multiple(core, bounds.max(axis=0))

    return max(cores, key=robustness)


def settled_core(step: Step, cores: list[Core | Trap], settle: Settle) -> Core | Trap | None:
    """The largest part of any of these cores whose runs always keep within `settle.within`."""
    parts: list[Core | Trap] = []
    for core in cores:
        if isinstance(core, Trap):
            lows = np.geomspace(core.radius, core.low, _LOWS)
            lows = lows[(lows[:, None] * core.frame.half_widths_upper <= settle.within).all(axis=1)]
            traps = (with_low(step, core, low) for low in np.clip(lows, core.low, core.radius))
            parts += [replace(trap, radius=trap.low) for trap in traps]
        elif (radius := settling_radius(core, Settle(settle.within, 0))) > core.floor:
            parts.append(replace(core, radius=radius))
    parts = [part for part in parts if settle.steps and holds_settled_runs(part, settle)]
    return max(parts, key=lambda part: part.volume_lower, default=None)
