"""The `[controller]` section: the keys of each type, and the controller that they describe."""

import dataclasses
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, cast

import numpy as np

from gpcert._base.errors import located
from gpcert._base.values import Array, BoolArray, as_array, require, require_known
from gpcert.io.logs.headers import require_order
from gpcert.io.networks.reading import read_network
from gpcert.io.problems.model_section import STEP_TOLERANCE, require_same_step
from gpcert.io.schema import (
    Keys,
    Numbers,
    as_list,
    as_table,
    depth,
    per_name,
    require_all_known,
)
from gpcert.model.control.controller import Controller, queue_names
from gpcert.model.control.laws import FormulaLaw, Law, LinearLaw, NetworkLaw, RbfLaw
from gpcert.model.control.state_space import StateSpaceLaw, pid_law, unlimited
from gpcert.model.dynamics import MAX_STATES, Model
from gpcert.model.priors import zero_prior
from gpcert.model.sets.box import Box
from gpcert.search.trim import lqr_controller

_SIGN = (
    "Its input is x − setpoint, so negate one that was designed for control.feedback: "
    "control.ss(-system, inputs=system.input_labels, outputs=system.output_labels)"
)
_ONE_STEP = (
    "The controller acts once in each of the model's steps, so fit the model at the controller's "
    "step (every thins a faster log), or design the controller for the model's"
)


class ControllerKeys(Keys):
    """The keys that every type has. Alone, they describe the type "constant"."""

    type: str
    setpoint: Numbers = None
    feedforward: Numbers = None
    limits: Numbers = None
    sensor_error: Numbers = None
    input_error: Numbers = None
    delay: int = 0
    dt: float | None = None

    def law(self, model: Model, errors: Box, folder: Path) -> Law:
        """The map from x − setpoint, whose range is `errors`, to the inputs."""
        return LinearLaw(np.zeros((len(model.inputs), len(model.states))))

    def given_setpoint(self, model: Model) -> Numbers:
        return self.setpoint

    @property
    def step_seconds(self) -> float | None:
        return self.dt

    def named_states(self, model: Model) -> BoolArray:
        """Which states the set point is given for. Only a table by name can leave some out."""
        view = _as_seen(model)
        given = self.given_setpoint(view)
        named = [name for name in view.states if not isinstance(given, Mapping) or name in given]
        return np.isin(model.states, named)

    def controller(self, model: Model, domain: Box, folder: Path) -> Controller:
        """It sees only the model's outputs."""
        if model.outputs is None:
            return self._on_states(model, domain, folder)
        seen, picks = model.measured, np.eye(len(model.states))[model.measured]
        narrow = self._on_states(_as_seen(model), Box(domain.low[seen], domain.high[seen]), folder)
        return dataclasses.replace(
            narrow,
            law=_widened(narrow.law, picks, model.states),
            setpoint=narrow.setpoint @ picks,
            sensor_error=np.asarray(narrow.sensor_error) @ picks,
        )

    def _on_states(self, model: Model, domain: Box, folder: Path) -> Controller:
        states, inputs = model.states, model.inputs
        require(inputs, "the model has no inputs, so leave this section out")
        require(self.dt is None or 0 < self.dt < np.inf, "dt must be a positive number of seconds")
        require_same_step("the controller", self.dt, model, _ONE_STEP)
        setpoint = per_name("setpoint", self.given_setpoint(model), states, np.zeros(len(states)))
        return Controller(
            self.law(model, Box(domain.low - setpoint, domain.high - setpoint), folder),
            setpoint,
            per_name("feedforward", self.feedforward, inputs, np.zeros(len(inputs))),
            per_name("limits", self.limits, inputs, unlimited(len(inputs)), infinite=True),
            per_name("sensor_error", self.sensor_error, states, np.zeros(len(states))),
            per_name("input_error", self.input_error, inputs, np.zeros(len(inputs))),
            queue_names(inputs, self.delay),
        )

    def at_rest(self, controller: Controller, rest: Array) -> Controller:
        """The same controller, with `rest` as the set point of the states that it does not read."""
        return controller


