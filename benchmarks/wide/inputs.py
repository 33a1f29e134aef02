"""A plant with some settings, its files, and the command and the call that go with them."""

import tempfile
from dataclasses import dataclass, field
from functools import cache, cached_property
from pathlib import Path

import numpy as np

import gpcert
from benchmarks import reach, stability
from benchmarks.harness import Timing, cached, scratch, time_compiled
from benchmarks.plants import PLANTS
from benchmarks.wide.call import GAINS

STARTS = 4000


def using(cores: int | None) -> dict[str, str]:
    """The environment of a process that is to use so many cores."""
    return dict.fromkeys(["NUMBA_NUM_THREADS", "OPENBLAS_NUM_THREADS"], str(cores)) if cores else {}


@dataclass(eq=False)
class Case:
    """`changes` and `units` are as in `Plant.write`. `note` says them in words.

    Each command and call is run once, however many tables ask for it.
    """

    plant: str
    rows: int
    note: str = ""
    units: int = 0
    changes: dict[str, dict] = field(default_factory=dict)

    def __str__(self) -> str:
        return ", ".join(filter(None, [self.plant, f"{self.rows:,} rows", self.note]))

    @cached_property
    def folder(self) -> Path:
        """With problem.toml, and fitted.toml, which takes its model from what `fit` saves."""
        plant, folder = PLANTS[self.plant], Path(tempfile.mkdtemp(dir=scratch("")))
        saved = dict.fromkeys(plant.sections()["model"]) | {"file": "fit.gpcert"}
        for name, changes in [("problem", {}), ("fitted", {"model": saved})]:
            path = plant.write(folder, self.rows, units=self.units, **self.changes | changes)
            path.rename(folder / f"{name}.toml")
        return folder

    def add_points(self, count: int) -> None:
        """Write so many starts, and a new log with as many rows."""
        plant = PLANTS[self.plant]
        log = plant.write_log(self.folder / "new.csv", count, seed=1)
        points = np.loadtxt(log, delimiter=",", skiprows=1, usecols=range(len(plant.states)))
        np.save(self.folder / "points.npy", points)
        header = ",".join(plant.states)
        np.savetxt(self.folder / "points.csv", points, "%.9g", ",", header=header, comments="")

    @cache  # noqa: B019
    def command(self, name: str, *options: object, cores: int | None = None) -> Timing:
        folder = self._ready_for(name)
        problem, region = folder / "fitted.toml", folder / "stability.gpcert"
        saving = ["-o", folder / f"{name}.gpcert", "--json"]
        gains = "controller.gain=" + ",".join(map(str, GAINS))
        arguments = {
            "demo": ["--out", folder / "demo"],
            "init": [folder / "new.csv"],
            "fit": [folder / "problem.toml", *saving],
            "run": [problem, "--out", folder / "run"],
            "predict": [problem, folder / "points.csv"],
            "query": [region, folder / "points.csv"],
            "check": [region],
            "validate": [region, folder / "new.csv"],
            "sweep": [problem, "--scale", gains, "--only", "stability", "--out", folder / "sweep"],
        }.get(name, [problem, *saving])
        return time_compiled("-m", "gpcert", name, *arguments, *options, env=using(cores))

    @cache  # noqa: B019
    def call(self, name: str, cores: int | None = None) -> Timing:
        """Its `json()` is the seconds of the call alone."""
        folder = self._ready_for(name)
        return time_compiled("-m", "benchmarks.wide.call", name, folder, env=using(cores))

    def saved(self, section: str) -> Path:
        return self.folder / f"{section}.gpcert"

    def share(self, section: str) -> float:
        """Of the true region, for the latest result of `stability` or `reach`."""
        result = gpcert.load(self.saved(section))
        if section == "reach":
            return reach.share(result)
        points = result.problem.domain.sample(STARTS, np.random.default_rng(1))
        truth = cached(
            f"basin-{STARTS}", result.problem, lambda: stability.converging(result, points)
        )
        return result.contains(points).sum() / truth.sum()

    def outcome(self, name: str, timing: Timing) -> str:
        """The share of a proved region, or else the verdict, the method or the exit status."""
        summary = timing.json() if timing.stdout.startswith("{") else {}
        if summary.get("verdict") == "proved" and name != "invariant":
            return f"{self.share(name):.1%}"
        return summary.get("verdict") or summary.get("method") or ["done", "failed"][timing.status]

    def _ready_for(self, name: str) -> Path:
        if name != "fit":
            assert self.command("fit").status == 0, f"the model of {self} failed its checks"
        return self.folder
