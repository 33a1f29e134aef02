"""`python -m benchmarks.wide [PART]...` runs the parts that are named, or all of them.

GPYTORCH_PYTHON and STORM_PYTHON may name interpreters that have GPyTorch and stormpy.
"""

import sys
import time

from benchmarks import fitting, prediction
from benchmarks.wide import cases, commands, interval_abstraction, scaling

PARTS = {
    "commands": commands.main,
    "cases": cases.main,
    "sizes": scaling.sizes,
    "cores": scaling.cores,
    "cluster": scaling.cluster,
    "prediction": prediction.main,
    "fitting": fitting.speed,
    "storm": interval_abstraction.main,
}

if __name__ == "__main__":
    # The other benchmarks would take these words for the names of problems.
    sys.argv, chosen = sys.argv[:1], sys.argv[1:] or list(PARTS)
    if not set(chosen) <= set(PARTS):
        sys.exit(f"the parts are: {', '.join(PARTS)}")
    for name in chosen:
        began = time.perf_counter()
        PARTS[name]()
        print(f"{name} took {time.perf_counter() - began:.0f} s", file=sys.stderr)