class LinearKeys(ControllerKeys):
    gain: Numbers

    def law(self, model: Model, errors: Box, folder: Path) -> Law:
        return LinearLaw(_gain("gain", self.gain, model))


class NetworkKeys(ControllerKeys):
    file: Any = None
    network: Any = None

    def law(self, model: Model, errors: Box, folder: Path) -> Law:
        require((self.file is None) != (self.network is None), "needs either file or network")
        return read_network(self.network if self.file is None else self.file, folder, errors)


class FormulaKeys(ControllerKeys):
    formula: Any

    def law(self, model: Model, errors: Box, folder: Path) -> Law:
        formulas = tuple(as_list(self.formula))
        require(all(isinstance(text, str) for text in formulas), "formula must be text, in quotes")
        return FormulaLaw(formulas, model.states)


class RbfKeys(ControllerKeys):
    centers: Numbers
    lengthscales: Numbers
    weights: Numbers

    def law(self, model: Model, errors: Box, folder: Path) -> Law:
        centers = as_array("centers (a row each)", self.centers, (None, len(model.states)))
        shape = centers.shape[2 - min(depth(self.lengthscales), 2) :]
        scales = as_array("lengthscales", self.lengthscales, shape, infinite=True)
        weights: Numbers = [self.weights] if depth(self.weights) == 1 else self.weights
        return RbfLaw(centers, np.broadcast_to(scales, centers.shape), weights)


class MeasuringKeys(ControllerKeys):
    """For laws that may read only some states, which `state` then names."""

    state: Any = None
    names: tuple[str, ...] | None = None

    def measured(self, model: Model) -> list[str] | None:
        """The states that the law reads, if they are named."""
        return None if self.state is None else as_list(self.state)

    def selection(self, model: Model) -> Array:
        """The matrix that picks the measured states."""
        measured = self.measured(model)
        measured = list(model.states) if measured is None else measured
        require_all_known(measured, model.states, "state")
        return np.eye(len(model.states))[[model.states.index(name) for name in measured]]

    def given_setpoint(self, model: Model) -> Numbers:
        measured = self.measured(model)
        if measured is None or isinstance(self.setpoint, Mapping):
            return self.setpoint
        if depth(self.setpoint) and len(measured) != len(self.setpoint) == len(model.states):
            return self.setpoint
        values = per_name("setpoint", self.setpoint, measured, np.zeros(len(measured)))
        return dict(zip(measured, values, strict=True))

    def at_rest(self, controller: Controller, rest: Array) -> Controller:
        law = cast(StateSpaceLaw, controller.law)
        read = np.vstack([law.B, law.D]).any(axis=0)
        return dataclasses.replace(controller, setpoint=np.where(read, controller.setpoint, rest))

    def renamed(self, law: StateSpaceLaw) -> StateSpaceLaw:
        if self.names is None:
            return law
        require(len(self.names) == len(law.names), f"names must replace {list(law.names)}")
        return dataclasses.replace(law, names=self.names)


class PidKeys(MeasuringKeys):
    kp: Numbers = None
    ki: Numbers = None
    kd: Numbers = None
    filter: float = 0.0
    anti_windup: float | bool = 1.0
    integral_limits: Numbers = None

    def law(self, model: Model, errors: Box, folder: Path) -> Law:
        require(self.model_fields_set & {"kp", "ki", "kd"}, "needs at least one of kp, ki and kd")
        kp, ki, kd = (self._gain(key, model) for key in ("kp", "ki", "kd"))
        inputs = model.inputs
        limits = per_name(
            "integral_limits", self.integral_limits, inputs, unlimited(len(inputs)), infinite=True
        )
        step = self.dt or 1.0  # Without dt, the gains are per step.
        gains = np.array([kp, ki * step, kd / step])
        return self.renamed(
            pid_law(gains, model.states, inputs, self.anti_windup, self.filter, limits)
        )

    def _gain(self, key: str, model: Model) -> Array:
        given, inputs = getattr(self, key), model.inputs
        if self.state is None:
            is_number = given is not None and not isinstance(given, Mapping) and not depth(given)
            require(
                not is_number or len(model.states) == 1,
                f"{key} is one number, so state must name the state that it acts on",
            )
            return _gain(key, given, model)
        selection = self.selection(model)
        require(len(selection) == len(inputs), "state must name one state for each input")
        return per_name(key, given, inputs, np.zeros(len(inputs)))[:, None] * selection


