"""Each command beside its Python call, on a small input and a large one."""

from benchmarks.harness import at_most, print_table, time_gpcert
from benchmarks.wide.call import ANALYSES
from benchmarks.wide.inputs import Case

COMMANDS = ("init", "fit", *ANALYSES, "run", "predict", "query", "check", "validate", "sweep")


def rows():
    helping = time_gpcert("--help")
    yield "--help", "", "done", at_most(helping.seconds, 0.3), helping.peak_gb, "", ""
    # With one hyperparameter given, a GP keeps all of a long log's rows.
    large = Case("reactor", 2500, changes={"model": {"noise_std": [1e-6, 0.08]}})
    small = Case("unicycle", 100)
    yield row("demo", small, "pendulum")
    for case, points in [(small, 100), (large, 100_000)]:
        case.add_points(points)
        for name in COMMANDS:
            reads_points = name in ("init", "predict", "query", "validate")
            yield row(name, case, f"{case}" + f", {points:,} points" * reads_points)


def row(name: str, case: Case, label: str):
    command, call = case.command(name), case.call(name)
    outcome = case.outcome(name, command)
    return name, label, outcome, command.seconds, command.peak_gb, call.json(), call.peak_gb


def main() -> None:
    header = ["Command", "Input", "Outcome", "Seconds", "GB", "Python call, s", "GB"]
    print_table("Every command", header, rows())
