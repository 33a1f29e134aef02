"""Each analysis on a set of cases that covers every kernel, controller and size."""

from benchmarks.harness import print_table
from benchmarks.wide.call import ANALYSES
from benchmarks.wide.inputs import Case


def with_kernel(plant: str, rows: int, name: str, **shape: float) -> Case:
    kernel = {"type": name, **shape} if shape else name
    note = " ".join([name, *map(str, shape.values())])
    return Case(plant, rows, note, changes={"model": {"kernel": kernel}})


SHORT = {"model": {"lengthscales": [[0.3, 0.25, 0.5]] * 2, "signal_std": [0.02, 0.02]}}
LONG = {
    "reach": {"horizon": 10_000},
    "invariant": {"horizon": 1000},
    "propagate": {"horizon": 1000},
}
SHORT_SCALES = Case("unicycle", 1000, "short length scales", changes=SHORT)
QUADROTOR = Case("quadrotor", 250)
# Here stability proves next to nothing, and is slow to give up.
ROUGH = with_kernel("unicycle", 250, "exponential")
CASES = [
    Case("reactor", 100),
    with_kernel("reactor", 1000, "matern52"),
    with_kernel("reactor", 250, "rational_quadratic", alpha=2),
    with_kernel("reactor", 250, "matern", nu=3.5),
    with_kernel("reactor", 250, "matern32"),
    ROUGH,
    with_kernel("unicycle", 250, "gamma_exponential", gamma=1.5),
    with_kernel("unicycle", 250, "constant"),
    SHORT_SCALES,
    Case("unicycle", 250, "horizons of 1,000 to 10,000", changes=LONG),
    Case("reactor", 250, "network of 2 × 32", units=32),
    QUADROTOR,
]


def row(case: Case):
    fit, limits = case.command("fit"), {"stability": ("--seconds", 3)} if case is ROUGH else {}
    timings = {name: case.command(name, *limits.get(name, ())) for name in ANALYSES}
    cells = [f"{case.outcome(name, run)}, {run.seconds:.1f} s" for name, run in timings.items()]
    peak_gb = max(run.peak_gb for run in (fit, *timings.values()))
    return case, f"{fit.seconds:.1f} s", *cells, peak_gb


def main() -> None:
    print_table(
        "Every kind of model; stability gets 3 s with the exponential kernel",
        ["Case", "fit", *ANALYSES, "GB"],
        map(row, CASES),
    )