class StateSpaceKeys(MeasuringKeys):
    A: Numbers = None
    B: Numbers = None
    C: Numbers = None
    D: Numbers = None
    system: Any = None

    @property
    def step_seconds(self) -> float | None:
        own = getattr(self.system, "dt", None)
        return self.dt or (float(own) if own and own is not True else None)

    def measured(self, model: Model) -> list[str] | None:
        labels = self._labels("input")
        if self.state is None and labels and set(labels) < set(model.states):
            return labels
        return super().measured(model)

    def law(self, model: Model, errors: Box, folder: Path) -> Law:
        source = self if self.system is None else self._discrete_system(model)
        selection, inputs = self.selection(model), len(model.inputs)
        require(
            all(getattr(source, key) is not None for key in "ABC"), "needs A, B and C, or system"
        )
        a = as_array("A", source.A, (None, None))
        require(len(a) < MAX_STATES, f"a loop has at most {MAX_STATES} states")
        direct = np.zeros((inputs, len(selection))) if source.D is None else source.D
        columns, rows = self._signal_order(model)
        selection = selection[columns]
        law = StateSpaceLaw(
            tuple(f"controller{number}" for number in range(1, len(a) + 1)),
            A=a,
            B=as_array("B", source.B, (len(a), len(selection))) @ selection,
            C=as_array("C", source.C, (inputs, len(a)))[rows],
            D=as_array("D", direct, (inputs, len(selection)))[rows] @ selection,
            unwind=np.zeros((len(a), inputs)),
            bounds=unlimited(len(a)),
        )
        return self.renamed(law)

    def _discrete_system(self, model: Model) -> Any:
        system = self.system
        require(not self.model_fields_set & set("ABCD"), "give either system or its matrices")
        require(
            all(hasattr(system, key) for key in (*"ABCD", "dt")),
            "system must be a StateSpace; convert it with control.ss(system). " + _SIGN,
        )
        require(
            system.dt or not np.size(system.A),
            "system must be in discrete time; convert it with control.c2d(system, dt). " + _SIGN,
        )
        if system.dt and system.dt is not True:
            require_same_step("system", system.dt, model, _ONE_STEP)
            require(
                self.dt is None or abs(self.dt - system.dt) <= STEP_TOLERANCE * system.dt,
                f"system steps by {system.dt:g} s, but dt is {self.dt}; leave dt out",
            )
        return system

    def _labels(self, side: str) -> list[str]:
        """The names of the system's inputs or outputs, unless they are python-control's own."""
        labels = [str(label) for label in getattr(self.system, f"{side}_labels", None) or ()]
        return [] if all(re.fullmatch(r"[uy]\[\d+\]", label) for label in labels) else labels

    def _signal_order(self, model: Model) -> tuple[list[int], list[int]]:
        """Which measured state feeds each system input, and which output sets each plant input."""
        reads, sets = self._labels("input"), self._labels("output")
        measured = self.measured(model) or list(model.states)
        columns, rows = list(range(len(measured))), list(range(len(model.inputs)))
        if self.state is None and sorted(reads) == sorted(measured):
            columns = [measured.index(label) for label in reads]
        else:
            require_order("system has the input_labels", reads, measured, model.states)
        if sorted(sets) == sorted(model.inputs):
            rows = [sets.index(name) for name in model.inputs]
        else:
            require_order("system has the output_labels", sets, model.inputs)
        return columns, rows


