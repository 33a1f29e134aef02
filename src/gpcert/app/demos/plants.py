"""The demos: each logs a simulated plant as an engineer would log a rig, and runs its problem."""

import itertools
import tomllib
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from gpcert._base.budget import Progress
from gpcert._base.files import PathLike
from gpcert._base.folders import write_new
from gpcert._base.values import Array, frozen, require_known
from gpcert.app.demos import physics
from gpcert.app.workflow import Run, run
from gpcert.io.problems.problem_file import make_problem
from gpcert.model.problem import Problem
from gpcert.model.sets.box import Box


@frozen
class DemoPlant:
    """A simulated plant, whose log is made of short runs from random starts with random gains.

    The starts are drawn from the domain scaled by each of `spreads` in turn, so that the log is
    denser near the origin. `input_scale` is the limit of each input.
    """

    name: str
    dynamics: Callable[[Array, Array], Array]
    noise_std: tuple[float, ...]
    rows: int
    steps_per_run: int = 4
    spreads: tuple[float, ...] = (1.0, 0.3)
    input_scale: float = 0.0

    @cached_property
    def problem_text(self) -> str:
        return (Path(__file__).parent / f"{self.name}.toml").read_text(encoding="utf-8")

    @cached_property
    def _settings(self) -> dict[str, Any]:
        return tomllib.loads(self.problem_text)

    @property
    def _columns(self) -> list[str]:
        model = self._settings["model"]
        return model["states"] + model.get("inputs", []) + model["next_states"]

    def step(self, states: Array, inputs: Array, random: np.random.Generator) -> Array:
        """The true plant's next states: (n, states), (n, inputs) → (n, states)."""
        return random.normal(self.dynamics(states, inputs), self.noise_std)

    def log(self, seed: int = 0) -> Array:
        """A row for each step: the states, the inputs, and the next states."""
        steps = self._steps(np.random.default_rng(seed))
        return np.vstack(list(itertools.islice(steps, self.rows)))

    def write(self, folder: PathLike | None, seed: int = 0) -> Path:
        """Write a log and the problem file, and return the path of the latter."""
        if folder is None:
            folder = Path("gpcert-demo", f"{self.name}-{seed}" if seed else self.name)
        lines = (",".join(f"{value:.7f}" for value in row) for row in self.log(seed))
        path, log = Path(folder, f"{self.name}.toml"), Path(folder, self._settings["model"]["data"])
        texts = {path: self.problem_text, log: "\n".join([",".join(self._columns), *lines, ""])}
        write_new(texts, f"Choose another --out, or use: gpcert run {path} --out {folder}")
        return path

    def problem(self) -> Problem:
        """The demo's problem, with its model fitted to a log, and no files."""
        data = dict(zip(self._columns, self.log().T, strict=True))
        return make_problem(self._settings | {"model": self._settings["model"] | {"data": data}})

    def _steps(self, random: np.random.Generator) -> Iterator[Array]:
        domain = Box(*np.transpose(self._settings["domain"]["box"]))
        no_gain = np.zeros((0, domain.dimension))
        usual_gain = np.array(self._settings.get("controller", {}).get("gain", no_gain))
        for spread in itertools.cycle(self.spreads):
            state = spread * domain.sample(1, random)
            gain = usual_gain * random.uniform(0, 1.2, usual_gain.shape)
            for _ in range(self.steps_per_run):
                # Without the dither, the input's effect could not be told from the state's.
                wanted = random.normal(state @ gain.T, 0.5 * self.input_scale)
                inputs = np.clip(wanted, -self.input_scale, self.input_scale)
                after = self.step(state, inputs, random)
                yield np.hstack([state, inputs, after])
                state = after
                if not domain.contains(state)[0]:
                    break


# These short logs, which the papers' figures use, are enough for claims about the best-fit model.
PLANTS = {
    plant.name: plant
    for plant in (
        DemoPlant("pendulum", physics.pendulum, (0.005, 0.02), 200, input_scale=1.2),
        DemoPlant("mountain-car", physics.mountain_car, (0.004, 0.014), 250, input_scale=4),
        DemoPlant("cart-pole", physics.cart_pole, (0.001, 0.005, 0.001, 0.01), 250, input_scale=10),
        DemoPlant(
            "bistable", physics.bistable, (0.03,), 120, steps_per_run=1, spreads=(0.35, 0.15)
        ),
        DemoPlant("water-tanks", physics.water_tanks, (0.01, 0.01, 0.01), 150, input_scale=25),
    )
}

# Claims about the rig need more rows, most of all near the set point.
DEMOS = PLANTS | {
    name: replace(PLANTS[name], rows=rows, spreads=spreads)
    for name, rows, spreads in (
        ("pendulum", 2000, (1.0, 0.3, 0.1)),
        ("mountain-car", 3000, (1.0, 0.6, 0.1)),
        ("cart-pole", 1000, (1.0, 0.3)),
        ("bistable", 1000, (0.6, 0.15)),
    )
}


def plant_named(name: str) -> DemoPlant:
    require_known(name, DEMOS, "demo")
    return DEMOS[name]


def demo(
    name: str = "pendulum",
    out: PathLike | None = None,
    *,
    seed: int = 0,
    progress: Progress | None = None,
) -> Run:
    """Simulate a built-in plant, write its log and problem file, and `run` that problem.

    Args:
        name: pendulum, mountain-car, cart-pole, bistable or water-tanks.
        out: The folder for the log, the problem and the results. By default, gpcert-demo/NAME.
        seed: Which random log to simulate.
        progress: Called with the name of a stage and the fraction of it that is done.

    >>> gpcert.demo("pendulum")["stability"].verdict
    'proved'
    """
    path = plant_named(name).write(out, seed)
    return run(path, path.parent, progress=progress)
