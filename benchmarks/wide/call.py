"""`python -m benchmarks.wide.call NAME FOLDER` makes the Python call behind a command.

It prints the seconds of the call alone, after its arguments have been loaded. A search's result is
saved as NAME.gpcert. The folder is one that `inputs.Case.write` has filled.
"""

import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

import gpcert

ANALYSES = ("stability", "reach", "invariant", "propagate", "stationary")
GAINS = (0.5, 1, 1.5, 2)


def prepared(name: str, folder: Path) -> Callable[[], object]:
    problem, region = folder / "fitted.toml", folder / "stability.gpcert"
    match name:
        case "demo":
            return partial(gpcert.demo, out=folder / "demo")
        case "init":
            return partial(gpcert.draft_problem, folder / "new.csv")
        case "fit":
            return partial(gpcert.fit, folder / "problem.toml")
        case "run":
            return partial(gpcert.run, gpcert.load_problem(problem), folder / "run")
        case "predict":
            return partial(gpcert.load_problem(problem).predict, np.load(folder / "points.npy"))
        case "query":
            return partial(gpcert.load(region).contains, np.load(folder / "points.npy"))
        case "check":
            return partial(gpcert.check, gpcert.load(region))
        case "validate":
            return partial(gpcert.validate, gpcert.load(region), folder / "new.csv")
        case "sweep":
            gains, out = {"controller.gain": GAINS}, folder / "sweep"
            return partial(gpcert.sweep, problem, scale=gains, only="stability", out=out)
    return partial(getattr(gpcert, name), gpcert.load_problem(problem))


def main(name: str, folder: str) -> None:
    call = prepared(name, Path(folder))
    began = time.perf_counter()
    result = call()
    print(time.perf_counter() - began)
    if name in ANALYSES:
        result.save(Path(folder, f"{name}.gpcert"))


if __name__ == "__main__":
    main(*sys.argv[1:])