class LqrKeys(ControllerKeys):
    Q: Numbers = None
    R: Numbers = None

    def named_states(self, model: Model) -> BoolArray:
        return np.ones(len(model.states), dtype=bool)

    def controller(self, model: Model, domain: Box, folder: Path) -> Controller:
        require(self.feedforward is None, "lqr finds the feedforward itself; leave it out")
        require(
            model.outputs is None or model.structure is not None,
            "lqr needs every state, but some are hidden; use a controller of the outputs",
        )
        wanted, named = super().controller(model, domain, folder), super().named_states(model)
        q, r = _cost("Q", self.Q, model.states), _cost("R", self.R, model.inputs)
        require(r is None or np.linalg.det(r) > 0, "R must be positive definite")
        model.require_fit()
        for at in np.flatnonzero(named):
            require(
                domain.low[at] <= wanted.setpoint[at] <= domain.high[at],
                f"setpoint: {model.states[at]} = {wanted.setpoint[at]:g} lies outside the domain, "
                f"[{domain.low[at]:g}, {domain.high[at]:g}]",
            )
        return lqr_controller(model, domain, wanted, named, q, r)


_TYPES: dict[str, type[ControllerKeys]] = {
    "linear": LinearKeys,
    "constant": ControllerKeys,
    "network": NetworkKeys,
    "formula": FormulaKeys,
    "rbf": RbfKeys,
    "pid": PidKeys,
    "state_space": StateSpaceKeys,
    "lqr": LqrKeys,
}


def controller_keys(table: object) -> ControllerKeys:
    given = as_table(table)
    require("type" in given, f"the key 'type' is missing; known types: {', '.join(_TYPES)}")
    require_known(given["type"], _TYPES, "type")
    return _TYPES[given["type"]].parse(given)


def _as_seen(model: Model) -> Model:
    """A stand-in with the model's outputs as its states, for reading a controller's keys."""
    if model.outputs is None:
        return model
    count, inputs = len(model.outputs), model.inputs
    bare = Model(
        model.outputs, inputs, zero_prior(count, len(inputs)), (None,) * count, np.zeros(count)
    )
    return dataclasses.replace(bare, dt=model.dt, dt_in_seconds=model.dt_in_seconds)


def _widened(law: Law, picks: Array, states: tuple[str, ...]) -> Law:
    """The same law as one of all the states. `picks`·state gives those that it reads."""
    if isinstance(law, StateSpaceLaw):
        return dataclasses.replace(law, B=law.B @ picks, D=law.D @ picks)
    if isinstance(law, NetworkLaw):
        first = dataclasses.replace(law.layers[0], weight=law.layers[0].weight @ picks)
        return NetworkLaw((first, *law.layers[1:]))
    if isinstance(law, RbfLaw):
        with np.errstate(divide="ignore"):
            return RbfLaw(law.centers @ picks, 1 / (1 / law.lengthscales @ picks), law.weights)
    if isinstance(law, FormulaLaw):
        return FormulaLaw(law.formulas, states)
    return LinearLaw(cast(LinearLaw, law).gain @ picks)


def _gain(key: str, value: Numbers, model: Model) -> Array:
    """A row for each input, each a list over the states or a table by name."""
    zeros = np.zeros(len(model.states))
    if value is None:
        return np.tile(zeros, (len(model.inputs), 1))
    listed = depth(value) >= 2 or (
        depth(value) == 1 and any(isinstance(row, Mapping) for row in value)
    )
    rows = value if listed else [value]
    require(
        len(rows) == len(model.inputs),
        f"{key} needs a row for each input ({', '.join(model.inputs)}), and a column per state",
    )
    return np.array([per_name(key, row, model.states, zeros) for row in rows])


def _cost(key: str, value: Numbers, names: tuple[str, ...]) -> Array | None:
    """A symmetric matrix, or its diagonal."""
    if value is None:
        return None
    if depth(value) < 2:
        value = np.diag(per_name(key, value, names, np.zeros(len(names))))
    matrix = as_array(key, value, (len(names), len(names)))
    with located(key):
        require(np.allclose(matrix, matrix.T, atol=0), "must be symmetric")
        spectrum = np.linalg.eigvalsh(matrix)
        require(spectrum[0] >= -1e-12 * spectrum[-1], "must not have a negative direction")
    return matrix / 2 + matrix.T / 2
