"""What a fitted model remembers of its log, and of how sure the fit was."""

from functools import cached_property

import numpy as np

from gpcert._base.values import Array, frozen, require, require_moderate, set_array
from gpcert.model.gp.kernels import LinearTerm
from gpcert.model.sets.box import Box


@frozen
class LogRecord:
    """A model has one if gpcert fitted any part of it.

    `rows` and `successors` are a sample of the log's steps, each standing for `counts` of them.
    Outside `support`, a box of the states and inputs, nothing is known of the rig.

    The rig's process and sensor noise are at most `noise_upper` and `sensor_upper`. A lag or a rate
    shares its source's sensor, so the errors v of the states' readings follow

        v⁺ = sensor_memory·v + sensor_loading·ε,

    where ε holds the sensors' fresh noise. `planes` has each fitted plane's prior uncertainty.
    """

    rows: Array
    successors: Array
    counts: Array
    support: Box
    noise_upper: Array
    sensor_upper: Array
    sensor_memory: Array
    sensor_loading: Array
    planes: tuple[LinearTerm | None, ...]

    def __post_init__(self) -> None:
        states, variables = len(self.planes), self.support.dimension
        set_array(self, "rows", (None, variables))
        set_array(self, "successors", (len(self.rows), states))
        set_array(self, "counts", (len(self.rows),))
        require(len(self.rows) and (self.counts >= 0).all(), "the record of the log is empty")
        for name in ("noise_upper", "sensor_upper"):
            set_array(self, name, (states,))
        for name in ("sensor_memory", "sensor_loading"):
            set_array(self, name, (states, states))
        require_moderate("the record of the log", self.rows, self.successors, self.counts)
        require_moderate("its noise", self.noise_upper, self.sensor_upper)
        require_moderate("its sensors", self.sensor_memory, self.sensor_loading)
        require(not self.sensor_responses[-1].any(), "a sensor's noise must be forgotten")
        sizes = {len(plane.origin) for plane in self.planes if plane is not None}
        require(sizes <= {variables}, "a plane must span the states and inputs")

    @cached_property
    def sensor_responses(self) -> Array:
        """The readings' errors 0, 1, … steps after a unit error of each sensor, down to zero."""
        responses = [self.sensor_loading]
        for _ in self.planes:
            responses.append(self.sensor_memory @ responses[-1])
        return np.array(responses)

    @property
    def steps(self) -> int:
        return int(np.rint(self.counts.sum()))
