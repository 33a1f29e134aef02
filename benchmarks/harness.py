"""What the benchmarks share: whole-process timing, baselines, cached truths and tables."""

import functools
import hashlib
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import platformdirs

from gpcert._base import archive
from gpcert._base.files import replacing
from gpcert._jit.cache import cache_folder
from gpcert.model.problem import Problem

ROOT = Path(__file__).resolve().parent.parent
SHARED = ROOT.parent / "shared"
TRUTHS = Path(platformdirs.user_cache_dir("gpcert-benchmarks"))


class Timing(NamedTuple):
    seconds: float  # by the wall clock, start-up included
    cpu_seconds: float
    peak_gb: float
    status: int
    stdout: str

    def json(self) -> Any:
        return json.loads(self.stdout)


def available(names: Iterable[str]) -> Iterator[tuple[str, Path]]:
    """Those problems, such as `logs/two-tanks`, whose files are present, with those files.

    Words on the command line keep only the names that end in one of them.
    """
    for name in names:
        path = SHARED / f"{name}.toml"
        if not path.exists():
            print(f"skipped {name}: {path} is absent", file=sys.stderr)
        elif name.endswith(tuple(sys.argv[1:]) or ""):
            yield name, path


@functools.cache
def _scratch_folder() -> tempfile.TemporaryDirectory:
    return tempfile.TemporaryDirectory(prefix="gpcert-benchmark-")


def scratch(name: str) -> Path:
    """A path in a folder that is removed when the benchmark ends."""
    return Path(_scratch_folder().name) / name


def time_python(
    *arguments: object, env: dict[str, str] | None = None, python: str = sys.executable
) -> Timing:
    """Run the interpreter once with these arguments. A crash or a status above 1 is an error."""
    # A child's peak memory starts from its parent's, so a small process stands between.
    usage = scratch("usage.json")
    command = [python, *map(str, arguments)]
    done = subprocess.run(
        [sys.executable, "-S", ROOT / "benchmarks" / "stopwatch.py", usage, *command],
        cwd=ROOT,
        env=os.environ | (env or {}),
        capture_output=True,
        text=True,
    )
    if done.returncode not in (0, 1) or "Traceback" in done.stderr:
        raise RuntimeError(f"{' '.join(command)} exited with {done.returncode}:\n{done.stderr}")
    return Timing(*json.loads(usage.read_text()), done.returncode, done.stdout)


def time_compiled(*arguments: object, env: dict[str, str] | None = None) -> Timing:
    """As `time_python`, but a run that had to compile is repeated."""
    before = set(cache_folder().iterdir())
    timing = time_python(*arguments, env=env)
    return timing if set(cache_folder().iterdir()) == before else time_python(*arguments, env=env)


def time_gpcert(*arguments: object, repeats: int = 2, env: dict[str, str] | None = None) -> Timing:
    """The fastest of some runs of a command. With two or more, the compile cache is warm."""
    runs = [time_python("-m", "gpcert", *arguments, env=env) for _ in range(repeats)]
    return min(runs, key=lambda timing: timing.seconds)


def baseline_seconds(kind: str, problem: Problem, sample: float | None = None) -> float:
    """The wall time of a whole process of `benchmarks.baselines`.

    `kind` is `simulation`, `monte_carlo` or `propagation`. Only the fraction `sample` of the
    starts is run; the time of that part, but not of the start-up, is scaled to all of them.
    """
    if sample is None:
        planar = len(problem.states) <= 2
        sample = {"simulation": 1 if planar else 0.1, "monte_carlo": 0.02, "propagation": 0.2}[kind]
    path = scratch("baseline.npz")
    np.savez(path, **_baseline_arrays(kind, problem))
    timing = time_python("-m", "benchmarks.baselines", kind, path, sample)
    return timing.seconds + timing.json()["seconds"] * (1 / sample - 1)


def _baseline_arrays(kind: str, problem: Problem) -> dict[str, Any]:
    """A problem with a linear prior, a linear controller and a one-term kernel for each state."""
    model, controller, count = problem.model, problem.controller, len(problem.states)
    terms = [posterior.kernel.terms[0] for posterior in model.posteriors]
    factors = [term.factors[0] for term in terms]
    arrays = {
        "rows": [posterior.rows for posterior in model.posteriors],
        "targets": [posterior.targets for posterior in model.posteriors],
        "lengthscales": [factor.lengthscales for factor in factors],
        "nu": [
            {"squared_exponential": np.inf, "matern": factor.shape}[factor.family]
            for factor in factors
        ],
        "signal_std": [term.signal_std for term in terms],
        "noise_std": model.noise_std,
        "matrix": model.prior.matrix,
        "offset": model.prior.offset,
        "gain": controller.law.gain if controller else np.zeros((0, count)),
        "setpoint": controller.setpoint if controller else np.zeros(count),
        "feedforward": controller.feedforward if controller else np.zeros(0),
        "limits": controller.limits if controller else np.zeros((0, 2)),
        "low": problem.domain.low,
        "high": problem.domain.high,
    }
    if kind == "simulation":
        return arrays | {"target": problem.stability.target}
    if kind == "monte_carlo":
        return arrays | {"horizon": problem.reach.horizon}
    question = problem.propagate
    return arrays | {"mean": question.mean, "std": question.std, "horizon": question.horizon}


def cached(name: str, problem: Problem, compute: Callable[[], np.ndarray]) -> np.ndarray:
    """`compute()`, kept on disk for this name and this problem. Put the settings in the name."""
    archive.write(scratch("key"), problem)
    path = TRUTHS / f"{name}-{hashlib.sha256(scratch('key').read_bytes()).hexdigest()[:16]}.npy"
    if not path.exists():
        array = compute()
        with replacing(path) as file:
            np.save(file, array)
    return np.load(path)


def at_least(value: float, target: float, form: str = "{:.3g}") -> str:
    """A table cell with a figure beside its target, such as `at_least(0.993, 0.99, "{:.1%}")`."""
    return _beside(value, "≥", target, form, value >= target)


def at_most(value: float, target: float, form: str = "{:.3g}") -> str:
    return _beside(value, "≤", target, form, value <= target)


def _beside(value: float, relation: str, target: float, form: str, met: bool) -> str:
    return f"{form.format(value)} ({relation} {form.format(target)}{'' if met else ', **missed**'})"


def print_table(title: str, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print a Markdown table, each row as soon as it has been measured."""
    print(f"\n### {title}\n\n| {' | '.join(header)} |\n{'|---' * len(header)}|", flush=True)
    for row in rows:
        cells = (f"{cell:.3g}" if isinstance(cell, float) else str(cell) for cell in row)
        print(f"| {' | '.join(cells)} |", flush=True)
